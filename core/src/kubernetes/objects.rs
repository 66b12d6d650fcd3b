//! Reading Nodes and pods, in which nearly every field is optional.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod, PodCondition, Taint};
use kube::api::GroupVersionKind;
use kube::{Resource, ResourceExt};
use serde_json::Value;

use crate::Result;
use crate::util::error::Context;

/// The taint of a node that waits for a cloud provider.
pub(crate) const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub(crate) const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// `namespace/name`, or the name of an object that is in no namespace.
pub(crate) fn qualified_name(object: &impl Resource) -> String {
    let name = object.name_any();
    object.namespace().map_or(name.clone(), |namespace| format!("{namespace}/{name}"))
}

pub(super) fn kind_of(api_version: &str, kind: &str) -> GroupVersionKind {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    GroupVersionKind::gvk(group, version, kind)
}

/// The items of a list that may be absent.
pub(crate) fn items<T>(list: Option<&Option<Vec<T>>>) -> &[T] {
    list.and_then(Option::as_deref).unwrap_or_default()
}

pub(crate) trait NodeExt {
    fn ready_condition(&self) -> Option<&NodeCondition>;
    fn internal_addresses(&self) -> Vec<IpAddr>;
    fn pod_subnets(&self) -> Vec<IpNet>;
    fn taints(&self) -> &[Taint];
    /// The container that its provider ID names, if that is one of this cluster's.
    fn container_in(&self, cluster: &str) -> Option<&str>;

    fn is_ready(&self) -> bool {
        self.ready_condition().is_some_and(|it| it.status == "True")
    }

    /// The kubelet's account of why it is Ready or not.
    fn ready_message(&self) -> &str {
        self.ready_condition().and_then(|it| it.message.as_deref()).unwrap_or_default()
    }
}

impl NodeExt for Node {
    fn ready_condition(&self) -> Option<&NodeCondition> {
        items(self.status.as_ref().map(|it| &it.conditions)).iter().find(|it| it.type_ == "Ready")
    }

    fn internal_addresses(&self) -> Vec<IpAddr> {
        let all = items(self.status.as_ref().map(|it| &it.addresses)).iter();
        all.filter(|it| it.type_ == "InternalIP").filter_map(|it| it.address.parse().ok()).collect()
    }

    fn pod_subnets(&self) -> Vec<IpNet> {
        let subnets = items(self.spec.as_ref().map(|it| &it.pod_cidrs));
        subnets.iter().filter_map(|it| it.parse().ok()).collect()
    }

    fn taints(&self) -> &[Taint] {
        items(self.spec.as_ref().map(|it| &it.taints))
    }

    fn container_in(&self, cluster: &str) -> Option<&str> {
        let id = self.spec.as_ref()?.provider_id.as_deref()?.strip_prefix("kind://")?;
        id.split_once('/')?.1.strip_prefix(cluster)?.strip_prefix('/')
    }
}

pub(crate) trait PodExt {
    fn ready_condition(&self) -> Option<&PodCondition>;
    fn node_name(&self) -> Option<&str>;
    fn phase(&self) -> &str;
    /// The kind of its controller. That of a static pod's mirror is `Node`.
    fn controller(&self) -> Option<&str>;

    fn is_ready(&self) -> bool {
        self.ready_condition().is_some_and(|it| it.status == "True")
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }
}

impl PodExt for Pod {
    fn ready_condition(&self) -> Option<&PodCondition> {
        items(self.status.as_ref().map(|it| &it.conditions)).iter().find(|it| it.type_ == "Ready")
    }

    fn node_name(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }

    fn phase(&self) -> &str {
        self.status.as_ref().and_then(|it| it.phase.as_deref()).unwrap_or_default()
    }

    fn controller(&self) -> Option<&str> {
        self.owner_references().iter().find(|it| it.controller == Some(true)).map(|it| &*it.kind)
    }
}

/// Why a pod is not ready, in the words of the kubelet or the scheduler.
pub(crate) fn unready_pod(pod: &Pod) -> Option<String> {
    if pod.is_ready() {
        return None;
    }
    let status = pod.status.clone().unwrap_or_default();
    let containers =
        [status.init_container_statuses, status.container_statuses].into_iter().flatten();
    let waiting =
        containers.flatten().filter_map(|it| it.state?.waiting).map(|it| [it.message, it.reason]);
    let conditions = status.conditions.into_iter().flatten().map(|it| [it.message, it.reason]);
    let cause = waiting.chain(conditions).flatten().flatten().find(|text| !text.is_empty());
    Some(format!(
        "the pod {} is not ready: {}",
        qualified_name(pod),
        cause.as_deref().unwrap_or(pod.phase())
    ))
}

/// An object that is written as JSON, which is far shorter than its structs.
pub(crate) fn object<K: serde::de::DeserializeOwned>(json: Value) -> Result<K> {
    serde_json::from_value(json).context("an object is malformed")
}
