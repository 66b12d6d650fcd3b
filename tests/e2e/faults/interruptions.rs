//! A command is cut short, or something else touches a node.

use rekind_tests::{Cluster, NODE_IMAGE};

use crate::checks::{PAGE, all_ready, dev, fetch_in_pod, in_node, listed, pods_talk};

/// Runs a command in the background, and signals it as soon as `moment` succeeds.
#[track_caller]
fn signal_when(cluster: &Cluster, signal: &str, command: &str, moment: &str) {
    let script = format!(
        "set -m; {command} &
        until {moment}; do kill -0 $!; sleep 0.05; done &>/dev/null
        kill -{signal} $!
        if wait $!; then echo 'it was not cut short' >&2; false; fi"
    );
    cluster.shell().run(script);
}

/// Requires these Nodes, all Ready, and a doctor that finds nothing to repair.
#[track_caller]
fn is_whole(cluster: &Cluster, nodes: &[&str]) {
    let expected = nodes.iter().map(|node| format!("node/{}-{node}", cluster.name()));
    assert_eq!(cluster.kubectl("get nodes -o name"), Vec::from_iter(expected).join("\n"));
    cluster.kubectl("wait --for condition=Ready nodes --all --timeout 2m");
    all_ready(cluster, nodes.len());
    let verdicts = "rekind doctor --name $KIND_CLUSTER_NAME -o json |
        jq -r '.checks[] | select(.name | IN(\"containers\", \"members\", \"network\")).status'";
    assert_eq!(cluster.shell().run(verdicts), "ok\nok\nok");
}

#[test]
fn a_stop_that_is_interrupted_and_a_node_that_is_paused_or_disconnected_are_started() {
    let cluster = dev().cluster("halted").create("--workers 1");
    let shell = cluster.shell();
    pods_talk(&cluster, "control-plane", "worker");
    for moment in [
        "! $ENGINE exec halted-control-plane systemctl is-active kubelet",
        "[[ $($ENGINE exec halted-control-plane systemctl is-system-running) != @(running|degraded) ]]",
    ] {
        signal_when(&cluster, "INT", "rekind stop cluster", moment);
        shell.run("rekind start cluster --wait 2m");
        assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
    }

    shell.run("$ENGINE pause halted-worker");
    assert_eq!(listed(shell, "nodes")[1]["state"], "paused");
    let examined = shell
        .output("rekind doctor --name halted")
        .failure()
        .says("these checks have failed: containers");
    assert!(examined.stdout.contains("halted-worker is paused"), "{examined}");
    shell.run("rekind start cluster");
    is_whole(&cluster, &["control-plane", "worker"]);

    shell.run("$ENGINE network disconnect kind halted-control-plane");
    shell.output("rekind doctor --name halted").failure();
    shell.output("rekind start cluster --wait 2m").success().says("is disconnected");
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);

    shell.run(
        "$ENGINE network disconnect kind halted-worker; $ENGINE network connect kind halted-worker",
    );
    shell.output("rekind start cluster --wait 2m").success().says("without its address");
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
}

#[test]
fn a_worker_that_is_removed_or_half_deleted_is_deleted_and_leaves_no_trace() {
    let cluster = dev().cluster("shrunk").create("--workers 2");
    let shell = cluster.shell();
    let subnets = in_node(&cluster, "control-plane", "cat /kind/rekind/subnets");
    assert!(subnets.contains("\napi "), "{subnets}");
    let routes =
        || in_node(&cluster, "control-plane", "ip route | grep -c '^10.244.*/24 via' || true");
    assert_eq!(routes(), "2");

    shell.run("$ENGINE rm -fv shrunk-worker; rekind delete node worker");
    let cordoned = "kubectl get node shrunk-worker2 | grep SchedulingDisabled";
    signal_when(&cluster, "KILL", "rekind delete node worker2", cordoned);
    shell.run("rekind delete node worker2");
    is_whole(&cluster, &["control-plane"]);
    assert_eq!(routes(), "0");

    shell.run("rekind create node; $ENGINE rm -fv shrunk-worker");
    shell.output("rekind start cluster").success().says("the container of shrunk-worker is gone");
    is_whole(&cluster, &["control-plane", "worker"]);
    for node in ["control-plane", "worker"] {
        assert_eq!(in_node(&cluster, node, "cat /kind/rekind/subnets"), subnets);
    }
}

#[test]
fn a_join_that_is_killed_is_taken_out() {
    let cluster = dev().cluster("joining").create("");
    let shell = cluster.shell();
    signal_when(&cluster, "KILL", "rekind create node", "$ENGINE inspect joining-worker");
    shell
        .output(format!("rekind create cluster --image {NODE_IMAGE}"))
        .failure()
        .says("already exist");
    shell.run("$ENGINE inspect joining-worker; rekind start cluster");
    is_whole(&cluster, &["control-plane"]);

    let add = "rekind create node --role control-plane";
    signal_when(&cluster, "KILL", add, "$ENGINE exec joining-control-plane2 pgrep -x etcd");
    shell.output(add).success().says("joining-control-plane2 never finished joining");
    is_whole(&cluster, &["control-plane", "control-plane2"]);

    // Without it the other has no quorum.
    cluster.kubectl("create configmap precious");
    shell.run("$ENGINE rm -fv joining-control-plane; rekind delete node control-plane");
    is_whole(&cluster, &["control-plane2"]);
    cluster.kubectl("get configmap precious");
}

#[test]
fn a_port_that_is_half_made_answers_once_the_command_is_repeated() {
    let cluster = dev().cluster("half-port").create("");
    let publish = "rekind create port 18260:10250";
    let exists = "$ENGINE ps -aq --filter label=dev.rekind.serves=half-port | grep .";
    signal_when(&cluster, "INT", publish, exists);
    assert_eq!(
        cluster.shell().run(format!("{publish}; curl -sk https://127.0.0.1:18260")),
        "404 page not found"
    );
}

#[test]
fn no_kubelet_is_restarted_once_it_has_begun_to_start_pods() {
    let cluster = dev().cluster("once").create("--workers 2 --wait 2m");
    cluster.shell().run("rekind stop cluster; rekind start cluster --wait 2m");
    for node in ["worker", "worker2"] {
        let events = in_node(
            &cluster,
            node,
            r#"journalctl -o cat --since "$(systemctl show --value -p UserspaceTimestamp)" |
                grep -oE 'Started kubelet|RunPodSandbox' | uniq"#,
        );
        assert_eq!(events, "Started kubelet\nRunPodSandbox");
    }
}
