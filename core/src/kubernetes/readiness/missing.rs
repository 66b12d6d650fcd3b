//! What is yet to be ready, judged from the API's objects.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Node, Pod, Toleration};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::ResourceExt;

use super::has_reported;
use crate::kubernetes::objects::{
    NOT_READY, NodeExt, PodExt, UNINITIALIZED, items, qualified_name, unready_pod,
};
use crate::model::Boot;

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
    pub(super) fn node(&self, nodes: &[Node]) -> Option<String> {
        let can_be_ready = self.has_pod_network || nodes.iter().any(Node::is_ready);
        self.boots.iter().find_map(|boot| {
            let name = &boot.node;
            let Some(node) =
                nodes.iter().find(|it| it.name_any() == *name && has_reported(it, boot))
            else {
                return Some(format!("the kubelet of {name} has not reported"));
            };
            let cause = node.ready_message();
            let is_excused = !can_be_ready && cause.contains("NetworkPluginNotReady");
            (!node.is_ready() && !is_excused).then(|| format!("{name} is not Ready: {cause}"))
        })
    }

    /// Why a pod that was ready is not.
    pub(super) fn pod(&self, pods: &[Pod]) -> Option<String> {
        self.awaited(pods).find_map(unready_pod)
    }

    /// A Service that does not forward to such a pod yet. Most have a new address.
    pub(super) fn endpoint(&self, pods: &[Pod], slices: &[EndpointSlice]) -> Option<String> {
        let is_behind = |endpoint: &Endpoint| {
            let target = endpoint.target_ref.as_ref().and_then(|it| it.uid.clone());
            self.awaited(pods).find(|pod| pod.uid() == target).is_some_and(|pod| {
                let mut addresses = items(pod.status.as_ref().map(|it| &it.pod_ips)).iter();
                endpoint.conditions.as_ref().is_some_and(|it| it.ready == Some(false))
                    || !addresses.any(|it| endpoint.addresses.first() == Some(&it.ip))
            })
        };
        let slice = slices.iter().find(|slice| {
            let manager = slice.labels().get("endpointslice.kubernetes.io/managed-by");
            manager.is_some_and(|it| it == "endpointslice-controller.k8s.io")
                && slice.endpoints.iter().any(is_behind)
        })?;
        Some(format!("the EndpointSlice {} is behind its pods", qualified_name(slice)))
    }

    /// The `k8s-app` of an add-on that could be ready and is not.
    pub(super) fn add_on(
        &self,
        nodes: &[Node],
        proxy: Option<&DaemonSet>,
        dns: Option<&Deployment>,
    ) -> Option<&'static str> {
        // Without it, CoreDNS reaches the API only once the user has installed something.
        let proxy = proxy?.status.as_ref().filter(|it| it.observed_generation.is_some());
        if proxy.is_none_or(|it| it.number_ready != it.desired_number_scheduled) {
            return Some("kube-proxy");
        }
        let (spec, status) = dns.map(|it| (it.spec.as_ref(), it.status.as_ref()))?;
        let tolerations = items(spec.and_then(|it| Some(&it.template.spec.as_ref()?.tolerations)));
        let is_wanted = spec.is_none_or(|it| it.replicas != Some(0));
        let can_run = nodes.iter().any(|node| node.is_ready() && self.takes(node, tolerations));
        let runs = status.and_then(|it| it.available_replicas) > Some(0);
        (is_wanted && can_run && !runs).then_some("kube-dns")
    }

    fn awaited<'a>(&'a self, pods: &'a [Pod]) -> impl Iterator<Item = &'a Pod> {
        pods.iter().filter(|pod| {
            pod.uid().is_some_and(|uid| self.pods.contains(&uid))
                && pod.metadata.deletion_timestamp.is_none()
                && !pod.has_ended()
        })
    }

    /// Whether a node takes a pod with these tolerations, or will without the user's doing.
    fn takes(&self, node: &Node, tolerations: &[Toleration]) -> bool {
        node.taints().iter().all(|taint| {
            let key = &*taint.key;
            taint.effect == "PreferNoSchedule"
                || key == NOT_READY
                || key == "node.kubernetes.io/unreachable"
                || (key == UNINITIALIZED && self.has_cloud_provider)
                || tolerations
                    .iter()
                    .any(|it| [key, ""].contains(&it.key.as_deref().unwrap_or_default()))
        })
    }
}
