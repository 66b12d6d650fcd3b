//! A host port or an address that is free comes back to its owner.

use rekind_tests::{Cluster, retry};
use serde_json::json;

use crate::checks::{dev_on, listed};
use crate::cloud::{LIMIT, answers, apply, backend, balance, gateway, url};

#[test]
fn proxies_come_back_as_they_were_after_a_restore_and_after_their_loss() {
    let cluster = dev_on("podman").cluster("owned").create("--cloud-provider");
    let shell = cluster.shell();
    let _snapshot = shell.change("rekind delete snapshot owned", "rekind delete snapshot owned");
    cluster.load_busybox();
    backend(&cluster, "one", json!({}));
    // All want port 80, and the controllers would serve them in the opposite order.
    let to_one = json!({"service": {"name": "one", "port": {"number": 80}}});
    apply(&cluster, "networking.k8s.io/v1", "Ingress", "shop", json!({"defaultBackend": to_one}));
    let ingress = url(&cluster, "shop", 80);
    gateway(&cluster, json!([{"name": "web", "port": 80, "protocol": "HTTP"}]));
    url(&cluster, "edge", 80);
    balance(&cluster, "lb", "one", json!({}));
    answers(&cluster, &url(&cluster, "lb", 80), "one");
    cluster.kubectl("wait gateway/edge --for condition=Programmed");
    cluster.kubectl(
        "wait service/lb ingress/shop --for jsonpath={.status.loadBalancer.ingress[0].ip}",
    );
    let before = places(&cluster);
    assert!(before.len() >= 3, "{before:#?}");
    let are_back = || {
        retry(LIMIT, || match places(&cluster) {
            now if now == before => Ok(()),
            now => Err(format!("{now:#?} instead of {before:#?}")),
        });
        answers(&cluster, &ingress, "one");
    };

    shell.run("rekind create snapshot; rekind delete cluster; rekind create cluster --from-snapshot owned");
    are_back();

    // A newcomer takes nothing of theirs meanwhile.
    shell.run("podman rm --force --time 0 --filter label=dev.rekind.serves=owned");
    balance(&cluster, "new", "one", json!({}));
    url(&cluster, "new", 80);
    are_back();
}

/// The URL and the addresses of each port, but for those of the Service `new`.
fn places(cluster: &Cluster) -> Vec<String> {
    let ports = listed(cluster.shell(), "services").into_iter().filter(|it| it["name"] != "new");
    ports.map(|it| format!("{} {} {}", it["kind"], it["url"], it["addresses"])).collect()
}
