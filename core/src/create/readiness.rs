//! Waiting for nodes and for DNS.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::instrument;

use crate::Result;
use crate::api::node::is_ready;
use crate::api::{Api, Objects};
use crate::plan::{NodePlan, Plan};

/// How long a registered node is given to be Ready, before that is left to the cluster.
const READY_GRACE: Duration = Duration::from_secs(15);
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// Waits for a node's kubelet to report. With a pod network, it then takes pods as well.
#[instrument(name = "registration", skip_all, fields(node = node.container))]
pub(super) async fn registered(api: &Api, node: &NodePlan, has_network: bool) -> Result<()> {
    let reported = |object: &Value| object["status"]["conditions"].is_array();
    watch_node(api, node, reported).await?;
    if has_network && let Ok(object) = timeout(READY_GRACE, watch_node(api, node, is_ready)).await {
        lift_not_ready(api, node, &object?).await;
    }
    Ok(())
}

/// The controller manager would do this too, but looks only every five seconds.
async fn lift_not_ready(api: &Api, node: &NodePlan, object: &Value) {
    let mut taints = object["spec"]["taints"].as_array().into_iter().flatten();
    let Some(index) = taints.position(|taint| taint["key"] == NOT_READY) else { return };
    let patch = json!([
        { "op": "test", "path": format!("/spec/taints/{index}/key"), "value": NOT_READY },
        { "op": "remove", "path": format!("/spec/taints/{index}") },
    ]);
    let path = format!("/api/v1/nodes/{}", node.name);
    if let Err(error) = api.patch(&path, "application/json-patch+json", &patch).await {
        tracing::debug!("the taint was lifted by someone else: {error}");
    }
}

/// Waits until every node is Ready and, where it can be, until pods can resolve names.
#[instrument(name = "wait", skip_all)]
pub(super) async fn all_ready(api: &Api, plan: &Plan) -> Result<()> {
    try_join_all(plan.nodes().map(|node| watch_node(api, node, is_ready))).await?;
    if !plan.runs_phase("addon/kube-proxy") {
        return Ok(());
    }
    let everywhere = |sets: &Objects| {
        let status = &sets.get("kube-proxy")?["status"];
        (status["numberReady"] != 0 && status["numberReady"] == status["desiredNumberScheduled"])
            .then_some(())
    };
    api.watch("/apis/apps/v1/namespaces/kube-system/daemonsets", everywhere).await?;
    if plan.runs_phase("addon/coredns") {
        let available =
            |sets: &Objects| sets.get("coredns")?["status"]["availableReplicas"].as_u64();
        api.watch("/apis/apps/v1/namespaces/kube-system/deployments", available).await?;
    }
    Ok(())
}

async fn watch_node(api: &Api, node: &NodePlan, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    let path = format!("/api/v1/nodes?fieldSelector=metadata.name%3D{}", node.name);
    api.watch(&path, |nodes| nodes.get(&node.name).filter(|object| wanted(object)).cloned()).await
}
