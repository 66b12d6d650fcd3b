//! The end of a cluster that `run cluster` has made.

use super::delete::delete_found;
use super::interrupted;
use crate::cluster::{Cluster, search};
use crate::engine::plugin::Providers;
use crate::host::{Ephemeral, Journal, last_provider};
use crate::{Error, ErrorKind, Result};

/// Deletes the cluster that was made under this mark, or what there is of it, and then the mark.
/// Another cluster of that name stays.
pub async fn delete_ephemeral(providers: &Providers, mark: &Ephemeral) -> Result<()> {
    let name = mark.cluster();
    interrupted::settle(providers, name).await?;
    if let Some(made) = mark.recorded() {
        let engine = interrupted::engine_of(providers, &made.provider).await?;
        let cluster = Cluster::find(&engine, name).await?;
        let is_marked = |it: &Cluster| it.nodes().iter().any(|it| interrupted::names(&made, it));
        if cluster.as_ref().is_none_or(is_marked) {
            delete_found(providers, name, cluster.as_ref(), mark.kubeconfigs()).await?;
        }
    } else if Journal::exists(name) {
        return Err(Error::of(ErrorKind::Unavailable, "some of its containers are left")
            .with_hint(format!("run `rekind delete cluster --name {name}`")));
    } else if last_provider::provider(name).is_some()
        && search::by_name(providers, name, None).await?.is_none()
    {
        last_provider::forget(name);
    }
    mark.release()
}

/// Deletes the clusters of every `run cluster` that was killed. What fails is reported, and left
/// for the next call.
pub async fn delete_orphans(providers: &Providers) {
    let reporter = providers.reporter();
    for mark in Ephemeral::orphans() {
        let name = mark.cluster();
        reporter.note(format!("Cleaning up after the `run cluster` of {name:?} ..."));
        if let Err(error) = delete_ephemeral(providers, &mark).await {
            reporter.fault(&error.context(format!("cannot delete cluster {name:?}")));
        }
    }
}
