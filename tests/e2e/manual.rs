//! The manual's examples, run as they are written but for the node image, which cannot be pulled.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, KUBERNETES, NODE_IMAGE, Output};

use crate::checks::{HEADER, dev_on, listed, nothing_is_left};

/// The first block of shell after `heading`.
#[track_caller]
fn example(page: &str, heading: &str) -> String {
    let path = format!("{}/../docs/{page}.md", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let (_, section) = text.split_once(&format!("# {heading}\n")).unwrap();
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0.into()
}

/// `flags` are added to a `create cluster`.
#[track_caller]
fn follow(cluster: &Cluster, page: &str, heading: &str, flags: &str) -> Output {
    let script = format!(
        r#"cd {directory}
        rekind() {{
          if [[ $* == 'create cluster'* && $* != *snapshot* ]]; then set -- "$@" --image {NODE_IMAGE} {flags}; fi
          command rekind "$@"
        }}
        {example}"#,
        directory = cluster.scratch().path(),
        example = example(page, heading),
    );
    cluster.shell().output(script).success()
}

#[test]
fn from_a_first_cluster_to_a_snapshot() {
    let cluster = dev_on("podman").cluster("kind");
    let prints = |page, heading, expected: &str| {
        let output = follow(&cluster, page, heading, "");
        assert!(output.stdout.contains(expected), "{output}");
    };
    for config in ["kind.yaml", "cluster.yaml"] {
        cluster.scratch().write(config, HEADER);
    }
    let quick_start = "getting-started/quick-start";
    follow(&cluster, quick_start, "Create a cluster", "");
    prints(quick_start, "Use the cluster", "kind-control-plane   Ready");
    follow(&cluster, quick_start, "Delete the cluster", "");
    nothing_is_left(&cluster);

    follow(&cluster, "guides/load-balancers", "Expose a Service", "");
    cluster.shell().eventually("rekind get services | grep http://127.0.0.1:8080");
    prints(
        "reference/cli-behavior",
        "Output",
        &format!("kind-control-plane\trunning\t{KUBERNETES}"),
    );
    prints("guides/patches", "Preview the result", "kind: ClusterConfiguration");
    prints("guides/troubleshooting", "Troubleshooting", "endpoint");
    follow(&cluster, "guides/stopping-and-starting", "Stopping and starting a cluster", "");
    let _snapshot = cluster.shell().change("true", "rekind delete snapshot ready");
    follow(&cluster, "guides/snapshots", "Saving and restoring snapshots", "");
    cluster.kubectl("get deployment web");
}

#[test]
fn images_and_ports() {
    let cluster = dev_on("podman").cluster("kind");
    let (shell, files) = (cluster.shell(), cluster.scratch());
    files.write("Containerfile", format!("FROM {BUSYBOX_IMAGE}\nCMD [\"sleep\", \"999\"]\n"));
    let _images = shell.change(
        format!("cd {}; podman build -t my-app .; podman save -o web.tar my-app", files.path()),
        "podman rmi --ignore my-app web:dev",
    );
    follow(&cluster, "guides/registries", "Run a local registry", "--workers 2");
    follow(&cluster, "guides/loading-images", "Loading images", "");
    cluster.kubectl("wait pod my-app web --for condition=Ready --timeout 2m");
    follow(&cluster, "guides/ports", "Publishing ports", "");
    assert_eq!(listed(shell, "ports").iter().filter(|port| port["added"] == true).count(), 10);
}
