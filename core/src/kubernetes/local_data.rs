//! What is on one node and nowhere else, and so goes with it.

use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim,
    PersistentVolumeSpec, Pod,
};
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;

use super::objects::{PodExt, items, qualified_name};
use super::{ApiClient, unless_overtaken};
use crate::{Error, ErrorKind, Result};

/// The objects in which data can be.
#[derive(Clone, Default)]
pub(crate) struct Workloads {
    pub volumes: Vec<PersistentVolume>,
    pub pods: Vec<Pod>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct LocalData {
    /// The volumes on the node's own disk.
    pub volumes: Vec<PersistentVolume>,
    /// Those that only this node can use, and whose files are mounted from the host.
    pub mounted_volumes: Vec<PersistentVolume>,
    /// Those that no controller would make again.
    pub pods: Vec<String>,
}

impl Workloads {
    pub(crate) async fn list(api: &ApiClient) -> Result<Self> {
        let (volumes, pods) = tokio::try_join!(api.list(), api.list())?;
        Ok(Self { volumes, pods })
    }

    /// `is_on_host` tells the paths of the node that outlive it.
    pub(crate) fn local_to(
        &self,
        node: &str,
        nodes: &[Node],
        is_on_host: impl Fn(&str) -> bool,
    ) -> LocalData {
        let mut data = LocalData::default();
        for (volume, spec) in self.volumes.iter().filter_map(|it| Some((it, it.spec.as_ref()?))) {
            let host_path = spec.host_path.as_ref().map(|it| &it.path);
            let is_mounted = host_path
                .or(spec.local.as_ref().map(|it| &it.path))
                .is_some_and(|it| is_on_host(it));
            let places: Vec<_> =
                match spec.node_affinity.as_ref().and_then(|it| it.required.as_ref()) {
                    Some(required) => {
                        let is_allowed = |node: &&Node| {
                            required.node_selector_terms.iter().any(|it| selects(it, node))
                        };
                        nodes
                            .iter()
                            .filter(is_allowed)
                            .filter_map(|it| it.metadata.name.as_deref())
                            .collect()
                    }
                    // Such a volume is wherever its pods are.
                    None if host_path.is_some() && !is_mounted => self
                        .pods
                        .iter()
                        .filter(|pod| uses(pod, spec))
                        .filter_map(Pod::node_name)
                        .collect(),
                    None => Vec::new(),
                };
            if !places.is_empty() && places.iter().all(|it| *it == node) {
                let list = if is_mounted { &mut data.mounted_volumes } else { &mut data.volumes };
                list.push(volume.clone());
            }
        }
        let is_bare = |pod: &&Pod| {
            pod.controller().is_none()
                && pod.metadata.deletion_timestamp.is_none()
                && !pod.has_ended()
        };
        let own = self.pods.iter().filter(|pod| pod.node_name() == Some(node));
        LocalData { pods: own.filter(is_bare).map(qualified_name).collect(), ..data }
    }
}

impl LocalData {
    /// Fails, and names them, if there are any.
    pub(crate) fn check_none(&self, node: &str) -> Result<()> {
        let volumes = self.volumes.iter().chain(&self.mounted_volumes).map(describe_volume);
        let pods = self.pods.iter().map(|pod| format!("the pod {pod}, which has no controller"));
        let lost: Vec<_> = volumes.chain(pods).collect();
        if lost.is_empty() {
            return Ok(());
        }
        Err(Error::of(
            ErrorKind::WouldLoseData,
            format!("with {node} would go {}", lost.join("; ")),
        )
        .with_hint("move or delete those first, or give --force to delete them with the node"))
    }

    /// Deletes the volumes and their claims, so that no pod takes an empty directory for its data.
    pub(crate) async fn delete_volumes(&self, api: &ApiClient) -> Result<()> {
        let (volumes, plain) = (api.all::<PersistentVolume>(), DeleteParams::default());
        for volume in self.volumes.iter().chain(&self.mounted_volumes) {
            if let Some((namespace, name)) = claim(volume) {
                unless_overtaken(
                    api.within::<PersistentVolumeClaim>(namespace).delete(name, &plain).await,
                )?;
            }
            unless_overtaken(volumes.delete(&volume.name_any(), &plain).await)?;
            // Its provisioner would wait for ever to clean up on the node.
            let patch = Patch::Merge(json!({ "metadata": { "finalizers": null } }));
            unless_overtaken(
                volumes.patch(&volume.name_any(), &PatchParams::default(), &patch).await,
            )?;
        }
        Ok(())
    }
}

pub(crate) fn describe_volume(volume: &PersistentVolume) -> String {
    match claim(volume) {
        Some((namespace, name)) => format!("the data of the claim {namespace}/{name}"),
        None => format!("the volume {}", volume.name_any()),
    }
}

/// The namespace and name of its claim. One that is released names a claim that is gone.
fn claim(volume: &PersistentVolume) -> Option<(&str, &str)> {
    let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
    let is_bound = volume.status.as_ref()?.phase.as_deref() == Some("Bound");
    claim.namespace.as_deref().zip(claim.name.as_deref()).filter(|_| is_bound)
}

fn uses(pod: &Pod, volume: &PersistentVolumeSpec) -> bool {
    let Some(claim) = &volume.claim_ref else { return false };
    let mounted = items(pod.spec.as_ref().map(|it| &it.volumes)).iter();
    let mut claims = mounted.filter_map(|it| it.persistent_volume_claim.as_ref());
    pod.namespace() == claim.namespace
        && claims.any(|it| Some(&it.claim_name) == claim.name.as_ref())
}

fn selects(term: &NodeSelectorTerm, node: &Node) -> bool {
    let holds = |requirement: &NodeSelectorRequirement, value: Option<&String>| {
        let is_listed = requirement.values.iter().flatten().any(|it| Some(it) == value);
        match &*requirement.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "DoesNotExist" => value.is_none(),
            _ => value.is_some(),
        }
    };
    term.match_expressions.iter().flatten().all(|it| holds(it, node.labels().get(&it.key)))
        && term.match_fields.iter().flatten().all(|it| holds(it, node.metadata.name.as_ref()))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::kubernetes::objects::object;

    fn volume(name: &str, mut spec: Value) -> Value {
        spec["claimRef"] = json!({ "namespace": "n", "name": name });
        json!({ "metadata": { "name": name }, "spec": spec, "status": { "phase": "Bound" } })
    }

    fn pinned(name: &str, key: &str, value: &str) -> Value {
        let term =
            json!({ "matchExpressions": [{ "key": key, "operator": "In", "values": [value] }] });
        volume(name, json!({ "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } }))
    }

    fn pod(name: &str, node: &str, controlled: bool) -> Value {
        json!({
            "metadata": { "namespace": "n", "name": name, "ownerReferences": [{ "controller": controlled }] },
            "spec": { "nodeName": node, "volumes": [{ "persistentVolumeClaim": { "claimName": name } }] },
        })
    }

    #[test]
    fn only_what_no_other_node_has_is_named() {
        let node =
            |name| json!({ "metadata": { "name": name, "labels": { "host": name, "zone": "z" } } });
        let at = |name: &str| volume(name, json!({ "hostPath": { "path": format!("/{name}") } }));
        let volumes = [
            pinned("here", "host", "a"),
            pinned("there", "host", "b"),
            pinned("zonal", "zone", "z"),
            at("plain"),
            at("mounted"),
            at("unused"),
        ];
        let pods = [("plain", "a", true), ("mounted", "a", false), ("there", "b", false)];
        let pods = pods.map(|(name, node, controlled)| pod(name, node, controlled));
        let all = Workloads {
            volumes: object(json!(volumes)).unwrap(),
            pods: object(json!(pods)).unwrap(),
        };
        let nodes: Vec<Node> = object(json!(["a", "b"].map(node))).unwrap();
        assert_eq!(
            all.local_to("a", &nodes, |it| it == "/mounted")
                .check_none("a")
                .unwrap_err()
                .to_string(),
            "with a would go the data of the claim n/here; the data of the claim n/plain; \
             the pod n/mounted, which has no controller"
        );
    }
}
