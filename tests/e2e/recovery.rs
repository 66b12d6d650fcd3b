//! Commands that are killed, or that run at once, lose nothing and strand nothing.

use rekind_tests::NODE_IMAGE;

use crate::checks::{HEADER, dev_on, nothing_is_left};

const TWO_NODES: &str = "nodes: [{}, {role: worker}]\n";
const BYSTANDER: &str = "kubectl config set-context bystander --namespace kept";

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
