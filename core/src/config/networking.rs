//! The `networking` section.

use std::net::{Ipv4Addr, Ipv6Addr};

use rekind_plugin_api::message::Protocol;

use super::field::Field;
use super::ports::{self, HostPorts};
use super::subnets::{PODS, SERVICES};
use super::{IpFamily, Networking, ProxyMode, schema};

pub(super) fn read(section: &Field, host_ports: &mut HostPorts) -> Networking {
    let [family, address, port, pods, services, proxy_mode, no_cni, dns_search] =
        section.fields(schema::NETWORKING);
    // Dual stack takes any subnets, so a misspelt family causes no further faults.
    let fallback = if family.peek().is_empty() { IpFamily::Ipv4 } else { IpFamily::Dual };
    let family = family.keyword("invalid ipFamily").unwrap_or(fallback);

    let loopback = match family {
        IpFamily::Ipv6 => Ipv6Addr::LOCALHOST.into(),
        IpFamily::Ipv4 | IpFamily::Dual => Ipv4Addr::LOCALHOST.into(),
    };
    let given = address.text().and_then(|text| ports::address(&address, text, "apiServerAddress"));
    let api_address = given.unwrap_or(loopback);
    let api_port = ports::host_port(&port, "apiServerPort");
    host_ports.claim(&port, None, api_address, api_port, Protocol::Tcp);

    Networking {
        family,
        api_address,
        api_port,
        pod_subnets: PODS.read(&pods, family),
        service_subnets: SERVICES.read(&services, family),
        proxy_mode: proxy_mode.keyword("invalid kubeProxyMode").unwrap_or(ProxyMode::Iptables),
        default_cni: !no_cni.boolean().unwrap_or_default(),
        dns_search: dns_search
            .is_set()
            .then(|| dns_search.items().iter().filter_map(Field::text).map(Into::into).collect()),
    }
}
