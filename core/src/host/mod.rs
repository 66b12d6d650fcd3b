//! The user's machine: its ports, its kubeconfigs, and the files that rekind keeps on it.

pub(crate) mod autostart;
pub(crate) mod dirs;
pub(crate) mod download;
mod ephemeral;
mod journal;
pub mod kubeconfig;
pub(crate) mod last_provider;
pub(crate) mod lock;
pub(crate) mod ports;
pub(crate) mod snapshots;

pub use self::ephemeral::Ephemeral;
pub(crate) use self::journal::Journal;
pub(crate) use self::lock::address_lock;
pub use self::snapshots::{Snapshot, SnapshotSummary};
