//! Port mappings, and who has which port of the host.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rekind_plugin_api::message::Protocol;

use super::field::Field;
use super::findings::shown;
use super::{HostPort, IpFamily, PortMapping, schema};
use crate::model::keywords::Keyword;

/// The fixed host ports of the whole cluster.
#[derive(Default)]
pub(super) struct HostPorts {
    claims: HashMap<(u16, Protocol), Vec<Claim>>,
    wildcard_reported: bool,
}

struct Claim {
    address: IpAddr,
    /// None for the API server.
    node: Option<usize>,
    path: String,
}

impl Claim {
    /// Within a node kind lets a wildcard cover both families. Elsewhere only the engine's limit
    /// applies, for which the families are apart.
    fn clashes_with(&self, other: &Self) -> bool {
        let wildcard = self.address.is_unspecified() || other.address.is_unspecified();
        let same_family = self.address.is_ipv4() == other.address.is_ipv4();
        self.address == other.address || (wildcard && (same_family || self.node == other.node))
    }
}

impl HostPorts {
    pub(super) fn claim(
        &mut self,
        field: &Field,
        node: Option<usize>,
        address: IpAddr,
        port: HostPort,
        protocol: Protocol,
    ) {
        let HostPort::Fixed(port) = port else { return };
        let claim = Claim { address: address.to_canonical(), node, path: field.path().into() };
        let claims = self.claims.entry((port, protocol)).or_default();
        match claims.iter().find(|earlier| earlier.clashes_with(&claim)) {
            Some(earlier) => field.fault(format!(
                "port mapping with same listen address, port and protocol already configured: \
                 {port}/{} on {} is taken by {}",
                protocol.word(),
                earlier.address,
                earlier.path
            )),
            None => claims.push(claim),
        }
    }

    fn wildcard(&mut self, field: &Field, family: IpFamily) -> IpAddr {
        let address = match family {
            IpFamily::Ipv6 => Ipv6Addr::UNSPECIFIED.into(),
            IpFamily::Ipv4 | IpFamily::Dual => Ipv4Addr::UNSPECIFIED.into(),
        };
        if !std::mem::replace(&mut self.wildcard_reported, true) {
            field.findings().reporter().quirk(
                "wildcard-listen-address",
                format!(
                    "ports with no listenAddress are published on {address}, the wildcard of the \
                     cluster's family, because engines differ in what they make of none"
                ),
            );
        }
        address
    }
}

pub(super) fn read(
    list: &Field,
    node: usize,
    family: IpFamily,
    host_ports: &mut HostPorts,
) -> Vec<PortMapping> {
    let mappings = list.items().into_iter().filter_map(|item| {
        let [container, host, listen, protocol] = item.fields(schema::PORT_MAPPING);
        let container_port = container_port(&container);
        let host_port = host_port(&host, "hostPort");
        let protocol = protocol.keyword("unknown PortMappingProtocol").unwrap_or_default();
        let listen_address = match listen.text() {
            Some(text) => address(&listen, text, "listen address")?,
            None => host_ports.wildcard(&listen, family),
        };
        host_ports.claim(&host, Some(node), listen_address, host_port, protocol);
        Some(PortMapping { listen_address, host_port, container_port: container_port?, protocol })
    });
    mappings.collect()
}

pub(super) fn host_port(field: &Field, name: &str) -> HostPort {
    match field.integer().unwrap_or_default() {
        0 => HostPort::Free,
        -1 => HostPort::Engine,
        number => u16::try_from(number).map(HostPort::Fixed).unwrap_or_else(|_| {
            field.fault(format!(
                "invalid {name}: invalid port number: {number}; use 1 to 65535, 0 for a free port, \
                 or -1 to let the engine choose"
            ));
            HostPort::Free
        }),
    }
}

pub(super) fn address(field: &Field, text: &str, name: &str) -> Option<IpAddr> {
    let address = text.parse().ok();
    if address.is_none() {
        let text = shown(text);
        field.fault(format!("invalid {name}: {text}; use an IP address, such as 127.0.0.1 or ::1"));
    }
    address
}

fn container_port(field: &Field) -> Option<u16> {
    if !field.is_set() {
        field.fault("invalid containerPort: none is given; use 1 to 65535");
    }
    let number = field.integer()?;
    let port = u16::try_from(number).ok().filter(|port| *port != 0);
    if port.is_none() {
        field
            .fault(format!("invalid containerPort: invalid port number: {number}; use 1 to 65535"));
    }
    port
}
