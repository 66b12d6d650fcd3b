//! `create cluster` and `delete cluster`, killed at moments all through their course.

use rekind_tests::{Cluster, NODE_IMAGE, Shell};

use crate::checks::{HEADER, dev_on};

const SEED: u64 = 0x5eed;
const TWO_NODES: &str = "nodes: [{}, {role: worker}]\n";
/// kubeadm refuses this as soon as the nodes are up, which is a quick way to have containers.
const REFUSED: &str =
    "kubeadmConfigPatches: ['{kind: ClusterConfiguration, networking: {dnsDomain: not_a_name}}']\n";

/// One moment in each of `count` parts of `seconds`. The early parts are shorter, as the steps are.
fn moments(count: u32, seconds: f64) -> impl Iterator<Item = f64> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let fractions =
        std::iter::successors(next(&SEED), next).map(|state| (state >> 40) as f64 / 2_f64.powi(24));
    (0..count).zip(fractions).map(move |(part, fraction)| {
        ((f64::from(part) + fraction) / f64::from(count)).powi(2) * seconds + 0.01
    })
}

/// Whether the command was still running.
#[track_caller]
fn kill_after(shell: &Shell, seconds: f64, command: &str) -> bool {
    let output = shell.output(format!("timeout --foreground --signal KILL {seconds:.3} {command}"));
    assert!(matches!(output.status, 0 | 137), "{output}");
    output.status != 0
}

/// Everything of the user's that a command could leave behind.
fn belongings(cluster: &Cluster) -> String {
    cluster.shell().run(
        "$ENGINE ps -aq | sort; $ENGINE volume ls -q | sed /^rekind-layers-/d | sort; ls -A ${KUBECONFIG%/*}
        ls -A ~/.local/state/rekind 2>/dev/null || true; kubectl config get-contexts -o name",
    )
}

#[test]
fn create_and_delete_are_killed_at_thirty_moments() {
    let cluster = dev_on("podman").cluster("killed");
    let shell = cluster.shell();
    let create_from = |name, config: &str| {
        let path = cluster.scratch().write(name, format!("{HEADER}{config}"));
        format!("rekind create cluster --image {NODE_IMAGE} --config {path}")
    };
    let create = create_from("good.yaml", TWO_NODES);
    let retain = create_from("refused.yaml", &format!("{TWO_NODES}{REFUSED}")) + " --retain";
    shell.run("kubectl config set-context bystander");
    let before = belongings(&cluster);

    // Each is put right by a delete, or by the next create, which is killed in its turn.
    for (round, moment) in moments(20, 8.0).enumerate() {
        let recovery = if round % 4 == 1 { 2.0 } else { 0.0 };
        if !kill_after(shell, moment + recovery, &create) || round % 4 != 0 {
            shell.run("rekind delete cluster");
            assert_eq!(belongings(&cluster), before, "after a create was killed at {moment} s");
        }
    }
    for moment in moments(10, 0.8) {
        shell.output(&retain).failure().says("the nodes are kept");
        shell.run("kubectl config set-context kind-killed");
        kill_after(shell, moment, "rekind delete cluster");
        shell.run("rekind delete cluster");
        assert_eq!(belongings(&cluster), before, "after a delete was killed at {moment} s");
    }

    assert!(kill_after(shell, 3.0, &create));
    shell.output(&create).success().says("Removed what an interrupted command had left");
    cluster.kubectl("get node killed-worker");
    shell.output(&create).failure().says("already exist");
    shell.run("rekind delete cluster");
    assert_eq!(belongings(&cluster), before);
    // A killed command's service ends by itself, and the next that is started removes its directory.
    shell.eventually(
        "rekind doctor --image absent; test -z \"$(ls $XDG_RUNTIME_DIR | grep rekind-)\"",
    );
}
