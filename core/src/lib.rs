//! Kubernetes clusters made of containers.
//!
//! Data goes one way: a [`config`] is validated, planned, and carried out by calls to an
//! [`Engine`], which a [`plugin`] provides. What happens on the way goes to a [`Reporter`].

mod api;
pub mod cloud;
mod cluster;
pub mod config;
pub mod conformance;
mod containerd;
mod create;
mod describe;
mod digest;
pub mod doctor;
mod download;
mod engine;
mod error;
mod forward;
mod host;
mod host_ports;
pub mod image;
mod json;
mod kubeadm;
pub mod kubeconfig;
mod logs;
mod node;
pub mod node_image;
mod plan;
pub mod plugin;
mod proxy;
mod readiness;
mod registry;
mod report;
mod rfc6902;
mod snapshot;
mod version;
mod yaml;

pub use cluster::{Cluster, ClusterSummary, Node, NodeRole, NodeSummary};
pub use create::CreateOptions;
pub use describe::describe;
pub use engine::Engine;
pub use error::{Error, Evidence, Result};
pub use forward::{Forward, PublishedPort};
pub use readiness::{Readiness, Verdict};
pub use registry::Cache;
pub use rekind_plugin_api::Provider;
pub use report::{Event, Reporter, Step};
pub use snapshot::{Snapshot, SnapshotSummary};
pub use version::KubernetesVersion;
pub use yaml::to_string as to_yaml;
