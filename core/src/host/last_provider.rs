//! A file for each cluster that names its provider, for when that engine cannot be asked.
//!
//! Commands do without it where it cannot be written, and kind's clusters have none.

use std::fs;
use std::path::PathBuf;

use super::dirs;

const EXTENSION: &str = "provider";

fn path(cluster: &str) -> Option<PathBuf> {
    dirs::cluster_file(cluster, EXTENSION)
}

/// `network` may have to be removed when no container is left to name it.
pub(crate) fn note(cluster: &str, provider: &str, network: &str) {
    let text = format!("{provider} {network}\n");
    if let Some(Err(error)) = path(cluster).map(|it| fs::write(it, text)) {
        tracing::debug!("cannot note the provider of {cluster}: {error}");
    }
}

pub(crate) fn forget(cluster: &str) {
    let _ = path(cluster).map(fs::remove_file);
}

pub(crate) fn provider(cluster: &str) -> Option<String> {
    word(cluster, 0)
}

pub(crate) fn network(cluster: &str) -> Option<String> {
    word(cluster, 1)
}

fn word(cluster: &str, index: usize) -> Option<String> {
    let text = fs::read_to_string(path(cluster)?).ok()?;
    text.split_whitespace().nth(index).map(Into::into)
}

/// The clusters that have one.
pub(crate) fn clusters() -> impl Iterator<Item = String> {
    dirs::clusters_with(EXTENSION)
}
