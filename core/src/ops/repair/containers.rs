//! Getting containers to run, on their network.

use std::time::Duration;

use futures_util::future::join_all;
use rekind_plugin_api::message::{State, capability};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::cluster::compare::{Difference, Impact, Repair};
use crate::cluster::observe::Observed;
use crate::host::dirs;
use crate::model::{NodeContainer, labels};
use crate::util::symptoms;
use crate::{Error, ErrorKind, Result, Step};

/// How long pods have to end, before their node is killed.
pub(crate) const GRACE_SECONDS: u32 = 10;
/// How long a container that is between two states is left to itself.
const MOMENT: Duration = Duration::from_secs(2);

/// The outcome for each of `due`.
pub(super) async fn power_on(observed: &Observed, due: &[Difference]) -> Vec<Result<()>> {
    let (cluster, mut outcomes) = (&observed.cluster, Vec::new());
    // In the order of their names if the engine chooses addresses, as it then repeats its choice.
    let at_once = cluster.engine().can(capability::PARALLEL_START)
        && cluster.nodes().iter().all(|it| !it.addresses().is_empty());
    let start = async {
        for batch in due.chunks(if at_once { due.len() } else { 1 }) {
            outcomes.extend(join_all(batch.iter().map(|it| one(observed, it))).await);
        }
        let mut failed = due.iter().zip(&outcomes).filter(|(it, _)| it.impact == Impact::Outage);
        failed.try_for_each(|(_, outcome)| outcome.clone())
    };
    let nodes = due
        .iter()
        .filter(|it| it.impact == Impact::Outage && !matches!(it.repair, Repair::LookAgain))
        .count();
    // The step only shows the failure, which is in the outcomes.
    let _ = if nodes > 0 {
        cluster.reporter().step(Step::PrepareNodes(nodes), start).await
    } else {
        start.await
    };
    outcomes
}

pub(super) async fn one(observed: &Observed, difference: &Difference) -> Result<()> {
    let (engine, name) = (observed.cluster.engine(), &*difference.container);
    match &difference.repair {
        Repair::Start => {}
        Repair::Discard => return engine.remove(name).await,
        Repair::Restart => engine.stop(name, GRACE_SECONDS).await?,
        // Only a new start brings back its interface's name, its routes and its published ports.
        Repair::Reconnect(attachment) => {
            if let Some(node) = observed.node(name).filter(|it| it.details.state != State::Stopped)
            {
                quiesce(&observed.cluster, &node.container).await?;
            }
            engine.stop(name, observed.node(name).map_or(0, |_| GRACE_SECONDS)).await?;
            engine.connect(name, attachment.clone()).await?;
        }
        _ => {
            sleep(MOMENT).await;
            return Ok(());
        }
    }
    if let Some(directory) = observed.cluster.label(labels::SNAPSHOT_MOUNT) {
        // If it cannot be made, the engine says that it is missing.
        let _ = dirs::private_directory(directory.as_ref());
    }
    engine.start(name).await
}

/// Readies a node for its shutdown. It fails only if that would lose data.
pub(crate) async fn quiesce(cluster: &Cluster, node: &NodeContainer) -> Result<()> {
    let quiesce = async {
        if node.is_paused() {
            cluster.engine().start(node.name()).await?;
        }
        cluster.shell(node.name()).quiesce().await
    };
    match quiesce.await {
        Ok(Some(refusal)) => Err(symptoms::explain(
            Error::of(ErrorKind::WouldLoseData, refusal).context(node.name()),
        )),
        outcome => {
            outcome.map(drop).unwrap_or_else(|error| {
                tracing::debug!("stopping {} as it is: {error}", node.name())
            });
            Ok(())
        }
    }
}
