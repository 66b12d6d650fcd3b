//! Evicting a node's pods, as `kubectl drain` does.

use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::{EvictParams, Patch, PatchParams};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::nodes::pods_on;
use super::objects::{PodExt, items, qualified_name};
use super::{ApiClient, unless_overtaken};
use crate::{Error, ErrorKind, Result};

/// Tells the cordon of a drain that was cut short from one of the user's.
const DRAINING: &str = "rekind.dev/draining";
const LIMIT: Duration = Duration::from_secs(120);

pub(crate) fn is_under_way(node: &Node) -> bool {
    node.annotations().contains_key(DRAINING)
}

/// Whether a pod's eviction would lose it, or files of its own.
pub(crate) fn is_irreplaceable(pod: &Pod) -> bool {
    let mut volumes = items(pod.spec.as_ref().map(|it| &it.volumes)).iter();
    pod.controller().is_none() || volumes.any(|it| it.empty_dir.is_some())
}

/// Cordons a node, and waits until the pods that can move have gone, but for those that it `spares`.
/// If they do not, it is uncordoned.
pub(crate) async fn drain(api: &ApiClient, node: &Node, spares: fn(&Pod) -> bool) -> Result<()> {
    let name = node.name_any();
    let was_cordoned = node.spec.as_ref().and_then(|it| it.unschedulable) == Some(true);
    if !was_cordoned {
        set_cordon(api, &name, Some(true)).await?;
    }
    let mut left = Vec::new();
    let error = match timeout(LIMIT, evict_all(api, &name, spares, &mut left)).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error,
        Err(_) => Error::of(ErrorKind::TimedOut, left.join(", ")),
    };
    if !was_cordoned || is_under_way(node) {
        uncordon(api, &name).await?;
    }
    Err(error.context("its pods cannot all be evicted"))
}

pub(crate) async fn uncordon(api: &ApiClient, node: &str) -> Result<()> {
    set_cordon(api, node, None).await
}

async fn set_cordon(api: &ApiClient, node: &str, cordon: Option<bool>) -> Result<()> {
    let patch = Patch::Merge(json!({
        "metadata": { "annotations": { DRAINING: cordon.map(|it| it.to_string()) } },
        "spec": { "unschedulable": cordon },
    }));
    unless_overtaken(api.all::<Node>().patch(node, &PatchParams::default(), &patch).await)
}

/// `left` names the pods that are still there. The client repeats an eviction that a budget refuses.
async fn evict_all(
    api: &ApiClient,
    node: &str,
    spares: fn(&Pod) -> bool,
    left: &mut Vec<String>,
) -> Result<()> {
    let can_move =
        |pod: &Pod| !matches!(pod.controller(), Some("DaemonSet" | "Node")) && !spares(pod);
    let mut pods = Vec::from_iter(pods_on(api, node).await?.into_iter().filter(can_move));
    *left = pods.iter().map(qualified_name).collect();
    try_join_all(pods.iter().map(async |pod| {
        let pods = api.within::<Pod>(&pod.namespace().unwrap_or_default());
        unless_overtaken(pods.evict(&pod.name_any(), &EvictParams::default()).await)
    }))
    .await?;
    while !pods.is_empty() {
        sleep(Duration::from_millis(250)).await;
        let now = pods_on(api, node).await?;
        pods.retain(|pod| now.iter().any(|it| it.uid() == pod.uid()));
        *left = pods.iter().map(qualified_name).collect();
    }
    Ok(())
}
