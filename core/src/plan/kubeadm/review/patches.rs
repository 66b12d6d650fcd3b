//! Patches, and parts of them, that do nothing.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Findings, Remark, ReviewedNode, fields};
use crate::model::{Config, ProxyMode};
use crate::plan::kubeadm::merge::{CERT_SANS, special_fields};
use crate::plan::kubeadm::patch::{Body, Fit, Patch};
use crate::plan::kubeadm::{ApiVersion, Kind, args};

/// What `kubeadm join` alone reads. rekind hands nodes their credentials instead.
const JOIN_ONLY_FIELDS: [&str; 3] = ["discovery", "caCertPath", "skipPhases"];

/// Checks the patches of the cluster or of one node, which apply to `nodes`.
pub(super) fn check(
    config: &Config,
    patches: &[Patch],
    nodes: &[&ReviewedNode],
    findings: &mut Findings,
) {
    let scope = Scope { config, patches, nodes };
    for patch in patches {
        let Some(kind) = Kind::named(&patch.kind) else {
            unknown_kind(patch, findings);
            continue;
        };
        let readers: Vec<_> = nodes.iter().filter(|node| kind.is_read_by(node.is_first)).collect();
        if readers.is_empty() || !scope.has(kind) {
            scope.unread(patch, kind, findings);
        }
        for node in readers.into_iter().filter(|_| scope.has(kind)) {
            match node.fit(patch) {
                Fit::AsWritten => check_contents(patch, kind, node.api, findings),
                Fit::Translated => {
                    let note = format!("{} is translated from kubeadm v1beta3", patch.origin);
                    findings.add(&patch.origin, Remark::Note(format!("{note} to {}", node.api)));
                    check_contents(patch, kind, node.api, findings);
                }
                Fit::Twinned | Fit::OtherVersion => skipped(patch, kind, node, findings),
            }
        }
    }
}

struct Scope<'a> {
    config: &'a Config,
    patches: &'a [Patch],
    nodes: &'a [&'a ReviewedNode<'a>],
}

impl Scope<'_> {
    fn has(&self, kind: Kind) -> bool {
        kind != Kind::Proxy || self.config.networking.proxy_mode != ProxyMode::None
    }

    fn unread(&self, patch: &Patch, kind: Kind, findings: &mut Findings) {
        let idle = |why| format!("the {} patch has no effect, since {why}", kind.name());
        // A config written for any number of nodes says the same thing to Init and to Join.
        let for_any_size = self.nodes.len() == self.config.nodes.len()
            && self.patches.iter().any(|other| other.kind == Kind::Init.name());
        let (why, hint) = match kind {
            _ if !self.has(kind) => {
                ("kubeProxyMode is none", "remove the patch, or choose a kube-proxy mode")
            }
            Kind::Join if for_any_size => {
                let reason = idle("no node joins");
                return findings.add(&patch.origin, Remark::Quirk { name: "idle-patch", reason });
            }
            Kind::Join => (
                "the first control plane does not join",
                "use `kind: InitConfiguration` for that node",
            ),
            Kind::Init => (
                "only the first control plane reads it",
                "use `kind: JoinConfiguration` for other nodes",
            ),
            Kind::Kubelet => (
                "all nodes share the first control plane's",
                "move it to the top level; for one node, set kubeletExtraArgs in a JoinConfiguration patch",
            ),
            Kind::Cluster | Kind::Proxy => {
                ("all nodes share the first control plane's", "move it to the top level")
            }
        };
        findings.warn(&patch.origin, idle(why), hint);
    }
}

fn skipped(patch: &Patch, kind: Kind, node: &ReviewedNode, findings: &mut Findings) {
    let in_use = kind.api_version(node.api);
    let message = format!(
        "the {} patch for {} is skipped, since Kubernetes {} uses {in_use}",
        kind.name(),
        patch.api_version.as_deref().unwrap_or_default(),
        node.version,
    );
    if node.fit(patch) == Fit::Twinned {
        let reason = format!("{message}, which has a patch of its own");
        return findings.add(&patch.origin, Remark::Quirk { name: "idle-patch", reason });
    }
    let hint = match (&patch.body, in_use.split_once('/')) {
        (Body::Json(_), Some((group, version))) => format!(
            "leave `group` and `version` out to fit every version, or write `group: {group}` \
             and `version: {version}`"
        ),
        _ => format!("leave `apiVersion` out to fit every version, or write it for {in_use}"),
    };
    findings.warn(&patch.origin, message, hint);
}

fn unknown_kind(patch: &Patch, findings: &mut Findings) {
    let names = Kind::ALL.map(Kind::name);
    let written = patch.kind.to_lowercase();
    // Every name ends alike, so the ending says nothing about which one was meant.
    let stem = |name: &str| name.split("conf").next().unwrap_or_default().to_owned();
    let distance = |name: &str| strsim::osa_distance(&stem(&name.to_lowercase()), &stem(&written));
    let near =
        |name: &str| distance(name).min(strsim::osa_distance(&name.to_lowercase(), &written));
    let hint = match names.into_iter().min_by_key(|name| near(name)) {
        Some(name) if near(name) <= 2 => format!("did you mean `kind: {name}`?"),
        _ => format!("set `kind` to one of {}", names.join(", ")),
    };
    let message = match patch.kind.as_str() {
        "" => "the patch has no `kind`, so it matches nothing and is skipped".into(),
        kind => {
            format!("the patch matches nothing and is skipped: no document has the kind {kind:?}")
        }
    };
    findings.warn(&patch.origin, message, hint);
}

fn check_contents(patch: &Patch, kind: Kind, api: ApiVersion, findings: &mut Findings) {
    let mut warn = |message: String, hint: &str| findings.warn(&patch.origin, message, hint);
    for key in &patch.repeated_keys {
        warn(
            format!("duplicate key {key:?}: only its last value is used"),
            "remove one; to repeat a flag, use kubeadm v1beta4 and a list of `name` and `value`",
        );
    }
    for field in JOIN_ONLY_FIELDS {
        if kind == Kind::Join && patch.fields.touch(field) {
            warn(
                format!("JoinConfiguration's `{field}` does not affect how rekind brings nodes up"),
                "it is kept in /kind/kubeadm.conf, for a `kubeadm join` of your own",
            );
        }
    }
    let Body::Merge(changes) = &patch.body else { return };
    for (field, hint) in fields::unknown(changes, kind, api) {
        warn(
            format!("kubeadm ignores {field:?}, which {} {api} does not have", kind.name()),
            &hint,
        );
    }
    let has_lists = api == ApiVersion::V1beta4 && patch.admits(api);
    for (path, value) in special_fields(changes) {
        let flags = args::entries(value);
        let names: BTreeSet<_> = flags.iter().map(|(name, _)| name).collect();
        match value {
            Value::Null => {}
            Value::Array(_) if path.ends_with(CERT_SANS) => {}
            _ if path.ends_with(CERT_SANS) => {
                warn(
                    format!("{path} is ignored, since it is not a list"),
                    "write `certSANs: [name]`",
                );
            }
            Value::Object(_) if has_lists && patch.api_version.is_some() => warn(
                format!(
                    "{path} is a map, but v1beta4 has a list: rekind translates it, kind drops it"
                ),
                "write a list of `name` and `value`, or leave `apiVersion` out",
            ),
            Value::Object(_) => {}
            Value::Array(items) if items.iter().any(|item| !is_flag(item)) => warn(
                format!("{path} has items without `name` or `value`, which set no flag"),
                "write each as `{name: v, value: \"2\"}`",
            ),
            Value::Array(_) if !has_lists && names.len() < flags.len() => warn(
                format!(
                    "{path} repeats a flag, which kubeadm before v1beta4 cannot: only the last is used"
                ),
                "repeating a flag needs kubeadm v1beta4",
            ),
            Value::Array(_) => {}
            _ => warn(
                format!("{path} is ignored, since it is neither a map nor a list"),
                "write each flag as `name: \"value\"`",
            ),
        }
    }
}

fn is_flag(item: &Value) -> bool {
    item["name"].is_string() && item.get("value").is_some()
}
