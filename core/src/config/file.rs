//! The files that a config is in, or names.

use std::io::{self, Read};

/// It is cut off just past `limit`.
pub(super) fn read_limited(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
