//! `get disk`: what deleting each cluster, snapshot and cache would free.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use rekind_plugin_api::message::Container;
use serde::Serialize;

use super::caches::LAYERS;
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::host::Snapshot;
use crate::model::labels;
use crate::{Result, layers};

/// Something that takes disk space.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DiskUse {
    /// `cluster`, `cache` or `snapshot`.
    pub kind: &'static str,
    /// What `delete` calls it.
    pub name: String,
    /// The provider that has it, or that a snapshot was made on.
    pub provider: String,
    /// None if the provider cannot tell.
    pub bytes: Option<u64>,
}

/// The clusters and caches of the engine that was asked for, or else of all that answer, and then
/// the snapshots.
pub async fn disk_use(providers: &Providers) -> Result<Vec<DiskUse>> {
    let mut all = try_join_all(providers.engines().await?.iter().map(use_of)).await?.concat();
    all.extend(Snapshot::list()?.into_iter().map(|it| DiskUse {
        kind: "snapshot",
        bytes: it.fault.is_none().then_some(it.bytes),
        name: it.name,
        provider: it.provider,
    }));
    Ok(all)
}

async fn use_of(engine: &Engine) -> Result<Vec<DiskUse>> {
    let (nodes, helpers, caches, store) = tokio::try_join!(
        owned(engine, labels::CLUSTER),
        owned(engine, labels::SERVES),
        owned(engine, labels::CACHE),
        layers::usage(engine),
    )?;
    let clusters = [nodes, helpers].concat();
    let names = clusters.iter().chain(&caches).map(|(_, container)| container.clone());
    let sizes = engine.sizes(names.collect()).await?;

    let entry = |kind, name, bytes| DiskUse { kind, name, provider: engine.name().into(), bytes };
    let mut all = Vec::new();
    for (kind, containers) in [("cluster", clusters), ("cache", caches)] {
        let mut sums = BTreeMap::<_, u64>::new();
        for (owner, container) in containers {
            let (sum, bytes) =
                (sums.entry(owner).or_default(), sizes.as_ref().and_then(|it| it.get(&container)));
            *sum = sum.saturating_add(*bytes.unwrap_or(&0));
        }
        all.extend(
            sums.into_iter().map(|(name, sum)| entry(kind, name, sizes.is_some().then_some(sum))),
        );
    }
    all.extend(store.map(|it| entry("cache", LAYERS.into(), Some(it.bytes))));
    Ok(all)
}

/// The value and the name of each container that has the label.
async fn owned(engine: &Engine, label: &str) -> Result<Vec<(String, String)>> {
    let pair = |mut it: Container| Some((it.labels.remove(label)?, it.name));
    Ok(engine.containers(label, None).await?.into_iter().filter_map(pair).collect())
}
