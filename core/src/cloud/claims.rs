//! Which address and host ports belong to which proxy, as the objects that they serve record it.
//!
//! The record is in the cluster, so it outlasts the container and is in every snapshot.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};

use rekind_plugin_api::message::{Port, Protocol};
use serde_json::{Value, json};

use super::object::{LoadBalanced, ObjectExt};
use crate::envoy::{self, Allocation, Proxy};

/// Such as `10.89.0.7,fc00::7`.
const ADDRESSES: &str = "rekind.dev/addresses";
/// Such as `53/udp=8053,80/tcp=8080`.
const HOST_PORTS: &str = "rekind.dev/host-ports";

/// An object that a proxy serves.
pub(super) struct Owner<'a> {
    pub purpose: String,
    pub object: &'a dyn ObjectExt,
    pub ports: Vec<(u16, Protocol)>,
    /// Those in its status.
    pub addresses: Vec<IpAddr>,
}

/// By purpose. No two have an address or a host port in common.
#[derive(Default)]
pub(super) struct Claims(BTreeMap<String, Allocation>);

impl Claims {
    /// `low_ports` is whether the user may bind those below 1024.
    pub(super) fn of<'a>(owners: impl Iterator<Item = Owner<'a>>, low_ports: bool) -> Self {
        let (mut recorded, mut others): (Vec<_>, Vec<_>) =
            owners.partition(|owner| is_recorded(owner.object));
        let mut claims = Self::default();
        // The copy of an object has the record of the original.
        recorded.sort_by_key(|owner| owner.object.precedence());
        for Owner { purpose, object, .. } in recorded {
            claims.grant(purpose, read(object));
        }
        // Release 0.1 kept no record, but gave out addresses from the top and ports as they were
        // first asked for. So the addresses in the statuses tell who asked first.
        others.retain(|owner| !owner.addresses.is_empty());
        others.sort_by_key(|owner| Reverse(owner.addresses.first().map(last_byte)));
        for Owner { purpose, ports, addresses, .. } in others {
            let chosen = ports.into_iter().flat_map(|(port, protocol)| {
                let preferred =
                    envoy::preferred_host_ports(port).filter(move |it| low_ports || *it >= 1024);
                preferred.map(move |host_port| published(port, protocol, host_port))
            });
            claims.grant(purpose, Allocation { addresses, ports: chosen.collect() });
        }
        claims
    }

    /// Gives a proxy that has no claim yet what is left of `wanted`, with one host port for each port.
    fn grant(&mut self, purpose: String, wanted: Allocation) {
        let mut own = Allocation { addresses: wanted.addresses, ports: Vec::new() };
        own.addresses.retain(|it| self.0.values().all(|other| !other.addresses.contains(it)));
        for port in wanted.ports {
            if own.host_port(port.container_port, port.protocol).is_none()
                && !self.0.values().chain([&own]).any(|it| it.has(port.host_port, port.protocol))
            {
                own.ports.push(port);
            }
        }
        self.0.entry(purpose).or_insert(own);
    }

    /// Tells `proxy` what is its own, and what it must leave alone.
    pub(super) fn apply_to(&self, mut proxy: Proxy) -> Proxy {
        proxy.former = self.0.get(&proxy.purpose).cloned().unwrap_or_default();
        let served = Vec::from_iter(proxy.listeners.iter().map(|it| (it.port, it.protocol)));
        proxy.former.ports.retain(|port| served.contains(&(port.container_port, port.protocol)));
        let others = self.0.iter().filter(|(purpose, _)| **purpose != proxy.purpose);
        for allocation in others.map(|(_, allocation)| allocation).chain([&proxy.former]) {
            proxy.reserved.addresses.extend(&allocation.addresses);
            proxy.reserved.ports.extend_from_slice(&allocation.ports);
        }
        proxy
    }
}

pub(super) fn may_bind_low_ports(address: IpAddr) -> bool {
    !TcpListener::bind((address, 80)).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
}

/// Whether its status has a load balancer that was never one of our proxies.
pub(super) fn is_served_by_another(object: &impl LoadBalanced) -> bool {
    !object.ingress_points().is_empty() && !is_recorded(object)
}

fn is_recorded(object: &dyn ObjectExt) -> bool {
    object.annotation(HOST_PORTS).is_some()
}

/// The patch that has `object` record `allocation`, or nothing any more, unless it does.
pub(super) fn record(object: &dyn ObjectExt, allocation: Option<&Allocation>) -> Option<Value> {
    let addresses = allocation.map(|it| list(it.addresses.iter().map(IpAddr::to_string)));
    let entry =
        |it: &Port| format!("{}/{}={}", it.container_port, it.protocol.as_str(), it.host_port);
    let ports = allocation.map(|it| list(it.ports.iter().map(entry)));
    let differs = object.annotation(ADDRESSES) != addresses.as_deref()
        || object.annotation(HOST_PORTS) != ports.as_deref();
    differs.then(
        || json!({ "metadata": { "annotations": { ADDRESSES: addresses, HOST_PORTS: ports } } }),
    )
}

fn list(items: impl Iterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    items.sort();
    items.dedup();
    items.join(",")
}

/// Anyone may have edited it, and what cannot be read is no claim.
fn read(object: &dyn ObjectExt) -> Allocation {
    let items = |name| object.annotation(name).unwrap_or_default().split(',');
    let port = |entry: &str| {
        let (port, rest) = entry.split_once('/')?;
        let (name, host_port) = rest.split_once('=')?;
        let protocol = [Protocol::Tcp, Protocol::Udp].into_iter().find(|it| it.as_str() == name)?;
        Some(published(port.parse().ok()?, protocol, host_port.parse().ok()?))
    };
    Allocation {
        addresses: items(ADDRESSES).filter_map(|address| address.parse().ok()).collect(),
        ports: items(HOST_PORTS).filter_map(port).collect(),
    }
}

pub(super) fn published(container_port: u16, protocol: Protocol, host_port: u16) -> Port {
    Port { container_port, protocol, host_port, host_address: None }
}

/// It is the same in both families.
fn last_byte(address: &IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    }
}
