//! The user's kubeconfig files.

mod document;
mod entry;
mod file;
mod locate;
mod lock;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use self::lock::Lock;
use crate::Result;
use crate::util::error::Context;
use crate::util::json::Json;

pub use entry::Entry;

/// How long to wait for another program's lock. They hold it for milliseconds.
const PATIENCE: Duration = Duration::from_secs(5);

/// The files that `kubectl` would read.
#[derive(Debug, Clone)]
pub struct Kubeconfigs {
    /// The one that gets new entries.
    target: PathBuf,
    candidates: Vec<PathBuf>,
    patience: Duration,
}

impl Kubeconfigs {
    /// The file that `--kubeconfig` names, or those in `KUBECONFIG`, or `~/.kube/config`.
    pub fn locate(flag: Option<&Path>) -> Result<Self> {
        let candidates = locate::candidates(flag, |name| std::env::var_os(name));
        Ok(Self { target: locate::target(&candidates)?, candidates, patience: PATIENCE })
    }

    /// The file that [`merge`](Self::merge) writes.
    pub fn path(&self) -> &Path {
        &self.target
    }

    /// Finds out what would make [`merge`](Self::merge) fail, and changes nothing.
    pub fn check_writable(&self) -> Result<()> {
        let path = &self.target;
        if file::is_null_device(path) {
            return Ok(());
        }
        file::read(path)?;
        file::check_writable(path)?;
        lock::check_not_stale(path)
    }

    /// Adds or replaces a cluster's entries, and makes its context the current one.
    pub async fn merge(&self, entry: &Entry) -> Result<()> {
        let path = &self.target;
        if file::is_null_device(path) {
            return Ok(());
        }
        file::create_parent(path)?;
        let _lock = Lock::acquire(path, self.patience).await?;
        let mut document = file::read(path)?;
        document.merge(entry.document());
        file::write(path, &document)
    }

    /// The clusters that have an entry in any of the files that can be read.
    pub(crate) fn clusters(&self) -> Vec<String> {
        let name = |item: Value| item["name"].text().strip_prefix(entry::PREFIX).map(Into::into);
        self.cluster_entries().filter_map(name).collect()
    }

    fn cluster_entries(&self) -> impl Iterator<Item = Value> {
        let documents = self.candidates.iter().filter_map(|path| file::read(path).ok());
        documents.filter_map(|mut it| it.0.remove("clusters")).flat_map(|it| it.items().to_vec())
    }

    /// The address that a cluster's entry has for its API, if that is an IP address.
    pub(crate) fn api_of(&self, cluster: &str) -> Option<std::net::SocketAddr> {
        let item = self.cluster_entries().find(|it| it["name"] == entry::name(cluster))?;
        item["cluster"]["server"].text().strip_prefix("https://")?.parse().ok()
    }

    /// Takes a cluster's entries out of every file. One that fails does not stop the others.
    pub async fn remove(&self, cluster: &str) -> Result<()> {
        let name = entry::name(cluster);
        let mut outcome = Ok(());
        self.candidates.iter().for_each(|path| _ = lock::clear_if_orphaned(path));
        for path in self.candidates.iter().filter(|path| path.is_file()) {
            outcome = outcome.and(self.remove_from(path, &name).await);
        }
        outcome.context(format_args!("failed to remove {name} from the kubeconfig"))
    }

    async fn remove_from(&self, path: &Path, name: &str) -> Result<()> {
        // A file that needs no change may be read-only, so the lock is required only for writing.
        let lock = Lock::acquire(path, self.patience).await;
        let mut document = file::read(path)?;
        if document.remove(name) {
            let _lock = lock?;
            file::write(path, &document)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
