//! What a create or a delete that was killed has left, as the journal tells it.
//!
//! A cluster that is half made or half removed is worth nothing, and is removed. Whatever else a
//! command leaves is found by looking at the cluster, and repaired.

use std::time::Duration;

use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::host::snapshots::parked;
use crate::host::{Journal, last_provider};
use crate::model::stored::JournalEntry;
use crate::model::{NodeContainer, labels};
use crate::{Result, layers};

/// An engine goes on with a call whose caller is gone.
const LAST_CALLS: Duration = Duration::from_secs(2);

/// Waits for the calls of the command before, if that was cut short. Says whether it was making
/// or removing the whole cluster, and otherwise ends its entry.
pub(super) async fn is_abandoned(
    engine: &Engine,
    name: &str,
    journal: &mut Journal,
) -> Result<bool> {
    let Some(entry) = journal.unfinished().filter(|it| it.provider == engine.name()) else {
        return Ok(false);
    };
    sleep(LAST_CALLS).await;
    let is_whole = Cluster::named(engine, name).await?.nodes().iter().all(|it| names(entry, it))
        && parked::of(name).is_ok_and(|it| it.is_none());
    if !is_whole {
        journal.end();
    }
    Ok(is_whole)
}

pub(super) fn names(entry: &JournalEntry, node: &NodeContainer) -> bool {
    node.label(labels::CREATION).is_some_and(|id| entry.creations.iter().any(|it| it == id))
}

/// Removes the cluster of that name if it is abandoned.
pub(super) async fn clear(engine: &Engine, name: &str, journal: &mut Journal) -> Result<()> {
    if !is_abandoned(engine, name, journal).await? {
        return Ok(());
    }
    let (nodes, helpers) = tokio::try_join!(
        engine.names_with(labels::CLUSTER, name),
        engine.names_with(labels::SERVES, name)
    )?;
    let left = [nodes, helpers].concat();
    // A removal can fail now that is being completed by an earlier call.
    if engine.remove_all(&left).await.is_err() {
        sleep(LAST_CALLS).await;
        engine.remove_all(&left).await?;
    }
    layers::remove_stray_writers(engine).await;
    if !left.is_empty() {
        engine
            .reporter()
            .note(format!("Removed what an interrupted command had left: {}", left.join(", ")));
    }
    release_network(engine, name).await?;
    journal.end();
    Ok(())
}

/// Removes the network that was made for a cluster which has no containers now.
pub(super) async fn release_network(engine: &Engine, cluster: &str) -> Result<()> {
    match last_provider::network(cluster) {
        Some(network) => engine.release_network(&network).await,
        None => Ok(()),
    }
}

/// Waits for any other command that is changing the cluster of that name, and [`clear`]s it on
/// whichever engine it was.
pub(super) async fn settle(providers: &Providers, name: &str) -> Result<()> {
    if !Journal::exists(name) {
        return Ok(());
    }
    let mut journal = Journal::open(name, providers.reporter()).await?;
    let Some(provider) = journal.unfinished().map(|entry| entry.provider.clone()) else {
        return Ok(());
    };
    if last_provider::provider(name).is_none() {
        last_provider::note(name, &provider, "");
    }
    let engine = engine_of(providers, &provider).await;
    if let Err(error) = async { clear(&engine?, name, &mut journal).await }.await {
        providers
            .reporter()
            .fault(&error.context("cannot remove what an interrupted command has left"));
    }
    Ok(())
}

/// The engine in use may be that provider under an alias.
pub(super) async fn engine_of(providers: &Providers, provider: &str) -> Result<Engine> {
    providers.check_may_ask(provider)?;
    match providers.engine().await {
        Ok(engine) if engine.name() == provider => Ok(engine),
        _ => providers.engine_named(provider).await,
    }
}
