//! Patches that were written for another kubeadm, or beside the config's own fields, apply.

use std::net::Ipv4Addr;

use rekind_tests::{Cluster, NODE_IMAGE, Shell};

use crate::checks::HEADER;

const CONFIG: &str = r#"
featureGates: {CPUManagerPolicyAlphaOptions: true}
runtimeConfig: {autoscaling/v1: "false"}
nodes:
- labels: {tier: front}
  kubeadmConfigPatches:
  - |
    apiVersion: kubeadm.k8s.io/v1beta3
    kind: InitConfiguration
    nodeRegistration: {kubeletExtraArgs: {node-labels: edge=true, max-pods: "77"}}
- role: worker
  labels: {tier: back}
  kubeadmConfigPatches:
  - "{kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: {node-labels: disk=ssd}}}"
kubeadmConfigPatches:
- |
  apiVersion: kubeadm.k8s.io/v1beta3
  kind: ClusterConfiguration
  apiServer:
    timeoutForControlPlane: 9m
    extraArgs: {feature-gates: APIResponseCompression=false, runtime-config: batch/v1=true}
kubeadmConfigPatchesJSON6902:
- group: kubeadm.k8s.io
  version: v1beta3
  kind: ClusterConfiguration
  patch: |
    - {op: add, path: /apiServer/extraArgs/service-node-port-range, value: 20000-20099}
    - {op: replace, path: /apiServer/certSANs, value: [api.example.test]}
- {kind: KubeletConfiguration, patch: "[{op: add, path: /featureGates, value: {KubeletPSI: true}}]"}
"#;

#[test]
fn patches_for_v1beta3_apply_beside_the_configs_own_fields() {
    let cluster = Shell::sandbox("dev").cluster("translated").create_with(CONFIG, "");
    the_patches_for_v1beta3_apply(&cluster);
    the_configs_own_fields_apply(&cluster);
    nodes_leave_room_for_a_load_balancers_pool(&cluster);
}

fn the_patches_for_v1beta3_apply(cluster: &Cluster) {
    cluster.kubectl("--tls-server-name api.example.test get --raw /version");
    cluster.kubectl("create service nodeport low --tcp 80 --node-port 20001");
    let pods = "get node translated-control-plane -o jsonpath={.status.capacity.pods}";
    assert_eq!(cluster.kubectl(pods), "77");
    let node = "podman exec translated-control-plane";
    cluster.shell().run(format!("{node} kubeadm config validate --config /kind/kubeadm.conf"));
}

fn the_configs_own_fields_apply(cluster: &Cluster) {
    let labelled = |labels| cluster.kubectl(&format!("get nodes -o name -l {labels}"));
    assert_eq!(labelled("tier=front,edge=true"), "node/translated-control-plane");
    assert_eq!(labelled("tier=back,disk=ssd"), "node/translated-worker");

    let gates = cluster.kubectl("get --raw /metrics | grep ^kubernetes_feature_enabled");
    let state = |gate| gates.lines().find(|line| line.contains(gate))?.rsplit(' ').next();
    assert_eq!(state("\"CPUManagerPolicyAlphaOptions\""), Some("1"));
    assert_eq!(state("\"APIResponseCompression\""), Some("0"));
    assert!(!cluster.kubectl("api-versions").contains("autoscaling/v1"));
}

fn nodes_leave_room_for_a_load_balancers_pool(cluster: &Cluster) {
    let addresses = cluster.kubectl("get nodes -o 'jsonpath={..addresses[0].address}'");
    let hosts = addresses.split(' ').map(|it| it.parse::<Ipv4Addr>().unwrap().octets()[3]);
    assert_eq!(hosts.filter(|host| (32..100).contains(host)).count(), 2, "{addresses}");
}

#[test]
fn a_misspelt_phase_is_named_with_the_nearest() {
    let cluster = Shell::sandbox("dev").cluster("misspelt");
    let patch = "{kind: InitConfiguration, skipPhases: [addons/coredns]}";
    let create =
        cluster.shell().command(format!("rekind create cluster --image {NODE_IMAGE} --config -"));
    let output = create.stdin(format!("{HEADER}kubeadmConfigPatches: ['{patch}']")).output();
    output.failure().says("\"addons/coredns\"").says("did you mean \"addon/coredns\"?");
    assert_eq!(cluster.shell().run("podman ps --all --quiet --filter name=misspelt-"), "");
}
