//! Nodes: where proxies find them, and what one with `--cloud-provider=external` waits for.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use super::cache::Cache;
use super::changes::Changes;
use super::object::ObjectExt;
use crate::kubernetes::objects::{NodeExt, UNINITIALIZED};

pub(super) fn address(node: &Node, ipv6: bool) -> Option<IpAddr> {
    node.internal_addresses().into_iter().find(|it| it.is_ipv6() == ipv6)
}

/// Those that are `preferred`, or all if none is.
pub(super) fn preferring(cache: &Cache, preferred: impl Fn(&Node) -> bool) -> Vec<&Node> {
    let chosen: Vec<_> = cache.nodes.iter().filter(|node| preferred(node)).collect();
    if chosen.is_empty() { cache.nodes.iter().collect() } else { chosen }
}

pub(super) fn initialize(cache: &Cache, changes: &mut Changes) {
    for node in cache.nodes.iter() {
        let (waits, taints): (Vec<_>, Vec<_>) =
            node.taints().iter().partition(|taint| taint.key == UNINITIALIZED);
        let Some(given) = node.annotation("alpha.kubernetes.io/provided-node-ip") else { continue };
        if waits.is_empty() {
            continue;
        }
        let internal = given.split(',').map(|ip| json!({ "type": "InternalIP", "address": ip }));
        let addresses: Value =
            internal.chain([json!({ "type": "Hostname", "address": node.name() })]).collect();
        if !changes.set_status(node, json!({ "addresses": addresses })) {
            let labels = json!({ "node.kubernetes.io/instance-type": "kind-node" });
            changes.patch(
                node,
                json!({ "metadata": { "labels": labels }, "spec": { "taints": taints } }),
            );
        }
    }
}
