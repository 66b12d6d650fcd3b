//! Digests of what fits in memory.

use sha2::{Digest, Sha256};

/// In hexadecimal.
pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Enough of a digest to tell apart the things of one machine.
pub(crate) fn short(bytes: impl AsRef<[u8]>) -> String {
    sha256(bytes).chars().take(12).collect()
}
