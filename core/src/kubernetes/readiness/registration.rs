//! Waiting for a new node's kubelet.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::timeout;
use tracing::instrument;

use super::has_reported;
use crate::Result;
use crate::kubernetes::objects::{NOT_READY, NodeExt};
use crate::kubernetes::{ApiClient, unless_overtaken, wait_for};
use crate::model::Boot;

/// Waits until a node's kubelet has reported, and its Node is as `wanted`.
#[instrument(name = "registration", skip_all, fields(node = boot.node))]
pub(crate) async fn await_report(
    api: &ApiClient,
    boot: &Boot,
    wanted: impl Fn(&Node) -> bool,
) -> Result<Node> {
    wait_for(&api.all(), &boot.node, |node| has_reported(node, boot) && wanted(node)).await
}

/// Waits at most `grace` until a node is schedulable.
pub(crate) async fn await_ready(api: &ApiClient, boot: &Boot, grace: Duration) -> Result<()> {
    if let Ok(node) = timeout(grace, await_report(api, boot, Node::is_ready)).await {
        lift_not_ready(api, node?).await?;
    }
    Ok(())
}

/// The controller manager would do this too, but looks only every five seconds.
async fn lift_not_ready(api: &ApiClient, mut node: Node) -> Result<()> {
    let (nodes, name) = (api.all::<Node>(), node.name_any());
    while node.is_ready() && node.taints().iter().any(|it| it.key == NOT_READY) {
        let taints = Vec::from_iter(node.taints().iter().filter(|it| it.key != NOT_READY));
        let patch = json!({ "metadata": { "resourceVersion": node.resource_version() }, "spec": { "taints": taints } });
        match nodes.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                node = nodes.get(&name).await?
            }
            patched => return unless_overtaken(patched),
        }
    }
    Ok(())
}
