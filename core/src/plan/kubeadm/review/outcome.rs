//! What is wrong with a node's documents once they are patched.

use serde_json::Value;

use super::{Findings, ReviewedNode, phases};
use crate::plan::kubeadm::keep::{key_of, pairs};
use crate::plan::kubeadm::labels::kubelet_may_set;
use crate::plan::kubeadm::{Documents, Kind, args};
use crate::{Error, ErrorKind, Result};

pub(super) fn check(
    node: &ReviewedNode,
    documents: &Documents,
    findings: &mut Findings,
) -> Result<()> {
    let (kind, own) =
        if node.is_first { (Kind::Init, &documents.init) } else { (Kind::Join, &documents.join) };
    phases::check(node, kind, own, findings)?;
    check_labels(node, &own["nodeRegistration"])?;
    let proxy = documents.proxy.as_ref().filter(|_| node.is_first);
    if let Some(proxy) = proxy.filter(|proxy| proxy["mode"] == "nftables") {
        check_nftables(node, &proxy["featureGates"], findings);
    }
    Ok(())
}

fn check_labels(node: &ReviewedNode, registration: &Value) -> Result<()> {
    let labels = args::get(registration, "kubeletExtraArgs", "node-labels").unwrap_or_default();
    let Some(label) = pairs(labels).map(key_of).find(|label| !kubelet_may_set(label)) else {
        return Ok(());
    };
    Err(Error::of(ErrorKind::InvalidInput, format!(
        "{}: a kubeadm patch puts {label} in node-labels, and with that label the kubelet refuses \
         to start",
        node.config.name
    ))
    .with_hint("move it to the node's `labels`, which rekind sets through the API"))
}

/// Only a warning: the cluster comes up, as it does with kind, and only kube-proxy fails.
fn check_nftables(node: &ReviewedNode, gates: &Value, findings: &mut Findings) {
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
