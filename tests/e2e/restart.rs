//! Clusters come back, with their data.

use std::time::Instant;

use rekind_tests::{Cluster, testbed};

use crate::checks::{PAGE, all_ready, dev_on, fetch_in_pod, pods_talk};

const UNIT: &str = "~/.config/systemd/user/rekind-$KIND_CLUSTER_NAME.service";

#[test]
fn on_podman_by_itself_at_boot() {
    let cluster = stopped_and_started("podman", "--autostart");
    reboot();
    cluster.shell().eventually("kubectl get --raw /readyz");
    is_whole(&cluster);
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
    let cluster = stopped_and_started(engine, "");
    reboot();
    testbed(&["load", "dev", engine]);
    cluster.shell().run("rekind start cluster; kubectl get --raw /readyz");
    is_whole(&cluster);
}

fn reboot() {
    testbed(&["down"]);
    testbed(&["up"]);
}

/// Three control planes and a workload.
#[allow(clippy::print_stdout, reason = "for whoever compares the two")]
fn stopped_and_started(engine: &str, flags: &str) -> Cluster {
    let (cluster, began) = (dev_on(engine).cluster(&format!("restart-{engine}")), Instant::now());
    let cluster = cluster.create_with("nodes: [{}, {}, {}]", flags);
    let created = began.elapsed();
    let shell = cluster.shell();
    pods_talk(&cluster, "control-plane2", "control-plane3");
    shell.run("$ENGINE exec $KIND_CLUSTER_NAME-control-plane sh -c 'echo kept >/var/local/data'");
    shell.run("rekind get kubeconfig >$KUBECONFIG.first; rekind stop cluster");
    assert_eq!(
        shell.run("$ENGINE ps -q --filter label=io.x-k8s.kind.cluster=$KIND_CLUSTER_NAME"),
        ""
    );
    shell.output("rekind get kubeconfig").failure().says("rekind start cluster");

    let began = Instant::now();
    shell.run("rekind start cluster; kubectl get --raw /readyz");
    println!("{engine}: created in {created:.1?}, started in {:.1?}", began.elapsed());
    is_whole(&cluster);
    cluster
}

#[track_caller]
fn is_whole(cluster: &Cluster) {
    let shell = cluster.shell();
    shell.run("rekind get kubeconfig | cmp - $KUBECONFIG.first");
    assert_eq!(fetch_in_pod(cluster, "web.default"), PAGE);
    assert_eq!(
        shell.run("$ENGINE exec $KIND_CLUSTER_NAME-control-plane cat /var/local/data"),
        "kept"
    );
    shell.eventually("kubectl wait --for condition=Ready nodes --all --timeout 10s");
    all_ready(cluster, 3);
}
