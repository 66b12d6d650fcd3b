use ring::digest::{SHA256, digest};

/// In hexadecimal.
pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    digest(&SHA256, bytes.as_ref()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Enough of a digest to tell apart the things of one machine.
pub(crate) fn short(bytes: impl AsRef<[u8]>) -> String {
    sha256(bytes).chars().take(12).collect()
}
