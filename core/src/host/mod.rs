//! The user's machine: its ports, its kubeconfigs, and the files that rekind keeps on it.

pub(crate) mod autostart;
mod daemon;
pub(crate) mod dirs;
pub(crate) mod download;
mod environment;
mod ephemeral;
mod grants;
mod journal;
pub mod kubeconfig;
pub(crate) mod last_provider;
pub(crate) mod lock;
mod notes;
pub(crate) mod ports;
pub(crate) mod snapshots;

pub(crate) use self::daemon::{Daemon, Lease};
pub use self::ephemeral::Ephemeral;
pub(crate) use self::grants::Grant;
pub(crate) use self::journal::Journal;
pub(crate) use self::lock::address_lock;
pub(crate) use self::notes::{Consent, Note};
pub use self::snapshots::{Snapshot, SnapshotSummary};
