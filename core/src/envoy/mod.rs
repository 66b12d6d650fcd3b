//! Envoy containers beside a cluster: for Services, Gateways, Ingresses and added ports.
//!
//! Each has an address of its own, publishes its ports, and is configured by files. So it has no
//! control port, and needs nobody in order to keep running.

mod configure;
mod container;
mod ports;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use rekind_plugin_api::message::{Port, Protocol};
use serde_json::Value;

pub(crate) use self::container::{Proxies, preferred_host_ports, schemes};
pub(crate) use self::ports::{forward_port, publish_port};

/// What one proxy should be.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Proxy {
    /// Such as `service/default/web`. No other helper of the cluster has it.
    pub purpose: String,
    pub listeners: Vec<Listener>,
    /// Addresses on the nodes' network that it must have.
    pub addresses: Vec<IpAddr>,
    pub pins: Pins,
    /// What it had before. A new container gets as much of that as is free.
    pub former: Allocation,
    /// What a new container is not given otherwise, since its owner may come back for it.
    pub reserved: Allocation,
    /// Envoy's clusters, by name.
    pub clusters: BTreeMap<String, Value>,
    /// Files that its listeners refer to by [`path`](crate::plan::envoy::path).
    pub files: BTreeMap<String, Vec<u8>>,
    /// The node behind which each address in the cluster lies. Routes take capabilities, which a
    /// proxy with `None` is spared.
    pub routes: Option<BTreeMap<IpAddr, IpAddr>>,
}

/// Addresses on the nodes' network, and published ports.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Allocation {
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<Port>,
}

impl Allocation {
    pub(crate) fn host_port(&self, port: u16, protocol: Protocol) -> Option<u16> {
        let found =
            self.ports.iter().find(|it| (it.container_port, it.protocol) == (port, protocol));
        found.map(|it| it.host_port)
    }

    pub(crate) fn has(&self, host_port: u16, protocol: Protocol) -> bool {
        self.ports.iter().any(|it| (it.host_port, it.protocol) == (host_port, protocol))
    }
}

/// Host ports that the user has chosen.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Pins {
    /// It has these, or fails.
    pub own: Allocation,
    /// Those of the whole cluster. It gives up one that it has by chance.
    pub all: Allocation,
}

impl Pins {
    fn allow(&self, port: u16, protocol: Protocol, host_port: u16) -> bool {
        match self.own.host_port(port, protocol) {
            Some(pinned) => pinned == host_port,
            None => !self.all.has(host_port, protocol),
        }
    }
}

/// A port that a proxy listens on and publishes.
#[derive(Clone, PartialEq)]
pub(crate) struct Listener {
    pub port: u16,
    pub protocol: Protocol,
    /// What its URL starts with.
    pub scheme: String,
    /// Where it must be published. Otherwise a port is chosen.
    pub host: Option<SocketAddr>,
    /// Envoy's configuration of it, without its name and addresses.
    pub config: Value,
}

impl Listener {
    pub(crate) fn new(port: u16, protocol: Protocol, scheme: &str, config: Value) -> Self {
        Self { port, protocol, scheme: scheme.into(), host: None, config }
    }
}
