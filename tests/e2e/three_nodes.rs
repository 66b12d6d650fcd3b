//! The life of an ordinary cluster, on each rootless engine.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, NODE_IMAGE};

use crate::checks::{HEADER, PAGE, all_ready, dev_on, nothing_is_left, pods_talk};
use crate::layers::{IMAGE, TRUE, large_image, seen_by_pod, shares_layers};

#[test]
fn on_podman() {
    scenario("podman");
}

#[test]
fn on_docker() {
    scenario("docker");
}

#[test]
fn on_nerdctl() {
    scenario("nerdctl");
}

fn scenario(engine: &str) {
    let cluster = dev_on(engine).cluster(&format!("three-{engine}"));
    let shell = cluster.shell();
    let create = format!(
        "rekind create cluster --config - --image {NODE_IMAGE} --wait 2m
        kubectl run first --image {BUSYBOX_IMAGE} --restart Never -- true"
    );
    let nodes = "nodes: [{role: control-plane}, {role: worker}, {role: worker}]";
    let created = shell.command(create).stdin(format!("{HEADER}{nodes}")).output().success();
    assert_eq!(created.stderr.matches("WARNING").count(), 1, "{created}");
    created
        .says("limits are not enforced, and their memory use is reported as 0")
        .says("Delegate=")
        .says("Ready after");
    all_ready(&cluster, 3);

    let _image = large_image(shell);
    shell.run(format!("rekind load image {IMAGE}"));
    assert_eq!(seen_by_pod(&cluster, "worker"), TRUE);
    assert!(shares_layers(&cluster, "worker"));

    pods_talk(&cluster, "worker", "worker2");
    assert_eq!(cluster.kubectl("logs web"), PAGE);
    assert_eq!(cluster.kubectl("exec -i web -- cat <<<typed"), "typed");
    let forwarded = shell.run(
        "coproc kubectl port-forward service/web :80
        trap \"kill $!\" EXIT
        read -r _ _ address _ <&${COPROC[0]}
        curl -sSf http://$address",
    );
    assert_eq!(forwarded, PAGE);

    deleting_leaves_nothing(&cluster);
}

fn deleting_leaves_nothing(cluster: &Cluster) {
    let shell = cluster.shell();
    let of_nodes = |query: &str| {
        let found = shell
            .run(format!("$ENGINE container inspect $(rekind get nodes) | jq -r '.[] | {query}'"));
        assert_eq!(found.lines().count(), 3, "{query}: {found}");
        found
    };
    let volumes = of_nodes(r#".Mounts[] | select(.Destination == "/var").Name"#);
    let (ids, inits) = (of_nodes(".Id"), of_nodes(".State.Pid"));
    let count_volumes = || {
        let all = shell.run("$ENGINE volume ls -q");
        volumes.lines().filter(|volume| all.contains(volume)).count()
    };
    // A node's processes end with its first. The engine's helpers have its ID in their arguments.
    let is_of_a_node = |line: &&str| {
        ids.lines().any(|id| line.contains(id))
            || inits.lines().any(|pid| line.split_whitespace().next() == Some(pid))
    };
    let processes = || {
        let all = shell.run("ps -eww -o pid=,args=");
        Vec::from_iter(all.lines().filter(is_of_a_node).map(String::from))
    };
    assert_eq!(count_volumes(), 3, "{volumes}");
    assert!(processes().len() >= 3);
    shell.run("rekind delete cluster");

    nothing_is_left(cluster);
    assert_eq!(count_volumes(), 0, "{volumes}");
    assert_eq!(processes(), [""; 0]);
}
