//! What several tests ask of a cluster.

use rekind_tests::{Change, Cluster, NODE_IMAGE, Output, Scratch, Shell, quote, testbed};
use serde_json::json;

pub(crate) const HEADER: &str = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n";
pub(crate) const PAGE: &str = "hello from a pod";
/// Lists them, but for the layer store, which outlives clusters.
pub(crate) const UNUSED_VOLUMES: &str =
    "$ENGINE volume ls -qf dangling=true | sed /^rekind-layers-/d | sort";

/// `dev`, with one of its rootless engines chosen, and that engine's client in `$ENGINE`.
pub(crate) fn dev_on(engine: &str) -> Shell {
    user_on("dev", engine)
}

pub(crate) fn user_on(user: &str, engine: &str) -> Shell {
    testbed(&["load", user, engine]);
    let shell =
        Shell::sandbox(user).env("KIND_EXPERIMENTAL_PROVIDER", engine).env("ENGINE", engine);
    let (name, value) = match engine {
        "docker" => ("DOCKER_HOST", shell.run("echo unix://$XDG_RUNTIME_DIR/docker.sock")),
        _ => return shell,
    };
    shell.env(name, &value)
}

/// As [`dev_on`] Podman, unless `TESTBED_ENGINE` names another.
pub(crate) fn dev() -> Shell {
    dev_on(&std::env::var("TESTBED_ENGINE").unwrap_or_else(|_| "podman".into()))
}

/// `dev` with Docker and Podman both running and neither chosen, and rekind as `kind` in the directory.
pub(crate) fn linked_as_kind() -> (Shell, Scratch) {
    let socket = dev_on("docker").run("echo $DOCKER_HOST");
    let dev = Shell::sandbox("dev");
    let links = dev.scratch();
    let path =
        dev.run(format!("ln -s $(command -v rekind) {0}/kind; echo {0}:$PATH", links.path()));
    (dev.env("PATH", &path).env("DOCKER_HOST", &socket).env("ENGINE", "docker"), links)
}

/// What `rekind get` prints as JSON.
#[track_caller]
pub(crate) fn listed(shell: &Shell, what: &str) -> Vec<serde_json::Value> {
    serde_json::from_str(&shell.run(format!("rekind get {what} -o json"))).unwrap()
}

#[track_caller]
pub(crate) fn all_ready(cluster: &Cluster, nodes: usize) {
    let ready = r#"{.items[*].status.conditions[?(@.type=="Ready")].status}"#;
    assert_eq!(
        cluster.kubectl(&format!("get nodes -o jsonpath='{ready}'")),
        vec!["True"; nodes].join(" ")
    );
}

/// Starts the pod `web` on one node and `client` on another, which fetches [`PAGE`] by the name of
/// the Service `web`. That has every family of the cluster, and the node port 30080.
#[track_caller]
pub(crate) fn pods_talk(cluster: &Cluster, server_node: &str, client_node: &str) {
    let on = |node| json!({ "nodeName": format!("{}-{node}", cluster.name()) });
    cluster.load_busybox();
    cluster.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort,
          ipFamilyPolicy: PreferDualStack, selector: {app: web}, ports: [{port: 80, nodePort: 30080}]}}",
    );
    let serve = format!("echo {PAGE} | tee /var/www/index.html; httpd -f -h /var/www");
    cluster.run_pod_with("web", &serve, on(server_node));
    cluster.run_pod_with("client", "sleep 9999", on(client_node));
    // A longer name would be tried in the node's search domains, and no server outside answers.
    assert_eq!(fetch_in_pod(cluster, "web.default"), PAGE);
}

#[track_caller]
pub(crate) fn fetch_in_pod(cluster: &Cluster, host: &str) -> String {
    cluster
        .shell()
        .eventually(format!("kubectl exec client -- timeout 5 wget -qO- 'http://{host}'"))
}

/// Stops the cluster's containers one by one with the engine's client, and starts them in the
/// opposite order, as the buttons of a dashboard would.
#[track_caller]
pub(crate) fn switch_off_and_on(cluster: &Cluster) {
    cluster.shell().run(
        "nodes=$(rekind get nodes); PATH=$PATH:/usr/sbin
        for node in $nodes; do $ENGINE stop $node; done
        for node in $(tac <<<$nodes); do $ENGINE start $node; done",
    );
}

/// The command line of a component that runs on the first control plane, a word a line.
#[track_caller]
pub(crate) fn flags_of(cluster: &Cluster, component: &str) -> Vec<String> {
    let pod = format!("{component}-{}-control-plane", cluster.name());
    let words = cluster.shell().eventually(format!(
        "kubectl -n kube-system get pod {pod} -o json | jq -r '.spec.containers[0].command[]'"
    ));
    words.lines().map(Into::into).collect()
}

/// Requires that the engine has no container of the cluster, and the kubeconfig no word of it.
#[track_caller]
pub(crate) fn nothing_is_left(cluster: &Cluster) {
    let (shell, name) = (cluster.shell(), cluster.name());
    for label in ["io.x-k8s.kind.cluster", "dev.rekind.serves"] {
        assert_eq!(shell.run(format!("$ENGINE ps -aq --filter label={label}={name}")), "");
    }
    let kubeconfig = shell.run("cat $KUBECONFIG 2>/dev/null || true");
    assert!(!kubeconfig.contains(&format!("kind-{name}")), "the kubeconfig still names {name}");
}

/// A line of a config, or of a node's entry in it, with one patch of kubeadm's documents.
pub(crate) fn patch(kind: &str, fields: &str) -> String {
    format!("kubeadmConfigPatches: ['{{kind: {kind}, {fields}}}']")
}

/// Runs `rekind create cluster` with a config that is given without its header, whatever comes of it.
#[track_caller]
pub(crate) fn try_create(cluster: &Cluster, config: &str, flags: &str) -> Output {
    let line = format!("rekind create cluster --image {NODE_IMAGE} --config - {flags}");
    cluster.shell().command(line).stdin(format!("{HEADER}{config}")).output()
}

/// Runs a script in a node, which is named without its cluster.
#[track_caller]
pub(crate) fn in_node(cluster: &Cluster, node: &str, script: &str) -> String {
    cluster.shell().run(format!(
        "$ENGINE exec {}-{node} bash -ec {}",
        cluster.name(),
        quote(script)
    ))
}

/// Takes a snapshot of the cluster's name, which goes on drop, and deletes the cluster.
#[track_caller]
pub(crate) fn saved_and_deleted(cluster: &Cluster) -> Change {
    let forget = "rekind delete snapshot $KIND_CLUSTER_NAME";
    cluster
        .shell()
        .change(format!("{forget}; rekind create snapshot; rekind delete cluster"), forget)
}

pub(crate) const RESTORE: &str = "rekind create cluster --from-snapshot $KIND_CLUSTER_NAME";
