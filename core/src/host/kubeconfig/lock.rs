//! client-go's lock: `<file>.lock` exists while someone edits the file. `flock` would exclude
//! nobody. Ours are signed and `flock`ed as well, so that one whose owner was killed can be told.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::file;
use crate::{Error, Result};

const RETRY: Duration = Duration::from_millis(10);
/// A lock of this age is not going to be released.
const STALE: Duration = Duration::from_secs(60);

const SIGNATURE: &str = "rekind\n";

pub(super) struct Lock(PathBuf, File);

impl Lock {
    pub(super) async fn acquire(config: &Path, patience: Duration) -> Result<Self> {
        let path = lock_path(config);
        let deadline = Instant::now() + patience;
        loop {
            let error = match File::create_new(&path) {
                Ok(file) => return Ok(Self::sign(path, file)),
                Err(error) => error,
            };
            if error.kind() != ErrorKind::AlreadyExists {
                return Err(file::unwritable(&path, error).context("failed to lock config file"));
            }
            if clear_if_orphaned(config) {
                continue;
            }
            if Instant::now() >= deadline {
                return Err(held(&path));
            }
            sleep(RETRY).await;
        }
    }

    /// Unsigned, as on a full disk, it is a lock like any other program's.
    fn sign(path: PathBuf, mut file: File) -> Self {
        let _ = file.lock().and_then(|()| file.write_all(SIGNATURE.as_bytes()));
        Self(path, file)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.0) {
            tracing::warn!("failed to remove {}: {error}", self.0.display());
        }
        // Whoever still has it open must not take it for an orphan, and remove the next owner's.
        let _ = self.1.set_len(0);
    }
}

/// Removes the lock, and any half-written file, of a rekind that was killed. Says whether it is gone.
pub(super) fn clear_if_orphaned(config: &Path) -> bool {
    let path = lock_path(config);
    let Ok(file) = File::options().read(true).write(true).open(&path) else { return false };
    let mut text = String::new();
    if file.try_lock().is_ok()
        && (&file).take(64).read_to_string(&mut text).is_ok()
        && text == SIGNATURE
    {
        file::remove_staged(config);
        drop(Lock(path.clone(), file));
    }
    !path.exists()
}

pub(super) fn check_not_stale(config: &Path) -> Result<()> {
    clear_if_orphaned(config);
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
    Error::of(crate::ErrorKind::TimedOut, format!("failed to lock config file: {path} exists"))
        .with_hint(format!("if no other program is editing the kubeconfig, remove {path}"))
}
