//! The pull-through caches, which clusters share and which outlive them.

use futures_util::future::try_join_all;
use rekind_plugin_api::message::State;
use serde::Serialize;

use crate::Result;
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::model::labels;
use crate::plan::registry;

const SEAL: &str = include_str!("seal");

/// A pull-through cache.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Cache {
    /// Its container.
    pub name: String,
    /// The registry that it stands in for.
    pub upstream: String,
    /// Whether it runs.
    pub running: bool,
}

/// An engine's caches, sorted by upstream.
async fn caches_of(engine: &Engine) -> Result<Vec<Cache>> {
    let listed = engine.containers(labels::CACHE, None).await?.into_iter();
    let mut caches = Vec::from_iter(listed.filter_map(|mut container| {
        let upstream = container.labels.remove(labels::CACHE)?;
        Some(Cache { running: container.state == State::Running, name: container.name, upstream })
    }));
    caches.sort_by(|a, b| a.upstream.cmp(&b.upstream));
    Ok(caches)
}

/// The caches of the engine that was asked for, or else of all that answer.
pub async fn caches(providers: &Providers) -> Result<Vec<Cache>> {
    Ok(try_join_all(providers.engines().await?.iter().map(caches_of)).await?.concat())
}

/// Removes the caches of these upstreams, or else all, with what they hold, and returns them.
/// Nodes that used one pull from its upstream.
pub async fn delete_caches(providers: &Providers, upstreams: &[String]) -> Result<Vec<Cache>> {
    let mut deleted = Vec::new();
    for engine in providers.engines().await? {
        let mut caches = caches_of(&engine).await?;
        caches.retain(|cache| upstreams.is_empty() || upstreams.contains(&cache.upstream));
        for cache in caches {
            engine.remove(&cache.name).await?;
            deleted.push(cache);
        }
    }
    Ok(deleted)
}

/// Starts the caches if a cluster uses any. One that cannot start does not keep the cluster from it.
pub(super) async fn start_all(cluster: &Cluster) -> Result<()> {
    let (engine, Some(_)) = (cluster.engine(), cluster.label(labels::USES_CACHES)) else {
        return Ok(());
    };
    for cache in caches_of(engine).await? {
        start(engine, &cache.name).await.unwrap_or_else(|error| engine.reporter().fault(&error));
    }
    Ok(())
}

/// Starts a cache, and makes it read-only if it was not made so. It keeps what it holds.
pub(super) async fn start(engine: &Engine, name: &str) -> Result<()> {
    let listed = engine.containers(registry::READ_ONLY, None);
    let (read_only, ()) = tokio::try_join!(listed, engine.start(name))?;
    if read_only.iter().any(|cache| cache.name == name) {
        return Ok(());
    }
    if !engine.command(name, ["/bin/sh", "-c", SEAL]).label("seal").run().await?.is_empty() {
        engine.stop(name, 0).await?;
        engine.start(name).await?;
    }
    Ok(())
}
