//! The operations, one file or folder for each verb. Each reads from top to bottom.
//!
//! Any of them may be dropped or killed at any moment. Repeating it, or [`start_cluster`], then
//! finishes or undoes what it had begun.

// What several verbs share.
mod claim;
mod interrupted;
mod provision;
mod repair;

mod caches;
mod cloud_provider;
mod create;
mod create_node;
mod delete;
mod delete_node;
mod describe;
mod ephemeral;
pub(crate) mod load;
mod logs;
mod ports;
mod restore;
mod snapshot;
mod start;
mod stop;

pub use self::caches::{Cache, caches, delete_caches};
pub use self::claim::CreateOptions;
pub use self::create::create_cluster;
pub use self::create_node::create_node;
pub use self::delete::{delete_cluster, delete_clusters, go_list};
pub use self::delete_node::delete_node;
pub use self::describe::{describe, redact};
pub use self::ephemeral::{delete_ephemeral, delete_orphans};
pub use self::load::Loader;
pub use self::logs::export_logs;
pub use self::ports::{create_port, delete_port};
pub use self::restore::restore_cluster;
pub use self::snapshot::create_snapshot;
pub use self::start::start_cluster;
pub use self::stop::stop_cluster;

#[cfg(test)]
mod tests;
