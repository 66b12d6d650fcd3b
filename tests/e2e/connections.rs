//! `connect clusters`.

use rekind_tests::{Cluster, NODE_IMAGE, STOCK_IMAGE};
use serde_json::json;

use crate::checks::{PAGE, dev_on, fetch_in_pod, in_node, pods_talk};

/// Requires that the pod `client` of one cluster reaches the pod `web` of the other, and its Service.
#[track_caller]
fn reaches(from: &Cluster, to: &Cluster) {
    for address in
        ["pod web -o jsonpath={.status.podIP}", "service web -o jsonpath={.spec.clusterIP}"]
    {
        assert_eq!(fetch_in_pod(from, &to.kubectl(&format!("get {address}"))), PAGE);
    }
}

fn pods_reach_another_cluster(engine: &str, image: &str) {
    let dev = dev_on(engine);
    let west = dev.cluster("west").create(&format!("--image {image} --wait 2m"));
    let east = dev.cluster("east").create(&format!("--image {image}"));
    dev.output("rekind connect clusters west east")
        .failure()
        .says("overlaps")
        .says("--free-subnets");
    east.shell().run("rekind delete cluster");
    let east = east.create(&format!("--image {image} --free-subnets --wait 2m"));
    pods_talk(&west, "control-plane", "control-plane");
    dev.run("rekind connect clusters west east");

    // The other end learns of a node that comes later.
    east.shell().run("rekind create node");
    pods_talk(&east, "worker", "worker");
    reaches(&west, &east);
    reaches(&east, &west);
    east.run_pod_with("peer", "nc -ll -p 81 -e netstat -tn", json!({ "nodeName": "east-worker" }));
    let [server, client] = [(&east, "peer"), (&west, "client")].map(|(cluster, pod)| {
        cluster.kubectl(&format!("get pod {pod} -o jsonpath={{.status.podIP}}"))
    });
    let seen = west.shell().eventually(format!(
        "kubectl exec client -- sh -c 'sleep 1 | nc {server} 81' | grep ESTABLISHED"
    ));
    assert!(seen.contains(&format!("{client}:")), "a pod keeps its address: {seen}");

    // With no rekind there.
    west.shell().run("PATH=$PATH:/usr/sbin; $ENGINE restart -t 1 west-control-plane");
    east.shell().run("rekind stop cluster; rekind start cluster --wait 2m");
    reaches(&west, &east);

    let routes =
        || in_node(&west, "control-plane", "ip route | grep -c '^10.97.\\|^10.129.' || true");
    dev.run("rekind disconnect clusters east west");
    assert_eq!(routes(), "0");
    dev.run("rekind connect clusters east west");
    assert_eq!(routes(), "3");
    drop(east);
    assert_eq!(routes(), "0");
}

#[test]
fn on_podman_with_kindnetd() {
    pods_reach_another_cluster("podman", STOCK_IMAGE);
}

#[test]
fn on_docker() {
    pods_reach_another_cluster("docker", NODE_IMAGE);
}
