//! From nothing to containers that have booted.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use ipnet::IpNet;
use rekind_plugin_api::ErrorKind;
use rekind_plugin_api::message::{
    Attachment, Container, ContainerSpec, EngineInfo, Image, Network, capability,
};
use tokio::sync::Semaphore;
use tracing::{Instrument, info_span};

use super::Creation;
use super::ports::Ports;
use super::site::check_architectures;
use crate::cluster::labels;
use crate::config::Role;
use crate::doctor::{Machine, shadowed_route};
use crate::error::Context;
use crate::host::variable;
use crate::node::{BringUp, Survey};
use crate::plan::{addresses, containers};
use crate::{Error, Result, Step};

/// A cluster's containers, running.
pub(super) struct Launched {
    /// One for each of the config's nodes.
    pub surveys: Vec<Survey>,
    pub load_balancer_addresses: Vec<IpAddr>,
    pub fixed_addresses: bool,
    /// The engine's machine, if it is this one.
    pub host: Machine,
    /// How long they took to boot, which tells how fast the machine is.
    pub took: Duration,
}

impl Creation<'_> {
    pub(super) async fn launch(&self) -> Result<Launched> {
        let network_name = self.network_name();
        let (info, host) = self.checked_engine().await?;
        let (images, network) =
            tokio::try_join!(self.ensure_images(), self.ensure_network(&network_name))?;
        let subnets: Vec<IpNet> =
            network.subnets.iter().filter_map(|subnet| subnet.parse().ok()).collect();
        if let Some((route, interface)) = shadowed_route(&host, &subnets, info.rootless) {
            self.engine.reporter().warn(
                format!("network {network_name:?} has the addresses of {route} on {interface}, which nodes therefore cannot reach"),
                "to reach them, remove that network and make it anew with another subnet",
            );
        }
        check_architectures(info, &images, self.engine.reporter());

        let boot = async {
            let turn = address_lock().await;
            let start = Instant::now();
            let specs = self.specs(info, &images, &network_name, &network, &subnets).await?;
            let load_balancer =
                specs.get(self.config.nodes.len()).and_then(|spec| spec.network.as_ref());
            let load_balancer_addresses = load_balancer.map(addresses::of).unwrap_or_default();
            let surveys = self.start_all(specs, turn).await?;
            Ok(Launched {
                surveys,
                load_balancer_addresses,
                fixed_addresses: network.fixed_addresses,
                host,
                took: start.elapsed(),
            })
        };
        self.engine.reporter().step(Step::PrepareNodes(self.config.nodes.len()), boot).await
    }

    async fn specs(
        &self,
        engine: &EngineInfo,
        images: &BTreeMap<String, (String, Image)>,
        network_name: &str,
        network: &Network,
        subnets: &[IpNet],
    ) -> Result<Vec<ContainerSpec>> {
        let existing = self.engine.containers(labels::CLUSTER, None).await?;
        if existing
            .iter()
            .any(|container| container.labels.get(labels::CLUSTER) == Some(&self.config.name))
        {
            return Err(self.name_taken());
        }
        let count =
            self.config.nodes.len() + usize::from(self.config.load_balancer_name().is_some());
        let places = if network.fixed_addresses {
            let taken =
                existing.iter().flat_map(reserved).chain(network.used_addresses.iter().copied());
            addresses::allocate(network_name, subnets, &taken.collect(), count)?
        } else {
            vec![Attachment { network: network_name.into(), ..Attachment::default() }; count]
        };
        let site =
            containers::Site { engine, subnets, images, variable: &variable, creation: &self.id };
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
        self.journal.lock().await.begin(self.engine, &self.id);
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

fn reserved(container: &Container) -> impl Iterator<Item = IpAddr> {
    let addresses =
        container.labels.get(labels::ADDRESSES).into_iter().flat_map(|list| list.split(','));
    addresses.filter_map(|address| address.parse().ok())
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
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            _ => break,
        }
    }
    Some(file)
}
