//! Commands that are killed, or that run at once, lose nothing and strand nothing.

use rekind_tests::{Cluster, NODE_IMAGE, Shell};

use crate::checks::{HEADER, dev_on, nothing_is_left};

const SEED: u64 = 0x5eed;
const TWO_NODES: &str = "nodes: [{}, {role: worker}]\n";
/// kubeadm refuses this as soon as the nodes are up, which is a quick way to have containers.
const REFUSED: &str =
    "kubeadmConfigPatches: ['{kind: ClusterConfiguration, networking: {dnsDomain: not_a_name}}']\n";
const BYSTANDER: &str = "kubectl config set-context bystander --namespace kept";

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
        "$ENGINE ps -aq | sort; $ENGINE volume ls -q | sort; ls -A ${KUBECONFIG%/*}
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
    shell.run(BYSTANDER);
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

#[test]
fn eight_commands_race_on_one_kubeconfig() {
    let dev = dev_on("podman");
    let [old, other, twice] =
        ["race-old", "race-other", "race-twice"].map(|name| dev.cluster(name));
    let old = old.create("");
    let create = format!("rekind create cluster --image {NODE_IMAGE}");
    // Those that are quick go on for as long as the creates do. kubectl does not wait for a lock.
    let raced = old.shell().output(format!(
        "kubectl config set-context kind-race-gone; kubectl config set-context kind-race-lost
        {create} --name race-twice & first=$!
        {create} --name race-twice & second=$!
        {create} --name race-other & third=$!
        repeat() {{ while [[ ! -e $KUBECONFIG.done ]]; do \"$@\"; sleep 0.5; done; }}
        repeat rekind export kubeconfig -q & jobs=($!)
        repeat rekind export kubeconfig -q & jobs+=($!)
        repeat rekind delete cluster -q --name race-gone & jobs+=($!)
        repeat rekind delete clusters -q race-lost & jobs+=($!)
        until {BYSTANDER} >/dev/null; do sleep 0.1; done & jobs+=($!)
        wait $third
        for job in $first $second; do if wait $job; then echo made; fi; done
        touch $KUBECONFIG.done
        for job in ${{jobs[@]}}; do wait $job; done"
    ));
    let raced = raced.success().says("already exist");
    assert_eq!(raced.stdout.matches("made").count(), 1, "{raced}");
    let contexts = "bystander\nkind-race-old\nkind-race-other\nkind-race-twice";
    assert_eq!(old.kubectl("config get-contexts -o name"), contexts);
    for cluster in [&old, &other, &twice] {
        old.kubectl(&format!("--context kind-{0} get node {0}-control-plane", cluster.name()));
    }
}

#[test]
fn a_create_whose_engine_dies_is_put_right_by_the_next() {
    let cluster = dev_on("docker").cluster("orphan");
    let create = format!("rekind create cluster --image {NODE_IMAGE}");
    let script = format!(
        "{create} &
        until docker exec orphan-control-plane test -e /kind/kubeadm.conf 2>/dev/null; do kill -0 $!; sleep 0.2; done
        systemctl --user kill --signal KILL docker
        wait $!"
    );
    let died = cluster.shell().output(script);
    cluster.shell().run("systemctl --user restart docker");
    died.failure().says("cannot clean up");
    cluster.shell().output(create).success().says("Removed what an interrupted command had left");
    cluster.shell().run("kubectl get nodes; rekind delete cluster");
    nothing_is_left(&cluster);
}

#[test]
fn a_container_that_only_has_a_nodes_name_is_not_touched() {
    let cluster = dev_on("podman").cluster("squat");
    let shell = cluster.shell();
    let _theirs = shell.change(
        format!("podman create --name squat-worker {NODE_IMAGE}"),
        "podman rm -v squat-worker",
    );
    let create = shell.command(format!("rekind create cluster --image {NODE_IMAGE} --config -"));
    create
        .stdin(format!("{HEADER}{TWO_NODES}"))
        .output()
        .failure()
        .says("another container has that name");
    shell.run("rekind delete cluster; podman container exists squat-worker");
    nothing_is_left(&cluster);
}
