//! What the config asks for, and what the cluster cannot do without, outlives a patch that sets the
//! same field. Where both name one label, gate or API, the patch wins.

use serde_json::Value;

use super::merge::{CERT_SANS, add_missing};
use super::{ApiVersion, Patch, args};
use crate::util::json::{Json, child};

/// The flags of the form `a=1,b=2` that hold `labels`, `featureGates` and `runtimeConfig`.
const PAIR_FLAGS: [[&str; 3]; 5] = [
    ["apiServer", "extraArgs", "runtime-config"],
    ["apiServer", "extraArgs", "feature-gates"],
    ["controllerManager", "extraArgs", "feature-gates"],
    ["scheduler", "extraArgs", "feature-gates"],
    ["nodeRegistration", "kubeletExtraArgs", "node-labels"],
];

/// Without some of their entries, the kubelet and kube-proxy do not start in a rootless node.
const MAPS: [&str; 2] = ["featureGates", "conntrack"];

/// Gives `document` back what `patches` took from `generated` without naming it.
///
/// Anything else in the place of a map is a patch's mistake, and stays for kubeadm to name.
pub(super) fn restore(
    document: &mut Value,
    generated: &Value,
    patches: &[&Patch],
    api: ApiVersion,
) {
    let is_named = |path: &[&str]| patches.iter().any(|patch| patch.fields.contain(path));

    for path @ [owner, key, flag] in PAIR_FLAGS {
        let Some(own) = args::get(&generated[owner], key, flag) else { continue };
        let patched = args::all(&document[owner], key, flag);
        if patched.is_empty() && is_named(&path) {
            continue;
        }
        if let Some(value) = combined(own, &patched)
            && document[owner].is_map_or_unset()
        {
            args::replace(child(child(document, owner), key), api, flag, &value.into());
        }
    }

    for map in MAPS {
        for (key, value) in generated[map].as_object().into_iter().flatten() {
            if document[map][key].is_null()
                && !is_named(&[map, key])
                && document[map].is_map_or_unset()
            {
                *child(child(document, map), key) = value.clone();
            }
        }
    }

    // The kubeconfig reaches the server by one of these names.
    let names = &generated["apiServer"][CERT_SANS];
    if !names.is_null() && document["apiServer"].is_map_or_unset() {
        add_missing(child(child(document, "apiServer"), CERT_SANS), names);
    }
}

/// One value with all the pairs, or None if `patched` is that already.
fn combined(own: &str, patched: &[&str]) -> Option<String> {
    let theirs: Vec<_> = patched.iter().flat_map(|value| pairs(value)).collect();
    let is_lost = |own: &&str| theirs.iter().all(|pair| key_of(pair) != key_of(own));
    let lost: Vec<_> = pairs(own).filter(is_lost).collect();
    (!lost.is_empty() || patched.len() > 1).then(|| [lost, theirs].concat().join(","))
}

pub(super) fn pairs(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').filter(|pair| !pair.trim().is_empty())
}

pub(super) fn key_of(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(key, _)| key).trim()
}
