//! What rekind adds to kubeadm's documents. It comes after the user's patches, and fills only
//! what they left alone: so they win, and find every list as kind would have given it.

use serde_json::{Value, json};

use super::SingleControlPlaneFlags;
use crate::model::paths::COMPONENT_CERTIFICATES;
use crate::model::{Config, Resources, Survey};
use crate::plan::kubeadm::{ApiVersion, Documents, args};
use crate::util::json::child;

const KIND_TOKEN: &str = "abcdef.0123456789abcdef";

/// Makes the kubelet content with the cgroups and rights that the node has.
pub(super) fn adapt(documents: &mut Documents, survey: &Survey) {
    let kubelet = &mut documents.kubelet;
    if !survey.missing_controllers.is_empty() {
        // No patch could make limits work here, so these do not yield.
        set(kubelet, "cgroupsPerQOS", json!(false));
        set(kubelet, "cgroupRoot", json!(""));
        set(kubelet, "cgroupDriver", json!("cgroupfs"));
        // A flag, since older kubelets refuse `[none]` in the file, and kubeadm drops `[]`.
        for document in [&mut documents.init, &mut documents.join] {
            let options = child(document, "nodeRegistration");
            args::set_default(
                options,
                documents.api,
                "kubeletExtraArgs",
                "enforce-node-allocatable",
                "",
            );
        }
    }
    if survey.cgroup_v1 && survey.version.minor() >= 35 {
        set_default(kubelet, "failCgroupV1", json!(false));
    }
    // They may not lower their scores there, and would spend 0.2 s of every start on trying.
    if let Some(score) = survey.oom_score_adj.filter(|_| survey.user_namespace) {
        for document in std::iter::once(kubelet).chain(&mut documents.proxy) {
            set_default(document, "oomScoreAdj", json!(score));
        }
    }
}

/// Once a kubelet has pulled an image, this gate has it refuse the same one under a name that was
/// loaded. It is a flag, since a node of a release that lacks the gate reads the same config file.
pub(super) fn trust_loaded_images(documents: &mut Documents, survey: &Survey) {
    const GATE: &str = "KubeletEnsureSecretPulledImages";
    let kubelet = &documents.kubelet;
    let is_meant = !kubelet["featureGates"][GATE].is_null()
        || !kubelet["imagePullCredentialsVerificationPolicy"].is_null();
    // It is on by default from the first of these, and a later release may lock it.
    if is_meant || !(35..=37).contains(&survey.version.minor()) {
        return;
    }
    for document in [&mut documents.init, &mut documents.join] {
        let (options, off) = (child(document, "nodeRegistration"), format!("{GATE}=false"));
        args::set_default(options, documents.api, "kubeletExtraArgs", "feature-gates", &off);
    }
}

/// The kubelet sees the whole machine. What is beyond the node's limits is reserved, so that the
/// rest is what it calls allocatable.
pub(super) fn reserve(documents: &mut Documents, limits: &Resources, survey: &Survey) {
    let cpu =
        limits.cpu_millis.map(|it| format!("cpu={}m", (survey.cpus * 1000).saturating_sub(it)));
    let memory =
        limits.memory_bytes.map(|it| format!("memory={}", survey.memory_bytes.saturating_sub(it)));
    let reserved = Vec::from_iter(cpu.into_iter().chain(memory)).join(",");
    if reserved.is_empty() || !documents.kubelet["systemReserved"].is_null() {
        return;
    }
    for document in [&mut documents.init, &mut documents.join] {
        let options = child(document, "nodeRegistration");
        args::set_default(options, documents.api, "kubeletExtraArgs", "system-reserved", &reserved);
    }
}

/// Settings that make a cluster start sooner or rest lighter, and cost it no durability.
pub(super) fn tune(documents: &mut Documents, config: &Config, token: &str) {
    let api = documents.api;
    let mut flag =
        |component, name, value| set_flag(&mut documents.cluster, api, component, name, value);
    // Dozens of controllers start in turn, at 20 requests a second.
    flag("controllerManager", "kube-api-qps", "200");
    flag("controllerManager", "kube-api-burst", "400");
    if config.load_balancer_name().is_none() {
        SingleControlPlaneFlags::beside(&documents.cluster).add_to(&mut documents.cluster, api);
    }

    let tokens = [
        documents.init.pointer_mut("/bootstrapTokens/0/token"),
        documents.join.pointer_mut("/discovery/bootstrapToken/token"),
    ];
    for shared in tokens.into_iter().flatten().filter(|value| **value == KIND_TOKEN) {
        *shared = token.into();
    }
}

/// Has kubeadm make ECDSA keys, in microseconds, unless a patch names an algorithm.
pub(super) fn quick_keys(cluster: &mut Value, api: ApiVersion) {
    if !cluster["encryptionAlgorithm"].is_null()
        || !cluster["featureGates"]["PublicKeysECDSA"].is_null()
    {
        return;
    }
    match api {
        ApiVersion::V1beta4 => set(cluster, "encryptionAlgorithm", json!("ECDSA-P256")),
        _ => set(child(cluster, "featureGates"), "PublicKeysECDSA", json!(true)),
    }
}

/// Left alone, the scheduler and the controller manager each make two RSA keys at every start, just
/// when the API server needs the processor. They keep what they find in a `cert-dir`.
pub(super) fn keep_serving_certificates(cluster: &mut Value, api: ApiVersion) {
    // They would not run as root, and so could not read them.
    if cluster["featureGates"]["RootlessControlPlane"] == true {
        return;
    }
    for (component, program) in
        [("scheduler", "kube-scheduler"), ("controllerManager", "kube-controller-manager")]
    {
        let (owner, path) =
            (child(cluster, component), format!("{COMPONENT_CERTIFICATES}/{program}"));
        args::set_default(owner, api, "extraArgs", "cert-dir", &path);
        set_default(owner, "extraVolumes", json!([]));
        if let Some(volumes) = owner["extraVolumes"].as_array_mut() {
            volumes.push(
                json!({ "name": "serving-certificate", "hostPath": path, "mountPath": path }),
            );
        }
    }
}

fn set_flag(cluster: &mut Value, api: ApiVersion, component: &str, name: &str, value: &str) {
    args::set_default(child(cluster, component), api, "extraArgs", name, value);
}

fn set(parent: &mut Value, key: &str, value: Value) {
    *child(parent, key) = value;
}

pub(super) fn set_default(parent: &mut Value, key: &str, value: Value) {
    if parent[key].is_null() {
        set(parent, key, value);
    }
}
