//! The names that `skipPhases` takes.
//!
//! `kubeadm init` and `kubeadm join` stop at one that they do not know. rekind runs single phases,
//! and for those kubeadm does not look.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::versions::NEWEST_KNOWN;
use super::{Findings, ReviewedNode};
use crate::plan::kubeadm::patch::{Fit, Patch};
use crate::plan::kubeadm::{ApiVersion, Kind};
use crate::util::json::Json;
use crate::{Error, ErrorKind, Result};

/// Phases, and the minor versions of Kubernetes that have them.
type Table = [(&'static str, RangeInclusive<u64>)];

const INIT: &Table = &[
    (
        "preflight certs certs/all certs/ca certs/apiserver certs/apiserver-kubelet-client \
         certs/front-proxy-ca certs/front-proxy-client certs/etcd-ca certs/etcd-server \
         certs/etcd-peer certs/etcd-healthcheck-client certs/apiserver-etcd-client certs/sa \
         kubeconfig kubeconfig/all kubeconfig/admin kubeconfig/kubelet \
         kubeconfig/controller-manager kubeconfig/scheduler etcd etcd/local control-plane \
         control-plane/all control-plane/apiserver control-plane/controller-manager \
         control-plane/scheduler kubelet-start wait-control-plane upload-config upload-config/all \
         upload-config/kubeadm upload-config/kubelet upload-certs mark-control-plane \
         bootstrap-token kubelet-finalize kubelet-finalize/all addon addon/all addon/coredns \
         addon/kube-proxy",
        0..=u64::MAX,
    ),
    ("show-join-command", 26..=u64::MAX),
    ("kubeconfig/super-admin", 29..=u64::MAX),
    ("kubelet-finalize/enable-client-cert-rotation", 31..=u64::MAX),
    ("kubelet-finalize/experimental-cert-rotation", 0..=31),
];

const JOIN: &Table = &[
    (
        "preflight control-plane-prepare control-plane-prepare/all \
         control-plane-prepare/download-certs control-plane-prepare/certs \
         control-plane-prepare/kubeconfig control-plane-prepare/control-plane check-etcd \
         kubelet-start control-plane-join control-plane-join/all \
         control-plane-join/mark-control-plane",
        0..=u64::MAX,
    ),
    ("wait-control-plane", 30..=u64::MAX),
    ("etcd-join kubelet-wait-bootstrap", 31..=u64::MAX),
    ("control-plane-join/update-status", 0..=30),
    ("control-plane-join/etcd", 0..=35),
];

/// Checks the InitConfiguration or the JoinConfiguration that `node` reads.
pub(super) fn check(
    node: &ReviewedNode,
    kind: Kind,
    document: &Value,
    findings: &mut Findings,
) -> Result<()> {
    let sets_them = |patch: &&&Patch| node.applies(patch, kind) && patch.fields.touch("skipPhases");
    let patch = node.patches.iter().rfind(sets_them).filter(|_| node.api > ApiVersion::V1beta2);
    let Some(patch) = patch else { return Ok(()) };
    let (command, table) = if kind == Kind::Init { ("init", INIT) } else { ("join", JOIN) };
    let minor = node.version.minor();
    let current: Vec<_> = names(table, |versions| versions.contains(&minor)).collect();

    for phase in document["skipPhases"].items().iter().filter_map(Value::as_str) {
        if current.contains(&phase) {
            if let Some(parent) = phase.strip_suffix("/all") {
                let message = format!("kubeadm skips nothing for {phase:?} in skipPhases");
                findings.warn(&patch.origin, message, format!("write {parent:?}"));
            }
            continue;
        }
        let message = format!(
            "skipPhases has {phase:?}, which is no phase of `kubeadm {command}` in Kubernetes {}",
            node.version
        );
        if names(table, |_| true).any(|name| name == phase) {
            findings.warn(&patch.origin, message, "it is a phase of other releases; remove it");
        } else if minor > NEWEST_KNOWN {
            let message =
                format!("skipPhases has {phase:?}, a phase that this rekind does not know");
            findings.warn(&patch.origin, message, suggestion(phase, &current));
        } else if node.fit(patch) == Fit::Translated {
            // kind skips this patch, so the config works there.
            findings.warn(&patch.origin, message, suggestion(phase, &current));
        } else {
            let error = Error::of(ErrorKind::InvalidInput, format!("{}: {message}", patch.origin));
            return Err(error.with_hint(suggestion(phase, &current)));
        }
    }
    Ok(())
}

fn names(
    table: &'static Table,
    is_wanted: impl Fn(&RangeInclusive<u64>) -> bool,
) -> impl Iterator<Item = &'static str> {
    let rows = table.iter().filter(move |(_, versions)| is_wanted(versions));
    rows.flat_map(|(names, _)| names.split_whitespace())
}

fn suggestion(written: &str, phases: &[&str]) -> String {
    let written = written.to_lowercase();
    // A subphase is often written without its parent.
    let distance = |phase: &str| {
        let last = phase.rsplit('/').next().unwrap_or(phase);
        strsim::osa_distance(phase, &written).min(strsim::osa_distance(last, &written) + 1)
    };
    match phases.iter().min_by_key(|phase| distance(phase)) {
        Some(phase) if distance(phase) <= written.len() / 3 => format!("did you mean {phase:?}?"),
        _ => format!("there are {}", phases.join(", ")),
    }
}
