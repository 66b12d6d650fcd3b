//! Waiting for a new node's kubelet.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::instrument;

use super::Boot;
use crate::api::Api;
use crate::api::node::is_ready;
use crate::node::Running;
use crate::{Error, Result};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// Half of the time that a look at the kubelet's log goes back.
const BETWEEN_LOOKS: Duration = Duration::from_secs(4);

/// Waits for a node's kubelet to report, and then for at most `grace` until the node takes pods.
#[instrument(name = "registration", skip_all, fields(node = boot.node))]
pub(crate) async fn registered(api: &Api, boot: &Boot, grace: Option<Duration>) -> Result<()> {
    watch_node(api, boot, |_| true).await?;
    if let Some(grace) = grace
        && let Ok(object) = timeout(grace, watch_node(api, boot, is_ready)).await
    {
        lift_not_ready(api, boot, &object?).await;
    }
    Ok(())
}

/// Does `work`, unless the API keeps refusing the kubelet of `node`, which would go on for ever.
pub(crate) async fn unless_refused<T>(
    api: &Api,
    node: &Running<'_>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let refused = async {
        let mut strikes = 0;
        loop {
            sleep(BETWEEN_LOOKS).await;
            api.ready().await?;
            // The first two looks can show the time before the server was ready.
            match node.refusal().await? {
                None => strikes = 0,
                Some(_) if strikes < 2 => strikes += 1,
                Some(line) => {
                    return Err(Error::new(format!("the API server refuses the kubelet: {line}"))
                        .with_hint("see to it that its authorization-mode has Node and RBAC"));
                }
            }
        }
    };
    tokio::select! {
        done = work => done,
        refused = refused => refused,
    }
}

/// The controller manager would do this too, but looks only every five seconds.
async fn lift_not_ready(api: &Api, boot: &Boot, object: &Value) {
    let mut taints = object["spec"]["taints"].as_array().into_iter().flatten();
    let Some(index) = taints.position(|taint| taint["key"] == NOT_READY) else { return };
    let patch = json!([
        { "op": "test", "path": format!("/spec/taints/{index}/key"), "value": NOT_READY },
        { "op": "remove", "path": format!("/spec/taints/{index}") },
    ]);
    let path = format!("/api/v1/nodes/{}", boot.node);
    if let Err(error) = api.patch(&path, "application/json-patch+json", &patch).await {
        tracing::debug!("the taint was lifted by someone else: {error}");
    }
}

async fn watch_node(api: &Api, boot: &Boot, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    let path = format!("/api/v1/nodes?fieldSelector=metadata.name%3D{}", boot.node);
    let is_it = |object: &&Value| boot.is_reported_in(object) && wanted(object);
    api.watch(&path, |nodes| nodes.get(&boot.node).filter(is_it).cloned()).await
}
