use serde_json::json;

use super::*;

const OWN: &str = "featureGates: {A: true, B: true}\nruntimeConfig: {api/beta: true}\n\
                   nodes: [{labels: {tier: a, zone: a}}]";

fn rootless(patches: &str, version: &str) -> Documents {
    let config = config(&format!("{OWN}\n{patches}"));
    let (version, addresses) = (version.parse().unwrap(), placeholder_addresses(0));
    let facts = NodeFacts::placeholder(&version, &addresses, true);
    documents(&config, &config.nodes[0], &facts).unwrap()
}

fn operated(kind: &str, list: &str) -> Documents {
    rootless(&format!("kubeadmConfigPatchesJSON6902: [{}]", operations(kind, "", list)), V1BETA4)
}

fn labels(documents: &Documents) -> Vec<&str> {
    args::all(&documents.init["nodeRegistration"], "kubeletExtraArgs", "node-labels")
}

#[test]
fn a_patchs_pairs_join_the_configs_and_win_over_them() {
    let patches = "kubeadmConfigPatches:\n\
        - '{kind: InitConfiguration, nodeRegistration: {kubeletExtraArgs: {node-labels: \"x=y, zone=b\"}}}'\n\
        - '{kind: ClusterConfiguration, scheduler: {extraArgs: {feature-gates: \"B=false,C=true\"}}, \
            apiServer: {extraArgs: {runtime-config: api/alpha=true}}}'";
    for version in [V1BETA2, V1BETA3, V1BETA4] {
        let documents = rootless(patches, version);
        let flag = |owner, name| args::all(&documents.cluster[owner], "extraArgs", name);
        assert_eq!(labels(&documents), ["tier=a,x=y, zone=b"]);
        assert_eq!(
            flag("scheduler", "feature-gates"),
            ["A=true,KubeletInUserNamespace=true,B=false,C=true"]
        );
        assert_eq!(flag("apiServer", "runtime-config"), ["api/beta=true,api/alpha=true"]);
    }
}

#[test]
fn operations_that_repeat_or_replace_the_labels_leave_one_flag_with_all() {
    let flag = "{name: node-labels, value: x=y}";
    for list in [
        format!("[{{op: add, path: /nodeRegistration/kubeletExtraArgs/-, value: {flag}}}]"),
        format!("[{{op: add, path: /nodeRegistration/kubeletExtraArgs, value: [{flag}]}}]"),
    ] {
        assert_eq!(labels(&operated("InitConfiguration", &list)), ["tier=a,zone=a,x=y"]);
    }
    let bare = operated("InitConfiguration", "[{op: remove, path: /nodeRegistration}]");
    assert_eq!(labels(&bare), ["tier=a,zone=a"]);
}

#[test]
fn a_replaced_map_keeps_what_a_rootless_node_needs() {
    let gates = "[{op: add, path: /featureGates, value: {B: false}}]";
    assert_eq!(
        operated("KubeletConfiguration", gates).kubelet["featureGates"],
        json!({"A": true, "B": false, "KubeletInUserNamespace": true})
    );
    let conntrack = "[{op: add, path: /conntrack, value: {min: 1}}]";
    let proxy = operated("KubeProxyConfiguration", conntrack).proxy.unwrap();
    assert_eq!(
        proxy["conntrack"],
        json!({"min": 1, "maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"})
    );
}

#[test]
fn the_certificate_keeps_the_names_that_the_kubeconfig_uses() {
    let list = "[{op: replace, path: /apiServer/certSANs, value: [a.test]}]";
    assert_eq!(
        operated("ClusterConfiguration", list).cluster["apiServer"]["certSANs"],
        json!(["a.test", "localhost", "127.0.0.1"])
    );
}

#[test]
fn what_a_patch_removes_by_name_stays_away() {
    let patches = "kubeadmConfigPatches:\n\
        - '{kind: ClusterConfiguration, scheduler: {extraArgs: {feature-gates: null}}}'\n\
        - '{kind: KubeletConfiguration, featureGates: {A: null}}'";
    let Documents { cluster, kubelet, .. } = rootless(patches, V1BETA4);
    assert_eq!(flags(&cluster["scheduler"]["extraArgs"]), [""; 0]);
    assert_eq!(kubelet["featureGates"], json!({"B": true, "KubeletInUserNamespace": true}));
}
