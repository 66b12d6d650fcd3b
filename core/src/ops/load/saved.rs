//! A snapshot has the images that its nodes share once, as an archive, and only links in each node's.

use std::collections::BTreeMap;
use std::fs::File;

use futures_util::future::{join_all, ready};

use super::store::Store;
use super::transfer::Source;
use super::unpack::{by_target, unpack};
use crate::Result;
use crate::cluster::Cluster;
use crate::layers::{LayerStore, Loan, Writer};

/// Images that a node has from the layer store.
pub(crate) struct SharedImages {
    pub node: String,
    /// The digests of their manifests or indexes.
    pub targets: Vec<String>,
    /// What the store calls their layers and blobs.
    pub parts: Vec<String>,
    /// The command that prints an archive of them.
    pub export: Vec<String>,
}

impl SharedImages {
    /// Those of the node that has the most. `None` if there are none, or they cannot be known.
    pub(crate) async fn of(cluster: &Cluster) -> Option<Self> {
        let stores =
            cluster.kubernetes_nodes().map(|node| Store { engine: cluster.engine(), node });
        join_all(stores.map(Self::in_node))
            .await
            .into_iter()
            .flatten()
            .max_by_key(|it| it.parts.len())
    }

    async fn in_node(store: Store<'_>) -> Option<Self> {
        let stored = by_target(&LayerStore::shared_by(store.engine, &[store.node]).await?);
        stored.keys().next()?;
        let inventory = store.inventory(&[]).await.ok()?;
        let names = inventory.names.iter().filter(|(_, target)| stored.contains_key(*target));
        let names = BTreeMap::from_iter(names.map(|(name, target)| (target, &**name)));
        names.first_key_value()?;
        Some(Self {
            node: store.node.name().into(),
            parts: names.keys().flat_map(|it| stored[*it].parts()).map(Into::into).collect(),
            export: store.export_command(&Vec::from_iter(names.values().copied())).await.ok()?,
            targets: names.into_keys().cloned().collect(),
        })
    }
}

/// The images of these `targets`, if the store has them all.
pub(crate) fn find_saved(layers: &LayerStore, targets: &[String]) -> Option<Loan> {
    let mut stored = by_target(layers);
    targets.iter().map(|target| stored.remove(target)).collect::<Option<_>>().map(Loan::join)
}

/// Puts them there again. `image` is a node image.
pub(crate) async fn unpack_saved(
    layers: &LayerStore,
    writer: &mut Writer,
    image: &str,
    archive: File,
) -> Result<Loan> {
    let size = Some(archive.metadata()?.len());
    let source = Source { reader: Box::new(archive), size, writing: ready(Ok(())) };
    Ok(Loan::join(unpack(layers, writer, image, source, |all| all).await?.0))
}
