//! The manual's examples, run as they are written but for the node image, which cannot be pulled.

use rekind_tests::{BUSYBOX_IMAGE, Change, Cluster, KUBERNETES, NODE_IMAGE, Output};

use crate::checks::{HEADER, dev_on, listed, nothing_is_left};
use crate::cloud::answers;

pub(crate) const INNER_LOOP: &str = "guides/inner-loop";
/// The headings of that page's edits, each with a URL and what it then answers.
pub(crate) const EDITS: [(&str, &str, &str); 3] = [
    ("Edit the code", "http://shop.localhost:8080", "Hello again"),
    ("Edit the Containerfile", "http://shop.localhost:8080/version", "2"),
    ("Edit the manifest", "http://store.localhost:8080", "Hello again"),
];

/// The first block of shell after `heading`.
#[track_caller]
pub(crate) fn example(page: &str, heading: &str) -> String {
    let path = format!("{}/../docs/{page}.md", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let (_, section) = text.split_once(&format!("# {heading}\n")).unwrap();
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0.into()
}

/// `flags` are added to a `create cluster`.
#[track_caller]
pub(crate) fn follow(cluster: &Cluster, page: &str, heading: &str, flags: &str) -> Output {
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

/// Follows that page as far as its files.
#[track_caller]
pub(crate) fn shop_is_written(cluster: &Cluster) -> Change {
    let images = cluster.shell().change(
        format!("podman tag {BUSYBOX_IMAGE} docker.io/library/busybox"),
        "podman images --format '{{.Repository}}:{{.Tag}}' | grep -E '/shop:|library/busybox' | xargs podman rmi; podman image prune -f",
    );
    follow(cluster, INNER_LOOP, "Create the cluster", "");
    follow(cluster, INNER_LOOP, "Write the application", "");
    images
}

#[test]
fn from_a_containerfile_to_a_url_and_through_three_edits() {
    let cluster = dev_on("podman").cluster("kind");
    let _images = shop_is_written(&cluster);
    let deployed = follow(&cluster, INNER_LOOP, "Build and deploy", "");
    assert!(deployed.stdout.contains("Hello\n"), "{deployed}");
    cluster.shell().run("rekind get services | grep http://shop.localhost:8080");
    for (heading, url, page) in EDITS {
        follow(&cluster, INNER_LOOP, heading, "");
        answers(&cluster, url, page);
    }
}

#[test]
fn a_pod_that_is_not_root_and_the_user_share_a_directory() {
    for engine in ["podman", "docker", "nerdctl"] {
        let cluster = dev_on(engine).cluster("kind");
        let (shell, here) = (cluster.shell(), cluster.scratch().path());
        let mistyped = shell
            .output(format!("rekind create cluster --image {NODE_IMAGE} --mount {here}/src:/src"));
        mistyped.failure().says("src: it does not exist");
        cluster.scratch().write("src/old/mine", "mine\n");
        follow(&cluster, "guides/mounts", "Mount a directory in every node", "");
        cluster.load_busybox();
        let spec = serde_json::json!({
            "securityContext": {"runAsUser": 1000, "runAsGroup": 1000},
            "volumes": [{"name": "src", "hostPath": {"path": "/src"}}],
            "containers": [{"volumeMounts": [{"name": "src", "mountPath": "/src"}]}],
        });
        cluster.run_pod_with("writer", "sleep 9999", spec);
        let write = "kubectl exec writer -- sh -ec 'cd /src; echo pod >>old/mine; mkdir -p a/b; echo pod >a/b/new'";
        shell.output(write).failure().says("Permission denied");

        follow(&cluster, "guides/mounts", "Let a non-root Pod write", "");
        shell.run(format!("{write}; cd {here}/src; echo me >>a/b/new; echo me >later"));
        let both = "exec writer -- sh -ec 'cd /src; echo pod >>later; cat a/b/new later; mkdir -m 700 own; cp later own'";
        assert_eq!(cluster.kubectl(both), "pod\nme\nme\npod");
        shell.run(format!("rm -r {here}/src/a"));
        let take_back =
            example("guides/mounts", "If a Pod sets its own permissions").replace("podman", engine);
        shell.run(format!("{take_back} rm -r {here}/src/own"));
    }
}
