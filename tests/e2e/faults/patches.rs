//! Names, ports and authentication are read back from the patched documents.

use std::time::Duration;

use rekind_tests::{BUSYBOX_IMAGE, Cluster};

use crate::checks::{all_ready, dev, in_node, nothing_is_left, patch, try_create};

/// A hang is the fault that most of these look for.
fn impatient(name: &str) -> Cluster {
    dev().limit(Duration::from_secs(150)).cluster(name)
}

#[test]
fn nodes_are_ready_and_found_under_the_names_that_patches_give_them() {
    let rename = |kind, name| {
        patch(
            kind,
            &format!("nodeRegistration: {{kubeletExtraArgs: {{hostname-override: {name}}}}}"),
        )
    };
    let config = format!(
        "nodes: [{{{}}}, {{role: worker, {}}}]",
        rename("InitConfiguration", "bridge"),
        rename("JoinConfiguration", "deck-a")
    );
    let cluster = impatient("renamed").create_with(&config, "--wait 2m");
    assert_eq!(cluster.kubectl("get nodes -o name"), "node/bridge\nnode/deck-a");
    cluster.shell().run(format!(
        "rekind stop cluster; rekind start cluster --wait 2m
        rekind load image {BUSYBOX_IMAGE} --nodes deck-a
        rekind create port 18391:30080 --node deck-a
        rekind delete node deck-a"
    ));
    assert_eq!(cluster.kubectl("get nodes -o name"), "node/bridge");
    // With its last worker gone, it takes pods.
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..taints[*].key}"), "");
}

#[test]
fn a_node_joins_an_api_that_lets_in_no_stranger() {
    let config =
        patch("ClusterConfiguration", r#"apiServer: {extraArgs: {anonymous-auth: "false"}}"#);
    let cluster = impatient("strict").create_with(&config, "");
    cluster.shell().run("rekind create node --wait 2m");
    all_ready(&cluster, 2);
    // The kubelet kills a server whose probes are refused.
    cluster.kubectl(
        "-n kube-system wait --for condition=Ready pod/kube-apiserver-strict-control-plane",
    );

    cluster.kubectl("delete clusterrolebinding kubeadm:cluster-admins");
    // rekind needs no role of the administrator's.
    cluster.shell().output("rekind create node").success().says("strict-worker2");
}

#[test]
fn an_api_that_refuses_for_good_is_quoted() {
    for (flag, quoted) in [
        ("authorization-mode: RBAC", "is forbidden: User"),
        ("enable-admission-plugins: AlwaysDeny", "admission control is denying"),
    ] {
        let cluster = impatient("refusing");
        let config =
            patch("ClusterConfiguration", &format!("apiServer: {{extraArgs: {{{flag}}}}}"));
        try_create(&cluster, &config, "").failure().says(quoted);
        nothing_is_left(&cluster);
    }
}

#[test]
fn a_pause_image_that_cannot_be_pulled_is_named() {
    let cluster = impatient("pauseless");
    let config = r#"containerdConfigPatches: ['plugins."io.containerd.grpc.v1.cri".sandbox_image = "localhost:9/pause:1"']"#;
    try_create(&cluster, config, "").failure().says("sandbox_image: ").says("localhost:9/pause:1");
    nothing_is_left(&cluster);
}

#[test]
fn the_kubeconfig_has_the_apis_own_port_wherever_else_that_is_mapped() {
    let config = "networking: {apiServerPort: 27443}
nodes: [{extraPortMappings: [{containerPort: 6443, hostPort: 17443, listenAddress: 127.0.0.9}]}]";
    let cluster = dev().cluster("ported").create_with(config, "");
    for source in ["kubectl config view", "rekind get kubeconfig", "rekind get clusters -o wide"] {
        cluster.shell().run(format!("{source} | grep -F https://127.0.0.1:27443"));
    }
}

#[test]
fn an_api_server_on_another_port_is_reached_by_the_host_and_by_workers() {
    let config = patch("InitConfiguration", "localAPIEndpoint: {bindPort: 7443}");
    all_ready(&impatient("moved").create_with(&config, "--workers 1 --wait 2m"), 2);
}

#[test]
fn a_second_control_plane_gives_the_cluster_that_two_would_have() {
    let config =
        patch("ClusterConfiguration", r#"scheduler: {extraArgs: {leader-elect: "false"}}"#);
    let cluster = dev().cluster("paired").create_with(&config, "");
    cluster.shell().run("rekind create node --role control-plane");
    let flags = "for name in etcd kube-controller kube-scheduler; do
          until pgrep -x $name >/dev/null; do sleep 0.2; done
          xargs -0n1 </proc/$(pgrep -nx $name)/cmdline | grep -E 'heartbeat-|election-|leader-elect' || true
        done";
    for node in ["control-plane", "control-plane2"] {
        assert_eq!(
            in_node(&cluster, node, flags),
            "--leader-elect=true\n--leader-elect=false",
            "{node}"
        );
    }
}
