//! Kubernetes' API and etcd, reached through a tunnel into a node.

mod client;
pub(crate) mod drain;
pub(crate) mod etcd;
pub(crate) mod local_data;
pub(crate) mod nodes;
pub(crate) mod objects;
pub(crate) mod readiness;
pub(crate) mod rollout;
mod transport;
mod tunnel;

pub(crate) use self::client::{
    ApiClient, SYSTEM_NAMESPACE, create_all, create_if_absent, patiently, unless_overtaken,
    wait_for,
};
pub use self::readiness::{Readiness, Verdict};
pub(crate) use self::tunnel::Server;
