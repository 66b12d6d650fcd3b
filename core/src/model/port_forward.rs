//! How a mapping of ports is written.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use rekind_plugin_api::message::Protocol;

use crate::{Error, ErrorKind, Result};

const PURPOSE: &str = "port";
/// An engine may start a process for each.
const MOST_PORTS: usize = 256;

/// Host ports, and the ports of a node that they lead to.
///
/// It is written `[ADDRESS:]HOST[-LAST][:NODE[-LAST]][/udp]`, and is on loopback by default.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PortForward {
    pub(crate) address: IpAddr,
    pub(crate) host: RangeInclusive<u16>,
    node: RangeInclusive<u16>,
    pub(crate) protocol: Protocol,
}

impl FromStr for PortForward {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Error::of(
                ErrorKind::InvalidInput,
                format!(
                    "{:?} is no port mapping: {why}",
                    text.chars().take(80).collect::<String>()
                ),
            )
            .with_hint("write 8080:30080, 8000-8009:30000-30009, 0.0.0.0:53:30053/udp or 30080")
        };
        let (ports, protocol) = match text.rsplit_once('/') {
            None => (text, Protocol::Tcp),
            Some((ports, name)) if name.eq_ignore_ascii_case("tcp") => (ports, Protocol::Tcp),
            Some((ports, name)) if name.eq_ignore_ascii_case("udp") => (ports, Protocol::Udp),
            Some(_) => return Err(refuse("the protocol is neither tcp nor udp")),
        };
        let mut parts = ports.rsplitn(3, ':');
        let node = parts.next().unwrap_or_default();
        let ranges = range(parts.next().unwrap_or(node)).zip(range(node));
        let (host, node) =
            ranges.ok_or_else(|| refuse("a port is not from 1 to 65535, or a range falls"))?;
        let address = parts.next().map(|address| address.trim_matches(['[', ']']).parse());
        let address = address.transpose().map_err(|_| refuse("the address is no IP address"))?;
        if host.len() != node.len() {
            return Err(refuse("its two ranges differ in length"));
        }
        if host.len() > MOST_PORTS {
            return Err(refuse(&format!("it has more than {MOST_PORTS} ports")));
        }
        Ok(Self { address: address.unwrap_or(Ipv4Addr::LOCALHOST.into()), host, node, protocol })
    }
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|it| *it.start() > 0 && !it.is_empty())
}

impl fmt::Display for PortForward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = |it: &RangeInclusive<u16>| {
            if it.len() > 1 { format!("-{}", it.end()) } else { String::new() }
        };
        let (first, protocol) =
            (SocketAddr::new(self.address, *self.host.start()), self.protocol.as_str());
        write!(
            f,
            "{first}{}:{}{}/{protocol}",
            rest(&self.host),
            self.node.start(),
            rest(&self.node)
        )
    }
}

impl PortForward {
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (u16, u16)> + use<> {
        self.host.clone().zip(self.node.clone())
    }

    /// The same, with as many host ports from `first` on.
    pub(crate) fn moved_to(&self, first: u16) -> Option<Self> {
        let last = first.checked_add(self.host.end() - self.host.start())?;
        Some(Self { host: first..=last, ..self.clone() })
    }

    /// The purpose of the proxy that forwards it to `node`.
    pub(crate) fn purpose(&self, node: &str) -> String {
        format!("{PURPOSE}/{self}/{node}")
    }

    /// The mapping and the node that are in a proxy's purpose.
    pub(crate) fn from_purpose(purpose: &str) -> Option<(Self, &str)> {
        let (mapping, node) = purpose.strip_prefix(PURPOSE)?.strip_prefix('/')?.rsplit_once('/')?;
        Some((mapping.parse().ok()?, node))
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.protocol == other.protocol && other.host.clone().any(|port| self.host.contains(&port))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_is_left_out_has_a_default() {
        for (text, full) in [
            ("30080", "127.0.0.1:30080:30080/tcp"),
            ("80-81:30080-30081/UDP", "127.0.0.1:80-81:30080-30081/udp"),
            ("[::1]:80:81", "[::1]:80:81/tcp"),
        ] {
            assert_eq!(text.parse::<PortForward>().unwrap().to_string(), full);
        }
        for text in ["", "0", "65536", "2-1", "1-2:3", "1-257", "host:1:2", "1/sctp"] {
            assert!(text.parse::<PortForward>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(4000))]

        #[test]
        fn what_is_read_is_written_so_that_it_reads_the_same(
            text in r"(\[::1\]:|0\.0\.0\.0:|\PC{0,3})?[0-9]{1,5}(-[0-9]{1,2})?(:[0-9]{1,5})?(/udp|\PC)?"
        ) {
            if let Ok(forward) = text.parse::<PortForward>() {
                prop_assert_eq!(forward.to_string().parse::<PortForward>().unwrap(), forward);
            }
        }
    }
}
