use serde_json::json;

use super::*;

const FOR_V1BETA3: &str = "apiVersion: kubeadm.k8s.io/v1beta3";
const FOR_V1BETA4: &str = "apiVersion: kubeadm.k8s.io/v1beta4";

fn cluster_patch(pin: &str, fields: &str) -> String {
    format!("kind: ClusterConfiguration\n{pin}\nmetadata: {{name: config}}\n{fields}")
}

fn cluster(merges: &[&str], lists: &[(&str, &str)]) -> Value {
    let json = lists.iter().map(|(pin, list)| operations("ClusterConfiguration", pin, list));
    let (merges, json) = (json!(merges), Value::from_iter(json));
    let patches = format!("kubeadmConfigPatches: {merges}\nkubeadmConfigPatchesJSON6902: {json}");
    of_node(&config(&patches), 0, V1BETA4).cluster
}

#[test]
fn every_field_that_v1beta4_changed_is_translated() {
    let shared = cluster_patch(
        FOR_V1BETA3,
        "apiServer: {timeoutForControlPlane: 9m, certSANs: [a.test], extraArgs: {v: 1}}\n\
         controllerManager: {extraArgs: null}\nscheduler: {extraArgs: {v: 3}}\n\
         etcd: {local: {extraArgs: {v: 4}}}\nfeatureGates: {PublicKeysECDSA: false}",
    );
    let own = format!(
        "kind: JoinConfiguration\n{FOR_V1BETA3}\ndiscovery: {{timeout: 7m}}\n\
         nodeRegistration: {{kubeletExtraArgs: {{v: 5}}}}"
    );
    let nodes = json!([{}, {"role": "worker", "kubeadmConfigPatches": [own]}]);
    let config = config(&format!("nodes: {nodes}\nkubeadmConfigPatches: {}", json!([shared])));
    let Documents { cluster, init, join, .. } = of_node(&config, 1, V1BETA4);

    let v = |value: &str| json!({"name": "v", "value": value});
    assert_eq!(
        cluster["apiServer"],
        json!({
            "certSANs": ["localhost", "127.0.0.1", "a.test"],
            "extraArgs": [{"name": "runtime-config", "value": ""}, v("1")],
        })
    );
    assert_eq!(cluster["controllerManager"], json!({}));
    assert_eq!(cluster["scheduler"]["extraArgs"], json!([v("3")]));
    assert_eq!(cluster["etcd"]["local"]["extraArgs"], json!([v("4")]));
    assert_eq!(cluster["featureGates"], json!({}));
    assert_eq!(cluster["encryptionAlgorithm"], "RSA-2048");
    assert_eq!(init["timeouts"], json!({"controlPlaneComponentHealthCheck": "9m"}));
    assert_eq!(
        join["timeouts"],
        json!({"controlPlaneComponentHealthCheck": "9m", "discovery": "7m"})
    );
    assert_eq!(join["discovery"].get("timeout"), None);
    assert_eq!(join["nodeRegistration"]["kubeletExtraArgs"][3], v("5"));
}

#[test]
fn a_timeout_in_its_new_place_wins() {
    let config = patched_by(&[
        "{kind: InitConfiguration, timeouts: {controlPlaneComponentHealthCheck: 1m}}",
        &cluster_patch("", "apiServer: {timeoutForControlPlane: 9m}"),
    ]);
    let Documents { init, join, .. } = of_node(&config, 0, V1BETA4);
    let limits = [init, join].map(|it| it["timeouts"]["controlPlaneComponentHealthCheck"].clone());
    assert_eq!(limits, ["1m", "9m"]);
}

#[test]
fn operations_find_flags_by_name_and_leave_the_others_in_place() {
    let repeats = cluster_patch(
        "",
        "apiServer: {extraArgs: [{name: z, value: a}, {name: z, value: b}, {name: k, value: a}, \
         {name: k, value: b}, {name: old, value: c}]}",
    );
    let list = "[{op: test, path: /apiServer/extraArgs/k, value: b}, \
                {op: replace, path: /apiServer/extraArgs/k, value: 4}, \
                {op: move, from: /apiServer/extraArgs/old, path: /apiServer/extraArgs/new}]";
    for pin in ["v1beta3", ""] {
        assert_eq!(
            flags(&cluster(&[&repeats], &[(pin, list)])["apiServer"]["extraArgs"]),
            ["runtime-config=", "z=a", "z=b", "k=4", "new=c"]
        );
    }
}

#[test]
fn an_operation_may_add_a_whole_map_of_flags() {
    let list = "[{op: add, path: /etcd, value: {local: {extraArgs: {quota: '8'}}}}]";
    for pin in ["v1beta3", ""] {
        let etcd = &cluster(&[], &[(pin, list)])["etcd"];
        assert_eq!(etcd["local"]["extraArgs"], json!([{"name": "quota", "value": "8"}]));
    }
}

#[test]
fn a_twin_is_a_patch_for_v1beta4_that_sets_one_of_the_same_fields() {
    let old = cluster_patch(FOR_V1BETA3, "apiServer: {extraArgs: {retired: a, v: 3}}");
    let is_applied =
        |cluster: Value| args::get(&cluster["apiServer"], "extraArgs", "retired").is_some();
    let flag = |name| format!("{{name: {name}, value: '4'}}");
    for (name, is_twin) in [("v", true), ("profiling", false)] {
        let new =
            cluster_patch(FOR_V1BETA4, &format!("apiServer: {{extraArgs: [{}]}}", flag(name)));
        assert_eq!(is_applied(cluster(&[&old, &new], &[])), !is_twin, "{name}");
        let list = format!("[{{op: add, path: /apiServer/extraArgs/-, value: {}}}]", flag(name));
        assert_eq!(is_applied(cluster(&[&old], &[("v1beta4", &list)])), !is_twin, "{name}");
    }
    let empty = format!("kind: ClusterConfiguration\n{FOR_V1BETA4}");
    assert!(!is_applied(cluster(&[&old, &empty], &[])));

    let name = "[{op: add, path: /apiServer/certSANs/-, value: a.test}]";
    let both = cluster(&[], &[("v1beta3", name), ("v1beta4", name)]);
    assert_eq!(both["apiServer"]["certSANs"], json!(["localhost", "127.0.0.1", "a.test"]));
}

#[test]
fn no_other_version_is_translated() {
    for (pin, version) in [("v1beta2", V1BETA4), ("v1beta2", V1BETA3), ("v1beta4", V1BETA3)] {
        let patch = cluster_patch(&format!("apiVersion: kubeadm.k8s.io/{pin}"), "clusterName: x");
        assert_eq!(of_node(&patched_by(&[&patch]), 0, version).cluster["clusterName"], "lab");
    }
}
