//! `create cluster`. Whatever does not depend on something else runs at once.

mod addons;
mod components;
mod kubernetes;

use std::net::Ipv4Addr;
use std::pin::pin;

use futures_util::FutureExt;
use rekind_plugin_api::message::{Location, Protocol};
use tracing::instrument;

use super::claim::{Claim, CreateOptions};
use super::provision::boot::{Former, boot};
use super::provision::prerequisites::{Needs, Prerequisites};
use super::provision::{Provision, containerd, host_paths, registries, subnets};
use super::{daemons, metrics};
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::envoy::forward_port;
use crate::host::kubeconfig::Entry;
use crate::host::ports::HostPorts;
use crate::host::{Consent, Journal, Note};
use crate::kubernetes::Readiness;
use crate::model::{Config, addresses};
use crate::plan::{mounts, registry};
use crate::util::env::variable;
use crate::util::error::{Context, unless_interrupted};
use crate::{Error, ErrorKind, Result};

/// Makes a cluster, and merges its entries into the kubeconfig.
///
/// If it fails, or `interrupted` completes first, what it made is removed unless retained.
#[instrument(name = "create cluster", skip_all)]
pub async fn create_cluster(
    providers: &Providers,
    config: &Config,
    options: &CreateOptions,
    interrupted: impl Future<Output = ()>,
) -> Result<Readiness> {
    let (name, mut interrupted) = (config.name(), pin!(interrupted));
    let hint = format!("choose another --name, or run `rekind delete cluster --name {name}`");
    let claim = Claim::take(providers, providers.engine(), name, options, &hint);
    let mut claim = unless_interrupted(&mut interrupted, claim).await?;
    let choose = async {
        let (config, subnets) = subnets::with_free_subnets(&claim.engine, config).await?;
        let (config, port) = registries::with_free_port(&claim.engine, &config).await?;
        Ok((config, [subnets, port]))
    };
    let (config, _reserved) = &unless_interrupted(&mut interrupted, choose).await?;
    let provision = Provision::new(&claim.engine, name)?;
    let made = make(&provision, config, options, &mut claim.journal);
    match unless_interrupted(interrupted, made).await {
        Ok((entry, readiness)) => {
            claim.hand_over(config, &entry, options).await.map(|()| readiness)
        }
        Err(error) => Err(provision.abandon(error, &mut claim.journal, options.retain).await),
    }
}

async fn make(
    provision: &Provision<'_>,
    config: &Config,
    options: &CreateOptions,
    journal: &mut Journal,
) -> Result<(Entry, Readiness)> {
    let (engine, checks) = (provision.engine, !options.skip_checks);
    mounts::check(config)?;
    let network = network_name(engine, config);
    host_paths::check(&config.settings.mounts, engine.info().await?.location)?;
    provision.begin(journal, &network);
    Consent::from(&config.settings).save(config.name())?;
    let needs = Needs { network, subnet: None, registry: true, checks };
    let prerequisites = Prerequisites::ensure(engine, config, needs).await?;
    check_own_ports(config, prerequisites.info.location)?;

    let count = config.nodes.len() + usize::from(config.load_balancer_name().is_some());
    let (booted, lender) =
        boot(provision, config, &prerequisites, count, &Former::default()).await?;
    let check_node =
        async { if checks { prerequisites.check_from_node(engine, config).await } else { Ok(()) } };
    // Commands in one node start one after another, so the most urgent is asked for first.
    let (started, (), ()) = tokio::try_join!(
        kubernetes::start(engine, config, &prerequisites, &booted, check_node),
        registries::start(provision, config, &prerequisites),
        lender.finish().map(Ok),
    )?;
    for forward in &config.settings.ports {
        let cluster = Cluster::named(engine, config.name()).await?;
        forward_port(&cluster, forward, cluster.running_control_plane()?.name(), &[]).await?;
    }
    if config.settings.engine_images {
        containerd::warn_of_hidden_engine_images(engine, &config.first_control_plane_name())
            .await?;
        daemons::start_image_server(&Cluster::named(engine, config.name()).await?).await?;
    }
    metrics::install(engine, config).await?;
    if let Some(port) = config.registry_port() {
        engine.reporter().note(format!("Push images to localhost:{port}, which speaks plain HTTP"));
    }
    Ok(started)
}

fn network_name(engine: &Engine, config: &Config) -> String {
    if let Some(own) = engine.own_network(config.name()) {
        return own;
    }
    // Scripts set only Docker's, whichever engine answers to `docker` on the machine that runs them.
    let variable_names = [&engine.name().to_uppercase(), "DOCKER"]
        .map(|it| format!("KIND_EXPERIMENTAL_{it}_NETWORK"));
    let given = variable_names.iter().find_map(|name| Some((name, variable(name)?)));
    let Some((variable_name, name)) = given else {
        let own = config.settings.subnet.map(addresses::subnet_network);
        return own.unwrap_or(addresses::DEFAULT_NETWORK.into());
    };
    engine.reporter().note(format!("Using network {name:?} due to {variable_name}"));
    name
}

/// Finds a busy port before a node is made for nothing.
pub(super) fn check_own_ports(config: &Config, location: Location) -> Result<()> {
    let ports = HostPorts::new(location);
    if let Some(address) = registry::address(config) {
        ports.check(address, Protocol::Tcp).context("the registry cannot have its port")?;
    }
    for port in &config.settings.ingress_ports {
        ports
            .check((Ipv4Addr::LOCALHOST, *port).into(), Protocol::Tcp)
            .context("the Ingress cannot have its port")?;
    }
    for (index, forward) in config.settings.ports.iter().enumerate() {
        if let Some(other) = config.settings.ports[..index].iter().find(|it| it.overlaps(forward)) {
            let message = format!("{other} and {forward} have a host port in common");
            return Err(
                Error::of(ErrorKind::InvalidInput, message).with_hint("choose other host ports")
            );
        }
        ports.check_all(forward)?;
    }
    Ok(())
}
