//! The files of a node whose container is being replaced: a snapshot of that one node.
//!
//! For a while they are its only copy, so they are kept with the user's data.

use std::fs::{self, File};
use std::path::PathBuf;

use super::{Draft, MANIFEST, Snapshot, directory_in_data, is_name, names_in, read_manifest};
use crate::Result;
use crate::model::stored::Manifest;
use crate::util::error::Context;

fn root() -> Result<PathBuf> {
    directory_in_data("parked")
}

fn directory(cluster: &str) -> Option<PathBuf> {
    Some(root().ok().filter(|_| is_name(cluster))?.join(cluster))
}

pub(crate) fn begin(cluster: &str) -> Result<Draft> {
    Draft::begin(root()?, cluster, false)
}

/// Returns once the files would survive a power cut.
pub(crate) async fn finish(draft: Draft, manifest: &Manifest) -> Result<()> {
    let directory = draft.finish(manifest.to_json().as_bytes()).await?;
    let sync = |file: fs::DirEntry| File::options().write(true).open(file.path())?.sync_all();
    let synced = fs::read_dir(&directory)?.try_for_each(|file| sync(file?));
    synced.context(format!("cannot write in {}", directory.display()))
}

/// A cluster has at most one.
pub(crate) fn of(cluster: &str) -> Result<Option<Snapshot>> {
    let Some(directory) = directory(cluster).filter(|it| it.join(MANIFEST).exists()) else {
        return Ok(None);
    };
    let manifest = read_manifest(cluster, &directory.join(MANIFEST))?;
    Ok(Some(Snapshot { name: cluster.into(), directory, manifest }))
}

pub(super) fn all() -> impl Iterator<Item = Snapshot> {
    let clusters = root().and_then(names_in).into_iter().flatten();
    clusters.filter_map(|cluster| of(&cluster).ok()?)
}

/// The manifest goes first, so that what is left of it is never taken for whole.
pub(crate) fn discard(cluster: &str) {
    if let Some(directory) = directory(cluster) {
        let _ = fs::remove_file(directory.join(MANIFEST));
        let _ = fs::remove_dir_all(directory);
    }
}
