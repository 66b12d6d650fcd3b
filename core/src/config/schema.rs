//! The names of the fields, and advice for those who miss them.

use super::findings::shown;

pub(super) const CLUSTER: [&str; 11] = [
    "kind",
    "apiVersion",
    "name",
    "nodes",
    "networking",
    "featureGates",
    "runtimeConfig",
    "kubeadmConfigPatches",
    "kubeadmConfigPatchesJSON6902",
    "containerdConfigPatches",
    "containerdConfigPatchesJSON6902",
];
pub(super) const NETWORKING: [&str; 8] = [
    "ipFamily",
    "apiServerAddress",
    "apiServerPort",
    "podSubnet",
    "serviceSubnet",
    "kubeProxyMode",
    "disableDefaultCNI",
    "dnsSearch",
];
pub(super) const NODE: [&str; 7] = [
    "role",
    "image",
    "labels",
    "extraMounts",
    "extraPortMappings",
    "kubeadmConfigPatches",
    "kubeadmConfigPatchesJSON6902",
];
pub(super) const MOUNT: [&str; 5] =
    ["hostPath", "containerPath", "readOnly", "selinuxRelabel", "propagation"];
pub(super) const PORT_MAPPING: [&str; 4] =
    ["containerPort", "hostPort", "listenAddress", "protocol"];
pub(super) const JSON_PATCH: [&str; 4] = ["group", "version", "kind", "patch"];
pub(super) const SETTINGS: [&str; 28] = [
    "apiVersion",
    "kind",
    "kubeadmAPIVersion",
    "loadBalancerImage",
    "userNamespaces",
    "cloudProvider",
    "kubernetesVersion",
    "controlPlanes",
    "workers",
    "cpus",
    "memory",
    "devices",
    "nodes",
    "subnet",
    "ports",
    "registry",
    "registryCaches",
    "registryImage",
    "caCertificates",
    "fromSnapshot",
    "layerStore",
    "apply",
    "registryLogins",
    "engineImages",
    "metrics",
    "ingressPorts",
    "mounts",
    "freeSubnets",
];
pub(super) const RESOURCES: [&str; 3] = ["cpus", "memory", "devices"];

const PLACES: [(&[&str], &str); 6] = [
    (&CLUSTER, "at the top level"),
    (&NETWORKING, "under networking"),
    (&NODE, "in an item of nodes"),
    (&MOUNT, "in an item of extraMounts"),
    (&PORT_MAPPING, "in an item of extraPortMappings"),
    (&SETTINGS, "in a Settings document"),
];

/// For a key that is none of `names`. A real field in the wrong place is a slip of indentation.
pub(super) fn advice_for_field(key: &str, names: &[&str]) -> String {
    match PLACES.iter().find(|(fields, _)| fields.contains(&key)) {
        Some((_, place)) => format!("it belongs {place}"),
        None => advice(key, names),
    }
}

/// The word that was probably meant, or else all that would do.
pub(super) fn advice(given: &str, words: &[&str]) -> String {
    match closest(given, words) {
        Some(word) => format!("did you mean {word}?"),
        None => format!("use one of {}", words.join(", ")),
    }
}

/// The one of `words` that is most like `text`, if any is much like it.
pub(super) fn closest<'a>(text: &str, words: &[&'a str]) -> Option<&'a str> {
    let folded = |text| shown(text).to_lowercase();
    let likeness = |word| strsim::normalized_damerau_levenshtein(&folded(text), &folded(word));
    let scored = words.iter().map(|word| (likeness(word), *word));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, w)| w)
}
