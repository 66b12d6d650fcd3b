//! Changes to Node objects, and the token with which a new one joins.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde_json::json;

use super::objects::{NodeExt, PodExt, object};
use super::{ApiClient, SYSTEM_NAMESPACE, create_if_absent, unless_overtaken};
use crate::Result;
use crate::plan::{NO_LOAD_BALANCERS, is_control_plane_taint};
use crate::util::random::random_word;

const TOKEN_LIFE: jiff::SignedDuration = jiff::SignedDuration::from_mins(30);

pub(super) async fn pods_on(api: &ApiClient, node: &str) -> Result<Vec<Pod>> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    Ok(api.all::<Pod>().list(&on_node).await?.items)
}

/// Deletes a Node, and its pods, which would be listed for another minute.
pub(crate) async fn delete(api: &ApiClient, node: &str) -> Result<()> {
    unless_overtaken(api.all::<Node>().delete(node, &DeleteParams::default()).await)?;
    delete_pods(api, node, |_| true).await
}

async fn delete_pods(api: &ApiClient, node: &str, is_meant: impl Fn(&Pod) -> bool) -> Result<()> {
    let (pods, at_once) = (pods_on(api, node).await?, &DeleteParams::default().grace_period(0));
    let deletions = pods.iter().filter(|pod| is_meant(pod)).map(async |pod| {
        let pods = api.within::<Pod>(&pod.namespace().unwrap_or_default());
        unless_overtaken(pods.delete(&pod.name_any(), at_once).await)
    });
    try_join_all(deletions).await.map(drop)
}

/// Says of a Node, if there is one, that its kubelet is gone. Until the controller manager does, a
/// minute later, kubeadm lets no other take its place. It finds etcd's members by their mirror pods.
pub(crate) async fn vacate(api: &ApiClient, node: &str) -> Result<()> {
    let unknown = json!({ "type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown" });
    let patch = Patch::Strategic(json!({ "status": { "conditions": [unknown] } }));
    unless_overtaken(api.all::<Node>().patch_status(node, &PatchParams::default(), &patch).await)?;
    delete_pods(api, node, |pod| pod.controller() == Some("Node")).await
}

/// Gives a Node `labels` in place of the `former` ones. Its others stay.
pub(crate) async fn relabel(
    api: &ApiClient,
    node: &str,
    former: &BTreeMap<String, String>,
    labels: &BTreeMap<String, String>,
) -> Result<()> {
    let changed =
        BTreeMap::from_iter(former.keys().chain(labels.keys()).map(|key| (key, labels.get(key))));
    let patch = Patch::Merge(json!({ "metadata": { "labels": changed } }));
    Ok(api.all::<Node>().patch(node, &PatchParams::default(), &patch).await.map(drop)?)
}

/// Whether it is kept for the control plane.
pub(crate) fn refuses_workloads(node: &Node) -> bool {
    node.taints().iter().any(|taint| is_control_plane_taint(&taint.key))
}

/// Makes the control planes schedulable, as those of a cluster with no worker must be.
pub(crate) async fn untaint_control_planes(api: &ApiClient) -> Result<()> {
    // A patch is for the version that was read, and controllers change a Node's taints too.
    while let Some(node) = api.list().await?.into_iter().find(refuses_workloads) {
        let taints = node.taints().iter().filter(|taint| !is_control_plane_taint(&taint.key));
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": node.resource_version(), "labels": { NO_LOAD_BALANCERS: null } },
            "spec": { "taints": Vec::from_iter(taints) },
        }));
        unless_overtaken(
            api.all::<Node>().patch(&node.name_any(), &PatchParams::default(), &patch).await,
        )?;
    }
    Ok(())
}

pub(crate) fn new_bootstrap_token() -> Result<String> {
    Ok(format!("{}.{}", random_word(6)?, random_word(16)?))
}

/// Makes a token valid for `kubeadm join`.
pub(crate) async fn register_token(api: &ApiClient, token: &str) -> Result<()> {
    let (id, secret) = token.split_once('.').unwrap_or_default();
    let secret: Secret = object(json!({
        "metadata": { "name": format!("bootstrap-token-{id}") },
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": id,
            "token-secret": secret,
            "expiration": format!("{:.0}", Timestamp::now() + TOKEN_LIFE),
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }))?;
    create_if_absent(&api.within(SYSTEM_NAMESPACE), &secret).await.map(drop)
}
