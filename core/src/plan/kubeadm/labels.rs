//! Which of a node's labels its kubelet may set. Given any other, a kubelet refuses to start.

use std::collections::BTreeMap;

use crate::model::NodeConfig;

const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELET_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// The labels that have to be set through the API once the node has registered.
pub(crate) fn labels_for_api(node: &NodeConfig) -> BTreeMap<String, String> {
    node.labels.clone().into_iter().filter(|(key, _)| !kubelet_may_set(key)).collect()
}

pub(super) fn labels_for_kubelet(node: &NodeConfig) -> impl Iterator<Item = (&String, &String)> {
    node.labels.iter().filter(|(key, _)| kubelet_may_set(key))
}

pub(super) fn kubelet_may_set(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return true };
    let within = |domain| {
        prefix
            .strip_suffix::<&str>(domain)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    !RESERVED_DOMAINS.into_iter().any(within)
        || KUBELET_DOMAINS.into_iter().any(within)
        || KUBELET_LABELS.contains(&key)
}
