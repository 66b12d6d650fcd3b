//! `delete cluster`: the containers first, and only then what leads to them.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{connect, daemons, interrupted};
use crate::cluster::{Cluster, remove_helpers, search};
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::host::autostart::Autostart;
use crate::host::kubeconfig::Kubeconfigs;
use crate::host::snapshots::mount::SnapshotMount;
use crate::host::{Journal, last_provider};
use crate::model::labels;
use crate::util::error::Context;
use crate::{Error, Result, layers};

/// A node that hangs does not hold up its deletion for longer.
const RECORD_LIMIT: Duration = Duration::from_secs(3);

/// Deletes a cluster with its volumes, its kubeconfig entries and its unit. It is no fault if there
/// is none. Its containers are removed even if there is no place for a kubeconfig.
pub async fn delete_cluster(
    providers: &Providers,
    name: &str,
    kubeconfigs: Result<Kubeconfigs>,
) -> Result<()> {
    interrupted::settle(providers, name).await?;
    let cluster = search::by_name(providers, name, kubeconfigs.as_ref().ok()).await?;
    delete_found(providers, name, cluster.as_ref(), kubeconfigs).await
}

/// As [`delete_cluster`] for several at once, or with no `names` for all. Returns the outcome for each.
pub async fn delete_clusters(
    providers: &Providers,
    names: Option<Vec<String>>,
    kubeconfigs: Result<Kubeconfigs>,
) -> Result<Vec<(String, Result<()>)>> {
    for name in names.iter().flatten() {
        interrupted::settle(providers, name).await?;
    }
    let found = search::all(providers, kubeconfigs.as_ref().ok()).await;
    let search::Found { clusters, unreachable } =
        found.context("failed listing clusters for delete")?;
    let mut names = names.unwrap_or_else(|| {
        let listed = clusters.iter().map(|cluster| cluster.name().into());
        listed.chain(unreachable.iter().map(|(name, _)| name.clone())).collect()
    });
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));

    let deletion = Deletion { providers, kubeconfigs, turn: Mutex::default() };
    let outcomes = join_all(names.iter().map(async |name| {
        match unreachable.iter().find(|(other, _)| other == name) {
            Some((_, silence)) => Err(silence.clone()),
            None => {
                deletion
                    .delete(name, clusters.iter().filter(|it| it.name() == name).collect())
                    .await
            }
        }
    }));
    let outcomes = outcomes.await;
    Ok(names.into_iter().zip(outcomes).collect())
}

/// As [`delete_cluster`] for one that has been looked for on its engine.
pub(super) async fn delete_found(
    providers: &Providers,
    name: &str,
    cluster: Option<&Cluster>,
    kubeconfigs: Result<Kubeconfigs>,
) -> Result<()> {
    Deletion { providers, kubeconfigs, turn: Mutex::default() }
        .delete(name, Vec::from_iter(cluster))
        .await
}

struct Deletion<'a> {
    providers: &'a Providers,
    kubeconfigs: Result<Kubeconfigs>,
    /// Spares parallel deletions from polling for the file's lock.
    turn: Mutex<()>,
}

impl Deletion<'_> {
    /// `clusters` are those that have this name, on whichever engines.
    async fn delete(&self, name: &str, clusters: Vec<&Cluster>) -> Result<()> {
        if clusters.is_empty() {
            if let Some(namesake) =
                search::namesake(self.providers, name, self.kubeconfigs.as_ref().ok()).await
            {
                let holder = namesake.engine().name();
                self.providers.reporter().warn(
                    format!(
                        "cluster {name:?} is on {holder}, and stays with its kubeconfig entries"
                    ),
                    format!("to delete that one, give --provider {holder}"),
                );
                return Ok(());
            }
            self.sweep(name).await?;
        }
        Error::gather_from(join_all(clusters.into_iter().map(remove_containers)).await)?;

        let _turn = self.turn.lock().await;
        let entries = async { self.kubeconfigs.as_ref().map_err(Error::clone)?.remove(name).await };
        entries.await.and(Autostart::remove(name))?;
        Journal::adopt(name);
        last_provider::forget(name);
        Ok(())
    }

    /// Removes what is left of a cluster that has no nodes, as when kind has deleted it.
    async fn sweep(&self, name: &str) -> Result<()> {
        release_host(name).await;
        let list = |engine: Engine| async move {
            Ok((engine.names_with(labels::SERVES, name).await?, engine))
        };
        for (helpers, engine) in self.providers.poll(list, |_| false).await?.answers {
            engine.remove_all(&helpers).await?;
            if last_provider::provider(name).is_some_and(|it| it == engine.name()) {
                interrupted::release_network(&engine, name).await?;
            }
        }
        Ok(())
    }
}

/// All at once, and on past a failure.
async fn remove_containers(cluster: &Cluster) -> Result<()> {
    let (mut journal, cluster) = cluster.lock().await?;
    let (name, engine) = (cluster.name(), cluster.engine());
    interrupted::clear(engine, name, &mut journal).await?;
    let (recorded, ()) =
        tokio::join!(timeout(RECORD_LIMIT, cluster.recorded()), release_host(name));
    let creations =
        BTreeSet::from_iter(cluster.nodes().iter().filter_map(|it| it.label(labels::CREATION)));
    if !creations.is_empty() {
        last_provider::note(
            name,
            engine.name(),
            cluster.label(labels::NETWORK).unwrap_or_default(),
        );
        journal.begin(engine.name(), creations.into_iter().map(Into::into).collect());
    }
    let nodes: Vec<_> = cluster.nodes().iter().map(|node| node.name().to_owned()).collect();
    let (removed, helpers, ()) = tokio::join!(
        engine.remove_all(&nodes),
        remove_helpers(engine, name),
        layers::remove_stray_writers(engine)
    );
    removed.and(helpers)?;
    interrupted::release_network(engine, name).await?;
    journal.end();
    cluster.reporter().note(format!("Deleted nodes: {}", go_list(&nodes)));
    layers::trim(engine).await;
    // A neighbour that is being deleted may be waiting for this lock.
    drop(journal);
    if let Ok(Ok(Some(config))) = recorded {
        connect::part_from_deleted(&cluster, config.connections.iter()).await;
    }
    Ok(())
}

/// Ends a cluster's daemons, and removes what this machine has for its containers.
async fn release_host(cluster: &str) {
    daemons::forget(cluster).await;
    SnapshotMount::remove(cluster);
}

/// `["a" "b"]`, as kind prints a list.
pub fn go_list(names: &[impl AsRef<str>]) -> String {
    format!(
        "[{}]",
        Vec::from_iter(names.iter().map(|name| format!("{:?}", name.as_ref()))).join(" ")
    )
}
