use rekind_tests::{Cluster, Shell, testbed};
use serde_json::json;

use super::{answers, backend, balance, gateway, url};
use crate::checks::dev_on;

const LOG: &str = "~/.local/state/rekind/$KIND_CLUSTER_NAME.cloud-provider.log";

/// Replaces the cloud provider by one with this shell's variables, and waits for a line of its log.
#[track_caller]
fn restart(shell: &Shell, expected: &str) -> String {
    shell.run(
        "pid=$(cat ~/.local/state/rekind/$KIND_CLUSTER_NAME.cloud-provider.pid)
        kill $pid; tail -s 0.1 --pid $pid -f /dev/null; rekind start cluster",
    );
    shell.eventually(format!("grep '{expected}' {LOG} || {{ cat {LOG}; false; }}"))
}

#[track_caller]
fn has_no_crds(cluster: &Cluster) {
    assert_eq!(cluster.kubectl("get crds -o name"), "");
}

#[test]
fn kubernetes_1_30_gets_the_newest_that_it_takes_and_services_outlast_every_fault() {
    testbed(&["node-image", "v1.30.3"]);
    let cluster = dev_on("podman").cluster("old");
    let (shell, with) =
        (cluster.shell(), |name, value: &str| cluster.shell().clone().env(name, value));
    with("REKIND_GATEWAY_API_VERSION", "v1.5.1")
        .run("rekind create cluster --image localhost/rekind/node:v1.30.3 --cloud-provider");
    cluster.load_busybox();
    backend(&cluster, "one", json!({}));
    balance(&cluster, "lb", "one", json!({}));
    answers(&cluster, &url(&cluster, "lb", 80), "one");
    shell.eventually(
        "kubectl events | grep 'TLSRoute uses the CEL function isIP, which needs Kubernetes 1.31'",
    );
    has_no_crds(&cluster);

    // Of the three releases the mirror has one wrong, one missing and one right.
    let mirror = shell.web_server(false, "");
    let www = format!("{}/www", mirror.files().path());
    shell.run(format!("mkdir {www}; cp -r /share/gateway-api/v1.4.1 {www}/v1.6.1"));
    let downloading = with("XDG_CACHE_HOME", cluster.scratch().path())
        .env("REKIND_GATEWAY_API_MIRROR", &format!("http://127.0.0.1:{}", mirror.port()));
    let refusal = restart(&downloading, "no Gateway API is installed");
    assert!(
        refusal.contains("has the digest") && refusal.contains("there is no http"),
        "{refusal}"
    );
    has_no_crds(&cluster);
    balance(&cluster, "another", "one", json!({}));
    answers(&cluster, &url(&cluster, "another", 80), "one");

    let chosen = restart(shell, "installed Gateway API v1.4.1 standard");
    assert!(chosen.contains("v1.6.1 standard is refused: TLSRoute"), "{chosen}");
    gateway(&cluster, json!([{"name": "http", "port": 80, "protocol": "HTTP"}]));
    answers(&cluster, &url(&cluster, "edge", 80), "one");

    // A set that is incomplete is completed from its own release, and is otherwise left alone.
    cluster.kubectl("delete crd grpcroutes.gateway.networking.k8s.io");
    shell.run(format!("cp -r /share/gateway-api/v1.4.1 {www}/"));
    restart(&downloading, "(v1.4.1 standard) are left as they are");
    cluster.kubectl("get crd grpcroutes.gateway.networking.k8s.io");
    shell.run(format!(
        "test -s {}/rekind/gateway-api/v1.4.1/standard-install.yaml",
        cluster.scratch().path()
    ));
}
