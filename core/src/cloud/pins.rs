//! Host ports that the user has chosen: by an annotation, or for Ingresses in the cluster's Settings.

use k8s_openapi::api::core::v1::ObjectReference;
use rekind_plugin_api::message::{Port, Protocol};

use super::claims::{Owner, published};
use super::object::describe;
use crate::envoy::Pins;

/// Such as `80=8080,53/udp=8053`, or `8080` for the first port.
pub(crate) const PINNED_PORTS: &str = "rekind.dev/pinned-ports";

/// No host port is pinned twice.
#[derive(Default)]
pub(super) struct PinTable {
    granted: Vec<Pin>,
    /// The objects whose annotation has no effect, and why.
    pub refused: Vec<(ObjectReference, String)>,
}

struct Pin {
    purpose: String,
    port: Port,
    /// Who has asked for it.
    by: String,
}

impl PinTable {
    /// Pins a proxy's ports, all or none.
    pub(super) fn grant(
        &mut self,
        purpose: &str,
        ports: Vec<Port>,
        by: &str,
    ) -> Result<(), String> {
        let is_in_the_way = |held: &&Pin| {
            ports.iter().any(|it| clashes((purpose, it), (&held.purpose, &held.port)))
        };
        if let Some(Pin { port, by, .. }) = self.granted.iter().find(is_in_the_way) {
            return Err(format!("{}={} is pinned by {by}", port.container_port, port.host_port));
        }
        self.granted.extend(ports.into_iter().map(|port| Pin {
            purpose: purpose.into(),
            port,
            by: by.into(),
        }));
        Ok(())
    }

    /// Grants what annotations ask for, to the oldest object first.
    pub(super) fn grant_to<'a>(&mut self, owners: impl Iterator<Item = Owner<'a>>) {
        let mut asking =
            Vec::from_iter(owners.filter_map(|it| Some((it.object.annotation(PINNED_PORTS)?, it))));
        asking.sort_by_key(|(_, owner)| owner.object.precedence());
        for (text, owner) in asking {
            let object = owner.object.reference();
            let wanted = parse(text, &owner.ports);
            if let Err(cause) =
                wanted.and_then(|it| self.grant(&owner.purpose, it, &describe(&object)))
            {
                self.refused.push((object, format!("{PINNED_PORTS} is ignored: {cause}")));
            }
        }
    }

    pub(super) fn for_proxy(&self, purpose: &str) -> Pins {
        let mut pins = Pins::default();
        for pin in &self.granted {
            pins.all.ports.push(pin.port.clone());
            pins.own.ports.extend((pin.purpose == purpose).then(|| pin.port.clone()));
        }
        pins
    }
}

/// Whether two pins, each of a proxy, have their port or their host port in common, but not both.
fn clashes((purpose, one): (&str, &Port), (other_purpose, other): (&str, &Port)) -> bool {
    let is_same_port = purpose == other_purpose && one.container_port == other.container_port;
    one.protocol == other.protocol && is_same_port != (one.host_port == other.host_port)
}

/// `served` are the ports that can be pinned. An error says what is wrong and what would be right.
pub(super) fn parse(text: &str, served: &[(u16, Protocol)]) -> Result<Vec<Port>, String> {
    let mut pins: Vec<Port> = Vec::new();
    for entry in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        let (port, host_port) = entry.split_once('=').unwrap_or(("", entry));
        let host_port = host_port.trim().parse().ok().filter(|it| *it != 0);
        let host_port =
            host_port.ok_or_else(|| format!("{entry:?} is not PORT=HOST_PORT, such as 80=8080"))?;
        let name = port.trim().to_lowercase();
        let is_meant = |(port, protocol): &&(u16, Protocol)| {
            [port.to_string(), format!("{port}/{}", protocol.as_str())].contains(&name)
        };
        let found = match name.is_empty() {
            true => served.first(),
            false => served
                .iter()
                .filter(is_meant)
                .min_by_key(|(_, protocol)| *protocol != Protocol::Tcp),
        };
        let &(port, protocol) =
            found.ok_or_else(|| format!("it has no port {name:?}; name one that it has"))?;
        let pin = published(port, protocol, host_port);
        if pins.iter().any(|other| clashes(("", &pin), ("", other))) {
            return Err(format!(
                "{entry:?} contradicts an earlier entry; give each port a host port of its own"
            ));
        }
        pins.push(pin);
    }
    Ok(pins)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::seeded;

    use super::*;

    const SERVED: [(u16, Protocol); 3] =
        [(80, Protocol::Tcp), (53, Protocol::Udp), (53, Protocol::Tcp)];

    #[test]
    fn a_port_is_tcp_unless_it_says_otherwise_and_the_first_if_none_is_named() {
        let read = |text| {
            let show = |it: &Port| {
                format!("{}/{}={}", it.container_port, it.protocol.as_str(), it.host_port)
            };
            parse(text, &SERVED).map(|pins| Vec::from_iter(pins.iter().map(show)).join(" "))
        };
        assert_eq!(read("8080").unwrap(), "80/tcp=8080");
        assert_eq!(read(" 53 = 1, 53/UDP=1,").unwrap(), "53/tcp=1 53/udp=1");
        for (text, cause) in [
            ("8080:80", "80=8080"),
            ("80=0", "80=8080"),
            ("81=1", "no port"),
            ("80=1,53=1", "contradicts"),
            ("1,2", "contradicts"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn what_is_accepted_pins_served_ports_to_host_ports_of_their_own(text in "((80|53|53/udp|x|)=?(1|2|99999|),?){0,5}") {
            let pins = parse(&text, &SERVED).unwrap_or_default();
            for pin in &pins {
                assert!(SERVED.contains(&(pin.container_port, pin.protocol)));
                assert!(pins.iter().all(|it| it == pin || (it.host_port, it.protocol) != (pin.host_port, pin.protocol)));
            }
        }
    }
}
