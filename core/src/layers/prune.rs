//! Keeping a store small.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::Duration;

use futures_util::future::join_all;
use rekind_plugin_api::message::{State, capability};

use super::ledger::Ledger;
use super::loan::script;
use super::records::Records;
use super::{LayerStore, PATIENCE, Volumes, Writer, key_of};
use crate::engine::Engine;
use crate::host::lock::Access;
use crate::model::{NodeContainer, labels};
use crate::{Error, Result};

/// The size that a store keeps to, unless its nodes use more.
const LIMIT_BYTES: u64 = 10 << 30;
/// Only pruning takes deleted nodes out of a ledger.
const MOST_NODES: usize = 64;
const QUESTION_LIMIT: Duration = Duration::from_secs(30);

/// A store, as `get caches` shows it.
pub(crate) struct Usage {
    pub volume: String,
    pub bytes: u64,
    pub is_mounted: bool,
}

pub(crate) async fn usage(engine: &Engine) -> Result<Option<Usage>> {
    let records = Records::of(engine.name())?;
    let Some(volume) = Volumes::list(engine, &records).await?.own else { return Ok(None) };
    let is_mounted = !engine.containers(labels::LAYER_STORE, Some(&volume)).await?.is_empty();
    let bytes = records.read(&volume).unwrap_or_default().bytes();
    Ok(Some(Usage { volume, bytes, is_mounted }))
}

/// Removes all that no node uses.
pub(crate) async fn prune(engine: &Engine) -> Result<()> {
    if !engine.can(capability::VOLUMES) {
        return Ok(());
    }
    let records = Records::of(engine.name())?;
    let alone = records.lock_use(Access::Exclusive, PATIENCE).await?;
    remove_stray_writers(engine).await;
    let volumes = Volumes::list(engine, &records).await?;
    volumes.remove_foreign(engine).await;
    shrink(engine, records, volumes, alone, 0).await
}

/// Brings a store back under its limit, unless another command is using it and so will.
pub(crate) async fn trim(engine: &Engine) {
    let trim = async {
        let records = Records::of(engine.name())?;
        if records
            .all()
            .any(|ledger| ledger.bytes() > LIMIT_BYTES || ledger.nodes.len() > MOST_NODES)
        {
            let alone = records.lock_use(Access::Exclusive, Duration::ZERO).await?;
            let volumes = Volumes::list(engine, &records).await?;
            shrink(engine, records, volumes, alone, LIMIT_BYTES).await?;
        }
        Ok::<_, Error>(())
    };
    trim.await.unwrap_or_else(|error| tracing::debug!("the layer store is not trimmed: {error}"));
}

/// Removes the writers of commands that were cut short. Another user's is left until it has exited.
pub(crate) async fn remove_stray_writers(engine: &Engine) {
    let remove = async {
        let records = Records::of(engine.name())?;
        let _alone = records.lock_writing(Duration::ZERO).await?;
        for writer in engine.containers(labels::LAYER_WRITER, None).await? {
            let ledger = writer.labels.get(labels::LAYER_WRITER).and_then(|it| records.read(it));
            if ledger.is_some() || writer.state == State::Stopped {
                engine.remove(&writer.name).await?;
            }
        }
        Ok::<_, Error>(())
    };
    if engine.can(capability::VOLUMES) {
        remove.await.unwrap_or_else(|error| tracing::debug!("no writer is removed: {error}"));
    }
}

async fn shrink(
    engine: &Engine,
    records: Records,
    volumes: Volumes,
    _in_use: File,
    limit: u64,
) -> Result<()> {
    let Some(volume) = volumes.own else { return Ok(()) };
    let store = LayerStore { engine: engine.clone(), volume, records, _in_use };
    let nodes = engine.containers(labels::LAYER_STORE, Some(&store.volume)).await?;
    let nodes = Vec::from_iter(nodes.into_iter().map(NodeContainer));
    let before = store.ledger()?;
    let mut ledger = Ledger { nodes: uses(engine, &before, &nodes).await, ..before.clone() };
    ledger.shrink(limit);
    let image = writer_image(engine, &before, &nodes).await?;
    if nodes.is_empty() && (ledger.entries.is_empty() || image.is_none()) {
        engine.remove_volume(&store.volume).await?;
        store.records.remove(&store.volume);
        return Ok(());
    }
    store.records.write(&store.volume, &ledger)?;
    // A killed writer leaves files that no ledger has.
    if ledger.entries == before.entries && limit > 0 {
        return Ok(());
    }
    let image = image.ok_or_else(|| Error::new("the engine has no node image to prune with"))?;
    let mut writer = Writer::wait(&store).await?;
    let swept = writer.sweep(&store, &image).await;
    writer.finish(&store).await.and(swept)
}

/// A node that runs knows what it still has. Any other may have all that it was ever lent.
async fn uses(
    engine: &Engine,
    ledger: &Ledger,
    nodes: &[NodeContainer],
) -> BTreeMap<String, BTreeSet<String>> {
    let ask = async |node: &NodeContainer| {
        let links = engine.command(node.name(), script("links")).limit(QUESTION_LIMIT);
        let links = if node.is_running() { links.run().await.ok() } else { None };
        let said = links.map(|it| String::from_utf8_lossy(&it).lines().map(Into::into).collect());
        let lent = said.or_else(|| ledger.nodes.get(&key_of(node)).cloned());
        (key_of(node), lent.unwrap_or_else(|| ledger.entries.keys().cloned().collect()))
    };
    join_all(nodes.iter().map(ask)).await.into_iter().collect()
}

async fn writer_image(
    engine: &Engine,
    ledger: &Ledger,
    nodes: &[NodeContainer],
) -> Result<Option<String>> {
    let of_nodes = nodes.iter().filter_map(|node| node.label(labels::IMAGE_ID));
    let stored = ledger.images.keys().filter_map(|id| id.strip_prefix(super::TEMPLATE));
    for id in of_nodes.chain(stored) {
        if let Some(name) = engine.image_name(id).await? {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
