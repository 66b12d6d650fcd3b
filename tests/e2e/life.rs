//! A cluster's whole life, for the stages that try it on other engines and machines.

use rekind_tests::Cluster;

use crate::checks::{
    PAGE, RESTORE, all_ready, fetch_in_pod, nothing_is_left, pods_talk, saved_and_deleted,
    switch_off_and_on,
};
use crate::layers::{IMAGE, TRUE, large_image, seen_by_pod, shares_layers};

const PORT: u16 = 18400;

/// Takes a new cluster with two workers through a load, a port, stops and starts and a snapshot.
/// `also` checks whatever else it has, whenever it should be whole.
#[track_caller]
pub(crate) fn lives(cluster: &Cluster, also: impl Fn()) {
    let shell = cluster.shell();
    all_ready(cluster, 3);
    pods_talk(cluster, "worker", "worker2");
    shell.run(format!("rekind create port {PORT}:30080"));
    shell.run("$ENGINE exec $KIND_CLUSTER_NAME-worker sh -c 'echo kept >/var/local/data'");
    let _image = large_image(shell);
    shell.run(format!("rekind load image {IMAGE}"));
    let serves = || {
        assert_eq!(fetch_in_pod(cluster, "web.default"), PAGE);
        assert_eq!(shell.eventually(format!("curl -sSf -m 5 127.0.0.1:{PORT}")), PAGE);
        assert_eq!(shell.run("$ENGINE exec $KIND_CLUSTER_NAME-worker cat /var/local/data"), "kept");
        assert_eq!(seen_by_pod(cluster, "worker"), TRUE);
        assert!(shares_layers(cluster, "worker"));
        also();
    };
    serves();
    shell.run("rekind doctor --name $KIND_CLUSTER_NAME");

    shell.run("rekind stop cluster; rekind start cluster --wait 3m");
    serves();
    switch_off_and_on(cluster);
    serves();

    let _snapshot = saved_and_deleted(cluster);
    nothing_is_left(cluster);
    // A machine lets go of its forwarded ports a moment later.
    shell.eventually(format!("test -z \"$(ss -Hlt sport = {PORT})\""));
    shell.run(format!("{RESTORE} --wait 3m"));
    serves();
    shell.run("rekind delete cluster");
    nothing_is_left(cluster);
}
