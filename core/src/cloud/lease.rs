//! A locked file, by which a cluster has one cloud provider at a time. Removing it dismisses that one.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::host::dirs;
use crate::util::error::Context;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(100);
/// One that is stuck does not hold up a deletion for longer.
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Lease {
    _file: File,
    path: PathBuf,
}

fn path(cluster: &str) -> Option<PathBuf> {
    dirs::cluster_file(cluster, "cloud-provider.pid")
}

/// Where a cloud provider in the background logs. The file goes with the cluster.
pub(crate) fn log_path(cluster: &str) -> Option<PathBuf> {
    dirs::cluster_file(cluster, "cloud-provider.log")
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

impl Lease {
    pub(super) fn take(cluster: &str) -> Result<Self> {
        let path = path(cluster).ok_or_else(|| {
            Error::new("the cloud provider needs a home directory and a plain cluster name")
                .with_hint("set HOME")
        })?;
        let what = || format!("cannot write {}", path.display());
        dirs::private_directory(path.parent().unwrap_or(&path)).context(what())?;
        let mut file = File::options().create(true).append(true).open(&path).context(what())?;
        // Whoever only looks at the lock has it for a moment.
        let is_ours = (0..5).any(|attempt| {
            std::thread::sleep(Duration::from_millis(attempt));
            file.try_lock().is_ok()
        });
        if !is_ours {
            let holder = fs::read_to_string(&path).unwrap_or_default();
            return Err(Error::new(format!("cluster {cluster:?} has a cloud provider already"))
                .with_hint(format!("to replace it, first end process {}", holder.trim())));
        }
        file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id())).context(what())?;
        Ok(Self { _file: file, path })
    }

    pub(super) fn is_held(cluster: &str) -> bool {
        path(cluster).and_then(|path| File::open(path).ok()).is_some_and(|file| is_locked(&file))
    }

    pub(super) async fn revoked(&self) {
        while self.path.exists() {
            sleep(POLL * 2).await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Has the cluster's cloud provider let go of it, and waits until it has.
pub(crate) async fn dismiss(cluster: &str) {
    let Some(path) = path(cluster) else { return };
    let Ok(file) = File::open(&path) else { return };
    let (_, start) = (fs::remove_file(path), Instant::now());
    while is_locked(&file) && start.elapsed() < PATIENCE {
        sleep(POLL / 5).await;
    }
}

/// As [`dismiss`], for a cluster that will not be back.
pub(crate) async fn forget(cluster: &str) {
    dismiss(cluster).await;
    let _ = log_path(cluster).map(fs::remove_file);
}
