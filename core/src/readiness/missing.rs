//! What is yet to be ready, judged from the API's objects.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Boot;
use crate::api::node::{UNINITIALIZED, is_ready};
use crate::api::{qualified_name, ready_condition};
use crate::json::Json;

pub(super) struct Expected {
    pub boots: Vec<Boot>,
    /// By UID.
    pub pods: BTreeSet<String>,
    /// Whether the nodes come with a pod network, and not only once the user installs one.
    pub has_pod_network: bool,
    /// Whether rekind's own initializes the nodes that wait for one.
    pub has_cloud_provider: bool,
}

impl Expected {
    /// Why a node is not Ready, unless it cannot be yet.
    pub(super) fn node(&self, nodes: &[Value]) -> Option<String> {
        let can_be_ready = self.has_pod_network || nodes.iter().any(is_ready);
        self.boots.iter().find_map(|boot| {
            let name = &boot.node;
            let Some(node) = named(nodes, name).filter(|node| boot.is_reported_in(node)) else {
                return Some(format!("the kubelet of {name} has not reported"));
            };
            let cause = ready_condition(node)["message"].text();
            let is_excused = !can_be_ready && cause.contains("NetworkPluginNotReady");
            (!is_ready(node) && !is_excused).then(|| format!("{name} is not Ready: {cause}"))
        })
    }

    /// Why a pod that was ready is not.
    pub(super) fn pod(&self, pods: &[Value]) -> Option<String> {
        self.awaited(pods).find_map(unready_pod)
    }

    /// A Service that does not lead to such a pod yet. Most have a new address.
    pub(super) fn endpoint(&self, pods: &[Value], slices: &[Value]) -> Option<String> {
        let is_behind = |endpoint: &Value| {
            let is_it = |pod: &&Value| pod["metadata"]["uid"] == endpoint["targetRef"]["uid"];
            self.awaited(pods).find(is_it).is_some_and(|pod| {
                let mut addresses = pod["status"]["podIPs"].items().iter();
                endpoint["conditions"]["ready"] == false
                    || !addresses.any(|it| it["ip"] == endpoint["addresses"][0])
            })
        };
        let slice = slices.iter().find(|slice| {
            slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"]
                == "endpointslice-controller.k8s.io"
                && slice["endpoints"].items().iter().any(is_behind)
        })?;
        Some(format!("the EndpointSlice {} is behind its pods", qualified_name(slice)))
    }

    /// The `k8s-app` of an add-on that could be ready and is not.
    pub(super) fn add_on(
        &self,
        nodes: &[Value],
        daemon_sets: &[Value],
        deployments: &[Value],
    ) -> Option<&'static str> {
        // Without it, CoreDNS reaches the API only once the user has installed something.
        let proxy = &named(daemon_sets, "kube-proxy")?["status"];
        if proxy["observedGeneration"].is_null()
            || proxy["numberReady"] != proxy["desiredNumberScheduled"]
        {
            return Some("kube-proxy");
        }
        let dns = named(deployments, "coredns").filter(|dns| dns["spec"]["replicas"] != 0)?;
        let tolerations = dns["spec"]["template"]["spec"]["tolerations"].items();
        let can_run = nodes.iter().any(|node| is_ready(node) && self.takes(node, tolerations));
        let runs = dns["status"]["availableReplicas"].as_u64() > Some(0);
        (can_run && !runs).then_some("kube-dns")
    }

    fn awaited<'a>(&'a self, pods: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        pods.iter().filter(|pod| {
            self.pods.contains(pod["metadata"]["uid"].text())
                && pod["metadata"]["deletionTimestamp"].is_null()
                && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
        })
    }

    /// Whether a node takes a pod with these tolerations, or will without the user's doing.
    fn takes(&self, node: &Value, tolerations: &[Value]) -> bool {
        node["spec"]["taints"].items().iter().all(|taint| {
            let key = taint["key"].text();
            taint["effect"] == "PreferNoSchedule"
                || key == "node.kubernetes.io/not-ready"
                || key == "node.kubernetes.io/unreachable"
                || (key == UNINITIALIZED && self.has_cloud_provider)
                || tolerations.iter().any(|it| [key, ""].contains(&it["key"].text()))
        })
    }
}

/// Why a pod is not ready, in the words of the kubelet or the scheduler.
pub(super) fn unready_pod(pod: &Value) -> Option<String> {
    if ready_condition(pod)["status"] == "True" {
        return None;
    }
    let status = &pod["status"];
    let containers = ["initContainerStatuses", "containerStatuses"].map(|it| status[it].items());
    let waiting = containers.into_iter().flatten().map(|container| &container["state"]["waiting"]);
    let accounts = waiting.chain(status["conditions"].items());
    let mut words = accounts.flat_map(|it| [it["message"].text(), it["reason"].text()]);
    let cause = words.find(|text| !text.is_empty()).unwrap_or(status["phase"].text());
    Some(format!("the pod {} is not ready: {cause}", qualified_name(pod)))
}

fn named<'a>(objects: &'a [Value], name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["metadata"]["name"] == name)
}
