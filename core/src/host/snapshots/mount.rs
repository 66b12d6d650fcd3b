//! A short cut into nodes whose engine is on this machine. An exec carries a tenth of what a disk does.
//!
//! The archives are linked into a directory that the nodes mount. A mount cannot be taken back, so
//! that directory stays, empty, for as long as the cluster does.

use std::fs;
use std::path::PathBuf;

use rekind_plugin_api::message::Mount;

use super::Snapshot;
use crate::host::dirs;

pub(crate) const MOUNT_POINT: &str = "/kind/rekind/inbox";

/// It is emptied on drop.
pub(crate) struct SnapshotMount(PathBuf);

fn path(cluster: &str) -> Option<PathBuf> {
    dirs::cluster_file(cluster, "inbox")
}

impl SnapshotMount {
    /// `None` if the archives cannot be linked, as from another file system.
    pub(crate) fn fill(snapshot: &Snapshot, cluster: &str) -> Option<Self> {
        Self::remove(cluster);
        let mount = Self(path(cluster)?);
        dirs::private_directory(&mount.0).ok()?;
        for container in snapshot.manifest.containers.keys() {
            fs::hard_link(snapshot.archive(container), mount.0.join(snapshot.file_name(container)))
                .ok()?;
        }
        Some(mount)
    }

    pub(crate) fn mount(&self) -> Mount {
        let source = self.0.display().to_string();
        Mount { source, target: MOUNT_POINT.into(), read_only: true, ..Mount::default() }
    }

    pub(crate) fn remove(cluster: &str) {
        let _ = path(cluster).map(fs::remove_dir_all);
    }
}

impl Drop for SnapshotMount {
    fn drop(&mut self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path());
        }
    }
}
