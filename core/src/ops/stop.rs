//! `stop cluster`.

use futures_util::future::join_all;

use super::daemons;
use super::repair::containers::{GRACE_SECONDS, quiesce};
use crate::cluster::Cluster;
use crate::model::NodeContainer;
use crate::{Error, Result};

/// Stops a cluster's containers, and keeps all that is in them. It goes on past a failure.
pub async fn stop_cluster(cluster: &Cluster) -> Result<()> {
    let (_lock, cluster) = cluster.lock().await?;
    cluster.kubernetes_nodes().try_for_each(NodeContainer::check_can_stop)?;
    let engine = cluster.engine();
    let (helpers, ()) = tokio::try_join!(cluster.helpers(), quiesce_all(&cluster))?;
    daemons::dismiss(cluster.name()).await;
    let nodes = cluster
        .nodes()
        .iter()
        .map(|it| (it.name(), if it.runs_kubelet() { GRACE_SECONDS } else { 0 }));
    let containers = nodes.chain(helpers.iter().map(|it| (it.name(), 0)));
    Error::gather_from(join_all(containers.map(|(name, grace)| engine.stop(name, grace))).await)
}

/// If one node would lose data by its shutdown, all go on.
async fn quiesce_all(cluster: &Cluster) -> Result<()> {
    let alive = || cluster.kubernetes_nodes().filter(|node| node.is_running() || node.is_paused());
    let refused = Error::gather_from(join_all(alive().map(|node| quiesce(cluster, node))).await);
    if refused.is_err() {
        for node in alive() {
            cluster.shell(node.name()).carry_on().await?;
        }
    }
    refused
}
