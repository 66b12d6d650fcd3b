use super::config;
use super::containers::specs;
use crate::config::Overrides;
use crate::model::Role;
use crate::plan::Forecast;
use crate::plan::mounts::{check, state_on_host};

const IN_TMP: &str =
    "kubeadmConfigPatches: ['{kind: ClusterConfiguration, etcd: {local: {dataDir: /tmp/etcd}}}']\n";

fn node_with(targets: &[&str]) -> String {
    let mounts = targets.iter().map(|it| format!("{{hostPath: /host{it}, containerPath: {it}}}"));
    format!("{{extraMounts: [{}]}}", Vec::from_iter(mounts).join(", "))
}

#[test]
fn only_a_mount_over_what_is_written_is_put_aside() {
    let is_aside = |settings: &str, target: &str| {
        let spec = specs(&format!("{settings}\nnodes: [{}]", node_with(&[target]))).remove(0);
        spec.mounts[0].target != target
    };
    for target in ["/etc", "/etc/containerd/", "/etc/hosts", "/etc/kubernetes/pki/sa.key", "/kind"]
    {
        assert!(is_aside("", target), "{target}");
    }
    for target in ["/etc/containerd/certs.d", "/etc/kubernetes/pki/dex.crt", "/etc/ssl", "/var"] {
        assert!(!is_aside("", target), "{target}");
    }
    assert!(is_aside("", "/etc/cni/net.d"));
    assert!(!is_aside("networking: {disableDefaultCNI: true}", "/etc/cni/net.d"));
    let moved = "kubeadmConfigPatches: ['{kind: ClusterConfiguration, certificatesDir: /keys}']";
    assert!(is_aside(moved, "/keys"));
}

#[test]
fn a_mount_that_cannot_work_is_refused() {
    let refusal =
        |nodes: &str| check(&config(&format!("nodes: [{nodes}]"))).unwrap_err().to_string();
    assert!(refusal(&node_with(&["/var/lib/kubelet/config.yaml"])).contains("written anew"));
    let fixed = "{extraMounts: [{hostPath: /a, containerPath: /var/lib/etcd, readOnly: true}]}";
    assert!(refusal(fixed).ends_with("the node must write in /var/lib/etcd"));
    let member = node_with(&["/var/lib/etcd"]);
    assert!(
        refusal(&format!("{member}, {member}")).contains("c-control-plane keeps its own state")
    );

    let shared = node_with(&["/var/local-path-provisioner", "/var/log"]);
    check(&config(&format!("nodes: [{shared}, {shared}]"))).unwrap();
}

#[test]
fn state_is_found_wherever_a_patch_and_a_mount_put_it() {
    let state = |patches: &str, targets: &[&str]| {
        let config = config(&format!("{patches}nodes: [{}]", node_with(targets)));
        state_on_host(&config.nodes[0], &Forecast::of(&config, &config.nodes[0]))
    };
    assert_eq!(state("", &["/var/", "/var/log", "/data"]), ["/var"]);
    assert_eq!(state("", &["/var", "/var/lib/etcd"]), ["/var", "/var/lib/etcd"]);
    assert_eq!(state(IN_TMP, &["/tmp", "/var/lib/etcd"]), ["/tmp/etcd"]);
}

#[test]
fn a_new_node_does_not_mount_the_state_of_the_one_that_it_is_like() {
    let config =
        config(&format!("{IN_TMP}nodes: [{}]", node_with(&["/tmp/etcd", "/var", "/data"])));
    let node =
        crate::config::added_node(&config, Role::ControlPlane, &Overrides::default(), |it| {
            it == "c-control-plane"
        });
    assert_eq!(Vec::from_iter(node.unwrap().mounts.into_iter().map(|it| it.target)), ["/data"]);
}
