//! Kubernetes clusters made of containers.
//!
//! Data goes one way: a [`config`] is read into the [`model`], planned, and carried out by one of
//! the [`ops`] through calls to an [`engine`]. What happens on the way goes to a [`Reporter`].
//!
//! The modules are layers. Each uses only those that are declared before it.

// The blank lines keep rustfmt from sorting them, and `tests/layers.rs` reads their order.

pub mod util;

pub mod model;

mod plan;

pub mod config;

pub mod host;

pub mod engine;

mod layers;

mod node;

pub mod kubernetes;

pub mod cluster;

mod envoy;

pub mod cloud;

pub mod doctor;

pub mod node_image;

pub mod conformance;

pub mod ops;

#[cfg(test)]
mod fake;

pub use rekind_plugin_api::Provider;

pub use self::util::error::{Error, ErrorKind, Evidence, Result};
pub use self::util::report::{Event, Reporter, Step};
