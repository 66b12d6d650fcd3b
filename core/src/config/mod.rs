//! kind's `v1alpha4` cluster configuration.

mod model;

pub use model::Config;
pub(crate) use model::*;
