//! What has been saved from the engine.
//!
//! Manifests and the sizes of layers are kept, which is all that a node needs of a layer that it has.
//! The layers themselves are kept only while nodes are likely to come for them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use rekind_plugin_api::message::Image;

use super::spool::{Extent, Spooled, WeakExtent};
use crate::engine::Engine;
use crate::model::Reference;
use crate::ops::load::archive::Skeleton;
use crate::ops::load::{names, transfer};
use crate::util::error::Context;
use crate::{Error, Result};

const LAYERS_KEPT: Duration = Duration::from_secs(120);

pub(super) struct Exports {
    pub engine: Engine,
    known: Mutex<Known>,
    /// Nodes that ask at once share one export.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    /// By the engine's ID.
    targets: HashMap<String, Target>,
    /// Indexes, manifests and configs, by their digests.
    documents: HashMap<String, Bytes>,
    layers: HashMap<String, Layer>,
}

/// An image's manifest or index.
#[derive(Clone)]
pub(super) struct Target {
    pub media_type: String,
    pub digest: String,
    layers: Vec<String>,
}

struct Layer {
    size: u64,
    /// The last image to be asked for that has it.
    image: String,
    data: Option<WeakExtent>,
}

pub(super) enum Blob {
    Document(Bytes),
    Layer(Extent),
}

impl Exports {
    pub(super) fn new(engine: &Engine) -> Self {
        Self { engine: engine.clone(), known: Mutex::default(), turn: Default::default() }
    }

    /// What that name stands for in the engine now.
    pub(super) async fn resolve(&self, wanted: &Reference) -> Result<Option<Target>> {
        let Some((name, Image { id, .. })) = self.find(wanted).await? else { return Ok(None) };
        if let Some(target) = self.known().recall(&id, &name) {
            return Ok(Some(target));
        }
        let _turn = self.turn.lock().await;
        if let Some(target) = self.known().recall(&id, &name) {
            return Ok(Some(target));
        }
        let sizes =
            self.known().layers.iter().map(|(digest, it)| (digest.clone(), it.size)).collect();
        let target = self.export(&name, sizes).await?;
        // A build may have moved the name meanwhile.
        if self.engine.image(&name).await?.is_some_and(|now| now.id == id) {
            self.known().targets.insert(id, target.clone());
        }
        Ok(Some(target))
    }

    /// Only what belongs to an image that was asked for by name is found.
    pub(super) async fn blob(&self, digest: &str) -> Result<Option<Blob>> {
        if let Some(blob) = self.known().blob(digest) {
            return Ok(Some(blob));
        }
        let Some(image) = self.known().layers.get(digest).map(|it| it.image.clone()) else {
            return Ok(None);
        };
        let _turn = self.turn.lock().await;
        if self.known().blob(digest).is_none() {
            self.export(&image, BTreeMap::new()).await?;
        }
        Ok(self.known().blob(digest))
    }

    /// The engine's own choice for the short name comes first, as it would for `run`.
    async fn find(&self, wanted: &Reference) -> Result<Option<(String, Image)>> {
        let mut spellings = vec![names::shortest(wanted), wanted.normalized()];
        spellings.dedup();
        for spelling in spellings {
            if let Some(image) = self.engine.image(&spelling).await?
                && let Some(name) = names::held_as(&wanted.normalized(), &image)
            {
                return Ok(Some((name.clone(), image)));
            }
        }
        Ok(None)
    }

    /// Saves an image, without the data of the layers in `spared`.
    async fn export(&self, name: &str, spared: BTreeMap<String, u64>) -> Result<Target> {
        let export = async {
            let (reader, writer) = transfer::wide_pipe()?;
            let save = self.engine.save_image(name, spared.clone(), writer);
            let read = tokio::task::spawn_blocking(move || Spooled::read(reader.0, &spared));
            let (saved, read) = tokio::join!(save, read);
            // Either may have made the other fail.
            let spooled = match (saved, read.context("a task was lost")?) {
                (Err(error), Ok(_)) => return Err(error),
                (Err(error), Err(other)) => return Err(error.context(other)),
                (Ok(()), read) => read?,
            };
            let image = spooled.contents.images()?.swap_remove(0);
            let skeleton = Skeleton::of(&image, &spooled.contents, &spooled.blobs);
            let skeleton =
                skeleton.ok_or_else(|| Error::new("its files do not match its manifests"))?;
            Ok((skeleton, spooled.extents))
        };
        let (skeleton, extents) = export.await.context(format!("cannot serve {name}"))?;
        let target = self.known().add(name, skeleton, &extents);
        tokio::spawn(async move {
            tokio::time::sleep(LAYERS_KEPT).await;
            drop(extents);
        });
        self.engine.reporter().note(format!("Serving {name} as {}", target.digest));
        Ok(target)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Known {
    fn add(&mut self, name: &str, skeleton: Skeleton, extents: &HashMap<String, Extent>) -> Target {
        let mut layers = Vec::new();
        for (digest, size) in skeleton.layers() {
            let earlier = self.layers.remove(&digest).and_then(|it| it.data);
            let data = extents.get(&digest).map(Extent::downgrade).or(earlier);
            self.layers.insert(digest.clone(), Layer { size, image: name.into(), data });
            layers.push(digest);
        }
        self.documents
            .extend(skeleton.documents.into_iter().map(|(digest, it)| (digest, it.into())));
        Target { media_type: skeleton.media_type, digest: skeleton.target, layers }
    }

    /// Its layers are to be had under `name`, whatever has become of other images that had them.
    fn recall(&mut self, id: &str, name: &str) -> Option<Target> {
        let target = self.targets.get(id)?;
        for digest in &target.layers {
            self.layers.get_mut(digest)?.image = name.into();
        }
        Some(target.clone())
    }

    fn blob(&self, digest: &str) -> Option<Blob> {
        let layer = || self.layers.get(digest)?.data.as_ref()?.upgrade().map(Blob::Layer);
        self.documents.get(digest).cloned().map(Blob::Document).or_else(layer)
    }
}
