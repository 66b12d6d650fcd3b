//! From nothing to containers that have booted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::try_join_all;
use ipnet::IpNet;
use rekind_plugin_api::ErrorKind;
use rekind_plugin_api::message::{
    Attachment, Container, ContainerSpec, EngineInfo, Image, Network, NetworkSpec, capability,
};
use tokio::sync::Semaphore;
use tracing::{Instrument, info_span, instrument};

use super::Creation;
use super::ports::Ports;
use crate::cluster::labels;
use crate::config::{IpFamily, Role};
use crate::error::Context;
use crate::node::{BringUp, Survey};
use crate::plan::{addresses, containers};
use crate::{Error, Result, Step};

const DEFAULT_NETWORK: &str = "kind";

/// A cluster's containers, running.
pub(super) struct Launched {
    /// One for each of the config's nodes.
    pub surveys: Vec<Survey>,
    pub load_balancer_addresses: Vec<IpAddr>,
    pub fixed_addresses: bool,
}

impl Creation<'_> {
    pub(super) async fn launch(&self) -> Result<Launched> {
        let network_name = self.network_name();
        let (info, images, network) = tokio::try_join!(
            self.checked_engine(),
            self.ensure_images(),
            self.ensure_network(&network_name),
        )?;
        check_architectures(info, &images, self.engine.reporter());

        let boot = async {
            let turn = address_lock().await;
            let specs = self.specs(info, &images, &network_name, &network).await?;
            let load_balancer =
                specs.get(self.config.nodes.len()).and_then(|spec| spec.network.as_ref());
            let load_balancer_addresses = load_balancer.map(addresses::of).unwrap_or_default();
            let surveys = self.start_all(specs, turn).await?;
            Ok(Launched {
                surveys,
                load_balancer_addresses,
                fixed_addresses: network.fixed_addresses,
            })
        };
        self.engine.reporter().step(Step::PrepareNodes(self.config.nodes.len()), boot).await
    }

    fn network_name(&self) -> String {
        let variable_name =
            format!("KIND_EXPERIMENTAL_{}_NETWORK", self.engine.name().to_uppercase());
        let Some(name) = variable(&variable_name) else { return DEFAULT_NETWORK.into() };
        self.engine.reporter().note(format!("Using network {name:?} due to {variable_name}"));
        name
    }

    #[instrument(name = "engine info", skip_all)]
    async fn checked_engine(&self) -> Result<&EngineInfo> {
        let info = self.engine.info().await?;
        if info.rootless && info.cgroup_version == Some(1) {
            return Err(Error::new("a rootless engine requires cgroup v2").with_hint(
                "boot with systemd.unified_cgroup_hierarchy=1 (WSL: cgroup_no_v1=all), or use a rootful engine",
            ));
        }
        Ok(info)
    }

    /// Pulls are shown, and so made, one after another: they would only share the line.
    #[instrument(name = "images", skip_all)]
    async fn ensure_images(&self) -> Result<BTreeMap<String, (String, Image)>> {
        let nodes: BTreeSet<_> = self.config.nodes.iter().map(|node| &*node.image).collect();
        let node_images = nodes.into_iter().map(|image| (image, Step::EnsureImage(image.into())));
        let envoy = containers::load_balancer_image(self.config)
            .map(|image| (image, Step::Other(format!("Ensuring load balancer image ({image})"))));
        let mut images = BTreeMap::new();
        for (image, step) in node_images.chain(envoy) {
            let ensured =
                self.engine.reporter().step(step, self.engine.ensure_image(image)).await?;
            images.insert(image.to_owned(), ensured);
        }
        Ok(images)
    }

    #[instrument(name = "network", skip_all)]
    async fn ensure_network(&self, name: &str) -> Result<Network> {
        let spec = NetworkSpec { name: name.into(), ipv6_subnets: addresses::ipv6_subnets(name) };
        let ensured =
            self.engine.limited(self.engine.provider().ensure_network(spec, self.engine.call()));
        let network = ensured.await.context(format!("cannot set up network {name:?}"))?;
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

    async fn specs(
        &self,
        engine: &EngineInfo,
        images: &BTreeMap<String, (String, Image)>,
        network_name: &str,
        network: &Network,
    ) -> Result<Vec<ContainerSpec>> {
        let existing = self.engine.containers(labels::CLUSTER, None).await?;
        if existing
            .iter()
            .any(|container| container.labels.get(labels::CLUSTER) == Some(&self.config.name))
        {
            return Err(self.name_taken());
        }
        let subnets: Vec<IpNet> =
            network.subnets.iter().filter_map(|subnet| subnet.parse().ok()).collect();
        let count =
            self.config.nodes.len() + usize::from(self.config.load_balancer_name().is_some());
        let places = if network.fixed_addresses {
            let taken =
                existing.iter().flat_map(reserved).chain(network.used_addresses.iter().copied());
            addresses::allocate(network_name, &subnets, &taken.collect(), count)?
        } else {
            vec![Attachment { network: network_name.into(), ..Attachment::default() }; count]
        };
        let site = containers::Site {
            engine,
            subnets: &subnets,
            images,
            variable: &variable,
            creation: &self.id,
        };
        let mut ports = Ports::new(engine.location);
        containers::specs(
            self.config,
            &site,
            places,
            |mapping| ports.choose(mapping),
            self.engine.reporter(),
        )
    }

    fn name_taken(&self) -> Error {
        let name = self.config.name();
        Error::new(format!("node(s) already exist for a cluster with the name {name:?}")).with_hint(
            format!("choose another --name, or run `rekind delete cluster --name {name}`"),
        )
    }

    /// `turn` is given up once every container exists, with its addresses in its labels.
    async fn start_all(
        &self,
        specs: Vec<ContainerSpec>,
        turn: Option<std::fs::File>,
    ) -> Result<Vec<Survey>> {
        let at_once = if self.engine.can(capability::PARALLEL_START) { specs.len() } else { 1 };
        let (slots, turn) = (&Semaphore::new(at_once), Arc::new(turn));
        let turns = vec![turn; specs.len()];
        let roles = self.config.nodes.iter().map(|node| Some(node.role)).chain([None]);
        let started = specs.into_iter().zip(roles).zip(turns).map(|((spec, role), turn)| {
            let span = info_span!("launch", node = spec.name);
            self.start_one(spec, role, slots, turn).instrument(span)
        });
        Ok(try_join_all(started).await?.into_iter().flatten().collect())
    }

    async fn start_one(
        &self,
        spec: ContainerSpec,
        role: Option<Role>,
        slots: &Semaphore,
        turn: Arc<Option<std::fs::File>>,
    ) -> Result<Option<Survey>> {
        let (engine, name) = (self.engine.clone(), spec.name.clone());
        let slot = slots.acquire().await;
        let start = async move {
            let name = spec.name.clone();
            let create = engine.limited(engine.provider().create_container(spec, engine.call()));
            create
                .instrument(info_span!("create"))
                .await
                .context(format!("cannot create {name}"))?;
            drop(turn);
            engine.start(&name).instrument(info_span!("start")).await
        };
        match self.unfinished.spawn(start.in_current_span()).await.context("a task was lost")? {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(
                    error.with_hint("another container has that name: choose another --name")
                );
            }
            started => started?,
        }
        drop(slot);
        let Some(role) = role else { return Ok(None) };
        let survey =
            BringUp::new(self.engine, &name).deliver(role).instrument(info_span!("boot")).await;
        survey.map(Some).context(format!("{name} did not boot"))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn reserved(container: &Container) -> impl Iterator<Item = IpAddr> {
    let addresses =
        container.labels.get(labels::ADDRESSES).into_iter().flat_map(|list| list.split(','));
    addresses.filter_map(|address| address.parse().ok())
}

fn check_architectures(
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

/// Keeps this user's other runs from choosing the same addresses, until it is dropped.
///
/// Without it the worst is that the engine refuses one of them, so it is never insisted on.
async fn address_lock() -> Option<std::fs::File> {
    let directory = variable("XDG_RUNTIME_DIR").map(Into::into).or_else(std::env::home_dir)?;
    let file = std::fs::File::create(directory.join(".rekind.lock")).ok()?;
    for _ in 0..3000 {
        match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await
            }
            _ => break,
        }
    }
    Some(file)
}
