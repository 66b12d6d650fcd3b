//! What must be in place before any container: a fit engine, the images and the network.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use rekind_plugin_api::message::{Attachment, EngineInfo, Image, Location, Network};
use tracing::instrument;

use super::logins::Logins;
use crate::doctor::{self, Machine, Stage, shadowed_route};
use crate::engine::Engine;
use crate::host::snapshots;
use crate::model::{Config, IpFamily, addresses};
use crate::plan::{containers, registry};
use crate::util::env::variable;
use crate::{Error, Reporter, Result, Step};

/// By the config's name for each: the engine's name, and the image.
pub(crate) type Images = BTreeMap<String, (String, Image)>;

/// What a config's containers need, beyond what it says itself.
pub(crate) struct Needs {
    pub network: String,
    /// The network's, if it has to be made and the config asks for none.
    pub subnet: Option<Ipv4Net>,
    pub registry: bool,
    /// Whether the machine is checked.
    pub checks: bool,
}

pub(crate) struct Prerequisites {
    pub info: EngineInfo,
    /// The engine's machine, if it is this one.
    pub machine: Machine,
    pub images: Images,
    pub network_name: String,
    pub network: Network,
    pub subnets: Vec<IpNet>,
    pub logins: Logins,
}

impl Prerequisites {
    pub(crate) async fn ensure(engine: &Engine, config: &Config, needs: Needs) -> Result<Self> {
        let (reporter, name) = (engine.reporter(), needs.network);
        let (info, machine) = check_engine(engine, config, needs.checks).await?;
        let logins = Logins::of(engine, config).await?;
        let (images, network) = tokio::try_join!(
            ensure_images(engine, config, needs.registry),
            ensure_network(engine, config, &name, needs.subnet)
        )?;
        let subnets = addresses::subnets(&network);
        if let Some((route, interface)) = shadowed_route(&machine, &subnets, info.rootless) {
            reporter.warn(
                format!("network {name:?} has the addresses of {route} on {interface}, which nodes therefore cannot reach"),
                "to reach them, make the cluster with another --subnet",
            );
        }
        check_architectures(&info, &images, reporter);
        Ok(Self { info, machine, images, network_name: name, network, subnets, logins })
    }

    /// `creation` is the value of the label that marks the containers.
    pub(crate) fn host<'a>(&'a self, creation: &'a str) -> crate::plan::Host<'a> {
        crate::plan::Host {
            engine: &self.info,
            network: &self.network_name,
            subnets: &self.subnets,
            images: &self.images,
            variable: &variable,
            creation,
        }
    }

    /// Those that containers have, whether or not they run.
    pub(crate) async fn taken_addresses(&self, engine: &Engine) -> Result<BTreeSet<IpAddr>> {
        let mut taken = engine.reserved_addresses().await?;
        taken.extend(&self.network.used_addresses);
        Ok(taken)
    }

    /// Places for `count` containers. The first gets the `former` addresses if they are free.
    pub(crate) async fn allocate(
        &self,
        engine: &Engine,
        count: usize,
        former: &[IpAddr],
    ) -> Result<Vec<Attachment>> {
        let (name, subnets) = (&self.network_name, &self.subnets);
        if !self.network.fixed_addresses {
            return Ok(vec![addresses::attachment(name, &[]); count]);
        }
        let mut taken = self.taken_addresses(engine).await?;
        let is_free = !former.is_empty() && former.iter().all(|it| !taken.contains(it));
        taken.extend(snapshots::reserved_addresses(engine.name()));
        taken.retain(|it| !is_free || !former.contains(it));
        let mut places = Vec::from_iter(
            addresses::claim(name, subnets, &taken, former).ok().filter(|_| is_free),
        );
        taken.extend(places.iter().flat_map(addresses::of));
        places.extend(addresses::allocate(name, subnets, &taken, count - places.len())?);
        Ok(places)
    }

    /// The checks that need a node to look from.
    #[instrument(name = "checks in a node", skip_all)]
    pub(crate) async fn check_from_node(&self, engine: &Engine, config: &Config) -> Result<()> {
        let Some(node) = config.nodes.first() else { return Ok(()) };
        // If the node is gone, the bring-up has more to say about it.
        let inside = Machine::around(engine, &node.name).await.unwrap_or_default();
        let machine = self.machine.clone().with(inside);
        doctor::preflight(Stage::InFirstNode, &self.info, &machine, config, engine.reporter())
    }
}

#[instrument(name = "checks", skip_all)]
pub(crate) async fn check_engine(
    engine: &Engine,
    config: &Config,
    checks: bool,
) -> Result<(EngineInfo, Machine)> {
    let (info, here) = tokio::join!(engine.info(), Machine::here());
    let info = info?.clone();
    let machine = doctor::on_engines_side(&info, here);
    engine.admit(config).await?;
    check_devices(config, &info)?;
    if checks {
        doctor::preflight(Stage::BeforeAnything, &info, &machine, config, engine.reporter())?;
    }
    Ok((info, machine))
}

fn check_devices(config: &Config, info: &EngineInfo) -> Result<()> {
    let is_missing = |path: &&String| path.starts_with('/') && !std::path::Path::new(path).exists();
    if let Some(path) = config.nodes.iter().flat_map(|it| &it.resources.devices).find(is_missing)
        && info.location == Location::Local
    {
        return Err(Error::new(format!("there is no device {path}"))
            .with_hint("check its path, and that its driver is loaded"));
    }
    Ok(())
}

/// Pulls are shown, and so made, one after another: they would only share the line.
#[instrument(name = "images", skip_all)]
async fn ensure_images(engine: &Engine, config: &Config, with_registry: bool) -> Result<Images> {
    let nodes: BTreeSet<_> = config.nodes.iter().map(|node| &*node.image).collect();
    let nodes = nodes.into_iter().map(|image| (image, Step::EnsureImage(image.into())));
    let envoy = containers::load_balancer_image(config)
        .map(|image| (image, Step::Other(format!("Ensuring load balancer image ({image})"))));
    let registry = registry::image(config).filter(|_| with_registry);
    let registry = registry.map(|it| (it, Step::Other(format!("Ensuring registry image ({it})"))));
    let mut images = BTreeMap::new();
    for (image, step) in nodes.chain(envoy).chain(registry) {
        images.insert(
            image.to_owned(),
            engine.reporter().step(step, engine.ensure_image(image)).await?,
        );
    }
    Ok(images)
}

#[instrument(name = "network", skip_all)]
async fn ensure_network(
    engine: &Engine,
    config: &Config,
    name: &str,
    former: Option<Ipv4Net>,
) -> Result<Network> {
    let asked = config.settings.subnet;
    let mut network = engine.ensure_network(name, asked.or(former)).await;
    // On another machine, a snapshot's subnet may be in use.
    if network.is_err() && asked.is_none() && former.is_some() {
        network = engine.ensure_network(name, None).await;
    }
    let network = network.map_err(|error| match asked {
        Some(_) => error.with_hint("choose a subnet that no other network or route overlaps"),
        None => error,
    })?;
    if let Some(asked) = asked.filter(|it| !addresses::subnets(&network).contains(&IpNet::V4(*it)))
    {
        return Err(Error::new(format!(
            "network {name:?} has {}, not {asked}",
            network.subnets.join(" and ")
        ))
        .with_hint("remove that network, or name another"));
    }
    let has_ipv6 = network.subnets.iter().any(|subnet| subnet.contains(':'));
    if config.networking.family != IpFamily::Ipv4 && !has_ipv6 {
        return Err(Error::new(format!("the cluster needs IPv6, and network {name:?} has none"))
                .with_hint("switch IPv6 on where the engine runs and remove that network, or use ipFamily: ipv4"));
    }
    if !network.fixed_addresses {
        engine.reporter().warn(
                format!("network {name:?} gives no fixed addresses, so the cluster can have no snapshot, and needs `start cluster` after a reboot"),
                "to get them, restart the engine or remove the containers on that network, and make the cluster anew",
            );
    }
    Ok(network)
}

fn check_architectures(
    engine: &EngineInfo,
    images: &BTreeMap<String, (String, Image)>,
    reporter: &Reporter,
) {
    for (name, (_, image)) in images {
        let (built, runs) = (&image.architecture, &engine.architecture);
        if built != runs && !built.is_empty() && !runs.is_empty() {
            let message = format!(
                "{name} is for {built} and the engine runs on {runs}: under emulation nodes rarely work"
            );
            reporter.warn(message, "remove that image, or name one for this processor");
        }
    }
}
