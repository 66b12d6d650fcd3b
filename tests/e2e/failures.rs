//! A `create cluster` that cannot finish says why, and leaves nothing.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, NODE_IMAGE, Output};

use crate::checks::{HEADER, UNUSED_VOLUMES, dev_on, nothing_is_left};

#[track_caller]
fn create(cluster: &Cluster, config: &str, flags: &str) -> Output {
    let command = cluster.shell().command(format!("rekind create cluster --config - {flags}"));
    command.stdin(format!("{HEADER}{config}")).output()
}

#[test]
fn a_bad_flag_is_named_with_evidence() {
    let cluster = dev_on("podman").cluster("bad-flag");
    let volumes = cluster.shell().run(UNUSED_VOLUMES);
    let config = "kubeadmConfigPatches: ['{kind: ClusterConfiguration, apiServer: {extraArgs: {no-such: x}}}']";
    create(&cluster, config, &format!("--image {NODE_IMAGE}"))
        .failure()
        .says("kube-apiserver does not start")
        .says("unknown flag: --no-such")
        .says("End of the log of bad-flag-control-plane")
        .says("--retain");
    nothing_is_left(&cluster);
    assert_eq!(cluster.shell().run(UNUSED_VOLUMES), volumes);
}

#[test]
fn a_kubelet_that_rejects_its_config_is_quoted() {
    let cluster = dev_on("podman").cluster("bad-kubelet");
    let config =
        "kubeadmConfigPatches: ['{kind: KubeletConfiguration, featureGates: {NoSuchGate: true}}']";
    create(&cluster, config, &format!("--image {NODE_IMAGE}"))
        .failure()
        .says("the kubelet does not start")
        .says("NoSuchGate");
    nothing_is_left(&cluster);
}

#[test]
fn a_node_that_exits_is_quoted() {
    let cluster = dev_on("podman").cluster("exits");
    let shell = cluster.shell().clone().env("KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER", "No Such");
    let failed = shell.output(format!("rekind create cluster --image {NODE_IMAGE}")).failure();
    failed.says("did not boot").says("No Such is no snapshotter's name");
    nothing_is_left(&cluster);
}

#[test]
fn retained_nodes_stay_and_their_name_is_taken() {
    let cluster = dev_on("podman").cluster("retained");
    let shell = cluster.shell();
    let config = "kubeadmConfigPatches: ['{kind: ClusterConfiguration, networking: {dnsDomain: not_a_name}}']";
    create(&cluster, config, &format!("--image {NODE_IMAGE} --retain"))
        .failure()
        .says("not_a_name")
        .says("the nodes are kept");
    let state = "podman inspect --format '{{.State.Status}} {{.Id}} {{.State.StartedAt}}' retained-control-plane";
    let before = shell.run(state);
    assert!(before.starts_with("running"), "{before}");

    create(&cluster, "", &format!("--image {NODE_IMAGE}"))
        .failure()
        .says(r#"node(s) already exist for a cluster with the name "retained""#);
    assert_eq!(shell.run(state), before);
}

#[test]
fn a_signal_ends_it_and_leaves_nothing() {
    let cluster = dev_on("podman").cluster("signal");
    let shell = cluster.shell();
    let volumes = shell.run(UNUSED_VOLUMES);
    let config =
        cluster.scratch().write("config.yaml", format!("{HEADER}nodes: [{{}}, {{role: worker}}]"));
    for (signal, moment) in [
        ("INT", "podman container exists signal-control-plane"),
        ("TERM", "podman exec signal-control-plane test -e /var/lib/kubelet/config.yaml"),
    ] {
        let script = format!(
            "rekind create cluster --image {NODE_IMAGE} --config {config} --wait 2m &
            until {moment} 2>/dev/null; do kill -0 $!; sleep 0.2; done
            kill -{signal} $!
            wait $!"
        );
        shell.output(script).failure().says("interrupted").says("Deleted nodes");
        nothing_is_left(&cluster);
        assert_eq!(shell.run(UNUSED_VOLUMES), volumes);
    }
}

#[test]
fn an_unwritable_kubeconfig_is_found_before_anything_is_made() {
    let cluster = dev_on("podman").cluster("unwritable");
    let flags = format!("--image {NODE_IMAGE} --retain --kubeconfig /usr/share/kubeconfig");
    create(&cluster, "", &flags).failure().says("/usr/share");
    nothing_is_left(&cluster);
}

#[test]
fn an_image_that_is_no_node_is_called_so() {
    let cluster = dev_on("podman").cluster("no-node");
    create(&cluster, "", &format!("--image {BUSYBOX_IMAGE}")).failure().says("kindest/node");
    nothing_is_left(&cluster);
}

/// The testbed's build has no linked-in providers.
#[test]
fn a_missing_library_is_named() {
    let cluster = dev_on("podman").cluster("no-library");
    let directory = cluster.scratch().path();
    let script = format!(
        "cp $(command -v rekind) {directory}; {directory}/rekind create cluster --image {NODE_IMAGE}"
    );
    let failed = cluster.shell().output(script).failure();
    failed.says("librekind_provider_podman.so").says(directory);
    nothing_is_left(&cluster);
}
