//! Locks on files, which the system releases however their holder ends.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::dirs;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
pub(crate) enum Access {
    Shared,
    Exclusive,
}

/// It is held until the file is dropped.
pub(crate) async fn acquire(path: &Path, access: Access, patience: Duration) -> Result<File> {
    let (failed, start) = (format!("cannot lock {}", path.display()), Instant::now());
    let file = File::create(path).context(&failed)?;
    loop {
        let locked = match access {
            Access::Shared => file.try_lock_shared(),
            Access::Exclusive => file.try_lock(),
        };
        match locked {
            Err(TryLockError::WouldBlock) if start.elapsed() < patience => {}
            Err(TryLockError::WouldBlock) => {
                return Err(Error::of(ErrorKind::TimedOut, "another command holds it")
                    .context(failed)
                    .with_hint("try again when that has ended"));
            }
            locked => return locked.context(failed).map(|()| file),
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// Keeps this user's other runs from choosing the same addresses, until it is dropped.
///
/// Without it the worst is that the engine refuses one of them, so it is never insisted on.
pub(crate) async fn address_lock() -> Option<File> {
    let path = dirs::runtime_directory()?.join(".rekind.lock");
    acquire(&path, Access::Exclusive, Duration::from_secs(60)).await.ok()
}

/// Keeps other creates from choosing `thing` until the result is dropped. `None` if one has chosen it.
pub(crate) async fn reserve(thing: &str) -> Option<Reservation> {
    let directory = dirs::runtime_directory().unwrap_or_else(std::env::temp_dir);
    let path = directory.join(format!(".rekind.{thing}.lock"));
    match acquire(&path, Access::Exclusive, Duration::ZERO).await {
        Err(error) if error.kind() == ErrorKind::TimedOut => None,
        held => Some(Reservation { _lock: held.ok() }),
    }
}

pub(crate) struct Reservation {
    _lock: Option<File>,
}
