//! client-go's lock: `<file>.lock` exists while someone edits the file. `flock` would exclude
//! nobody.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::file;
use crate::{Error, Result};

const RETRY: Duration = Duration::from_millis(10);
/// A lock of this age is not going to be released.
const STALE: Duration = Duration::from_secs(60);

pub(super) struct Lock(PathBuf);

impl Lock {
    pub(super) async fn acquire(config: &Path, patience: Duration) -> Result<Self> {
        let path = lock_path(config);
        let deadline = Instant::now() + patience;
        loop {
            let Err(error) = File::create_new(&path) else { return Ok(Self(path)) };
            if error.kind() != ErrorKind::AlreadyExists {
                return Err(file::unwritable(&path, error).context("failed to lock config file"));
            }
            if Instant::now() >= deadline {
                return Err(held(&path));
            }
            sleep(RETRY).await;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.0) {
            tracing::warn!("failed to remove {}: {error}", self.0.display());
        }
    }
}

pub(super) fn check_not_stale(config: &Path) -> Result<()> {
    let path = lock_path(config);
    let age = || path.symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
    if age().is_some_and(|age| age > STALE) { Err(held(&path)) } else { Ok(()) }
}

/// Beside the path as it was given, even if that is a link, since that is where others look.
fn lock_path(config: &Path) -> PathBuf {
    let mut path = config.as_os_str().to_owned();
    path.push(".lock");
    path.into()
}

fn held(path: &Path) -> Error {
    let path = path.display();
    Error::new(format!("failed to lock config file: {path} exists"))
        .with_hint(format!("if no other program is editing the kubeconfig, remove {path}"))
}
