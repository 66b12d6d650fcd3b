//! The file that marks a cluster as ephemeral. The cluster goes with the process that has it locked.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::PathBuf;

use super::dirs;
use super::kubeconfig::Kubeconfigs;
use crate::model::stored::JournalEntry;
use crate::util::error::Context;
use crate::util::random::random_word;
use crate::{Error, ErrorKind, Result};

const EXTENSION: &str = "ephemeral";

/// A cluster's mark, and its lock. One that is dropped stays, for the next command to find.
pub struct Ephemeral {
    cluster: String,
    file: File,
    path: PathBuf,
}

impl Ephemeral {
    /// A name for a cluster that no other has.
    pub fn free_name() -> Result<String> {
        Ok(format!("run-{}", random_word(8)?))
    }

    /// Marks the cluster that is about to be made under this name.
    pub fn mark(cluster: &str) -> Result<Self> {
        let (directory, path) = dirs::state_directory()
            .zip(dirs::cluster_file(cluster, EXTENSION))
            .ok_or_else(|| Error::new("there is no home directory").with_hint("set HOME"))?;
        let locked = || -> io::Result<File> {
            dirs::private_directory(&directory)?;
            // Locked before it has its name, or another command could take it for an orphan's.
            let file = tempfile::NamedTempFile::new_in(&directory)?;
            file.as_file().lock()?;
            Ok(file.persist_noclobber(&path)?)
        };
        match locked() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(Error::of(
                ErrorKind::AlreadyExists,
                format!("another `run cluster` has the name {cluster:?}"),
            )
            .with_hint("wait until that one has ended")),
            file => {
                let file = file.context(format!("cannot write {}", path.display()))?;
                Ok(Self { cluster: cluster.into(), file, path })
            }
        }
    }

    /// Takes the marks whose processes are gone.
    pub(crate) fn orphans() -> impl Iterator<Item = Self> {
        dirs::clusters_with(EXTENSION).filter_map(|cluster| {
            let path = dirs::cluster_file(&cluster, EXTENSION)?;
            let file = File::open(&path).ok().filter(|file| file.try_lock().is_ok())?;
            // Its process may have released it since it was opened.
            path.exists().then_some(Self { cluster, file, path })
        })
    }

    /// The cluster's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// A kubeconfig for this cluster alone.
    pub fn kubeconfigs(&self) -> Result<Kubeconfigs> {
        Kubeconfigs::locate(Some(&self.kubeconfig()))
    }

    fn kubeconfig(&self) -> PathBuf {
        self.path.with_extension("kubeconfig")
    }

    /// Notes which containers are meant, since a name can pass to a cluster that must stay.
    pub(crate) fn record(&self, made: &JournalEntry) -> Result<()> {
        (&self.file)
            .write_all(made.to_string().as_bytes())
            .context(format!("cannot write {}", self.path.display()))
    }

    /// `None` if the cluster was never completed.
    pub(crate) fn recorded(&self) -> Option<JournalEntry> {
        (&self.file).rewind().ok()?;
        JournalEntry::parse(&io::read_to_string(&self.file).ok()?)
    }

    /// Removes the mark and the kubeconfig. A cluster that is still there stays.
    pub fn release(&self) -> Result<()> {
        // A cluster that was never completed has none.
        let _ = fs::remove_file(self.kubeconfig());
        fs::remove_file(&self.path).context(format!("cannot remove {}", self.path.display()))
    }
}
