//! Published ports.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};

use crate::Error;
use crate::message::{Port, Protocol};

/// Gives each port that leaves the choice open a host port that is free on this machine.
///
/// An engine would choose anew at every start. A port whose address is not this machine's stays 0.
pub fn choose(ports: &mut [Port]) {
    // Each stays bound until all are chosen, so that none is chosen twice.
    let (mut listeners, mut sockets) = (Vec::new(), Vec::new());
    for port in ports.iter_mut().filter(|port| port.host_port == 0) {
        let any = (port.host_address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0);
        let bound = match port.protocol {
            Protocol::Udp => UdpSocket::bind(any).and_then(|it| sockets.push_mut(it).local_addr()),
            Protocol::Tcp | Protocol::Sctp => {
                TcpListener::bind(any).and_then(|it| listeners.push_mut(it).local_addr())
            }
        };
        port.host_port = bound.map_or(0, |address| address.port());
    }
}

/// As [`choose`], for a machine that cannot be asked. The ports are drawn from below the ranges
/// that the kernel and Kubernetes hand out, where few are in use.
pub fn guess(ports: &mut [Port]) {
    let start = RandomState::new().hash_one(());
    let open = ports.iter_mut().filter(|port| port.host_port == 0);
    for (port, offset) in open.zip((0..10_000).cycle().skip((start % 10_000) as usize)) {
        port.host_port = 20_000 + offset;
    }
}

/// Reads one binding of Docker's port map, whose keys look like `6443/tcp`.
pub fn parse(key: &str, host_address: &str, host_port: &str) -> Option<Port> {
    let (container_port, protocol) = key.split_once('/').unwrap_or((key, "tcp"));
    let mut protocols = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].into_iter();
    Some(Port {
        host_address: host_address.trim_matches(['[', ']']).parse::<IpAddr>().ok(),
        host_port: host_port.parse().ok()?,
        container_port: container_port.parse().ok()?,
        protocol: protocols.find(|known| known.as_str().eq_ignore_ascii_case(protocol))?,
    })
}

/// Adds a hint to the failure of a container's start, if a port was the cause.
pub fn explain(mut error: Error) -> Error {
    let text = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let hint = if says(&["already allocated", "address already in use", "are not available"]) {
        busy_port_hint(&text)
    } else if says(&["cannot assign requested address"]) {
        Some("publish ports on an address that the engine's machine has".into())
    } else {
        low_port_hint(&text)
    };
    error.hint = hint.or(error.hint);
    error
}

/// The remedy for a port that only root may listen on, if `message` names one.
pub fn low_port_hint(message: &str) -> Option<String> {
    let port = port_after(message, "privileged port ")?;
    Some(format!(
        "use a host port from 1024 up, or run `sudo sysctl net.ipv4.ip_unprivileged_port_start={port}`"
    ))
}

/// The remedy for the busy port that `message` names.
pub fn busy_port_hint(message: &str) -> Option<String> {
    let bound = message
        .split_once(": bind")
        .or(message.split_once(" failed: port is"))
        .and_then(|(listen, _)| listen.rsplit_once(':'));
    let port = bound.and_then(|(_, port)| port.parse().ok()).or(port_after(message, "port "))?;
    Some(format!("use another host port, or stop what `ss -lntup 'sport = :{port}'` shows"))
}

fn port_after(message: &str, marker: &str) -> Option<u16> {
    message
        .split(marker)
        .skip(1)
        .find_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_open_choices_are_made() {
        let port = |host_port| parse("80/tcp", "127.0.0.1", host_port).unwrap();
        for fill in [choose, guess] {
            let mut ports = [port("0"), port("0"), port("8080")];
            fill(&mut ports);
            let [first, second, fixed] = ports.map(|port| port.host_port);
            assert!(first != 0 && second != 0 && first != second);
            assert_eq!(fixed, 8080);
        }
    }

    #[test]
    fn bindings_are_read() {
        let port = parse("53/UDP", "[::1]", "5353").unwrap();
        assert_eq!((port.protocol, port.host_address), (Protocol::Udp, "::1".parse().ok()));
        assert_eq!(parse("53", "", "1").unwrap().host_address, None);
        assert_eq!(parse("53/udp", "", ""), None);
    }

    #[test]
    fn low_and_busy_ports_get_their_remedies() {
        let hint = |text| explain(Error::other(text)).hint.unwrap_or_default();
        assert!(hint("cannot expose privileged port 80").contains("ip_unprivileged_port_start"));
        assert!(hint("listen tcp :80: bind: address already in use").contains(":80'"));
        assert!(hint("Bind for [::1]:81 failed: port is already allocated").contains(":81'"));
        assert_eq!(hint("no space left on device"), "");
    }

    const PHRASES: &[&str] =
        &["address already in use", ": bind", " failed: port is", "privileged port ", "port ", ":"];

    proptest::proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(1000))]

        /// The hint is pasted into a shell.
        #[test]
        fn only_a_number_gets_from_a_message_into_a_hint(text in rekind_tests::fuzz::text_with(PHRASES)) {
            let hint = explain(Error::other(text)).hint.unwrap_or_default();
            let hint = hint.replace(|c: char| c.is_ascii_digit(), "");
            assert!(hint.is_empty() || hint.ends_with("start=`") || hint.ends_with("= :'` shows"), "{hint}");
        }
    }
}
