//! The layer store: a volume in which each layer is unpacked once, and which nodes mount read-only.
//!
//! Root in a node can mount it writable. So the ledger on the host has a seal for each entry, and a
//! node takes none whose seal is broken. Only a short-lived writer adds and removes entries.

mod ledger;
mod loan;
mod prune;
mod records;
mod writer;

use std::fs::File;
use std::time::Duration;

use rekind_plugin_api::message::capability;
use serde_json::Value;

use self::ledger::{Ledger, StoredImage, part_of};
pub(crate) use self::loan::{Loan, Use};
pub(crate) use self::prune::{prune, remove_stray_writers, trim, usage};
use self::records::Records;
pub(crate) use self::writer::{Blobs, Writer};
use crate::engine::Engine;
use crate::host::lock::Access;
use crate::model::{NodeContainer, labels};
use crate::plan::layers::VOLUME_PREFIX;
use crate::util::random::random_word;
use crate::{Error, Reporter, Result};

/// How long to wait for another command. After that, nodes unpack for themselves.
const PATIENCE: Duration = Duration::from_secs(120);

/// Before a node image's ID, this stands for the images that are preloaded in it.
pub(crate) const TEMPLATE: &str = "preloaded in ";

/// A store that is not pruned for as long as this exists.
pub(crate) struct LayerStore {
    engine: Engine,
    volume: String,
    records: Records,
    _in_use: File,
}

impl LayerStore {
    /// The user's store on an engine, made if need be. `None` if the provider can have none.
    pub(crate) async fn ensure(engine: &Engine) -> Result<Option<Self>> {
        if !engine.can(capability::VOLUMES) {
            return Ok(None);
        }
        let records = Records::of(engine.name())?;
        let _in_use = records.lock_use(Access::Shared, PATIENCE).await?;
        let volume = match Volumes::list(engine, &records).await?.own {
            Some(volume) => volume,
            None => make_volume(engine, &records).await?,
        };
        Ok(Some(Self { engine: engine.clone(), volume, records, _in_use }))
    }

    /// The store that all of `nodes` mount, if its ledger knows them.
    pub(crate) async fn shared_by(engine: &Engine, nodes: &[&NodeContainer]) -> Option<Self> {
        let volume = nodes.first()?.label(labels::LAYER_STORE)?.to_owned();
        let records =
            Records::of(engine.name()).ok().filter(|_| engine.can(capability::VOLUMES))?;
        let _in_use = records.lock_use(Access::Shared, PATIENCE).await.ok()?;
        let known = records.read(&volume)?.nodes;
        let is_shared = nodes.iter().all(|node| known.contains_key(&key_of(node)));
        is_shared.then(|| Self { engine: engine.clone(), volume, records, _in_use })
    }

    pub(crate) fn volume(&self) -> &str {
        &self.volume
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        self.engine.reporter()
    }

    /// The image of that ID, if the ledger has it.
    pub(crate) fn find(&self, id: &str) -> Option<Loan> {
        let ledger = self.records.read(&self.volume)?;
        Loan::new(&ledger, id, ledger.images.get(id)?.clone())
    }

    /// All the images that the ledger has.
    pub(crate) fn images(&self) -> Vec<Loan> {
        let ledger = self.ledger().unwrap_or_default();
        ledger.images.iter().filter_map(|(id, it)| Loan::new(&ledger, id, it.clone())).collect()
    }

    /// Notes that nodes mount the store and may use a `loan`, which must come before they do.
    pub(crate) fn lend(&self, loan: Option<&Loan>, nodes: &[String]) -> Result<()> {
        self.update(|ledger| {
            for node in nodes {
                let entries = loan.into_iter().flat_map(|loan| &loan.image.entries);
                ledger.nodes.entry(node.clone()).or_default().extend(entries.cloned());
            }
            let kept = loan.and_then(|loan| ledger.images.remove_entry(&loan.id));
            kept.into_iter().for_each(|(id, image)| ledger.keep(&id, image));
        })
    }

    fn ledger(&self) -> Result<Ledger> {
        self.records.required(&self.volume)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> Result<T> {
        self.records.update(&self.volume, change)
    }

    /// Enters what a writer has `printed`, and gives each of `images` its part of that.
    fn enter(&self, printed: &[u8], images: Vec<Unpacked>) -> Result<Vec<Loan>> {
        let enter = |ledger: &mut Ledger| {
            let names = ledger.enter(&String::from_utf8_lossy(printed))?;
            let loan = |Unpacked { id, parts, skeleton }| {
                let is_part = |name: &&String| {
                    parts.as_ref().is_none_or(|parts| parts.iter().any(|it| it == part_of(name)))
                };
                let entries = names.iter().filter(is_part).cloned().collect();
                Loan::new(ledger, &id, StoredImage { entries, skeleton, used: 0 })
            };
            images.into_iter().map(loan).collect::<Option<_>>()
        };
        self.update(enter)?.ok_or_else(|| Error::new("the writer's report is cut short"))
    }
}

/// An image that a writer unpacks.
pub(crate) struct Unpacked {
    pub id: String,
    /// The `KIND-DIGEST` of each of its layers, after its parent, and of their blobs. None is all.
    pub parts: Option<Vec<String>>,
    pub skeleton: Value,
}

/// A store only saves time, so its faults are no command's.
pub(crate) fn do_without(engine: &Engine, error: &Error) {
    tracing::debug!("{:?}", error.evidence());
    engine.reporter().quirk("no-layer-store", format!("each node unpacks for itself: {error}"));
}

/// What the ledger calls a node. Its name alone may come to mean another.
pub(crate) fn node_key(creation: &str, name: &str) -> String {
    format!("{creation} {name}")
}

pub(crate) fn key_of(node: &NodeContainer) -> String {
    node_key(node.label(labels::CREATION).unwrap_or_default(), node.name())
}

/// An engine's stores. A store is known by its ledger, so it is never mistaken for another engine's.
struct Volumes {
    own: Option<String>,
    /// Other users', and those whose ledger was deleted.
    foreign: Vec<String>,
}

impl Volumes {
    async fn list(engine: &Engine, records: &Records) -> Result<Self> {
        let mut foreign = engine.volumes().await?;
        foreign.retain(|name| name.starts_with(VOLUME_PREFIX));
        foreign.sort();
        let own = foreign.iter().position(|name| records.read(name).is_some());
        Ok(Self { own: own.map(|index| foreign.remove(index)), foreign })
    }

    /// The engine refuses to remove one that a container mounts.
    async fn remove_foreign(&self, engine: &Engine) {
        for volume in &self.foreign {
            let removed = engine.remove_volume(volume).await;
            removed.unwrap_or_else(|error| tracing::debug!("{error}"));
        }
    }
}

async fn make_volume(engine: &Engine, records: &Records) -> Result<String> {
    let _alone = records.lock_writing(PATIENCE).await?;
    let volumes = Volumes::list(engine, records).await?;
    if let Some(volume) = volumes.own {
        return Ok(volume);
    }
    // Or a CI machine would gain one with each new home directory.
    volumes.remove_foreign(engine).await;
    let volume = format!("{VOLUME_PREFIX}{}", random_word(8)?);
    records.write(&volume, &Ledger::default())?;
    engine.ensure_volume(&volume).await.map(|()| volume)
}
