//! Requests and replies.
//!
//! On the wire each is a JSON object. A missing field has its default, and an unknown one is
//! ignored. Later protocol versions add fields, so end every struct expression with
//! `..Default::default()` and every pattern with `..`.

/// Declares structs with what every message has in common.
macro_rules! messages {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
        #[serde(default)]
        $item
    )*};
}

/// Declares enums that are a string on the wire.
macro_rules! keywords {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
        #[serde(rename_all = "snake_case")]
        $item
    )*};
}

mod container;
mod engine;
mod handshake;
mod image;
mod network;

pub use container::*;
pub use engine::*;
pub use handshake::*;
pub use image::*;
pub use network::*;

/// What a provider can do beyond the required methods, as listed in its manifest.
pub mod capability {
    /// It has `container.admit`.
    pub const ADMIT: &str = "admit";
    /// It has `container.commit`.
    pub const COMMIT: &str = "commit";
    /// It heeds a container's `linux_capabilities`.
    pub const CONFINE: &str = "confine";
    /// It has `network.connect`, and lists a stopped container's `networks`.
    pub const CONNECT: &str = "connect";
    /// It heeds a container's `devices`.
    pub const DEVICES: &str = "devices";
    /// It publishes no port. It lists a container's TCP ports as they were asked for, and the host
    /// listens on them and calls `container.forward`.
    pub const FORWARD: &str = "forward";
    /// It heeds a container's `cpu_millis` and `memory_bytes`.
    pub const LIMITS: &str = "limits";
    /// It has `registry.login`.
    pub const LOGINS: &str = "logins";
    /// Its engine is shared with others, and so is contacted only when the user names the provider.
    pub const ON_REQUEST: &str = "on-request";
    /// A network exists only while it has containers, and resolves none of their names.
    pub const OVERLAY: &str = "overlay";
    /// Its machines pull images for themselves, and none can be loaded, saved or removed.
    /// `image.inspect` knows only the ID of an image that was pulled or is in use.
    pub const PULL_ONLY: &str = "pull-only";
    /// It has `container.root`.
    pub const ROOT: &str = "root";
    /// It has `image.save_except`.
    pub const SAVE_EXCEPT: &str = "save-except";
    /// It has `container.sizes`.
    pub const SIZES: &str = "sizes";
    /// It heeds a network's `ipv4_subnet`.
    pub const SUBNET: &str = "subnet";
    /// It has the `volume.` methods, and heeds a container's `shared_volumes` and `offline`.
    pub const VOLUMES: &str = "volumes";
    /// Several containers may be created and started at the same time.
    pub const PARALLEL_START: &str = "parallel-start";
}

messages! {
    /// A request or reply with nothing to say.
    pub struct Empty {}

    /// Names the container, image, network or volume that a method acts on.
    pub struct Named {
        /// The name.
        pub name: String,
    }
}

impl From<&str> for Named {
    fn from(name: &str) -> Self {
        Self { name: name.into() }
    }
}
