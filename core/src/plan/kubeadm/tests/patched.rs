use serde_json::json;

use super::*;

fn api_server_flags(patches: &[&str], version: &str) -> Vec<String> {
    flags(&of_node(&patched_by(patches), 0, version).cluster["apiServer"]["extraArgs"])
}

fn api_server_patch(flags: &str) -> String {
    format!("kind: ClusterConfiguration\napiServer:\n  extraArgs: {flags}")
}

fn json_patched(target: &str, operations: &str) -> Result<Value> {
    let config = config(&format!(
        "kubeadmConfigPatchesJSON6902: [{{kind: ClusterConfiguration, patch: '{operations}', {target}}}]"
    ));
    Ok(preview(&config, 0, &V1BETA4.parse().unwrap())?.cluster)
}

#[test]
fn either_form_of_flags_fits_every_api() {
    for form in [
        "{v: '4', runtime-config: a=b}",
        "[{name: v, value: '4'}, {name: runtime-config, value: a=b}]",
    ] {
        let config = patched_by(&[&api_server_patch(form)]);
        let on = |version| of_node(&config, 0, version).cluster["apiServer"]["extraArgs"].take();
        assert_eq!(on(V1BETA2), json!({"runtime-config": "a=b", "v": "4"}));
        assert_eq!(on(V1BETA3), on(V1BETA2));
        assert_eq!(
            on(V1BETA4),
            json!([{"name": "runtime-config", "value": "a=b"}, {"name": "v", "value": "4"}])
        );
    }
}

#[test]
fn unquoted_values_keep_their_spelling() {
    let expected =
        ["runtime-config=", "s=1.30", "t=true", "u=0644", "w=no", "x=https://id.test/a#"];
    let map = api_server_patch("{s: 1.30, t: true, u: 0644, w: no, x: https://id.test/a#}");
    assert_eq!(api_server_flags(&[&map], V1BETA3), expected);
    assert_eq!(api_server_flags(&[&map], V1BETA4), expected);
    let list = api_server_patch("[{name: s, value: 1.30}]");
    assert_eq!(api_server_flags(&[&list], V1BETA4), expected[..2]);
}

#[test]
fn null_removes_one_flag() {
    for version in [V1BETA3, V1BETA4] {
        let patch = api_server_patch("{runtime-config: null, v: '', absent: ~}");
        assert_eq!(api_server_flags(&[&patch], version), ["v="]);
    }
}

#[test]
fn null_clears_a_map_of_flags_but_not_a_list() {
    assert_eq!(api_server_flags(&[&api_server_patch("null")], V1BETA3), [""; 0]);
    assert_eq!(api_server_flags(&[&api_server_patch("null")], V1BETA4), ["runtime-config="]);
}

#[test]
fn a_name_repeated_in_one_list_keeps_both_entries() {
    let twice = api_server_patch("[{name: key-file, value: a}, {name: key-file, value: b}]");
    let before = api_server_patch("{key-file: old}");
    assert_eq!(
        api_server_flags(&[&before, &twice], V1BETA4),
        ["runtime-config=", "key-file=a", "key-file=b"]
    );
    assert_eq!(api_server_flags(&[&twice], V1BETA3), ["key-file=b", "runtime-config="]);
}

#[test]
fn flags_are_translated_at_any_depth() {
    let config =
        patched_by(&["kind: ClusterConfiguration\netcd: {local: {extraArgs: {quota: 8}}}"]);
    assert_eq!(
        of_node(&config, 0, V1BETA4).cluster["etcd"],
        json!({"local": {"extraArgs": [{"name": "quota", "value": "8"}]}})
    );
}

#[test]
fn cert_sans_are_added_to_and_other_lists_replaced() {
    let config = patched_by(&[
        "kind: ClusterConfiguration\napiServer: {certSANs: [b.test, localhost, a.test, b.test]}",
        "kind: ClusterConfiguration\napiServer: {certSANs: null}",
        "kind: InitConfiguration\nskipPhases: [addon/coredns]\nnodeRegistration: {taints: []}",
    ]);
    for version in [V1BETA3, V1BETA4] {
        let Documents { cluster, init, .. } = of_node(&config, 0, version);
        let names = json!(["localhost", "127.0.0.1", "b.test", "a.test"]);
        assert_eq!(cluster["apiServer"]["certSANs"], names);
        assert_eq!(init["skipPhases"], json!(["addon/coredns"]));
        assert_eq!(init["nodeRegistration"]["taints"], json!([]));
    }
}

#[test]
fn other_fields_pass_through_but_the_old_metadata_goes() {
    let config = patched_by(&[
        "kind: ClusterConfiguration\nmetadata: {name: config}\nretired: yes\n\
         apiServer: {extraVolumes: [&v {name: a, readOnly: true}, {<<: *v, name: b}]}",
        "kind: KubeletConfiguration\nevictionHard: {nodefs.available: 3%, imagefs.available: ~}",
    ]);
    let Documents { cluster, kubelet, .. } = of_node(&config, 0, V1BETA4);
    assert_eq!((cluster.get("metadata"), &cluster["retired"]), (None, &json!(true)));
    assert_eq!(cluster["apiServer"]["extraVolumes"][1], json!({"name": "b", "readOnly": true}));
    assert_eq!(
        kubelet["evictionHard"],
        json!({"nodefs.available": "3%", "nodefs.inodesFree": "0%"})
    );
}

#[test]
fn of_several_documents_each_applies_to_its_own_version() {
    let text = "---\n# for both\n---\n\
        apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\napiServer: {extraArgs: {v: 3}}\n\
        ----- next\n\
        apiVersion: kubeadm.k8s.io/v1beta4\nKind: ClusterConfiguration\napiServer: {extraArgs: {v: 4}}\n---";
    assert_eq!(api_server_flags(&[text], V1BETA2), ["runtime-config="]);
    assert_eq!(api_server_flags(&[text], V1BETA3), ["runtime-config=", "v=3"]);
    assert_eq!(api_server_flags(&[text], V1BETA4), ["runtime-config=", "v=4"]);
}

#[test]
fn the_clusters_patches_come_first_and_merges_before_operations() {
    let patches = |merged, added| {
        format!(
            "kubeadmConfigPatchesJSON6902: [{{kind: ClusterConfiguration, patch: \
             '[{{op: add, path: /apiServer/certSANs/-, value: {added}}}]'}}], \
             kubeadmConfigPatches: ['{{kind: ClusterConfiguration, apiServer: {{certSANs: [{merged}]}}}}']"
        )
    };
    let shared = patches("a", "b").replace("], kubeadm", "]\nkubeadm");
    let config = config(&format!("nodes: [{{{}}}, {{role: worker}}]\n{shared}", patches("c", "d")));
    let names = |node| of_node(&config, node, V1BETA4).cluster["apiServer"]["certSANs"].take();
    assert_eq!(names(0), json!(["localhost", "127.0.0.1", "a", "b", "c", "d"]));
    assert_eq!(names(1), json!(["localhost", "127.0.0.1", "a", "b"]));
}

#[test]
fn operations_apply_only_where_group_and_version_fit() {
    for (target, applies) in [
        ("", true),
        ("group: kubeadm.k8s.io, version: v1beta4", true),
        ("version: kubeadm.k8s.io/v1beta4", true),
        ("group: kubeadm.k8s.io, version: v1beta3", true),
        ("group: kubeadm.k8s.io, version: v1beta2", false),
        ("group: kubeadm.k8s.io", false),
        ("version: v1beta4", false),
    ] {
        let cluster = json_patched(target, "[{op: add, path: /mark, value: 1}]").unwrap();
        assert_eq!(cluster.get("mark").is_some(), applies, "{target}");
    }
}

#[test]
fn negative_indices_count_from_the_end() {
    let operations = "[{op: add, path: /apiServer/certSANs/-, value: y1}, \
                      {op: add, path: /apiServer/certSANs/-1, value: z}, \
                      {op: remove, path: /apiServer/certSANs/-2}]";
    assert_eq!(
        json_patched("", operations).unwrap()["apiServer"]["certSANs"],
        json!(["localhost", "127.0.0.1", "z"])
    );
}

#[test]
fn a_failing_operation_is_named() {
    let error =
        json_patched("", "[{op: add, path: /apiServer/extraArgs/7, value: x}]").unwrap_err();
    assert_eq!(
        error.to_string(),
        "kubeadmConfigPatchesJSON6902[0] cannot be applied to ClusterConfiguration: \
         operation 1 at \"/apiServer/extraArgs/7\": path is invalid"
    );
    assert!(error.hint().unwrap().contains("v1beta4, where extraArgs are lists"));
    assert!(json_patched("", "[{op: replace, path: \"\", value: 1}]").is_err());
}

#[test]
fn patches_cannot_grow_without_bound() {
    let doubling =
        (0..60).map(|n| format!("{{op: copy, from: /apiServer, path: /apiServer/k{n}}}"));
    let error =
        json_patched("", &format!("[{}]", doubling.collect::<Vec<_>>().join(","))).unwrap_err();
    assert!(error.to_string().contains("more than 1 MiB"), "{error}");

    let level = |n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9));
    let bomb = format!("k0: &k0 x\n{}", (1..30).map(level).collect::<String>());
    assert!(check_merge_patch(&bomb).is_err());
}

#[test]
fn bad_syntax_is_refused_with_its_place() {
    let message = |result: Result<()>| result.unwrap_err().to_string();
    assert!(message(check_merge_patch("kind: a\n---\nkind: b\n  c: d")).contains("line 4"));
    assert!(message(check_merge_patch("- op: add")).contains("must be a map"));
    assert!(message(check_merge_patch("extraArgs:\n  v: [1]")).contains("line 2"));
    assert!(message(check_json_patch("op: add")).contains("not a list"));
    assert!(message(check_json_patch("- {op: append, path: /a}")).contains("operation 1: `op`"));
    assert!(message(check_json_patch("- {op: add, path: a, value: 1}")).contains("slash"));
    assert!(message(check_json_patch("- {op: add, path: /a}")).contains("`value` is missing"));
}
