//! Finds clusters on whichever engine has them.
//!
//! An engine that does not answer may hold any cluster, but most such engines are merely unused. So
//! its silence is a fault only where this machine has a trace of a cluster that no other engine has.

use std::collections::BTreeSet;

use super::Cluster;
use crate::engine::Engine;
use crate::engine::plugin::{Poll, Providers, list};
use crate::host::kubeconfig::Kubeconfigs;
use crate::host::{Journal, last_provider};
use crate::util::env::is_on_path;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

/// Every cluster that is known of.
#[non_exhaustive]
pub struct Found {
    /// Those that an engine lists, sorted by name.
    pub clusters: Vec<Cluster>,
    /// The names of those whose engine does not answer, each with that fault.
    pub unreachable: Vec<(String, Error)>,
}

/// The clusters of the engine that was asked for, or else of all that answer, sorted by name.
pub async fn reachable(providers: &Providers) -> Result<Vec<Cluster>> {
    Ok(list_clusters(providers).await?.answers)
}

/// As [`reachable`], with those that are out of reach. `kubeconfigs` are
/// searched for traces of them, beside the usual files.
pub async fn all(providers: &Providers, kubeconfigs: Option<&Kubeconfigs>) -> Result<Found> {
    let Poll { answers: mut clusters, silent } = list_clusters(providers).await?;
    let mut unreachable = Vec::new();
    if !providers.is_chosen() {
        let mentioned = mentioned(kubeconfigs);
        let mut missing: BTreeSet<_> = last_provider::clusters().chain(mentioned.clone()).collect();
        missing.retain(|name| clusters.iter().all(|cluster| cluster.name() != name));
        missing.retain(|name| check_may_follow(providers, name).is_ok());
        for name in missing {
            match trace(providers, &name, mentioned.contains(&name), &silent).await {
                Ok(found) => clusters.extend(found),
                Err(error) => unreachable.push((name, error)),
            }
        }
        clusters.sort_by(|a, b| a.name().cmp(b.name()));
    }
    Ok(Found { clusters, unreachable })
}

/// The cluster of that name on the engine that was asked for, or else on the most preferred
/// engine that has one. It is an error if it seems to be on one that does not answer.
///
/// `kubeconfigs` are searched for its traces, beside the usual files.
pub async fn by_name(
    providers: &Providers,
    name: &str,
    kubeconfigs: Option<&Kubeconfigs>,
) -> Result<Option<Cluster>> {
    let find = |engine: Engine| async move { Cluster::find(&engine, name).await };
    let Poll { mut answers, silent } = providers.ask_all(find, Option::is_some).await?;
    match answers.pop().flatten() {
        None if !providers.is_chosen() => {
            trace(providers, name, mentioned(kubeconfigs).contains(name), &silent).await
        }
        found => Ok(found),
    }
}

/// For a name that the engine which was asked for lacks: the cluster of another engine that has
/// it, and so owns its entries in `kubeconfigs`.
pub(crate) async fn namesake(
    providers: &Providers,
    name: &str,
    kubeconfigs: Option<&Kubeconfigs>,
) -> Option<Cluster> {
    let has_trace =
        || last_provider::provider(name).is_some() || mentioned(kubeconfigs).contains(name);
    if !providers.is_chosen() || !has_trace() {
        return None;
    }
    let find = |engine: Engine| async move { Cluster::find(&engine, name).await };
    providers.poll_detected(find, Option::is_some).await.ok()?.answers.pop()?
}

async fn list_clusters(providers: &Providers) -> Result<Poll<'_, Cluster>> {
    let list = |engine: Engine| async move { Cluster::list(&engine).await };
    let Poll { answers, silent } = providers.ask_all(list, |_| false).await?;
    let mut answers = answers.concat();
    answers.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(Poll { answers, silent })
}

/// Follows the traces of a cluster that none of the detected engines which answer has.
async fn trace(
    providers: &Providers,
    name: &str,
    has_entries: bool,
    silent: &[(&str, Error)],
) -> Result<Option<Cluster>> {
    check_may_follow(providers, name)?;
    let mut suspects = silent.to_vec();
    let provider = last_provider::provider(name);
    match &provider {
        Some(provider) if providers.detected().any(|it| it == provider) => {
            suspects.retain(|(engine, _)| engine == provider);
        }
        Some(provider) => {
            match async { Cluster::find(&providers.engine_named(provider).await?, name).await }
                .await
            {
                Ok(found) => return Ok(found),
                Err(error) => suspects = vec![(provider, error)],
            }
        }
        None => suspects.retain(|(engine, error)| has_entries && is_installed(engine, error)),
    }
    if suspects.is_empty() {
        if !has_entries && !Journal::exists(name) {
            last_provider::forget(name);
        }
        return Ok(None);
    }
    let engines = Vec::from_iter(suspects.iter().map(|(engine, _)| *engine)).join(" or ");
    let is = if provider.is_some() { "is" } else { "may be" };
    let answering = providers.detected().find(|it| silent.iter().all(|(engine, _)| engine != it));
    Err(Error::of(ErrorKind::Unavailable, format!("cluster {name:?} {is} on {engines}, which does not answer"))
            .with_evidence("Providers", &list(&suspects))
            .with_hint(format!(
                "start that engine; if the cluster is gone, run `rekind delete cluster --name {name} --provider {}`",
                answering.unwrap_or_default()
            )))
}

/// Fails if a cluster was made here with a provider that must be named.
fn check_may_follow(providers: &Providers, cluster: &str) -> Result<()> {
    let Some(provider) = last_provider::provider(cluster) else { return Ok(()) };
    providers
        .check_may_ask(&provider)
        .context(format!("cluster {cluster:?} was made on {provider}"))
}

/// The clusters that have entries in the usual kubeconfig files, or in `others`.
fn mentioned(others: Option<&Kubeconfigs>) -> BTreeSet<String> {
    Kubeconfigs::locate(None).iter().chain(others).flat_map(Kubeconfigs::clusters).collect()
}

/// A provider says "unavailable" of an engine that is stopped, and of one that was never there.
/// Only the first has its program.
fn is_installed(engine: &str, silence: &Error) -> bool {
    silence.kind() != ErrorKind::Unavailable || is_on_path(engine)
}
