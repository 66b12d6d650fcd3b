//! From an archive to images in the layer store, and finding those again.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;

use super::archive::{Listed, Skeleton, archive_of};
use super::transfer::{self, Source};
use crate::layers::{LayerStore, Loan, Unpacked, Writer};
use crate::util::error::Context;
use crate::{Error, Result};

/// Stores those of the archive's images that `choose` returns. `image` is a node image.
pub(super) async fn unpack(
    layers: &LayerStore,
    writer: &mut Writer,
    image: &str,
    source: Source<impl Future<Output = Result<()>>>,
    choose: impl FnOnce(Vec<Listed>) -> Vec<Listed>,
) -> Result<(Vec<Loan>, Vec<Listed>)> {
    writer.sweep(layers, image).await?;
    let (staging, receive) = (transfer::staging(), |archive| writer.receive(layers, archive));
    let (contents, images, mut received) =
        transfer::fan_out(source, choose, &staging, [receive], layers.reporter()).await?;
    let received = received.remove(0)?;
    let skeletons = images.iter().map(|image| Skeleton::of(image, &contents, &received));
    let skeletons: Option<Vec<_>> = skeletons.collect();
    let skeletons =
        skeletons.ok_or_else(|| Error::new("the archive's files do not match its manifests"))?;

    let both = || skeletons.iter().zip(&images);
    let listed = Vec::from_iter(both().map(|(skeleton, image)| skeleton.listed(&image.id, &[])));
    let unpacked = both().map(|(skeleton, image)| Unpacked {
        id: image.id.clone(),
        parts: Some(skeleton.parts()),
        skeleton: json!(skeleton),
    });
    let archive = archive_of(&skeletons, &listed, &staging)?;
    Ok((writer.unpack(layers, unpacked.collect(), archive).await?, images))
}

/// The loaded images of a store, by the digest of their manifest or index.
pub(super) fn by_target(layers: &LayerStore) -> HashMap<String, Loan> {
    let images = layers.images().into_iter();
    images.filter_map(|loan| Some((skeleton_of(&loan).ok()?.target, loan))).collect()
}

pub(super) fn skeleton_of(loan: &Loan) -> Result<Skeleton> {
    Skeleton::deserialize(loan.skeleton()).context("the ledger is damaged")
}
