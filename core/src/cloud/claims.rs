//! Which address and host ports belong to which proxy, as the objects that they serve record it.
//!
//! The record is in the cluster, so it outlasts the container and is in every snapshot.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};

use rekind_plugin_api::message::{Port, Protocol};
use serde_json::{Value, json};

use super::world::{Object, World};
use super::{gateway, ingress, services};
use crate::envoy::{self, Holding, Proxy};
use crate::util::json::Json;

/// Such as `10.89.0.7,fc00::7`.
const ADDRESSES: &str = "rekind.dev/addresses";
/// Such as `53/udp=8053,80/tcp=8080`.
const HOST_PORTS: &str = "rekind.dev/host-ports";

/// An object that a proxy serves.
pub(super) struct Owner<'a> {
    pub purpose: String,
    pub object: &'a Object,
    pub ports: Vec<(u16, Protocol)>,
}

/// By purpose. No two have an address or a host port in common.
#[derive(Default)]
pub(super) struct Claims(BTreeMap<String, Holding>);

impl Claims {
    /// `low_ports` is whether the user may bind those below 1024.
    pub(super) fn of(world: &World, low_ports: bool) -> Self {
        let owners = services::owners(world).chain(ingress::owners(world));
        let (mut recorded, mut others): (Vec<_>, Vec<_>) = (owners.chain(gateway::owners(world)))
            .partition(|owner| owner.object.annotation(HOST_PORTS).is_some());
        let mut claims = Self::default();
        // The copy of an object has the record of the original.
        recorded.sort_by_key(|owner| owner.object.seniority());
        for Owner { purpose, object, .. } in recorded {
            claims.grant(purpose, read(object));
        }
        // Release 0.1 kept no record, but gave out addresses from the top and ports as they were
        // first asked for. So the addresses in the statuses tell who asked first.
        others.retain(|owner| !in_status(owner.object).is_empty());
        others.sort_by_key(|owner| Reverse(in_status(owner.object).first().map(last_byte)));
        for Owner { purpose, object, ports } in others {
            let chosen = ports.into_iter().flat_map(|(port, protocol)| {
                let wishes = envoy::wishes(port).filter(move |it| low_ports || *it >= 1024);
                wishes.map(move |host_port| published(port, protocol, host_port))
            });
            claims
                .grant(purpose, Holding { addresses: in_status(object), ports: chosen.collect() });
        }
        claims
    }

    /// Gives a proxy that has no claim yet what is left of `wished`, with one host port for each port.
    fn grant(&mut self, purpose: String, wished: Holding) {
        let mut own = Holding { addresses: wished.addresses, ports: Vec::new() };
        own.addresses.retain(|it| self.0.values().all(|other| !other.addresses.contains(it)));
        for port in wished.ports {
            if own.host_port(port.container_port, port.protocol).is_none()
                && !self.0.values().chain([&own]).any(|it| it.has(port.host_port, port.protocol))
            {
                own.ports.push(port);
            }
        }
        self.0.entry(purpose).or_insert(own);
    }

    /// Tells `proxy` what is its own, and what it must leave alone.
    pub(super) fn inform(&self, mut proxy: Proxy) -> Proxy {
        proxy.former = self.0.get(&proxy.purpose).cloned().unwrap_or_default();
        let doors = Vec::from_iter(proxy.doors.iter().map(|door| (door.port, door.protocol)));
        proxy.former.ports.retain(|port| doors.contains(&(port.container_port, port.protocol)));
        let others = self.0.iter().filter(|(purpose, _)| **purpose != proxy.purpose);
        for holding in others.map(|(_, holding)| holding).chain([&proxy.former]) {
            proxy.reserved.addresses.extend(&holding.addresses);
            proxy.reserved.ports.extend_from_slice(&holding.ports);
        }
        proxy
    }
}

pub(super) fn may_bind_low_ports(address: IpAddr) -> bool {
    !TcpListener::bind((address, 80)).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
}

/// The patch that has `object` record `holding`, or nothing any more, unless it does.
pub(super) fn record(object: &Object, holding: Option<&Holding>) -> Option<Value> {
    let addresses = holding.map(|it| list(it.addresses.iter().map(IpAddr::to_string)));
    let entry =
        |it: &Port| format!("{}/{}={}", it.container_port, it.protocol.as_str(), it.host_port);
    let ports = holding.map(|it| list(it.ports.iter().map(entry)));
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
fn read(object: &Object) -> Holding {
    let items = |name| object.annotation(name).unwrap_or_default().split(',');
    let port = |entry: &str| {
        let (port, rest) = entry.split_once('/')?;
        let (name, host_port) = rest.split_once('=')?;
        let protocol = [Protocol::Tcp, Protocol::Udp].into_iter().find(|it| it.as_str() == name)?;
        Some(published(port.parse().ok()?, protocol, host_port.parse().ok()?))
    };
    Holding {
        addresses: items(ADDRESSES).filter_map(|address| address.parse().ok()).collect(),
        ports: items(HOST_PORTS).filter_map(port).collect(),
    }
}

fn published(container_port: u16, protocol: Protocol, host_port: u16) -> Port {
    Port { container_port, protocol, host_port, host_address: None }
}

fn in_status(object: &Object) -> Vec<IpAddr> {
    let status = &object["status"];
    let balanced = status["loadBalancer"]["ingress"].items().iter().map(|entry| &entry["ip"]);
    let of_gateway = status["addresses"].items().iter().map(|entry| &entry["value"]);
    balanced.chain(of_gateway).filter_map(|address| address.text().parse().ok()).collect()
}

/// It is the same in both families.
fn last_byte(address: &IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    }
}
