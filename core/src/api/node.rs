//! Reading a Node object.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use crate::json::Json;

/// The taint of a node that waits for a cloud provider.
pub(crate) const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

pub(crate) fn internal_addresses(node: &Value) -> Vec<IpAddr> {
    let all = node["status"]["addresses"].items().iter();
    let internal = all.filter(|it| it["type"] == "InternalIP");
    internal.filter_map(|it| it["address"].text().parse().ok()).collect()
}

pub(crate) fn pod_subnets(node: &Value) -> Vec<IpNet> {
    node["spec"]["podCIDRs"].items().iter().filter_map(|it| it.text().parse().ok()).collect()
}

pub(crate) fn is_ready(node: &Value) -> bool {
    super::ready_condition(node)["status"] == "True"
}
