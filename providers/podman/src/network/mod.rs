//! Bridge networks.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hyper::Method;
use podman_api::models::{PerNetworkOptions, Subnet};
use podman_api::opts::{ContainerListFilter, NetworkCreateOpts};
use rekind_plugin_api::message::{Attachment, Connect, Network, NetworkSpec};
use rekind_plugin_api::support::address;
use rekind_plugin_api::{Error, ErrorKind, Events, Result};
use serde::Deserialize;
use serde_json::json;

use crate::connection::{Api, escape};
use crate::container;
use crate::host::Uplink;

const DEFAULT_MTU: u32 = 1500;
/// The kernel takes IPv6 off an interface whose MTU is lower.
const MIN_IPV6_MTU: u32 = 1280;

/// How Podman's network backends say that a subnet is taken.
const OVERLAPS: [&str; 3] = [
    "already used on the host or by another config",
    "being used by a network interface",
    "already being used by a cni configuration",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Inspected {
    id: String,
    #[serde(rename = "IPAM")]
    ipam: Ipam,
    options: BTreeMap<String, String>,
    containers: BTreeMap<String, Member>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Ipam {
    config: Vec<Range>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Range {
    subnet: String,
    gateway: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Member {
    #[serde(rename = "IPv4Address")]
    ipv4: String,
    #[serde(rename = "IPv6Address")]
    ipv6: String,
}

pub(crate) async fn ensure(
    api: &Api,
    spec: &NetworkSpec,
    uplink: Uplink,
    events: &Events,
) -> Result<Network> {
    match inspect(api, &spec.name).await {
        Ok(found) if uplink.ipv6 || !found.has_ipv6() => return Ok(found.describe()),
        Ok(found) => {
            discard(api, &spec.name, &found.id).await?;
            events.quirk("network-replaced", "the network had IPv6, which is switched off");
        }
        Err(error) if error.kind == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    create(api, spec, uplink, events).await?;
    Ok(inspect(api, &spec.name).await?.describe())
}

/// Succeeds too if another caller makes the network first.
async fn create(api: &Api, spec: &NetworkSpec, uplink: Uplink, events: &Events) -> Result<()> {
    let mtu = choose_mtu(api, uplink, events).await;
    if spec.ipv6_subnets.is_empty() {
        return create_with(api, spec, None, mtu).await;
    }
    if !uplink.ipv6 {
        events.quirk("no-ipv6", "IPv6 is switched off, so the network has only IPv4");
        return create_with(api, spec, None, mtu).await;
    }
    for subnet in &spec.ipv6_subnets {
        match create_with(api, spec, Some(subnet), mtu).await {
            Err(error)
                if spec.ipv4_subnet.as_ref().is_some_and(|it| error.message.contains(it)) =>
            {
                return Err(error);
            }
            Err(error) if OVERLAPS.iter().any(|phrase| error.message.contains(phrase)) => {}
            Err(error) if error.message.contains("is ipv6 enabled in the kernel") => {
                events.quirk("no-ipv6", "Podman refused IPv6, so the network has only IPv4");
                return create_with(api, spec, None, mtu).await;
            }
            outcome => return outcome,
        }
    }
    // What it overlapped with may be this very network.
    inspect(api, &spec.name).await.map(drop).map_err(|_| {
        let (name, subnets) = (&spec.name, spec.ipv6_subnets.join(", "));
        Error::other(format!("every IPv6 subnet for the network {name} is taken: {subnets}"))
            .with_hint(format!("make it on a free one: `podman network create --ipv6 {name}`"))
    })
}

async fn create_with(
    api: &Api,
    spec: &NetworkSpec,
    ipv6: Option<&str>,
    mtu: Option<u32>,
) -> Result<()> {
    let subnet =
        |cidr: &str| Subnet { subnet: Some(cidr.into()), gateway: None, lease_range: None };
    let options = NetworkCreateOpts::builder()
        .name(&spec.name)
        .driver("bridge")
        // The API, unlike the command line, leaves it off. Nodes find registries by name.
        .dns_enabled(true)
        // With this, Podman adds a free IPv4 subnet if none is given.
        .ipv6_enabled(ipv6.is_some())
        .subnets(spec.ipv4_subnet.as_deref().into_iter().chain(ipv6).map(subnet))
        .options(mtu.map(|mtu| ("mtu", mtu.to_string())))
        .build();
    match Api::call(api.client.networks().create(&options)).await {
        Err(error) if error.kind != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Packets that are too large for the way out can vanish, which stalls pulls inside nodes.
async fn choose_mtu(api: &Api, uplink: Uplink, events: &Events) -> Option<u32> {
    let default = inspect(api, "podman").await.ok();
    let configured = default.and_then(|network| network.options.get("mtu")?.parse().ok());
    let (mtu, origin) = match configured {
        Some(mtu) => (mtu, "Podman's default network"),
        None => (uplink.mtu.filter(|mtu| *mtu < DEFAULT_MTU)?, "the default route"),
    };
    let mtu = mtu.max(MIN_IPV6_MTU);
    events.quirk("network-mtu", format!("the network's MTU is {mtu}, to suit {origin}"));
    Some(mtu)
}

/// Removes a network whose IPv6 cannot work, unless a container has it.
async fn discard(api: &Api, name: &str, id: &str) -> Result<()> {
    let users = container::matching(api, ContainerListFilter::Network(name.into())).await?;
    if !users.is_empty() {
        let message = format!("the network {name} has IPv6, which is switched off");
        return Err(Error::new(ErrorKind::Invalid, message).with_hint(format!(
            "remove the containers that `podman ps --all --filter network={name}` lists, or run \
             `sudo sysctl net.ipv6.conf.all.disable_ipv6=0`"
        )));
    }
    // By ID, so as to spare a replacement that another caller has just made. Given an ID, Podman
    // does not look for containers by itself.
    match remove(api, id).await {
        Err(error) if error.kind != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Before Podman 5, only the Docker-compatible API lists a network's containers, and podman-api
/// does not speak it.
async fn inspect(api: &Api, name: &str) -> Result<Inspected> {
    api.http.compat(Method::GET, format!("networks/{}", escape(name))).read().await
}

/// `places` are those that the container has.
pub(crate) async fn connect(api: &Api, connect: &Connect, places: &[Attachment]) -> Result<()> {
    let Connect { container, attachment, .. } = connect;
    let network = escape(&attachment.network);
    match places.iter().find(|it| it.network == attachment.network) {
        Some(place) if place.satisfies(attachment) => return Ok(()),
        // No address can be changed in place.
        Some(_) => {
            let leave =
                podman_api::opts::NetworkDisconnectOpts::builder().container(container).build();
            Api::call(api.client.networks().get(&*network).disconnect_container(&leave)).await?;
        }
        None => {}
    }
    // podman-api sends each address as a list of bytes, which Podman cannot read.
    let mut body = json!(options(attachment));
    body["container"] = json!(container);
    api.http
        .libpod(Method::POST, format!("networks/{network}/connect"))
        .json(&body)
        .send()
        .await
        .map(drop)
}

/// How a container asks for its addresses.
pub(crate) fn options(attachment: &Attachment) -> PerNetworkOptions {
    let fixed = [attachment.ipv4.map(IpAddr::V4), attachment.ipv6.map(IpAddr::V6)];
    PerNetworkOptions {
        static_ips: Some(fixed.iter().flatten().map(IpAddr::to_string).collect()),
        aliases: None,
        interface_name: None,
        static_mac: None,
    }
}

pub(crate) async fn remove(api: &Api, name: &str) -> Result<()> {
    Api::call(api.client.networks().get(escape(name)).delete()).await.map(drop)
}

impl Inspected {
    fn has_ipv6(&self) -> bool {
        self.ipam.config.iter().any(|range| range.subnet.contains(':'))
    }

    fn describe(&self) -> Network {
        let gateways = self.ipam.config.iter().map(|range| &range.gateway);
        let members = self.containers.values().flat_map(|member| [&member.ipv4, &member.ipv6]);
        Network {
            subnets: self.ipam.config.iter().map(|range| range.subnet.clone()).collect(),
            used_addresses: gateways.chain(members).filter_map(|text| address(text)).collect(),
            fixed_addresses: true,
        }
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests;
