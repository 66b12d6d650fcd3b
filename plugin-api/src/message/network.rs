use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

messages! {
    /// Asks for a bridge network with a route out.
    pub struct NetworkSpec {
        /// The network's name.
        pub name: String,
        /// Its IPv4 subnet, if it has to be made. None leaves the choice to the provider. Needs the
        /// capability `subnet`.
        pub ipv4_subnet: Option<String>,
        /// IPv6 subnets, of which the first free one is used. Where the engine's machine has no
        /// IPv6, the network is made without.
        pub ipv6_subnets: Vec<String>,
    }

    /// A network as it is.
    pub struct Network {
        /// Its subnets, in CIDR notation.
        pub subnets: Vec<String>,
        /// The addresses that gateways and containers hold now.
        pub used_addresses: Vec<IpAddr>,
        /// Whether a container may ask for a particular address.
        pub fixed_addresses: bool,
    }

    /// A container's place on a network.
    pub struct Attachment {
        /// The network's name.
        pub network: String,
        /// Its IPv4 address. In a request, none leaves the choice to the engine.
        pub ipv4: Option<Ipv4Addr>,
        /// Its IPv6 address, likewise.
        pub ipv6: Option<Ipv6Addr>,
    }

    /// Asks for a container to be put on a network.
    pub struct Connect {
        /// The container.
        pub container: String,
        /// The network, and the addresses that the container has there from now on.
        pub attachment: Attachment,
    }

    /// A container's port, published on the host.
    pub struct Port {
        /// The host's address. None stands for all of them.
        pub host_address: Option<IpAddr>,
        /// The host's port. In a request, 0 leaves the choice to the provider.
        pub host_port: u16,
        /// The container's port.
        pub container_port: u16,
        /// The protocol.
        pub protocol: Protocol,
    }
}

impl Attachment {
    /// Whether it is on the network of `wanted`, with every address that that names.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        self.network == wanted.network
            && wanted.ipv4.is_none_or(|it| self.ipv4 == Some(it))
            && wanted.ipv6.is_none_or(|it| self.ipv6 == Some(it))
    }
}

keywords! {
    /// A transport protocol.
    pub enum Protocol {
        /// TCP.
        #[default]
        Tcp,
        /// UDP.
        Udp,
        /// SCTP.
        Sctp,
    }
}

impl Protocol {
    /// The name in lower case, as engines write it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }
}
