//! From nothing to containers that have booted.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rekind_plugin_api::ErrorKind;
use rekind_plugin_api::message::{Attachment, ContainerSpec, Network, capability};
use tokio::sync::Semaphore;
use tracing::{Instrument, info_span};

use super::site::check_architectures;
use super::{Creation, Origin, host_paths};
use crate::cluster::address_lock;
use crate::config::{NodeConfig, PortMapping, Role};
use crate::doctor::{Machine, delegation_remedy, shadowed_route};
use crate::error::Context;
use crate::host::variable;
use crate::host_ports::HostPorts;
use crate::node::{BringUp, Survey};
use crate::plan::{addresses, containers, proxy};
use crate::{Error, NodeRole, Reporter, Result, Step, registry, snapshot};

/// A cluster's containers, running.
pub(super) struct Launched {
    /// One for each of the config's nodes, unless they are restored.
    pub surveys: Vec<Survey>,
    pub load_balancer_addresses: Vec<IpAddr>,
    pub network: String,
    pub fixed_addresses: bool,
    /// The engine's name for it, if it is needed.
    pub registry_image: Option<String>,
    /// The variables that lead to the user's HTTP proxy.
    pub proxy: BTreeMap<String, String>,
    /// The engine's machine, if it is this one.
    pub host: Machine,
    /// How long they took to boot, which tells how fast the machine is.
    pub took: Duration,
}

impl Launched {
    /// How long a node that has reported is given to be Ready, unless the user waits longer.
    pub(super) fn grace(&self) -> Duration {
        (self.took * 10).max(Duration::from_secs(15))
    }
}

impl Creation<'_> {
    pub(super) async fn launch(&self) -> Result<Launched> {
        let network_name = self.network_name().await?;
        let (info, host) = self.checked_engine().await?;
        let (images, network) =
            tokio::try_join!(self.ensure_images(), self.ensure_network(&network_name))?;
        let subnets = addresses::subnets(&network);
        if let Some((route, interface)) = shadowed_route(&host, &subnets, info.rootless) {
            self.engine.reporter().warn(
                format!("network {network_name:?} has the addresses of {route} on {interface}, which nodes therefore cannot reach"),
                "to reach them, make the cluster with another --subnet",
            );
        }
        check_architectures(info, &images, self.engine.reporter());
        if let Origin::Snapshot(snapshot) = self.origin {
            self.check_same_images(snapshot, &images)?;
        }

        let site = containers::Site {
            engine: info,
            network: &network_name,
            subnets: &subnets,
            images: &images,
            variable: &variable,
            creation: &self.id,
        };
        let boot = async {
            let turn = address_lock().await;
            let start = Instant::now();
            let mut specs = self.specs(&site, &network).await?;
            let _inbox = self.inbox(info, &host, &mut specs);
            let load_balancer =
                specs.get(self.config.nodes.len()).and_then(|spec| spec.network.as_ref());
            let load_balancer_addresses = load_balancer.map(addresses::of).unwrap_or_default();
            let surveys = self.start_all(specs, turn).await?;
            self.config
                .nodes
                .iter()
                .zip(&surveys)
                .try_for_each(|(node, it)| check_limits(node, it, &host))?;
            let registry_image = registry::image(self.config).and_then(|name| images.get(name));
            Ok(Launched {
                surveys,
                load_balancer_addresses,
                network: network_name.clone(),
                fixed_addresses: network.fixed_addresses,
                registry_image: registry_image.map(|(name, _)| name.clone()),
                proxy: proxy::variables(self.config, &site, &Reporter::default()),
                host,
                took: start.elapsed(),
            })
        };
        self.engine.reporter().step(Step::PrepareNodes(self.config.nodes.len().max(1)), boot).await
    }

    async fn specs(
        &self,
        site: &containers::Site<'_>,
        network: &Network,
    ) -> Result<Vec<ContainerSpec>> {
        let mut ports = HostPorts::new(site.engine.location);
        let (mut taken, ()) =
            tokio::try_join!(self.engine.reserved_addresses(), self.clear_the_way(&ports))?;
        taken.extend(&network.used_addresses);
        let has_load_balancer = matches!(self.origin, Origin::Cluster(cluster)
            if cluster.nodes_with(NodeRole::LoadBalancer).next().is_some());
        let needs_load_balancer = self.config.load_balancer_name().is_some() && !has_load_balancer;
        let count = self.config.nodes.len() + usize::from(needs_load_balancer);
        let places = match self.origin {
            Origin::Snapshot(snapshot) => self.former_places(snapshot, site.subnets, &taken)?,
            _ if network.fixed_addresses => {
                taken.extend(snapshot::reserved_addresses(self.engine.name()));
                addresses::allocate(site.network, site.subnets, &taken, count)?
            }
            _ => vec![Attachment { network: site.network.into(), ..Attachment::default() }; count],
        };
        let choose = |container: &str, mapping: &PortMapping| match self.origin {
            Origin::Snapshot(snapshot) => ports.reclaim(mapping, snapshot.ports_of(container)),
            _ => ports.choose(mapping),
        };
        let reporter = self.engine.reporter();
        let mut specs = containers::specs(self.config, site, places, choose, reporter)?;
        if let Origin::Snapshot(snapshot) = self.origin {
            for (node, spec) in self.config.nodes.iter().zip(&mut specs) {
                snapshot.detach_from_host(self.config, node, spec, reporter)?;
            }
        }
        host_paths::make_missing(&mut specs, site.engine.location, reporter);
        Ok(specs)
    }

    /// A new cluster needs its name and ports, and inherits nothing from a namesake that kind deleted.
    async fn clear_the_way(&self, ports: &HostPorts) -> Result<()> {
        if matches!(self.origin, Origin::Cluster(_)) {
            return Ok(());
        }
        let name = self.config.name();
        let (namesake, left) =
            tokio::try_join!(self.engine.cluster(name), self.engine.companions(name))?;
        if namesake.is_some() {
            return Err(self.name_taken());
        }
        if !left.is_empty() {
            self.engine.remove_companions(name).await?;
        }
        self.check_own_ports(ports)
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
        self.journal.lock().await.begin(self.engine, &[&self.id]);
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
        let (engine, name, asked) = (self.engine.clone(), spec.name.clone(), spec.clone());
        let slot = slots.acquire().await;
        let start = async move {
            let name = asked.name.clone();
            engine.create_container(asked).instrument(info_span!("create")).await?;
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
        if let Origin::Snapshot(snapshot) = self.origin {
            let restored = match role {
                Some(_) => {
                    snapshot.restore_node(self.engine, &spec).instrument(info_span!("files")).await
                }
                None => snapshot.restore_other(self.engine, &name).await,
            };
            return restored.map(|()| None);
        }
        let Some(role) = role else { return Ok(None) };
        let survey =
            BringUp::new(self.engine, &name).deliver(role).instrument(info_span!("boot")).await;
        survey.map(Some).context(format!("{name} did not boot"))
    }
}

/// Docker passes over a limit that it cannot set.
fn check_limits(node: &NodeConfig, survey: &Survey, host: &Machine) -> Result<()> {
    match node.resources.controllers().find(|wanted| !survey.limited.iter().any(|it| it == wanted))
    {
        None => Ok(()),
        Some(name) => {
            Err(Error::new(format!("the engine cannot limit the {name} of {}", node.name))
                .with_hint(format!("leave the limits out, or, {}", delegation_remedy(host))))
        }
    }
}
