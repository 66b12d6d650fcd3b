//! The pull-through caches and the layer store, which clusters share and which outlive them.

use futures_util::future::try_join_all;
use rekind_plugin_api::message::State;
use serde::Serialize;

use crate::cluster::observe::Observed;
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::model::labels;
use crate::plan::registry;
use crate::util::error::Context;
use crate::{Result, layers};

const SEAL: &str = include_str!("seal");

/// What the layer store has for an upstream.
pub(super) const LAYERS: &str = "layer-store";

/// A pull-through cache, or a layer store.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Cache {
    /// Its container, or the store's volume.
    pub name: String,
    /// The registry that it stands in for, or `layer-store`.
    pub upstream: String,
    /// Whether it runs. A store does if any node mounts it.
    pub running: bool,
    /// The size of a store.
    pub bytes: Option<u64>,
}

/// An engine's pull-through caches, sorted by upstream.
async fn caches_of(engine: &Engine) -> Result<Vec<Cache>> {
    let listed = engine.containers(labels::CACHE, None).await?.into_iter();
    let mut caches = Vec::from_iter(listed.filter_map(|mut container| {
        let upstream = container.labels.remove(labels::CACHE)?;
        let running = container.state == State::Running;
        Some(Cache { name: container.name, upstream, running, bytes: None })
    }));
    caches.sort_by(|a, b| a.upstream.cmp(&b.upstream));
    Ok(caches)
}

async fn store_of(engine: &Engine) -> Result<Option<Cache>> {
    Ok(layers::usage(engine).await?.map(|it| Cache {
        name: it.volume,
        upstream: LAYERS.into(),
        running: it.is_mounted,
        bytes: Some(it.bytes),
    }))
}

/// The caches of the engine that was asked for, or else of all that answer. The stores come last.
pub async fn caches(providers: &Providers) -> Result<Vec<Cache>> {
    let engines = providers.engines().await?;
    let (caches, stores) = tokio::try_join!(
        try_join_all(engines.iter().map(caches_of)),
        try_join_all(engines.iter().map(store_of))
    )?;
    Ok(caches.into_iter().flatten().chain(stores.into_iter().flatten()).collect())
}

/// Removes the caches of these upstreams, or else all, with what they hold, and returns them.
/// Nodes that used one pull from its upstream. Of a store, what nodes use stays.
pub async fn delete_caches(providers: &Providers, upstreams: &[String]) -> Result<Vec<Cache>> {
    let is_meant = |name: &str| upstreams.is_empty() || upstreams.iter().any(|it| it == name);
    let mut deleted = Vec::new();
    for engine in providers.engines().await? {
        for cache in caches_of(&engine).await?.into_iter().filter(|it| is_meant(&it.upstream)) {
            engine.remove(&cache.name).await?;
            deleted.push(cache);
        }
        if is_meant(LAYERS) {
            deleted.extend(prune(&engine).await.context("cannot prune the layer store")?);
        }
    }
    Ok(deleted)
}

/// Returns the store with the size of what is gone, unless that is nothing.
async fn prune(engine: &Engine) -> Result<Option<Cache>> {
    let before = store_of(engine).await?;
    layers::prune(engine).await?;
    let left = store_of(engine).await?.and_then(|store| store.bytes);
    if let Some(bytes) = left {
        engine.reporter().note(format!(
            "Clusters still use {} MiB of the layer store on {}.",
            bytes >> 20,
            engine.name()
        ));
    }
    let freed = |store: Cache| Cache {
        bytes: store.bytes.map(|it| it.saturating_sub(left.unwrap_or(0))),
        ..store
    };
    Ok(before.map(freed).filter(|store| left.is_none() || store.bytes != Some(0)))
}

/// Starts the caches if a cluster uses any. One that cannot start does not keep the cluster from it.
pub(super) async fn start_all(observed: &Observed) -> Result<()> {
    if observed.recorded.iter().all(|it| it.settings.registry_caches.is_empty()) {
        return Ok(());
    }
    let engine = observed.cluster.engine();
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
