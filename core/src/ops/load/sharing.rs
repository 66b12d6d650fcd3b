//! Loading by way of the layer store: a writer unpacks an image once, and every node mounts that.

use futures_util::future::{join_all, try_join_all};

use super::archive::{Listed, archive_of};
use super::inventory::Wanted;
use super::store::{Runtime, Store};
use super::transfer::{self, Source};
use super::unpack::{by_target, skeleton_of, unpack};
use crate::engine::Engine;
use crate::layers::{self, LayerStore, Loan, Writer, key_of};
use crate::model::labels;
use crate::{Error, Result};

/// A smaller archive is in every node before a writer has started.
pub(super) const LEAST_BYTES: u64 = 32 << 20;

/// Nodes that can take layers from one store.
pub(super) struct Sharing<'a> {
    engine: &'a Engine,
    layers: LayerStore,
    nodes: Vec<(Store<'a>, Runtime)>,
}

impl<'a> Sharing<'a> {
    pub(super) async fn among(stores: &[Store<'a>]) -> Option<Self> {
        let (engine, nodes) =
            (stores.first()?.engine, Vec::from_iter(stores.iter().map(|it| it.node)));
        let layers = LayerStore::shared_by(engine, &nodes).await?;
        let runtimes = try_join_all(stores.iter().map(|store| store.runtime())).await.ok()?;
        let is_possible = runtimes.iter().all(|runtime| runtime.snapshotter == "overlayfs");
        is_possible.then(|| Self {
            engine,
            layers,
            nodes: stores.iter().copied().zip(runtimes).collect(),
        })
    }

    /// Loads the `wanted` images if the store has them, and otherwise those of `source` that `choose` returns.
    pub(super) async fn load(
        self,
        wanted: Option<&[Wanted]>,
        source: Source<impl Future<Output = Result<()>>>,
        choose: impl FnOnce(Vec<Listed>) -> Vec<Listed>,
    ) -> Result<Vec<Listed>> {
        let stored = || self.find(wanted?);
        let refused = stored();
        if let Some(images) = self.try_to_give(refused.as_deref(), wanted).await {
            return Ok(images);
        }
        let mut writer = Writer::wait(&self.layers).await?;
        let newer = stored().filter(|loans| Some(loans) != refused.as_ref());
        if let Some(images) = self.try_to_give(newer.as_deref(), wanted).await {
            return Ok(images);
        }
        let id = self.nodes.iter().find_map(|(store, _)| store.node.label(labels::IMAGE_ID));
        let image = self.engine.image_name(id.unwrap_or_default()).await?;
        let image = image.ok_or_else(|| Error::new("the node image is gone"))?;
        let unpacked = unpack(&self.layers, &mut writer, &image, source, choose).await;
        let give = async {
            let (loans, images) = unpacked?;
            let want = |Listed { id, names, .. }| Wanted { id, names };
            self.give(&loans, &Vec::from_iter(images.into_iter().map(want))).await
        };
        let (given, finished) = tokio::join!(give, writer.finish(&self.layers));
        finished.unwrap_or_else(|error| tracing::debug!("{error}"));
        drop(self.layers);
        layers::trim(self.engine).await;
        given
    }

    /// Gives the nodes an image if the store has it with that manifest or index. Says whether it did.
    pub(super) async fn copy(&self, image: Wanted, target: &str) -> bool {
        let loans = by_target(&self.layers).remove(target).map(|loan| vec![loan]);
        self.try_to_give(loans.as_deref(), Some(&[image])).await.is_some()
    }

    fn find(&self, wanted: &[Wanted]) -> Option<Vec<Loan>> {
        wanted.iter().map(|image| self.layers.find(&image.id)).collect()
    }

    async fn try_to_give(
        &self,
        loans: Option<&[Loan]>,
        wanted: Option<&[Wanted]>,
    ) -> Option<Vec<Listed>> {
        let given = self.give(loans?, wanted?).await;
        given.inspect_err(|error| tracing::debug!("{error}: {:?}", error.evidence())).ok()
    }

    async fn give(&self, loans: &[Loan], wanted: &[Wanted]) -> Result<Vec<Listed>> {
        let keys = Vec::from_iter(self.nodes.iter().map(|(store, _)| key_of(store.node)));
        let mut images = Vec::new();
        for (loan, Wanted { id, names }) in loans.iter().zip(wanted) {
            let (skeleton, staging) = (skeleton_of(loan)?, transfer::staging());
            let image = skeleton.listed(id, names);
            let archive = archive_of([&skeleton], std::slice::from_ref(&image), &staging)?;
            self.layers.lend(Some(loan), &keys)?;
            let take = async |(store, runtime): &(Store<'_>, Runtime)| {
                let records = store.take(runtime, loan, &archive, &staging).await?;
                store.admit(&records, image.kubelet_names()).await
            };
            Error::gather_from(join_all(self.nodes.iter().map(take)).await)?;
            images.push(image);
        }
        Ok(images)
    }
}
