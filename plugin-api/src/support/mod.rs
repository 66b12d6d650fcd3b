//! What the providers that ship with rekind have in common. It is not part of the stable interface.

pub mod credentials;
pub mod docker_config;
pub mod here;
#[cfg(feature = "http")]
pub mod http;
pub mod ports;
pub mod pull;
pub mod reference;
pub mod relay;
pub mod sizes;
pub mod storage;

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{Error, ErrorKind, Result};

/// An environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A processor as images name it, given the kernel's name for it.
pub fn architecture(machine: &str) -> &str {
    match machine {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "armv7l" | "armv6l" => "arm",
        "loongarch64" => "loong64",
        other => other,
    }
}

/// An address as engines write it, with or without a prefix length. Empty text is none.
pub fn address<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.split('/').next()?.parse().ok()
}

/// The address that engines give a subnet's gateway unless they are told otherwise.
pub fn default_gateway(subnet: IpNet) -> Option<IpAddr> {
    subnet.hosts().find(|address| *address != subnet.network())
}

/// The first of the `offered` subnets that overlaps none of those `taken`, if any is offered.
pub fn free_subnet(offered: &[String], taken: &[IpNet]) -> Result<Option<IpNet>> {
    for text in offered {
        let subnet: IpNet = text
            .parse()
            .map_err(|_| Error::new(ErrorKind::Invalid, format!("{text:?} is not a subnet")))?;
        if !taken.iter().any(|other| other.contains(&subnet) || subnet.contains(other)) {
            return Ok(Some(subnet));
        }
    }
    if offered.is_empty() {
        return Ok(None);
    }
    Err(Error::other(format!("other networks use all of {}", offered.join(", ")))
        .with_hint("remove one of those networks"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    #[test]
    fn the_gateway_follows_the_network_address() {
        assert_eq!(default_gateway(net("172.18.0.0/16")), address("172.18.0.1/16"));
        assert_eq!(default_gateway(net("fc00:1::/64")), address("fc00:1::1"));
    }

    #[test]
    fn a_subnet_inside_or_around_a_taken_one_is_passed_over() {
        let offered = ["fc00:1::/64", "fc00:2::/64", "fc00:3::/64"].map(String::from);
        let taken = [net("fc00:1::/48"), net("fc00:2::/80"), net("0.0.0.0/0")];
        assert_eq!(free_subnet(&offered, &taken), Ok(Some(net("fc00:3::/64"))));
        assert!(free_subnet(&offered[..2], &taken).unwrap_err().hint.is_some());
        assert_eq!(free_subnet(&[], &taken), Ok(None));
        assert_eq!(free_subnet(&["x".into()], &[]).unwrap_err().kind, ErrorKind::Invalid);
    }
}
