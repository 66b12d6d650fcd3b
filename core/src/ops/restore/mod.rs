//! `create cluster --from-snapshot`. The nodes get their files, and boot as after a power cut.

mod containers;
mod relocate;

use std::net::Ipv4Addr;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use rekind_plugin_api::message::{Location, Protocol};

use super::archives::transfer;
use super::claim::{Claim, CreateOptions};
use super::create::check_own_ports;
use super::provision::prerequisites::{Images, Needs, Prerequisites};
use super::provision::{Provision, registries};
use super::repair::revive;
use super::{daemons, host_names, metrics};
use crate::cluster::observe::{Depth, observe};
use crate::cluster::{Cluster, access};
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::envoy::forward_port;
use crate::host::kubeconfig::Entry;
use crate::host::ports::HostPorts;
use crate::host::{Consent, Journal, Note, Snapshot};
use crate::kubernetes::Readiness;
use crate::model::Config;
use crate::model::stored::Manifest;
use crate::plan::registry;
use crate::plan::relocation::{Relocation, clone_of, counterpart};
use crate::util::error::unless_interrupted;
use crate::{Error, ErrorKind, Result, Step, config};

/// A snapshot, the cluster that it was taken of, and the one that is made of it.
struct Restoration<'a> {
    snapshot: &'a Snapshot,
    saved: Config,
    config: Config,
}

/// Makes a cluster of a snapshot. Under another `name` than its own it is a clone, which has other
/// addresses and host ports, and so can run beside the original.
///
/// The snapshot is checked whole before anything is made. Otherwise it is as
/// [`create_cluster`](super::create_cluster).
pub async fn restore_cluster(
    providers: &Providers,
    snapshot: &Snapshot,
    name: &str,
    registry_logins: &[String],
    options: &CreateOptions,
    interrupted: impl Future<Output = ()>,
) -> Result<Readiness> {
    let (_pinned, mut interrupted) = (snapshot.pin()?, pin!(interrupted));
    let mut restoration = Restoration::new(snapshot, name)?;
    restoration.config.settings.registry_logins = registry_logins.into();
    let hint =
        format!("give another --name for a clone, or run `rekind delete cluster --name {name}`");
    let claim = Claim::take(providers, engine_of(providers, snapshot), name, options, &hint);
    let mut claim = unless_interrupted(&mut interrupted, claim).await?;
    let provision = Provision::new(&claim.engine, name)?;
    let restored = restore(&provision, &restoration, options, &mut claim.journal);
    match unless_interrupted(interrupted, restored).await {
        Ok((entry, readiness)) => {
            claim.hand_over(&restoration.config, &entry, options).await.map(|()| readiness)
        }
        Err(error) => Err(provision.abandon(error, &mut claim.journal, options.retain).await),
    }
}

impl<'a> Restoration<'a> {
    fn new(snapshot: &'a Snapshot, name: &str) -> Result<Self> {
        let saved = config::from_record(snapshot.manifest.record.clone())?;
        if name == saved.name() {
            return Ok(Self { snapshot, config: saved.clone(), saved });
        }
        let free_port = |_| ports_here().prefer(Ipv4Addr::LOCALHOST.into(), Protocol::Tcp, []);
        let config = clone_of(&saved, name, saved.registry_port().map(free_port).transpose()?)?;
        config::check_clone(&config)?;
        Ok(Self { snapshot, saved, config })
    }

    fn is_clone(&self) -> bool {
        self.config.name() != self.saved.name()
    }

    /// The container whose files one of the new cluster's gets.
    fn saved_name(&self, container: &str) -> String {
        counterpart(container, &self.config, &self.saved)
    }
}

/// These ports must be known before their containers exist. One that this machine would hand out
/// is a fair guess for another machine too.
fn ports_here() -> HostPorts {
    HostPorts::new(Location::Local)
}

async fn engine_of(providers: &Providers, snapshot: &Snapshot) -> Result<Engine> {
    let wanted = snapshot.provider();
    providers
        .check_may_ask(wanted)
        .map_err(|it| it.context(format!("the snapshot was made on {wanted}")))?;
    let engine = providers.engine().await?;
    match engine.name() {
        used if used == wanted => Ok(engine),
        _ if !providers.is_chosen() => providers.engine_named(wanted).await,
        used => Err(Error::of(
            ErrorKind::InvalidInput,
            format!("the snapshot was made on {wanted}, not on {used}"),
        )
        .with_hint(format!("give --provider {wanted}"))),
    }
}

async fn restore(
    provision: &Provision<'_>,
    restoration: &Restoration<'_>,
    options: &CreateOptions,
    journal: &mut Journal,
) -> Result<(Entry, Readiness)> {
    let Restoration { snapshot, saved, config } = restoration;
    let (engine, manifest) = (provision.engine, &snapshot.manifest);
    let reporter = engine.reporter();
    reporter.step(Step::Other("Checking the snapshot".into()), transfer::verify(snapshot)).await?;
    let network = engine.own_network(config.name()).unwrap_or(manifest.network.clone());
    provision.begin(journal, &network);
    Consent::from(&config.settings).save(config.name())?;
    let needs =
        Needs { network, subnet: manifest.subnet, registry: true, checks: !options.skip_checks };
    let prerequisites = Prerequisites::ensure(engine, config, needs).await?;
    check_same_images(manifest, &prerequisites.images)?;
    check_own_ports(config, prerequisites.info.location)?;
    let launch = containers::launch(provision, restoration, &prerequisites);
    let (relocation, lender) =
        reporter.step(Step::PrepareNodes(config.nodes.len()), launch).await?;

    let cluster = Cluster::named(engine, config.name()).await?;
    let helpers = async {
        registries::start(provision, config, &prerequisites).await?;
        if let Some(port) = config.registry_port() {
            let [saved, own] = [saved, config].map(registry::name);
            transfer::restore_other(snapshot, &saved, engine, &own).await?;
            reporter.note(format!("The registry is at localhost:{port}"));
        }
        publish_ports(&cluster, restoration).await;
        access::kubeconfig(&cluster, false).await
    };
    let (booted, images) =
        (boot(&cluster, relocation.as_ref()), daemons::start_image_server(&cluster));
    let (entry, readiness, ..) =
        tokio::try_join!(helpers, booted, images, lender.finish().map(Ok))?;
    Ok((entry, readiness))
}

async fn boot(cluster: &Cluster, relocation: Option<&Relocation<'_>>) -> Result<Readiness> {
    let observed = observe(cluster, Depth::Containers).await?;
    let etcd = OptionFuture::from(relocation.map(|it| relocate::etcd(&observed, it)));
    tokio::try_join!(revive::all(&observed), etcd.map(Option::transpose))?;
    let observed = observe(cluster, Depth::Api).await?;
    let api = &observed.api()?.client;
    if let Some(relocation) = relocation {
        relocate::objects(api, relocation).await?;
    }
    let (readiness, ()) =
        tokio::try_join!(revive::readiness(&observed), host_names::renew(&observed).map(Ok))?;
    if let Some(relocation) = relocation {
        metrics::certify(api, cluster.engine(), relocation.config).await?;
        relocate::finish(cluster.engine(), relocation).await?;
    }
    Ok(readiness)
}

/// The cluster is of use without one of them.
async fn publish_ports(cluster: &Cluster, restoration: &Restoration<'_>) {
    let Restoration { snapshot, saved, config } = restoration;
    for (forward, node, former) in snapshot.manifest.port_forwards() {
        let publish = async {
            if !restoration.is_clone() {
                return forward_port(cluster, &forward, node, former).await;
            }
            let moved = ports_here().elsewhere(&forward)?;
            forward_port(cluster, &moved, &counterpart(node, saved, config), &[]).await?;
            cluster.reporter().note(format!("Published {moved}"));
            Ok(())
        };
        if let Err(error) = publish.await {
            cluster.reporter().fault(&error.context(format!("cannot publish {forward}")));
        }
    }
}

/// A snapshot holds only what differs from the image.
fn check_same_images(manifest: &Manifest, images: &Images) -> Result<()> {
    for (name, (_, image)) in images {
        if let Some(then) = manifest.images.get(name).filter(|id| **id != image.id) {
            return Err(Error::new(format!(
                "{name} is no longer the image that the snapshot was made on"
            ))
            .with_hint(format!("give that name back to the image {then}")));
        }
    }
    Ok(())
}
