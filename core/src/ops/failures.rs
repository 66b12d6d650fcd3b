//! `stop node`, `start node`, `disconnect node` and `connect node`: failures on request.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

use super::repair::containers::{GRACE_SECONDS, quiesce};
use super::repair::{Repairs, revive};
use crate::cluster::compare::{Difference, Stage};
use crate::cluster::observe::{Depth, observe};
use crate::cluster::{Cluster, Failures};
use crate::host::Note;
use crate::kubernetes::Readiness;
use crate::model::NodeContainer;
use crate::{Error, ErrorKind, Result};

/// Locks a cluster, and notes what is asked for each of its nodes of these names, if it has them all.
async fn ask(
    cluster: &Cluster,
    names: &[String],
    note: impl Fn(&mut Failures, &Cluster, &NodeContainer) -> Result<()>,
) -> Result<(Repairs, Vec<NodeContainer>)> {
    let repairs = Repairs::lock(cluster).await?;
    let (cluster, mut failures) = (cluster.refreshed().await?, Failures::of(cluster.name()));
    let nodes = names.iter().map(|name| cluster.node(name).cloned()).collect::<Result<Vec<_>>>()?;
    nodes.iter().try_for_each(|node| note(&mut failures, &cluster, node))?;
    failures.save(cluster.name()).map(|()| (repairs, nodes))
}

fn names_of(nodes: &[NodeContainer]) -> Vec<String> {
    nodes.iter().map(|node| node.name().into()).collect()
}

/// Shuts nodes down, or with `kill` cuts their power, and returns their names in full. Kubernetes is not told.
pub async fn stop_nodes(cluster: &Cluster, names: &[String], kill: bool) -> Result<Vec<String>> {
    let note = |failures: &mut Failures, _: &Cluster, node: &NodeContainer| {
        node.check_can_stop().map(|()| failures.stop(node))
    };
    let (_lock, nodes) = ask(cluster, names, note).await?;
    let stop = async |node: &NodeContainer| {
        let (engine, shell) = (cluster.engine(), cluster.shell(node.name()));
        if kill && node.is_running() {
            // Or its pods would hear of the shutdown in the moment before the engine kills them.
            shell.try_to(&["/bin/bash", "-c", "kill -STOP -1"]).await?;
        } else if !kill
            && (node.is_running() || node.is_paused())
            && let Err(refusal) = quiesce(cluster, node).await
        {
            return shell.carry_on().await.and(Err(refusal));
        }
        engine.stop(node.name(), if kill { 0 } else { GRACE_SECONDS }).await
    };
    Error::gather_from(join_all(nodes.iter().map(stop)).await).map(|()| names_of(&nodes))
}

/// Starts nodes, and returns their names in full once their kubelets run. With a `limit` it waits that
/// long for them to reach the API, which others that are down may keep them from.
pub async fn start_nodes(
    cluster: &Cluster,
    names: &[String],
    limit: Option<Duration>,
) -> Result<(Vec<String>, Option<Readiness>)> {
    let note = |failures: &mut Failures, _: &Cluster, node: &NodeContainer| {
        failures.start(node);
        Ok(())
    };
    let (mut repairs, nodes) = ask(cluster, names, note).await?;
    let names = names_of(&nodes);
    let is_theirs = |it: &Difference| {
        it.stage == Stage::Links || it.stage < Stage::Links && names.contains(&it.container)
    };
    repairs.expected = true;
    let observed = repairs.observe_and_repair(Depth::Containers, is_theirs).await?;
    drop(repairs);
    let Some(limit) = limit else {
        try_join_all(
            names.iter().map(async |it| cluster.shell(it).resume(observed.status_of(it)?).await),
        )
        .await?;
        return Ok((names, None));
    };
    timeout(limit, revive::nodes(&observed, &Vec::from_iter(names.iter().map(String::as_str))))
        .await
        .map_err(|_| {
            Error::of(ErrorKind::TimedOut, "the nodes run, but do not reach the API")
                .with_hint(format!("see `rekind doctor --name {}`", cluster.name()))
        })??;
    let readiness = revive::readiness_of(&observe(cluster, Depth::Api).await?, |it| {
        names.iter().any(|name| name == it)
    })
    .await?;
    Ok((names, Some(readiness)))
}

/// Cuts nodes off `from` those, or if there are none from all others and the API's load balancer.
/// Returns their names in full.
pub async fn disconnect_nodes(
    cluster: &Cluster,
    names: &[String],
    from: &[String],
) -> Result<Vec<String>> {
    let note = |failures: &mut Failures, cluster: &Cluster, node: &NodeContainer| {
        let refuse = |why: &str, hint: &str| {
            Err(Error::of(ErrorKind::InvalidInput, format!("{} {why}", node.name()))
                .with_hint(hint))
        };
        if cluster.nodes().len() == 1 {
            return refuse("has no peer to be cut off from", "add one with `rekind create node`");
        } else if from.is_empty() {
            failures.disconnect(node, None);
        }
        for other in from {
            match cluster.node(other)? {
                other if other.name() == node.name() => {
                    return refuse("cannot be cut off from itself", "leave it out of --from");
                }
                other => failures.disconnect(node, Some(other)),
            }
        }
        Ok(())
    };
    relink(ask(cluster, names, note).await?).await
}

/// Ends what [`disconnect_nodes`] has done to these nodes, and returns their names in full.
pub async fn connect_nodes(cluster: &Cluster, names: &[String]) -> Result<Vec<String>> {
    let note = |failures: &mut Failures, _: &Cluster, node: &NodeContainer| {
        failures.connect(node);
        Ok(())
    };
    relink(ask(cluster, names, note).await?).await
}

async fn relink((mut repairs, nodes): (Repairs, Vec<NodeContainer>)) -> Result<Vec<String>> {
    repairs.expected = true;
    repairs.observe_and_repair(Depth::Containers, |it| it.stage == Stage::Links).await?;
    Ok(names_of(&nodes))
}
