//! A short cut into nodes whose engine is on this machine. An exec carries a tenth of what a disk does.
//!
//! The archives are linked into a directory that the nodes mount. A mount cannot be taken back, so
//! that directory stays, empty, for as long as the cluster does.

use std::fs;
use std::path::PathBuf;

use rekind_plugin_api::message::Mount;

use super::Snapshot;
use crate::host;

pub(super) const IN_NODE: &str = "/kind/rekind/inbox";

/// It is emptied on drop.
pub(crate) struct Inbox(PathBuf);

fn path(cluster: &str) -> Option<PathBuf> {
    host::cluster_file(cluster, "inbox")
}

impl Inbox {
    /// `None` if the archives cannot be linked, as from another file system.
    pub(crate) fn fill(snapshot: &Snapshot) -> Option<Self> {
        Self::remove(snapshot.cluster());
        let inbox = Self(path(snapshot.cluster())?);
        host::private_directory(&inbox.0).ok()?;
        for container in snapshot.manifest.containers.keys() {
            let [from, to] =
                [&snapshot.directory, &inbox.0].map(|it| super::transfer::archive(it, container));
            fs::hard_link(from, to).ok()?;
        }
        Some(inbox)
    }

    pub(crate) fn mount(&self) -> Mount {
        let source = self.0.display().to_string();
        Mount { source, target: IN_NODE.into(), read_only: true, ..Mount::default() }
    }

    pub(crate) fn remove(cluster: &str) {
        let _ = path(cluster).map(fs::remove_dir_all);
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path());
        }
    }
}
