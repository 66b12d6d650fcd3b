//! Host ports that rekind chooses.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};

use rekind_plugin_api::message::{Location, Port, Protocol};

use crate::model::{HostPort, PortForward, PortMapping};
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

const RANGES_TO_TRY: usize = 32;

/// Holds the ports that it has chosen until it is dropped, so that none is chosen twice.
pub(crate) struct HostPorts {
    location: Location,
    tcp: Vec<TcpListener>,
    udp: Vec<UdpSocket>,
}

impl HostPorts {
    pub(crate) fn new(location: Location) -> Self {
        Self { location, tcp: Vec::new(), udp: Vec::new() }
    }

    /// The port to ask the engine for. 0 leaves the choice to it.
    pub(crate) fn choose(&mut self, mapping: &PortMapping) -> Result<u16> {
        match mapping.host_port {
            HostPort::Fixed(port) => Ok(port),
            HostPort::Engine => Ok(0),
            HostPort::Free => self.prefer(mapping.listen_address, mapping.protocol, []),
        }
    }

    /// As [`choose`](Self::choose), but a mapping gets back the port that it had, if that is free.
    pub(crate) fn reclaim(&mut self, mapping: &PortMapping, former: &[Port]) -> Result<u16> {
        let PortMapping { listen_address, protocol, container_port, host_port } = *mapping;
        let alike = former
            .iter()
            .filter(|it| (it.container_port, it.protocol) == (container_port, protocol));
        let alike = alike.filter(|it| it.host_address.is_none_or(|it| it == listen_address));
        let mut wishes: Vec<_> = alike.map(|it| it.host_port).collect();
        if let HostPort::Fixed(port) = host_port
            && wishes.contains(&port)
        {
            wishes = vec![port];
        }
        let is_seen = self.location != Location::Remote && host_port != HostPort::Engine;
        let mut reserve = |port| self.reserve(SocketAddr::new(listen_address, port), protocol).ok();
        let granted = wishes.into_iter().filter(|_| is_seen).find_map(&mut reserve);
        granted.map_or_else(|| self.choose(mapping), Ok)
    }

    /// The first of `wishes` that can be had, or else any free port.
    pub(crate) fn prefer(
        &mut self,
        address: IpAddr,
        protocol: Protocol,
        wishes: impl IntoIterator<Item = u16>,
    ) -> Result<u16> {
        // What is free here says nothing about another machine.
        if self.location == Location::Remote {
            return Ok(0);
        }
        let mut reserve = |port| self.reserve(SocketAddr::new(address, port), protocol);
        let granted = wishes.into_iter().find_map(|port| reserve(port).ok());
        granted.map_or_else(|| reserve(0), Ok).map_err(|error| {
            let hint = match error.kind() {
                io::ErrorKind::AddrNotAvailable => "give one of this machine's addresses",
                _ => "give a port number in the config",
            };
            Error::from(error).context(format!("no free port on {address}")).with_hint(hint)
        })
    }

    /// The same mapping, from host ports that are free on this machine.
    pub(crate) fn elsewhere(&mut self, forward: &PortForward) -> Result<PortForward> {
        let (address, protocol) = (forward.address, forward.protocol);
        for _ in 0..RANGES_TO_TRY {
            let first = self.reserve((address, 0).into(), protocol);
            let first = first.context(format!("no free port on {address}"))?;
            let Some(moved) = forward.moved_to(first) else { continue };
            let mut rest = moved.host.clone().skip(1);
            if rest.all(|port| self.reserve((address, port).into(), protocol).is_ok()) {
                return Ok(moved);
            }
        }
        Err(Error::new(format!("no range of free ports is as long as that of {forward}"))
            .with_hint("publish it with `rekind create port`"))
    }

    /// Fails if the engine is certain to.
    pub(crate) fn check(&self, address: SocketAddr, protocol: Protocol) -> Result<()> {
        match Self::new(self.location).reserve(address, protocol).map_err(|error| error.kind()) {
            _ if self.location == Location::Remote || protocol == Protocol::Sctp => Ok(()),
            Err(io::ErrorKind::AddrInUse) => {
                Err(Error::of(ErrorKind::AlreadyExists, format!("{address} is already in use"))
                    .with_hint(format!(
                        "choose another port, or stop what `ss -ltunp sport = :{}` shows",
                        address.port()
                    )))
            }
            // An engine may have a helper with more rights. rekind's forwarder has none.
            Err(io::ErrorKind::PermissionDenied) if self.location == Location::Cluster => {
                Err(Error::new(format!("host port {} is privileged", address.port()))
                    .with_hint("choose one from 1024 up"))
            }
            Err(io::ErrorKind::AddrNotAvailable) => {
                Err(Error::new(format!("this machine has no address {}", address.ip()))
                    .with_hint("leave the address out, for loopback"))
            }
            _ => Ok(()),
        }
    }

    /// Whether this user may not bind it where ports are published, as far as can be seen.
    pub(crate) fn is_privileged(&self, address: SocketAddr) -> bool {
        matches!(self.location, Location::Local | Location::Cluster)
            && TcpListener::bind(address)
                .is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
    }

    pub(crate) fn check_all(&self, forward: &PortForward) -> Result<()> {
        let check = |port| self.check((forward.address, port).into(), forward.protocol);
        forward.host.clone().try_for_each(check)
    }

    fn reserve(&mut self, address: SocketAddr, protocol: Protocol) -> io::Result<u16> {
        let bound = match protocol {
            Protocol::Udp => self.udp.push_mut(UdpSocket::bind(address)?).local_addr(),
            _ => self.tcp.push_mut(TcpListener::bind(address)?).local_addr(),
        };
        Ok(bound?.port())
    }
}
