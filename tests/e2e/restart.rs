//! Clusters come back, with their data.

use rekind_tests::{Cluster, testbed};

use crate::checks::{PAGE, all_ready, dev, dev_on, fetch_in_pod, pods_talk, switch_off_and_on};
use crate::engine_images::{builds, runs_a_new_build};

const UNIT: &str = "~/.config/systemd/user/rekind-$KIND_CLUSTER_NAME.service";

#[test]
fn three_control_planes_by_themselves_at_boot() {
    let cluster =
        stopped_and_started(dev().cluster("restart-three"), "{}", "--autostart --engine-images");
    let _images = builds(cluster.shell());
    reboot();
    // This starts the engine, if it has a daemon.
    drop(dev());
    cluster.shell().eventually("kubectl get --raw /readyz");
    is_whole(&cluster);
    runs_a_new_build(&cluster, "");
    switch_off_and_on(&cluster);
    is_whole(&cluster);
    runs_a_new_build(&cluster, "");
    cluster.shell().run(format!(
        "test -e {UNIT}; rekind delete cluster; test ! -e {UNIT}
        test -z \"$(find ~/.config/systemd -name 'rekind-*')\""
    ));
}

#[test]
fn on_docker() {
    after_a_reboot("docker");
}

#[test]
fn on_nerdctl() {
    after_a_reboot("nerdctl");
}

fn after_a_reboot(engine: &str) {
    let cluster = stopped_and_started(
        dev_on(engine).cluster(&format!("restart-{engine}")),
        "{role: worker}",
        "--engine-images",
    );
    let _images = builds(cluster.shell());
    reboot();
    testbed(&["load", "dev", engine]);
    cluster.shell().run("rekind start cluster; kubectl get --raw /readyz");
    is_whole(&cluster);
    runs_a_new_build(&cluster, "");
}

fn reboot() {
    testbed(&["down"]);
    testbed(&["up"]);
}

/// Makes a control plane, two `others` and a workload, and stops and starts them.
fn stopped_and_started(cluster: Cluster, others: &str, flags: &str) -> Cluster {
    let cluster = cluster.create_with(&format!("nodes: [{{}}, {others}, {others}]"), flags);
    let shell = cluster.shell();
    let nodes = shell.run("rekind get nodes | grep -v balancer | sed s/^$KIND_CLUSTER_NAME-//");
    let nodes = Vec::from_iter(nodes.lines());
    pods_talk(&cluster, nodes[1], nodes[2]);
    shell.run("$ENGINE exec $KIND_CLUSTER_NAME-control-plane sh -c 'echo kept >/var/local/data'");
    shell.run("rekind get kubeconfig >$KUBECONFIG.first; rekind stop cluster");
    assert_eq!(
        shell.run("$ENGINE ps -q --filter label=io.x-k8s.kind.cluster=$KIND_CLUSTER_NAME"),
        ""
    );
    shell.output("rekind get kubeconfig").failure().says("rekind start cluster");

    shell.run("rekind start cluster; kubectl get --raw /readyz");
    is_whole(&cluster);
    cluster
}

#[track_caller]
fn is_whole(cluster: &Cluster) {
    let shell = cluster.shell();
    assert_eq!(fetch_in_pod(cluster, "web.default"), PAGE);
    shell.run("rekind get kubeconfig | cmp - $KUBECONFIG.first");
    assert_eq!(
        shell.run("$ENGINE exec $KIND_CLUSTER_NAME-control-plane cat /var/local/data"),
        "kept"
    );
    shell.eventually("kubectl wait --for condition=Ready nodes --all --timeout 10s");
    all_ready(cluster, 3);
}
