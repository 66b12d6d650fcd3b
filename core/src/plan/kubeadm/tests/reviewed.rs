use super::*;
use crate::Event;

/// Each event as a line. The last of `versions` serves the remaining nodes.
fn reviewed(config: &Config, versions: &[&str], rootless: bool) -> Result<Vec<String>> {
    let each = versions.iter().chain(std::iter::repeat(&versions[versions.len() - 1]));
    let versions: Vec<_> =
        each.take(config.nodes.len()).map(|text| text.parse().unwrap()).collect();
    let (reporter, events) = Reporter::recording();
    review(config, &versions, rootless, &reporter)?;
    let line = |event| match event {
        Event::Warning { message, hint } => format!("warning: {message} ({})", hint.unwrap()),
        Event::Quirk { reason, .. } => format!("quirk: {reason}"),
        Event::Note(text) => format!("note: {text}"),
        other => panic!("{other:?}"),
    };
    Ok(events().into_iter().map(line).collect())
}

#[track_caller]
fn assert_says(config: &Config, versions: &[&str], fragments: &[&str]) {
    let lines = reviewed(config, versions, false).unwrap();
    assert_eq!(lines.len(), usize::from(!fragments.is_empty()), "{lines:#?}");
    for fragment in fragments {
        assert!(lines[0].contains(fragment), "{fragment:?} is not in {:?}", lines[0]);
    }
}

fn three_nodes(rest: &str) -> Config {
    config(&format!("nodes: [{{}}, {{role: worker}}, {{role: worker}}]\n{rest}"))
}

#[test]
fn patches_that_work_draw_no_comment() {
    let config = three_nodes(
        "featureGates: {A: true}\nkubeadmConfigPatches:\n\
         - '{kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: {node-labels: a=b}}}'\n\
         - '{kind: KubeletConfiguration, apiVersion: kubelet.config.k8s.io/v1beta1, maxPods: 9}'\n\
         - '{kind: ClusterConfiguration, scheduler: {extraArgs: {feature-gates: \"A=false,B=true\"}}}'",
    );
    for version in [V1BETA2, V1BETA3, V1BETA4] {
        assert_says(&config, &[version], &[]);
    }
}

#[test]
fn a_patch_for_another_version_is_reported_once() {
    let config = three_nodes(
        "kubeadmConfigPatchesJSON6902:\n\
         - {group: kubeadm.k8s.io, version: v1beta2, kind: JoinConfiguration, patch: '[]'}",
    );
    assert_says(&config, &[V1BETA2], &[]);
    assert_says(
        &config,
        &[V1BETA4],
        &[
            "warning: kubeadmConfigPatchesJSON6902[0]: the JoinConfiguration patch for kubeadm.k8s.io/v1beta2",
            "v1.36.3 uses kubeadm.k8s.io/v1beta4",
            "`version: v1beta4`",
        ],
    );
}

#[test]
fn a_translation_is_noted_once_and_one_that_fails_is_skipped() {
    let with = |list| {
        let patch = operations("JoinConfiguration", "v1beta3", list);
        three_nodes(&format!("kubeadmConfigPatchesJSON6902: [{patch}]"))
    };
    assert_says(&with("[]"), &[V1BETA3], &[]);
    assert_says(&with("[]"), &[V1BETA4], &["note: kubeadmConfigPatchesJSON6902[0] is translated"]);

    let failing = with("[{op: add, path: /dryRun, value: true}, {op: remove, path: /absent}]");
    let lines = reviewed(&failing, &[V1BETA4], false).unwrap();
    assert!(lines[1].contains("operation 2") && lines[1].contains("is skipped"), "{lines:?}");
    assert_eq!(of_node(&failing, 1, V1BETA4), of_node(&three_nodes(""), 1, V1BETA4));
}

fn skipping(header: &str, phase: &str) -> Config {
    three_nodes(&format!(
        "kubeadmConfigPatches: ['{{{header}, skipPhases: [preflight, {phase}]}}']"
    ))
}

#[test]
fn a_phase_that_kubeadm_would_refuse_is_refused_with_the_nearest() {
    for (kind, written, hint) in [
        ("Init", "addons/coredns", "did you mean \"addon/coredns\"?"),
        ("Init", "kube-proxy", "did you mean \"addon/kube-proxy\"?"),
        ("Init", "addon/CoreDNS", "did you mean \"addon/coredns\"?"),
        ("Init", "certs/etcd-peers", "did you mean \"certs/etcd-peer\"?"),
        ("Join", "check-ectd", "did you mean \"check-etcd\"?"),
        ("Join", "addon/coredns", "there are preflight, control-plane-prepare, "),
    ] {
        let config = skipping(&format!("kind: {kind}Configuration"), written);
        for version in [V1BETA3, V1BETA4] {
            let error = reviewed(&config, &[version], false).unwrap_err();
            let start = format!("kubeadmConfigPatches[0]: skipPhases has {written:?}");
            assert!(error.to_string().starts_with(&start), "{error}");
            assert!(error.hint().unwrap().starts_with(hint), "{:?}", error.hint());
        }
    }
    let list = "[{op: add, path: /skipPhases/-, value: addons}]";
    let patch = operations("InitConfiguration", "", list);
    let added = config(&format!("nodes: [{{kubeadmConfigPatchesJSON6902: [{patch}]}}]"));
    let error = reviewed(&added, &[V1BETA4], false).unwrap_err().to_string();
    assert!(error.starts_with("nodes[0].kubeadmConfigPatchesJSON6902[0]: "), "{error}");
}

#[test]
fn phases_are_those_of_the_nodes_release() {
    let init = |phase| skipping("kind: InitConfiguration", phase);
    assert_says(&init("kubeconfig/super-admin"), &["v1.29.0"], &[]);
    assert_says(&init("kubeconfig/super-admin"), &["v1.28.0"], &["warning", "other releases"]);
    assert_says(&init("addon/all"), &[V1BETA4], &["skips nothing", "write \"addon\""]);
    let lines = reviewed(&init("addon/novel"), &["v1.99.0"], false).unwrap();
    assert!(lines[1].contains("this rekind does not know"), "{lines:?}");
}

#[test]
fn a_misspelt_phase_that_kind_would_not_pass_on_is_not_refused() {
    let pinned = skipping("kind: InitConfiguration, apiVersion: kubeadm.k8s.io/v1beta3", "addons");
    let lines = reviewed(&pinned, &[V1BETA4], false).unwrap();
    assert!(lines[1].contains("did you mean \"addon\"?"), "{lines:?}");
    let too_old = skipping("kind: InitConfiguration", "addons");
    assert_says(&too_old, &[V1BETA2], &["kubeadm ignores \"skipPhases\""]);
    let unread = patched_by(&["{kind: JoinConfiguration, skipPhases: [addons]}"]);
    assert_says(&unread, &[V1BETA4], &["has no effect"]);
}

#[test]
fn a_twin_for_the_version_in_use_makes_it_a_quirk() {
    let pinned = |kind, api| format!("kind: {kind}Configuration\napiVersion: kubeadm.k8s.io/{api}");
    let twins = patched_by(&[&pinned("Init", "v1beta3"), &pinned("Init", "v1beta4")]);
    assert_says(&twins, &[V1BETA3], &["quirk: kubeadmConfigPatches[1]"]);
    let strangers = patched_by(&[&pinned("Init", "v1beta3"), &pinned("Cluster", "v1beta4")]);
    assert_says(&strangers, &[V1BETA3], &["warning: kubeadmConfigPatches[1]"]);
}

#[test]
fn an_unknown_kind_gets_a_suggestion() {
    for (patch, fragment) in [
        ("kind: ClusterConfig", "did you mean `kind: ClusterConfiguration`"),
        ("kind: kubeletconfiguration", "did you mean `kind: KubeletConfiguration`"),
        ("kind: InitCofniguration", "did you mean `kind: InitConfiguration`"),
        ("kind: KubeSchedulerConfiguration", "set `kind` to one of"),
        ("apiServer: {}", "has no `kind`"),
    ] {
        assert_says(&patched_by(&[patch]), &[V1BETA4], &["warning", fragment]);
    }
}

#[test]
fn a_document_that_the_node_does_not_read_is_reported() {
    for kind in ["Cluster", "Init", "Kubelet", "KubeProxy"] {
        let patches = format!("kubeadmConfigPatches: ['kind: {kind}Configuration']");
        let config =
            config(&format!("nodes: [{{role: worker, {patches}}}, {{{patches}}}, {{{patches}}}]"));
        let both = "warning: nodes[0].kubeadmConfigPatches[0], nodes[2].kubeadmConfigPatches[0]: ";
        assert_says(&config, &[V1BETA4], &[both, "has no effect"]);
    }
    let (init, join) = ("kind: InitConfiguration", "kind: JoinConfiguration");
    assert_says(&patched_by(&[join]), &[V1BETA4], &["warning", "`kind: InitConfiguration`"]);
    assert_says(&patched_by(&[init, join]), &[V1BETA4], &["quirk", "no node joins"]);
    let no_proxy =
        "networking: {kubeProxyMode: none}\nkubeadmConfigPatches: ['kind: KubeProxyConfiguration']";
    assert_says(&config(no_proxy), &[V1BETA4], &["kubeProxyMode is none"]);
}

#[test]
fn fields_of_kubeadm_join_are_reported() {
    let merged = three_nodes("kubeadmConfigPatches: ['{kind: JoinConfiguration, caCertPath: /a}']");
    assert_says(&merged, &[V1BETA4], &["`caCertPath` does not affect"]);
    let operated = three_nodes(
        "kubeadmConfigPatchesJSON6902:\n\
         - {kind: JoinConfiguration, patch: '[{op: add, path: /discovery/timeout, value: 1m}]'}",
    );
    assert_says(&operated, &[V1BETA3], &["`discovery` does not affect"]);
}

#[test]
fn what_a_merge_leaves_out_is_reported() {
    for (fields, version, fragment) in [
        ("extraArgs:\n    key-file: a\n    key-file: b", V1BETA4, "duplicate key \"key-file\""),
        ("extraArgs: [{name: k, value: a}, {name: k, value: b}]", V1BETA3, "repeats a flag"),
        ("extraArgs: [--v=2]", V1BETA4, "without `name` or `value`"),
        ("extraArgs: --v=2", V1BETA3, "apiServer.extraArgs is ignored"),
        ("certSANs: a.test", V1BETA3, "apiServer.certSANs is ignored"),
        ("extraArgs: {v: 2}\napiVersion: kubeadm.k8s.io/v1beta4", V1BETA4, "rekind translates it"),
    ] {
        let config = patched_by(&[&format!("kind: ClusterConfiguration\napiServer:\n  {fields}")]);
        assert_says(&config, &[version], &["warning", fragment]);
    }
}

#[test]
fn fields_that_kubeadm_ignores_are_reported() {
    let misplaced = patched_by(&["kind: InitConfiguration\nkubeletExtraArgs: {v: 2}"]);
    assert_says(&misplaced, &[V1BETA3], &["ignores \"kubeletExtraArgs\"", "nodeRegistration"]);
    let newer = patched_by(&["kind: InitConfiguration\nmetadata: {name: config}\ntimeouts: {}"]);
    assert_says(&newer, &[V1BETA4], &[]);
    assert_says(&newer, &[V1BETA3], &["kubeadm ignores"]);
}

#[test]
fn a_patched_in_label_that_stops_the_kubelet_is_refused() {
    let config = patched_by(&["kind: InitConfiguration\nnodeRegistration:\n  \
         kubeletExtraArgs: {node-labels: 'a=b,node-role.kubernetes.io/edge='}"]);
    let error = reviewed(&config, &[V1BETA4], false).unwrap_err();
    assert!(error.to_string().contains("node-role.kubernetes.io/edge"), "{error}");
}

#[test]
fn skew_is_refused_where_it_cannot_work_and_reported_where_unsupported() {
    let workers = three_nodes("");
    assert_says(&workers, &["v1.36.0", "v1.33.0", "v1.36.9"], &[]);
    assert_says(
        &workers,
        &["v1.36.0", "v1.32.0"],
        &["lab-worker, lab-worker2: ", "4 minor versions behind"],
    );
    assert_says(&workers, &["v1.27.0", "v1.24.0"], &["at most 2"]);
    assert_says(&workers, &["v1.35.0", "v1.36.0"], &["newer than the API server"]);
    assert!(reviewed(&workers, &["v1.34.0", "v1.36.0"], false).is_err());

    let control_planes = config("nodes: [{}, {}]");
    assert_says(&control_planes, &["v1.35.0", "v1.36.0"], &[]);
    let error = reviewed(&control_planes, &["v1.36.0", "v1.34.0"], false).unwrap_err();
    assert!(error.to_string().starts_with("version skew: lab-control-plane has"), "{error}");
}

#[test]
fn versions_out_of_range_are_told() {
    let mut config = three_nodes("");
    assert!(reviewed(&config, &["v1.22.0"], true).is_ok());
    assert!(reviewed(&config, &["v1.21.9"], true).unwrap_err().to_string().contains("rootless"));
    assert!(reviewed(&config, &["v1.15.0"], false).is_ok());
    assert!(reviewed(&config, &["v1.14.9"], false).is_err());
    assert_says(&config, &["v1.37.3"], &[]);
    assert_says(&config, &["v1.38.0"], &["note: Kubernetes v1.38.0", "v1beta4"]);
    config.settings.prefer_v1beta4 = true;
    assert_says(&config, &["v1.31.0"], &[]);
    assert_says(&config, &["v1.30.3"], &["cannot read kubeadm v1beta4, so v1beta3 is used"]);
}

#[test]
fn nftables_needs_a_kube_proxy_that_has_it() {
    let plain = config("networking: {kubeProxyMode: nftables}");
    let gated =
        config("networking: {kubeProxyMode: nftables}\nfeatureGates: {NFTablesProxyMode: true}");
    assert_says(&plain, &["v1.31.0"], &[]);
    assert_says(&plain, &["v1.30.3"], &["will not start", "NFTablesProxyMode"]);
    assert_says(&gated, &["v1.29.0"], &[]);
    assert_says(&gated, &["v1.28.0"], &["will not start"]);
}

#[test]
fn an_upgrade_keeps_to_the_skew_policy() {
    use crate::model::Role::{ControlPlane, Worker};
    for (versions, node, target, refusal) in [
        (["1.36.0", "1.36.0", "1.36.0"], "a", "1.37.3", ""),
        (["1.37.3", "1.36.0", "1.34.0"], "b", "1.37.3", ""),
        (["1.37.3", "1.37.3", "1.34.0"], "w", "1.37.3", ""),
        (["1.36.0", "1.36.0", "1.36.0"], "a", "1.36.4", ""),
        (["1.36.4", "1.36.4", "1.36.4"], "a", "1.36.0", "only upgrades"),
        (["1.35.0", "1.35.0", "1.35.0"], "a", "1.37.0", "first upgrade to 1.36"),
        (["1.37.0", "1.36.0", "1.36.0"], "a", "1.38.0", "first upgrade to 1.37"),
        (["1.37.3", "1.36.0", "1.36.0"], "b", "1.37.0", "control planes to v1.37.3"),
        (["1.37.0", "1.36.0", "1.36.0"], "w", "1.37.0", "every control plane first"),
        (["1.36.0", "1.36.0", "1.33.0"], "a", "1.37.0", "first upgrade w"),
    ] {
        let [a, b, w] = versions.map(|it| it.parse().unwrap());
        let nodes = [("a", ControlPlane, a), ("b", ControlPlane, b), ("w", Worker, w)];
        let error =
            crate::plan::kubeadm::check_upgrade(&nodes, node, &target.parse().unwrap()).err();
        let hint = error.as_ref().and_then(|it| it.hint()).unwrap_or_default();
        assert!(
            hint.contains(refusal) && hint.is_empty() == refusal.is_empty(),
            "{versions:?} {target}: {hint}"
        );
    }
}
