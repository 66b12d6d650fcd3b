//! Bridge networks.
//!
//! Before 29.0.4, Docker gives a container the address that it asks for only on a network whose subnet
//! was given rather than chosen by Docker. It does not say which was the case, so ours carry a label.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use bollard::models::{
    self, ContainerCreateBody, ContainerSummary, Ipam, IpamConfig, NetworkConnectRequest,
    NetworkCreateRequest,
};
use bollard::query_parameters::CreateContainerOptions;
use ipnet::IpNet;
use rekind_plugin_api::message::{Attachment, Connect, Network, NetworkSpec};
use rekind_plugin_api::support::{address, default_gateway, free_subnet};
use rekind_plugin_api::{Error, ErrorKind, Events, Result};

use crate::connection::Daemon;
use crate::error::{checked, translate};
use crate::settings::endpoint;

const GIVEN_SUBNET: &str = "io.rekind.given-subnet";
const MASQUERADE: &str = "com.docker.network.bridge.enable_ip_masquerade";
const ICC: &str = "com.docker.network.bridge.enable_icc";
const MTU: &str = "com.docker.network.driver.mtu";
/// The first release that takes a fixed address on any subnet.
const ANY_SUBNET: [u32; 3] = [29, 0, 4];
/// Each attempt but the last is lost to another program that is making a network.
const ATTEMPTS: u32 = 8;

impl Daemon {
    pub(crate) async fn ensure_network(
        &self,
        spec: &NetworkSpec,
        events: &Events,
    ) -> Result<Network> {
        let _turn = self.making_network.lock().await;
        let mut failure = Error::other(format!("the network {} keeps changing", spec.name));
        for attempt in 0..ATTEMPTS {
            let all = self.api.list_networks(None).await.map_err(translate)?;
            let made = match self.only_one(&spec.name, &all).await {
                None => self.make(spec, &all, events).await,
                Some(network) => match self.adopt(network, events).await {
                    Ok(Some(network)) => return Ok(network),
                    remade => remade.map(drop),
                },
            };
            match made {
                Err(error) if is_race(&error) => {
                    failure = error;
                    tokio::time::sleep(Duration::from_millis(50) * attempt).await;
                }
                made => made?,
            }
        }
        Err(failure)
    }

    pub(crate) async fn connect_network(&self, connect: Connect) -> Result<()> {
        let Connect { container, attachment, .. } = connect;
        let name = checked(&attachment.network)?;
        // For a stopped container, Docker would take any name.
        self.api.inspect_network(name, None).await.map_err(translate)?;
        let places = self.inspect_container(&container).await?.networks;
        match places.iter().find(|it| it.network == name) {
            Some(place) if place.satisfies(&attachment) => return Ok(()),
            // No address can be changed in place.
            Some(_) => {
                let leave =
                    models::NetworkDisconnectRequest { container: container.clone(), force: None };
                self.api.disconnect_network(name, leave).await.map_err(translate)?;
            }
            None => {}
        }
        let request =
            NetworkConnectRequest { container, endpoint_config: Some(endpoint(&attachment)) };
        self.api.connect_network(name, request).await.map_err(translate)
    }

    pub(crate) async fn remove_network(&self, name: &str) -> Result<()> {
        self.api.remove_network(checked(name)?).await.map_err(translate)
    }

    /// Describes a network that exists. `None` if it fell short, and has been made anew.
    async fn adopt(&self, network: &models::Network, events: &Events) -> Result<Option<Network>> {
        let name = network.name.as_deref().unwrap_or_default();
        let (users, machine) =
            tokio::try_join!(self.containers_with("network", name), self.machine())?;
        let fixed_addresses = has_given_subnet(network)
            || machine.is_at_least(ANY_SUBNET)
            || self.takes_fixed_addresses(network).await;
        let flaw = match fixed_addresses {
            true => hides_gateway(network).then_some("showed no gateway"),
            false => is_kind_s(network).then_some("refused fixed addresses"),
        };
        // Docker Desktop's own Kubernetes is on the network `kind`, and listings hide its containers.
        // Stopped, they would not keep the network from being removed, and could never start again.
        if let Some(flaw) = flaw.filter(|_| users.is_empty() && !machine.desktop) {
            match self.remake(network).await {
                Err(error) if error.message.contains("active endpoints") => {}
                remade => {
                    remade?;
                    events.quirk("network-remade", format!("{name} was unused and {flaw}"));
                    return Ok(None);
                }
            }
        }
        if !fixed_addresses {
            events.quirk("no-fixed-addresses", format!("Docker chose the subnet of {name} itself"));
        }
        Ok(Some(describe(network, &users, fixed_addresses)))
    }

    /// An older daemon forgets who chose a subnet when it restarts, and only a trial shows that.
    async fn takes_fixed_addresses(&self, network: &models::Network) -> bool {
        let name = network.name.clone().unwrap_or_default();
        let mut place = Attachment::default();
        for (subnet, _) in subnets(network) {
            match subnet {
                IpNet::V4(subnet) => place.ipv4 = subnet.hosts().nth(1),
                IpNet::V6(subnet) => place.ipv6 = subnet.hosts().nth(2),
            }
        }
        let (api, container) = (self.api.clone(), passing_name(&name, "trial"));
        // On a task of its own, so that a cancelled call does not leave the container behind.
        let trial = tokio::spawn(async move {
            let options =
                CreateContainerOptions { name: Some(container.clone()), ..Default::default() };
            // It is never started, and so needs no image and takes no address.
            let body = ContainerCreateBody { cmd: Some(vec!["none".into()]), ..Default::default() };
            api.create_container(Some(options), body).await?;
            let request = NetworkConnectRequest {
                container: container.clone(),
                endpoint_config: Some(endpoint(&place)),
            };
            let connected = api.connect_network(&name, request).await;
            api.remove_container(&container, None).await.and(connected)
        });
        matches!(trial.await, Ok(Ok(())))
    }

    /// The network called `name`. Before Docker 25 a race can leave several, none of which can
    /// then be used by name, so all but the oldest are removed.
    async fn only_one<'a>(
        &self,
        name: &str,
        all: &'a [models::Network],
    ) -> Option<&'a models::Network> {
        let mut twins: Vec<_> = all.iter().filter(|it| it.name.as_deref() == Some(name)).collect();
        twins.sort_by_key(|network| (&network.created, &network.id));
        for id in twins.iter().skip(1).filter_map(|twin| twin.id.as_ref()) {
            // Docker refuses if it is in use, and the other side of the race may be quicker.
            let _ = self.remove_network(id).await;
        }
        twins.first().copied()
    }

    async fn make(
        &self,
        spec: &NetworkSpec,
        all: &[models::Network],
        events: &Events,
    ) -> Result<()> {
        let taken: Vec<_> = all.iter().flat_map(subnets).map(|(subnet, _)| subnet).collect();
        let ipv6 = free_subnet(&spec.ipv6_subnets, &taken)?;
        // The daemon's `default-network-opts` may cut containers off from outside, or from each other.
        let mut options = HashMap::from([MASQUERADE, ICC].map(|key| (key.into(), "true".into())));
        // The daemon's own MTU setting covers only its default network.
        let default = all.iter().find(|network| network.name.as_deref() == Some("bridge"));
        if let Some(mtu) = default.and_then(|it| option(it, MTU)?.parse::<u32>().ok()) {
            options.insert(MTU.into(), mtu.to_string());
            if mtu != 1500 {
                events.quirk(
                    "mtu",
                    format!("the network's MTU is {mtu}, as on Docker's default one"),
                );
            }
        }
        let ipv4 = match &spec.ipv4_subnet {
            Some(given) => free_subnet(std::slice::from_ref(given), &taken)?,
            None => None,
        };
        let ipv4 = if let Some(given) = ipv4 { given } else { self.scout(&spec.name).await? };
        let create = |ipv6: Option<IpNet>| {
            let pools = [ipv4].into_iter().chain(ipv6).map(|it| pool(it, None)).collect();
            self.create_network(&spec.name, pools, ipv6.is_some(), options.clone())
        };
        match create(ipv6).await {
            Err(error) if ipv6.is_some() && lacks_ipv6(&error) => {
                events.quirk("no-ipv6", format!("the network has only IPv4: {error}"));
                create(None).await
            }
            created => created,
        }
    }

    /// A free IPv4 subnet. Only the daemon knows its address pools and its machine's routes, so it
    /// is asked to choose one, for a network that is removed again.
    async fn scout(&self, name: &str) -> Result<IpNet> {
        let name = passing_name(checked(name)?, "scout");
        let api = self.api.clone();
        // On a task of its own, so that a cancelled call does not leave the network behind.
        let scout = tokio::spawn(async move {
            let request = NetworkCreateRequest { name: name.clone(), ..Default::default() };
            api.create_network(request).await?;
            let network = api.inspect_network(&name, None).await;
            api.remove_network(&name).await.and(network)
        });
        let network = scout.await.map_err(|error| Error::other(error.to_string()))?;
        let network = network.map_err(|fault| {
            translate(fault).with_hint("if Docker has run out of subnets, remove unused networks")
        })?;
        let pools = network.ipam.and_then(|ipam| ipam.config).into_iter().flatten();
        let mut chosen = pools.filter_map(|pool| pool.subnet?.parse::<IpNet>().ok());
        chosen
            .find(|it| it.addr().is_ipv4())
            .ok_or_else(|| Error::other("Docker chose no IPv4 subnet"))
    }

    /// Makes a network again as it was, but with its subnets and gateways given.
    async fn remake(&self, network: &models::Network) -> Result<()> {
        let models::Network { id, name, enable_ipv6, options, .. } = network.clone();
        let pools = subnets(network).map(|(subnet, old)| pool(subnet, gateway(old))).collect();
        // By its ID, so as not to remove a successor that someone else has made.
        self.remove_network(&id.unwrap_or_default()).await?;
        let (name, options) = (name.unwrap_or_default(), options.unwrap_or_default());
        self.create_network(&name, pools, enable_ipv6 == Some(true), options).await
    }

    async fn create_network(
        &self,
        name: &str,
        pools: Vec<IpamConfig>,
        ipv6: bool,
        options: HashMap<String, String>,
    ) -> Result<()> {
        let request = NetworkCreateRequest {
            name: name.into(),
            driver: Some("bridge".into()),
            ipam: Some(Ipam { config: Some(pools), ..Ipam::default() }),
            enable_ipv6: Some(ipv6),
            options: Some(options),
            labels: Some(HashMap::from([(GIVEN_SUBNET.into(), "true".into())])),
            ..Default::default()
        };
        self.api.create_network(request).await.map(drop).map_err(translate)
    }
}

/// A name for something that is removed again at once.
fn passing_name(network: &str, purpose: &str) -> String {
    format!("{network}-{purpose}-{:x}", RandomState::new().hash_one(network))
}

/// Up to release 28, Docker shows only a gateway that was given, and scripts read it.
fn pool(subnet: IpNet, gateway: Option<IpAddr>) -> IpamConfig {
    let gateway = gateway.or(default_gateway(subnet)).map(|it| it.to_string());
    IpamConfig { subnet: Some(subnet.to_string()), gateway, ..Default::default() }
}

fn gateway(pool: &IpamConfig) -> Option<IpAddr> {
    address(pool.gateway.as_ref()?)
}

fn describe(
    network: &models::Network,
    users: &[ContainerSummary],
    fixed_addresses: bool,
) -> Network {
    let name = network.name.as_deref().unwrap_or_default();
    let mut used = BTreeSet::new();
    for (subnet, pool) in subnets(network) {
        used.extend(gateway(pool).or(default_gateway(subnet)));
    }
    let places =
        users.iter().filter_map(|it| it.network_settings.as_ref()?.networks.as_ref()?.get(name));
    for place in places {
        // A stopped container holds no address, but needs the one that it asked for.
        let asked = place.ipam_config.iter().flat_map(|it| [&it.ipv4_address, &it.ipv6_address]);
        let all = [&place.ip_address, &place.global_ipv6_address].into_iter().chain(asked);
        used.extend(all.filter_map(|text| address::<IpAddr>(text.as_ref()?)));
    }
    Network {
        subnets: subnets(network).map(|(subnet, _)| subnet.to_string()).collect(),
        used_addresses: used.into_iter().collect(),
        fixed_addresses,
    }
}

fn is_ours(network: &models::Network) -> bool {
    network.labels.as_ref().is_some_and(|labels| labels.contains_key(GIVEN_SUBNET))
}

fn has_given_subnet(network: &models::Network) -> bool {
    // A subnet that Docker chose always shows a gateway, and never a range.
    let plainly_given = |pool: &IpamConfig| {
        gateway(pool).is_none() || pool.ip_range.as_ref().is_some_and(|it| !it.is_empty())
    };
    is_ours(network)
        || subnets(network).any(|(it, pool)| it.addr().is_ipv4() && plainly_given(pool))
}

fn hides_gateway(network: &models::Network) -> bool {
    is_ours(network) && subnets(network).any(|(_, pool)| gateway(pool).is_none())
}

/// Whether this looks like a network that kind made. One that the user made is never touched.
fn is_kind_s(network: &models::Network) -> bool {
    let options = network.options.iter().flatten();
    network.driver.as_deref() == Some("bridge")
        && network.labels.as_ref().is_none_or(HashMap::is_empty)
        && option(network, MASQUERADE) == Some("true")
        && options
            .into_iter()
            .all(|(key, _)| key == MASQUERADE || key == MTU || key.contains(".enable_ipv"))
        && network.internal != Some(true)
}

fn subnets(network: &models::Network) -> impl Iterator<Item = (IpNet, &IpamConfig)> {
    let pools = network.ipam.iter().flat_map(|ipam| ipam.config.iter().flatten());
    pools.filter_map(|pool| Some((pool.subnet.as_ref()?.parse().ok()?, pool)))
}

fn option<'a>(network: &'a models::Network, key: &str) -> Option<&'a str> {
    network.options.as_ref()?.get(key).map(String::as_str)
}

fn is_race(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::AlreadyExists | ErrorKind::NotFound)
        || ["overlaps", "overlapping"].iter().any(|word| error.message.contains(word))
}

fn lacks_ipv6(error: &Error) -> bool {
    let message = error.message.to_lowercase();
    !is_race(error) && (message.contains("ipv6") || message.contains("ip6tables"))
}
