//! Finds clusters on whichever engine has them.
//!
//! An engine that does not answer may hold any cluster, but most such engines are merely unused. So
//! its silence is a fault only where this machine has a trace of a cluster that no other engine has.

use std::collections::BTreeSet;
use std::env;

use futures_util::future::join_all;
use rekind_plugin_api::ErrorKind;

use super::providers::{Poll, list};
use super::{Providers, whereabouts};
use crate::cluster::Journal;
use crate::kubeconfig::Kubeconfigs;
use crate::{Cluster, Engine, Error, Result};

/// Every cluster that is known of.
#[non_exhaustive]
pub struct Census {
    /// Those that an engine lists, sorted by name.
    pub clusters: Vec<Cluster>,
    /// The names of those whose engine does not answer, each with that fault.
    pub unreachable: Vec<(String, Error)>,
}

impl Providers {
    /// The clusters of the engine that was asked for, or else of all that answer, sorted by name.
    pub async fn clusters(&self) -> Result<Vec<Cluster>> {
        Ok(self.list_clusters().await?.answers)
    }

    /// As [`clusters`](Self::clusters), with those that are out of reach. `kubeconfigs` are
    /// searched for traces of them, beside the usual files.
    pub async fn census(&self, kubeconfigs: Option<&Kubeconfigs>) -> Result<Census> {
        let Poll { answers: mut clusters, silent } = self.list_clusters().await?;
        let mut unreachable = Vec::new();
        if !self.is_chosen() {
            let mentioned = mentioned(kubeconfigs);
            let mut missing: BTreeSet<_> =
                whereabouts::clusters().chain(mentioned.clone()).collect();
            missing.retain(|name| clusters.iter().all(|cluster| cluster.name() != name));
            for name in missing {
                match self.trace(&name, mentioned.contains(&name), &silent).await {
                    Ok(found) => clusters.extend(found),
                    Err(error) => unreachable.push((name, error)),
                }
            }
            clusters.sort_by(|a, b| a.name().cmp(b.name()));
        }
        Ok(Census { clusters, unreachable })
    }

    /// The cluster of that name on the engine that was asked for, or else on the most preferred
    /// engine that has one. It is an error if it seems to be on one that does not answer.
    pub async fn cluster(&self, name: &str) -> Result<Option<Cluster>> {
        self.cluster_in(name, None).await
    }

    /// As [`cluster`](Self::cluster). `kubeconfigs` are searched for its traces, beside the usual files.
    pub async fn cluster_in(
        &self,
        name: &str,
        kubeconfigs: Option<&Kubeconfigs>,
    ) -> Result<Option<Cluster>> {
        let find = |engine: Engine| async move { engine.cluster(name).await };
        let Poll { mut answers, silent } = self.ask_all(find, Option::is_some).await?;
        match answers.pop().flatten() {
            None if !self.is_chosen() => {
                self.trace(name, mentioned(kubeconfigs).contains(name), &silent).await
            }
            found => Ok(found),
        }
    }

    /// For a name that the engine which was asked for lacks: the cluster of another engine that has
    /// it, and so owns its entries in `kubeconfigs`.
    pub async fn namesake(&self, name: &str, kubeconfigs: Option<&Kubeconfigs>) -> Option<Cluster> {
        let has_trace =
            || whereabouts::provider(name).is_some() || mentioned(kubeconfigs).contains(name);
        if !self.is_chosen() || !has_trace() {
            return None;
        }
        let find = |engine: Engine| async move { engine.cluster(name).await };
        self.poll_detected(find, Option::is_some).await.ok()?.answers.pop()?
    }

    /// Waits for any other command that is changing the cluster of that name, and removes the
    /// containers of a create or delete that was cut short.
    pub async fn settle(&self, cluster: &str) -> Result<()> {
        if !Journal::exists(cluster) {
            return Ok(());
        }
        let mut journal = Journal::open(cluster, self.reporter()).await?;
        let Some(provider) = journal.unfinished_on() else { return Ok(()) };
        whereabouts::note(cluster, provider);
        // The engine in use may be that provider under an alias.
        let engine = match self.engine().await? {
            engine if engine.name() == provider => Ok(engine),
            _ => self.engine_named(provider).await,
        };
        if let Err(error) = async { journal.recover(&engine?).await }.await {
            self.reporter()
                .fault(&error.context("cannot remove what an interrupted command has left"));
        }
        Ok(())
    }

    /// Removes the proxies and the registry of a cluster that has no nodes, as when kind has deleted it.
    pub async fn sweep(&self, cluster: &str) -> Result<()> {
        crate::cluster::forget(cluster).await;
        let find = |engine: Engine| async move {
            Ok(engine.companions(cluster).await?.first().map(|_| engine))
        };
        let holders = self.poll(find, |_| false).await?.answers;
        let removals = holders.iter().flatten().map(|engine| engine.remove_companions(cluster));
        join_all(removals).await.into_iter().collect()
    }

    /// Forgets where a cluster was, once it has been deleted or given up.
    pub fn forget(&self, cluster: &str) {
        Journal::adopt(cluster);
        whereabouts::forget(cluster);
    }

    async fn list_clusters(&self) -> Result<Poll<'_, Cluster>> {
        let list = |engine: Engine| async move { engine.clusters().await };
        let Poll { answers, silent } = self.ask_all(list, |_| false).await?;
        let mut answers = answers.concat();
        answers.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(Poll { answers, silent })
    }

    /// Follows the traces of a cluster that none of the detected engines which answer has.
    async fn trace(
        &self,
        name: &str,
        has_entries: bool,
        silent: &[(&str, Error)],
    ) -> Result<Option<Cluster>> {
        let mut suspects = silent.to_vec();
        let provider = whereabouts::provider(name);
        match &provider {
            Some(provider) if self.detected().any(|it| it == provider) => {
                suspects.retain(|(engine, _)| engine == provider);
            }
            Some(provider) => {
                match async { self.engine_named(provider).await?.cluster(name).await }.await {
                    Ok(found) => return Ok(found),
                    Err(error) => suspects = vec![(provider, error)],
                }
            }
            None => suspects.retain(|(engine, error)| has_entries && is_installed(engine, error)),
        }
        if suspects.is_empty() {
            if !has_entries && !Journal::exists(name) {
                whereabouts::forget(name);
            }
            return Ok(None);
        }
        let engines = Vec::from_iter(suspects.iter().map(|(engine, _)| *engine)).join(" or ");
        let is = if provider.is_some() { "is" } else { "may be" };
        let answering = self.detected().find(|it| silent.iter().all(|(engine, _)| engine != it));
        Err(Error::new(format!("cluster {name:?} {is} on {engines}, which does not answer"))
            .with_evidence("Providers", &list(&suspects))
            .with_hint(format!(
                "start that engine; if the cluster is gone, run `rekind delete cluster --name {name} --provider {}`",
                answering.unwrap_or_default()
            )))
    }
}

/// The clusters that have entries in the usual kubeconfig files, or in `others`.
fn mentioned(others: Option<&Kubeconfigs>) -> BTreeSet<String> {
    Kubeconfigs::locate(None).iter().chain(others).flat_map(Kubeconfigs::clusters).collect()
}

/// A provider says "unavailable" of an engine that is stopped, and of one that was never there.
/// Only the first has its program.
fn is_installed(engine: &str, silence: &Error) -> bool {
    let program = format!("{engine}{}", env::consts::EXE_SUFFIX);
    let path = env::var_os("PATH").unwrap_or_default();
    silence.kind() != ErrorKind::Unavailable
        || env::split_paths(&path).any(|directory| directory.join(&program).is_file())
}
