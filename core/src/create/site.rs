//! What must be in place before any container: a fit engine, the images and the network.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use rekind_plugin_api::message::{EngineInfo, Image, Location, Network, Protocol, capability};
use tracing::instrument;

use super::{Creation, Origin};
use crate::config::IpFamily;
use crate::doctor::{self, Machine, Stage};
use crate::error::Context;
use crate::host::variable;
use crate::host_ports::HostPorts;
use crate::plan::{addresses, containers};
use crate::{Error, Result, Step, registry};

impl Creation<'_> {
    pub(super) async fn network_name(&self) -> Result<String> {
        match self.origin {
            Origin::Cluster(cluster) => return cluster.network().await,
            Origin::Snapshot(snapshot) => return Ok(snapshot.network().into()),
            Origin::Nothing => {}
        }
        let variable_name =
            format!("KIND_EXPERIMENTAL_{}_NETWORK", self.engine.name().to_uppercase());
        let Some(name) = variable(&variable_name) else {
            let own = self.config.settings.subnet.map(addresses::subnet_network);
            return Ok(own.unwrap_or(addresses::DEFAULT_NETWORK.into()));
        };
        self.engine.reporter().note(format!("Using network {name:?} due to {variable_name}"));
        Ok(name)
    }

    /// Facts about the engine and its machine, if they can run the cluster.
    #[instrument(name = "checks", skip_all)]
    pub(super) async fn checked_engine(&self) -> Result<(&EngineInfo, Machine)> {
        let (info, here) = tokio::join!(self.engine.info(), Machine::here());
        let (info, host) = info.map(|info| (info, doctor::on_engines_side(info, here)))?;
        self.check_provider(info)?;
        self.check(Stage::BeforeAnything, info, &host).map(|()| (info, host))
    }

    /// An older provider would pass over what it does not know.
    fn check_provider(&self, info: &EngineInfo) -> Result<()> {
        let resources = || self.config.nodes.iter().map(|node| &node.resources);
        let needs = [
            (capability::LIMITS, resources().any(|it| it.controllers().next().is_some())),
            (capability::DEVICES, resources().any(|it| !it.devices.is_empty())),
            (capability::SUBNET, self.config.settings.subnet.is_some()),
        ];
        if let Some((lacking, _)) =
            needs.iter().find(|(name, needed)| *needed && !self.engine.can(name))
        {
            return Err(Error::new(format!(
                "provider {} lacks the capability {lacking:?}",
                self.engine.name()
            ))
            .with_hint("leave that setting out, or use another provider"));
        }
        let is_missing =
            |path: &&String| path.starts_with('/') && !std::path::Path::new(path).exists();
        if let Some(path) = resources().flat_map(|it| &it.devices).find(is_missing)
            && info.location == Location::Local
        {
            return Err(Error::new(format!("there is no device {path}"))
                .with_hint("check its path, and that its driver is loaded"));
        }
        Ok(())
    }

    /// Finds a busy port before a node is made for nothing.
    pub(super) fn check_own_ports(&self, ports: &HostPorts) -> Result<()> {
        if let Some(address) = registry::address(self.config) {
            ports.check(address, Protocol::Tcp).context("the registry cannot have its port")?;
        }
        self.config.settings.ports.iter().try_for_each(|forward| forward.check_is_free(ports))
    }

    #[instrument(name = "checks in a node", skip_all)]
    pub(super) async fn check_from_node(&self, host: &Machine) -> Result<()> {
        let Some(node) = self.config.nodes.first() else { return Ok(()) };
        // If the node is gone, the bring-up has more to say about it.
        let inside = Machine::around(self.engine, &node.name).await.unwrap_or_default();
        self.check(Stage::InFirstNode, self.engine.info().await?, &host.clone().with(inside))
    }

    fn check(&self, stage: Stage, info: &EngineInfo, machine: &Machine) -> Result<()> {
        if self.options.skip_checks {
            return Ok(());
        }
        doctor::preflight(stage, info, machine, self.config, self.engine.reporter())
    }

    /// Pulls are shown, and so made, one after another: they would only share the line.
    #[instrument(name = "images", skip_all)]
    pub(super) async fn ensure_images(&self) -> Result<BTreeMap<String, (String, Image)>> {
        let nodes: BTreeSet<_> = self.config.nodes.iter().map(|node| &*node.image).collect();
        let node_images = nodes.into_iter().map(|image| (image, Step::EnsureImage(image.into())));
        let envoy = containers::load_balancer_image(self.config)
            .map(|image| (image, Step::Other(format!("Ensuring load balancer image ({image})"))));
        let registry =
            registry::image(self.config).filter(|_| !matches!(self.origin, Origin::Cluster(_)));
        let registry =
            registry.map(|it| (it, Step::Other(format!("Ensuring registry image ({it})"))));
        let mut images = BTreeMap::new();
        for (image, step) in node_images.chain(envoy).chain(registry) {
            let ensured =
                self.engine.reporter().step(step, self.engine.ensure_image(image)).await?;
            images.insert(image.to_owned(), ensured);
        }
        Ok(images)
    }

    #[instrument(name = "network", skip_all)]
    pub(super) async fn ensure_network(&self, name: &str) -> Result<Network> {
        let asked = self.config.settings.subnet;
        let former =
            if let Origin::Snapshot(snapshot) = self.origin { snapshot.subnet() } else { None };
        let network = self.engine.ensure_network(name, asked.or(former)).await;
        let network = network.map_err(|error| match asked {
            Some(_) => error.with_hint("choose a subnet that no other network or route overlaps"),
            None => error,
        })?;
        if let Some(asked) =
            asked.filter(|it| !addresses::subnets(&network).contains(&IpNet::V4(*it)))
        {
            return Err(Error::new(format!(
                "network {name:?} has {}, not {asked}",
                network.subnets.join(" and ")
            ))
            .with_hint("remove that network, or name another"));
        }
        let has_ipv6 = network.subnets.iter().any(|subnet| subnet.contains(':'));
        if self.config.networking.family != IpFamily::Ipv4 && !has_ipv6 {
            return Err(Error::new(format!("the cluster needs IPv6, and network {name:?} has none"))
                .with_hint("switch IPv6 on where the engine runs and remove that network, or use ipFamily: ipv4"));
        }
        if !network.fixed_addresses {
            self.engine.reporter().warn(
                format!("network {name:?} gives no fixed addresses, so the cluster may not survive a restart"),
                "delete the clusters on it; the network is then made anew",
            );
        }
        Ok(network)
    }
}

pub(super) fn check_architectures(
    engine: &EngineInfo,
    images: &BTreeMap<String, (String, Image)>,
    reporter: &crate::Reporter,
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
