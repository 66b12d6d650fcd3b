//! The operations, one file or folder for each verb. Each reads from top to bottom.
//!
//! Any of them may be dropped or killed at any moment. Repeating it, or [`start_cluster`], then
//! finishes or undoes what it had begun.

// What several verbs share.
mod archives;
mod claim;
mod daemons;
mod host_names;
mod interrupted;
mod metrics;
mod provision;
mod repair;

mod apply;
mod caches;
mod connect;
mod create;
mod create_node;
mod delete;
mod delete_node;
mod describe;
mod disk;
mod ephemeral;
mod failures;
mod forwarder;
mod host_service;
pub(crate) mod load;
mod logs;
mod ports;
mod restore;
mod snapshot;
mod start;
mod stop;
mod update;

pub use self::apply::apply_manifests;
pub use self::caches::{Cache, caches, delete_caches};
pub use self::claim::CreateOptions;
pub use self::connect::{connect_clusters, disconnect_clusters};
pub use self::create::create_cluster;
pub use self::create_node::create_node;
pub use self::delete::{delete_cluster, delete_clusters, go_list};
pub use self::delete_node::delete_node;
pub use self::describe::{describe, redact};
pub use self::disk::{DiskUse, disk_use};
pub use self::ephemeral::{delete_ephemeral, delete_orphans};
pub use self::failures::{connect_nodes, disconnect_nodes, start_nodes, stop_nodes};
pub use self::forwarder::serve_forwards;
pub use self::host_service::{
    HostService, create_host_service, delete_host_service, serve_host_service,
};
pub use self::load::{
    Loaded, LoadedImage, Loader, delete_images, loaded_images, serve_engine_images,
};
pub use self::logs::export_logs;
pub use self::metrics::await_metrics;
pub use self::ports::{create_port, delete_port};
pub use self::restore::restore_cluster;
pub use self::snapshot::create_snapshot;
pub use self::start::start_cluster;
pub use self::stop::stop_cluster;
pub use self::update::{UpdateOptions, plan_update, update_cluster};

#[cfg(test)]
mod tests;
