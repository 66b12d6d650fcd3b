//! A container's files as an archive on this machine: for a snapshot, or for a node's next container.

pub(super) mod contents;
pub(super) mod transfer;
