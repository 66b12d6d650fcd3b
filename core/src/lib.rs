//! Kubernetes clusters made of containers.
//!
//! Data goes one way: a [`config`] is validated, planned, and carried out by calls to an
//! [`Engine`], which a [`plugin`] provides. What happens on the way goes to a [`Reporter`].

mod api;
mod cluster;
pub mod config;
pub mod conformance;
mod containerd;
mod create;
mod describe;
pub mod doctor;
mod engine;
mod error;
mod host;
pub mod image;
mod kubeadm;
pub mod kubeconfig;
mod logs;
mod node;
pub mod node_image;
mod plan;
pub mod plugin;
mod report;
mod rfc6902;
mod version;
mod yaml;

pub use cluster::{Cluster, Node, NodeRole};
pub use create::CreateOptions;
pub use describe::describe;
pub use engine::Engine;
pub use error::{Error, Evidence, Result};
pub use rekind_plugin_api::Provider;
pub use report::{Event, Reporter, Step};
pub use version::KubernetesVersion;
pub use yaml::to_string as to_yaml;
