//! Nodes: where proxies find them, and what one with `--cloud-provider=external` waits for.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::kinds::NODE;
use super::pass::Pass;
use super::world::{Object, World};
use crate::kubernetes::objects::{NodeExt, UNINITIALIZED};
use crate::util::json::Json;

pub(super) fn address(node: &Object, ipv6: bool) -> Option<IpAddr> {
    internal_addresses(node.json()).into_iter().find(|it| it.is_ipv6() == ipv6)
}

/// Those that are `preferred`, or all if none is.
pub(super) fn preferring(world: &World, preferred: impl Fn(&Object) -> bool) -> Vec<&Object> {
    let chosen: Vec<_> = world.all(&NODE).filter(|node| preferred(node)).collect();
    if chosen.is_empty() { world.all(&NODE).collect() } else { chosen }
}

pub(super) fn initialize(world: &World, pass: &mut Pass) {
    for node in world.all(&NODE) {
        let (waits, taints): (Vec<_>, Vec<_>) =
            node["spec"]["taints"].items().iter().partition(|taint| taint["key"] == UNINITIALIZED);
        let Some(given) = node.annotation("alpha.kubernetes.io/provided-node-ip") else { continue };
        if waits.is_empty() {
            continue;
        }
        let internal = given.split(',').map(|ip| json!({ "type": "InternalIP", "address": ip }));
        let addresses: Value =
            internal.chain([json!({ "type": "Hostname", "address": node.name })]).collect();
        if !pass.set_status(node, json!({ "addresses": addresses })) {
            let labels = json!({ "node.kubernetes.io/instance-type": "kind-node" });
            pass.patch(
                node,
                json!({ "metadata": { "labels": labels }, "spec": { "taints": taints } }),
            );
        }
    }
}

fn typed(node: &serde_json::Value) -> k8s_openapi::api::core::v1::Node {
    serde_json::from_value(node.clone()).unwrap_or_default()
}

pub(super) fn internal_addresses(node: &serde_json::Value) -> Vec<std::net::IpAddr> {
    typed(node).internal_addresses()
}

pub(super) fn pod_subnets(node: &serde_json::Value) -> Vec<ipnet::IpNet> {
    typed(node).pod_subnets()
}

pub(super) fn is_ready(node: &serde_json::Value) -> bool {
    typed(node).is_ready()
}
