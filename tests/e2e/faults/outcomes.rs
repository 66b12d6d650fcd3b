//! A command that has not done its work exits with 1, and keeps what leads to the rest.

use rekind_tests::{BUSYBOX_IMAGE, NODE_IMAGE, Shell};

use crate::checks::{dev_on, nothing_is_left};

#[test]
fn a_cluster_on_a_silent_engine_is_not_taken_for_gone() {
    let cluster = dev_on("docker").cluster("silent");
    let scratch = cluster.scratch().path().to_owned();
    let own = |shell: &Shell| {
        let shell = shell.clone().env("XDG_STATE_HOME", &scratch).env("XDG_CONFIG_HOME", &scratch);
        shell.env("KIND_EXPERIMENTAL_PROVIDER", "")
    };
    let alive = own(cluster.shell());
    let dead = alive.clone().env("DOCKER_HOST", &format!("unix://{scratch}/dead.sock"));
    let create = format!("rekind create cluster --image {NODE_IMAGE}");
    alive.run(format!("{create} --provider docker --autostart"));
    let belongings = || dead.run("cat $KUBECONFIG $XDG_CONFIG_HOME/systemd/user/*.service | cksum");
    let before = belongings();

    let is_refused_by_all = |finding: &str| {
        for command in ["rekind delete cluster", &create, "rekind get nodes", "rekind stop cluster"]
        {
            dead.output(command).failure().says(finding).says("docker: ");
        }
        let several = dead.output("rekind delete clusters silent silent-never").failure();
        several.says(finding).says(r#"Deleted clusters: ["silent-never"]"#);
        dead.output("rekind get clusters").success().says(finding);
        dead.run("rekind delete cluster --name silent-never");
        alive.output("rekind delete cluster --provider podman").success().says("is on docker");
        assert_eq!(belongings(), before);
    };
    is_refused_by_all(r#""silent" is on docker"#);
    dead.output("KUBECONFIG=/dev/null rekind delete cluster").failure();
    // Of kind's clusters, and those of release 0.1, only the kubeconfig tells.
    dead.run("rm $XDG_STATE_HOME/rekind/silent.provider");
    is_refused_by_all(r#""silent" may be on docker"#);

    // Docker's silence means nothing for a cluster that was on Podman, and has gone from there.
    dead.run(
        "echo podman >$XDG_STATE_HOME/rekind/silent-lost.provider
        kubectl config set-cluster kind-silent-lost --server https://127.0.0.1:1
        rekind delete cluster --name silent-lost",
    );
    alive.run("rekind delete cluster");
    nothing_is_left(&cluster);
    dead.run("rekind delete cluster; test -z \"$(find $XDG_STATE_HOME -name '*silent*')\"");
}

#[test]
fn entries_stay_with_containers_that_cannot_be_removed() {
    let cluster = dev_on("podman").cluster("stuck");
    let shell = cluster.shell();
    let dependent = shell.change(
        format!(
            "podman create --name stuck-worker --label io.x-k8s.kind.cluster=stuck {BUSYBOX_IMAGE} true
            podman create --name stuck-user --network container:stuck-worker {BUSYBOX_IMAGE} true
            kubectl config set-context kind-stuck; kubectl config set-context kind-stuck-not"
        ),
        "podman rm stuck-user",
    );
    let several = shell.output("rekind delete clusters stuck stuck-not").failure();
    several.says(r#"Deleted clusters: ["stuck-not"]"#).says(r#"delete clusters: ["stuck"]"#);
    shell.output("rekind delete cluster").failure();
    assert_eq!(cluster.kubectl("config get-contexts -o name"), "kind-stuck");
    drop(dependent);
    shell.run("rekind delete clusters stuck");
    nothing_is_left(&cluster);
}
