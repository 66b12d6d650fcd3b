//! Host ports that rekind chooses.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};

use rekind_plugin_api::message::{Location, Protocol};

use crate::config::{HostPort, PortMapping};
use crate::{Error, Result};

/// Holds the ports that it has chosen until it is dropped, so that none is chosen twice.
pub(super) struct Ports {
    location: Location,
    tcp: Vec<TcpListener>,
    udp: Vec<UdpSocket>,
}

impl Ports {
    pub(super) fn new(location: Location) -> Self {
        Self { location, tcp: Vec::new(), udp: Vec::new() }
    }

    /// The port to ask the engine for. 0 leaves the choice to it.
    pub(super) fn choose(&mut self, mapping: &PortMapping) -> Result<u16> {
        match mapping.host_port {
            HostPort::Fixed(port) => Ok(port),
            HostPort::Engine => Ok(0),
            // What is free here says nothing about another machine.
            HostPort::Free if self.location == Location::Remote => Ok(0),
            HostPort::Free => self.reserve(mapping).map_err(|error| {
                let hint = match error.kind() {
                    ErrorKind::AddrNotAvailable => {
                        "give one of this machine's addresses in the config"
                    }
                    _ => "give a port number in the config",
                };
                Error::from(error)
                    .context(format!("no free port on {}", mapping.listen_address))
                    .with_hint(hint)
            }),
        }
    }

    fn reserve(&mut self, mapping: &PortMapping) -> std::io::Result<u16> {
        let any_port = (mapping.listen_address, 0);
        let address = match mapping.protocol {
            Protocol::Udp => self.udp.push_mut(UdpSocket::bind(any_port)?).local_addr(),
            Protocol::Tcp | Protocol::Sctp => {
                self.tcp.push_mut(TcpListener::bind(any_port)?).local_addr()
            }
        };
        Ok(address?.port())
    }
}
