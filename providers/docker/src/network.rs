//! Bridge networks.
//!
//! Docker gives a container the address that it asks for only on a network whose subnet was given
//! rather than chosen by Docker. It does not say which was the case, so ours carry a label.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use bollard::models::{
    self, ContainerSummary, Ipam, IpamConfig, NetworkConnectRequest, NetworkCreateRequest,
};
use ipnet::IpNet;
use rekind_plugin_api::message::{Connect, Network, NetworkSpec};
use rekind_plugin_api::support::{address, default_gateway, free_subnet};
use rekind_plugin_api::{Error, ErrorKind, Events, Result};

use crate::connection::Daemon;
use crate::error::{checked, translate};
use crate::settings::endpoint;

const GIVEN_SUBNET: &str = "io.rekind.given-subnet";
const MASQUERADE: &str = "com.docker.network.bridge.enable_ip_masquerade";
const ICC: &str = "com.docker.network.bridge.enable_icc";
const MTU: &str = "com.docker.network.driver.mtu";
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
                Some(network) => {
                    let users = self.containers_with("network", &spec.name).await?;
                    if !(users.is_empty() && is_kind_s(network)) {
                        return Ok(describe(network, &users, events));
                    }
                    match self.remake(network, events).await {
                        // A container has joined it since.
                        Err(error) if error.message.contains("active endpoints") => Ok(()),
                        remade => remade,
                    }
                }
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
            let config =
                |it: IpNet| IpamConfig { subnet: Some(it.to_string()), ..Default::default() };
            let pools = [ipv4].into_iter().chain(ipv6).map(config).collect();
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
        let name = format!("{}-scout-{:x}", checked(name)?, RandomState::new().hash_one(name));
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

    /// Makes kind's network again as it was, but with its subnets given.
    async fn remake(&self, network: &models::Network, events: &Events) -> Result<()> {
        let models::Network { id, name, enable_ipv6, options, .. } = network.clone();
        let pools = subnets(network).map(|(_, pool)| pool.clone()).collect();
        // By its ID, so as not to remove a successor that someone else has made.
        self.remove_network(&id.unwrap_or_default()).await?;
        let (name, options) = (name.unwrap_or_default(), options.unwrap_or_default());
        self.create_network(&name, pools, enable_ipv6 == Some(true), options).await?;
        events.quirk("network-remade", format!("{name} was unused and refused fixed addresses"));
        Ok(())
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

fn describe(network: &models::Network, users: &[ContainerSummary], events: &Events) -> Network {
    let name = network.name.as_deref().unwrap_or_default();
    let mut used = BTreeSet::new();
    for (subnet, pool) in subnets(network) {
        used.extend(pool.gateway.as_deref().and_then(address).or(default_gateway(subnet)));
    }
    let places =
        users.iter().filter_map(|it| it.network_settings.as_ref()?.networks.as_ref()?.get(name));
    for place in places {
        // A stopped container holds no address, but needs the one that it asked for.
        let asked = place.ipam_config.iter().flat_map(|it| [&it.ipv4_address, &it.ipv6_address]);
        let all = [&place.ip_address, &place.global_ipv6_address].into_iter().chain(asked);
        used.extend(all.filter_map(|text| address::<std::net::IpAddr>(text.as_ref()?)));
    }
    let fixed_addresses = has_given_subnet(network);
    if !fixed_addresses {
        events.quirk("no-fixed-addresses", format!("Docker chose the subnet of {name} itself"));
    }
    Network {
        subnets: subnets(network).map(|(subnet, _)| subnet.to_string()).collect(),
        used_addresses: used.into_iter().collect(),
        fixed_addresses,
    }
}

fn has_given_subnet(network: &models::Network) -> bool {
    let labelled = network.labels.as_ref().is_some_and(|labels| labels.contains_key(GIVEN_SUBNET));
    // A subnet that Docker chose always shows a gateway, and never a range.
    let plainly_given = |pool: &IpamConfig| {
        let blank = |text: &Option<String>| text.as_deref().is_none_or(str::is_empty);
        blank(&pool.gateway) || !blank(&pool.ip_range)
    };
    labelled || subnets(network).any(|(it, pool)| it.addr().is_ipv4() && plainly_given(pool))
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
        && !has_given_subnet(network)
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
