//! The lock under which containers' addresses are chosen.

use std::fs::{File, TryLockError};
use std::time::Duration;

use tokio::time::sleep;

use super::dirs;

/// Keeps this user's other runs from choosing the same addresses, until it is dropped.
///
/// Without it the worst is that the engine refuses one of them, so it is never insisted on.
pub(crate) async fn address_lock() -> Option<File> {
    let file = File::create(dirs::runtime_directory()?.join(".rekind.lock")).ok()?;
    for _ in 0..3000 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(20)).await,
            _ => break,
        }
    }
    Some(file)
}
