//! What is wrong with a node's documents once they are patched.

use serde_json::Value;

use super::{Findings, Node};
use crate::config::Config;
use crate::kubeadm::labels::{kubelet_may_set, labels_for_kubelet};
use crate::kubeadm::{Documents, args};
use crate::{Error, Result};

pub(super) fn check(
    config: &Config,
    node: &Node,
    documents: &Documents,
    findings: &mut Findings,
) -> Result<()> {
    let name = &node.config.name;
    let own = if node.is_first { &documents.init } else { &documents.join };
    let labels = keys(&own["nodeRegistration"], "kubeletExtraArgs", "node-labels");
    if let Some(label) = labels.iter().find(|label| !kubelet_may_set(label)) {
        return Err(Error::new(format!(
            "{name}: a kubeadm patch puts {label} in node-labels, and with that label the kubelet \
             refuses to start"
        ))
        .with_hint("move it to the node's `labels`, which rekind sets through the API"));
    }
    let wanted = labels_for_kubelet(node.config).map(|(key, _)| key);
    warn_of_lost(name, "node-labels", &labels, "labels", wanted, findings);

    if node.is_first {
        for component in ["apiServer", "controllerManager", "scheduler"] {
            let gates = keys(&documents.cluster[component], "extraArgs", "feature-gates");
            let wanted = config.feature_gates.keys();
            warn_of_lost(component, "feature-gates", &gates, "featureGates", wanted, findings);
        }
        let apis = keys(&documents.cluster["apiServer"], "extraArgs", "runtime-config");
        let wanted = config.runtime_config.keys();
        warn_of_lost("apiServer", "runtime-config", &apis, "runtimeConfig", wanted, findings);
        if let Some(proxy) = documents.proxy.as_ref().filter(|proxy| proxy["mode"] == "nftables") {
            check_nftables(node, &proxy["featureGates"], findings);
        }
    }
    Ok(())
}

/// The keys in a flag of the form `a=1,b=2`.
fn keys<'a>(owner: &'a Value, key: &str, flag: &str) -> Vec<&'a str> {
    let pairs = args::all(owner, key, flag).into_iter().flat_map(|value| value.split(','));
    pairs.filter_map(|pair| pair.split('=').next()).map(str::trim).collect()
}

fn warn_of_lost<'a>(
    subject: &str,
    flag: &str,
    kept: &[&str],
    field: &str,
    wanted: impl Iterator<Item = &'a String>,
    findings: &mut Findings,
) {
    let lost: Vec<_> = wanted.map(String::as_str).filter(|key| !kept.contains(key)).collect();
    if !lost.is_empty() {
        findings.warn(
            subject,
            format!(
                "a kubeadm patch replaces {flag}, which loses {} from `{field}`",
                lost.join(", ")
            ),
            format!("put everything in `{field}`, or everything in the patch"),
        );
    }
}

/// Only a warning: the cluster comes up, as it does with kind, and only kube-proxy fails.
fn check_nftables(node: &Node, gates: &Value, findings: &mut Findings) {
    let enabled =
        gates["NFTablesProxyMode"].as_bool().or(gates["AllAlpha"].as_bool()) == Some(true);
    let hint = match node.version.minor() {
        ..29 => "use Kubernetes 1.31 or later, or another mode",
        29..31 if !enabled => {
            "use Kubernetes 1.31 or later, or set the feature gate NFTablesProxyMode"
        }
        _ => return,
    };
    let message = format!(
        "kube-proxy {} will not start in nftables mode, so Services will not work",
        node.version
    );
    findings.warn("kubeProxyMode", message, hint);
}
