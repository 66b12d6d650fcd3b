//! A node's object in the API, as the kubelet and kubeadm together would have left it.
//!
//! rekind writes it before either gets there. That gives the node its planned pod subnet, and the
//! labels that a kubelet may not set.

use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::BootedNode;
use crate::model::NodeConfig;
use crate::plan::kubeadm::{self, args};
use crate::util::json::Json;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MASTER: &str = "node-role.kubernetes.io/master";
pub(crate) const NO_LOAD_BALANCERS: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";

pub(super) struct Registration<'a> {
    pub member: &'a BootedNode<'a>,
    /// kubeadm's `nodeRegistration`.
    pub options: &'a Value,
    pub pod_subnets: &'a [IpNet],
    /// Whether it is marked as a control plane.
    pub marked: bool,
    /// The only node runs workloads, whatever a patch says.
    pub alone: bool,
    /// With none, the control planes must run workloads.
    pub has_workers: bool,
}

/// A node's name in Kubernetes, by kubeadm's `nodeRegistration`. The kubelet lowers its case.
pub(crate) fn kubernetes_name(options: &Value, node: &NodeConfig) -> String {
    let flag = args::get(options, "kubeletExtraArgs", "hostname-override").unwrap_or_default();
    let patched = [flag, options["name"].text()].into_iter().find(|name| !name.is_empty());
    patched.unwrap_or(&node.name).trim().to_lowercase()
}

/// Whether a taint keeps workloads off a control plane.
pub(crate) fn is_control_plane_taint(key: &str) -> bool {
    key == CONTROL_PLANE || key == MASTER
}

impl Registration<'_> {
    pub(super) fn name(&self) -> String {
        kubernetes_name(self.options, self.member.config)
    }

    pub(super) fn object(&self) -> Value {
        let mut node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": self.name(), "labels": self.labels() },
            "spec": { "taints": self.taints() },
        });
        if self.member.survey.version.minor() < 34 {
            node["metadata"]["annotations"] =
                json!({ "kubeadm.alpha.kubernetes.io/cri-socket": self.options["criSocket"] });
        }
        if let Some(id) = self.flag("provider-id").filter(|id| !id.is_empty()) {
            node["spec"]["providerID"] = id.into();
        }
        if let Some(first) = self.pod_subnets.first() {
            node["spec"]["podCIDR"] = json!(first);
            node["spec"]["podCIDRs"] = json!(self.pod_subnets);
        }
        node
    }

    fn flag(&self, name: &str) -> Option<&str> {
        args::get(self.options, "kubeletExtraArgs", name)
    }

    fn list_flag(&self, name: &str) -> impl Iterator<Item = &str> {
        self.flag(name)
            .unwrap_or_default()
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
    }

    fn labels(&self) -> Map<String, Value> {
        let mut labels = kubeadm::labels_for_api(self.member.config);
        labels.extend(
            self.list_flag("node-labels").map(key_and_value).map(|(k, v)| (k.into(), v.into())),
        );
        let marks = [
            (CONTROL_PLANE, true),
            (MASTER, self.member.survey.version.minor() < 24),
            (NO_LOAD_BALANCERS, self.has_workers),
        ];
        labels.extend(
            marks
                .iter()
                .filter(|(_, applies)| self.marked && *applies)
                .map(|(key, _)| ((*key).into(), String::new())),
        );
        labels.into_iter().map(|(key, value)| (key, value.into())).collect()
    }

    fn taints(&self) -> Vec<Value> {
        let no_schedule = |key: &str| json!({ "key": key, "effect": "NoSchedule" });
        let mut taints =
            match (self.options["taints"].as_array(), self.member.survey.version.minor()) {
                (Some(patched), _) => patched.clone(),
                (None, _) if !self.marked || !self.has_workers => Vec::new(),
                (None, ..24) => vec![no_schedule(MASTER)],
                (None, 24) => vec![no_schedule(MASTER), no_schedule(CONTROL_PLANE)],
                (None, _) => vec![no_schedule(CONTROL_PLANE)],
            };
        taints.retain(|taint| !self.alone || !is_control_plane_taint(taint["key"].text()));

        let configured = self.member.documents.kubelet["registerWithTaints"].as_array();
        match self.flag("register-with-taints") {
            Some(_) => taints.extend(self.list_flag("register-with-taints").map(parse_taint)),
            None => taints.extend(configured.into_iter().flatten().cloned()),
        }
        if self.flag("cloud-provider") == Some("external") {
            taints.push(parse_taint(
                "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule",
            ));
        }
        // The API refuses a key and an effect that come twice.
        let mut seen = std::collections::HashSet::new();
        taints.retain(|taint| seen.insert((taint["key"].clone(), taint["effect"].clone())));
        taints
    }
}

fn key_and_value(text: &str) -> (&str, &str) {
    text.split_once('=').unwrap_or((text, ""))
}

/// `key[=value]:effect`. What is malformed goes on, for the API to refuse.
fn parse_taint(text: &str) -> Value {
    let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
    let (key, value) = key_and_value(pair);
    json!({ "key": key, "value": value, "effect": effect })
}
