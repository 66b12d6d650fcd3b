//! What a cluster consists of, as plain data. Nothing here does any I/O.

pub(crate) mod addresses;
mod config;
mod container;
pub(crate) mod files;
pub(crate) mod keywords;
pub(crate) mod labels;
pub(crate) mod paths;
mod port_forward;
mod status;
pub(crate) mod stored;
mod survey;
mod v1alpha4;
mod version;

pub use rekind_plugin_api::support::reference::Reference;

pub(crate) use self::config::*;
pub use self::config::{Config, DEFAULT_IMAGE};
pub(crate) use self::container::HelperContainer;
pub use self::container::{NodeContainer, NodeRole, PublishedPort};
pub(crate) use self::files::{Files, NodeFile};
pub use self::port_forward::PortForward;
pub(crate) use self::status::{Boot, NodeStatus};
pub(crate) use self::survey::Survey;
pub(crate) use self::v1alpha4::API_VERSION;
pub use self::version::KubernetesVersion;
pub(crate) use self::version::version_in_tag;
