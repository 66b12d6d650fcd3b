//! A file for each cluster that names its provider, for when that engine cannot be asked.
//!
//! Commands do without it where it cannot be written, and kind's clusters have none.

use std::fs;
use std::path::PathBuf;

use crate::host;

const EXTENSION: &str = "provider";

fn path(cluster: &str) -> Option<PathBuf> {
    host::cluster_file(cluster, EXTENSION)
}

pub(crate) fn note(cluster: &str, provider: &str) {
    if let Some(Err(error)) = path(cluster).map(|it| fs::write(it, format!("{provider}\n"))) {
        tracing::debug!("cannot note the provider of {cluster}: {error}");
    }
}

pub(crate) fn forget(cluster: &str) {
    let _ = path(cluster).map(fs::remove_file);
}

pub(super) fn provider(cluster: &str) -> Option<String> {
    let text = fs::read_to_string(path(cluster)?).ok()?;
    text.split_whitespace().next().map(Into::into)
}

/// The clusters that have one.
pub(super) fn clusters() -> impl Iterator<Item = String> {
    let files = host::state_directory().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let own = files.map(|file| file.path()).filter(|it| it.extension() == Some(EXTENSION.as_ref()));
    own.filter_map(|path| Some(path.file_stem()?.to_str()?.into()))
}
