//! `create cluster --from-snapshot`. The nodes get their files, and boot as after a power cut.

use std::pin::pin;

use rekind_plugin_api::message::{Attachment, ContainerSpec, Location};
use tracing::{Instrument, info_span};

use super::claim::{Claim, CreateOptions};
use super::create::check_own_ports;
use super::provision::prerequisites::{Images, Needs, Prerequisites};
use super::provision::{Provision, registries};
use super::repair::revive;
use super::snapshot::{contents, transfer};
use crate::cluster::observe::{Depth, observe};
use crate::cluster::{Cluster, access};
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::envoy::forward_port;
use crate::host::kubeconfig::Entry;
use crate::host::snapshot_mount::SnapshotMount;
use crate::host::{Journal, Snapshot, address_lock};
use crate::kubernetes::Readiness;
use crate::model::stored::Manifest;
use crate::model::{Config, addresses, labels};
use crate::plan::registry;
use crate::util::error::unless_interrupted;
use crate::{Error, ErrorKind, Result, Step, config};

/// Makes the cluster of a snapshot again, under its name and at its addresses. `name` is the one
/// that the user has asked for, if any.
///
/// The snapshot is checked whole before anything is made. Otherwise it is as
/// [`create_cluster`](super::create_cluster).
pub async fn restore_cluster(
    providers: &Providers,
    snapshot: &Snapshot,
    name: Option<&str>,
    options: &CreateOptions,
    interrupted: impl Future<Output = ()>,
) -> Result<Readiness> {
    let (own, mut interrupted) = (snapshot.cluster(), pin!(interrupted));
    if let Some(asked) = name.filter(|asked| *asked != own) {
        let message = format!("the snapshot is of cluster {own:?}, and cannot become {asked:?}");
        return Err(Error::of(ErrorKind::InvalidInput, message).with_hint(format!(
            "give --name {own}: its certificates and its nodes have that name"
        )));
    }
    let config = config::from_record(snapshot.manifest.record.clone())?;
    let hint = format!(
        "a snapshot comes back only under its own name, so first run `rekind delete cluster --name {own}`"
    );
    let claim = Claim::take(providers, engine_of(providers, snapshot), own, options, &hint);
    let mut claim = unless_interrupted(&mut interrupted, claim).await?;
    let provision = Provision::new(&claim.engine, own)?;
    let restored = restore(&provision, snapshot, &config, options, &mut claim.journal);
    match unless_interrupted(interrupted, restored).await {
        Ok((entry, readiness)) => {
            claim.hand_over(&config, &entry, options).await.map(|()| readiness)
        }
        Err(error) => Err(provision.abandon(error, &mut claim.journal, options.retain).await),
    }
}

async fn engine_of(providers: &Providers, snapshot: &Snapshot) -> Result<Engine> {
    let (engine, wanted) = (providers.engine().await?, snapshot.provider());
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
    snapshot: &Snapshot,
    config: &Config,
    options: &CreateOptions,
    journal: &mut Journal,
) -> Result<(Entry, Readiness)> {
    let (engine, manifest) = (provision.engine, &snapshot.manifest);
    let reporter = engine.reporter();
    reporter.step(Step::Other("Checking the snapshot".into()), transfer::verify(snapshot)).await?;
    provision.begin(journal, &manifest.network);
    let needs = Needs {
        network: manifest.network.clone(),
        subnet: manifest.subnet,
        registry: true,
        checks: !options.skip_checks,
    };
    let prerequisites = Prerequisites::ensure(engine, config, needs).await?;
    check_same_images(manifest, &prerequisites.images)?;
    check_own_ports(config, &prerequisites)?;
    reporter
        .step(
            Step::PrepareNodes(config.nodes.len()),
            launch(provision, snapshot, config, &prerequisites),
        )
        .await?;

    let cluster = Cluster::named(engine, config.name()).await?;
    let helpers = async {
        registries::start(provision, config, &prerequisites).await?;
        if config.registry_port().is_some() {
            transfer::restore_other(snapshot, engine, &registry::name(config)).await?;
        }
        for (forward, node, former) in manifest.port_forwards() {
            if let Err(error) = forward_port(&cluster, &forward, node, former).await {
                reporter.fault(&error.context(format!("cannot publish {forward}")));
            }
        }
        access::kubeconfig(&cluster, false).await
    };
    let nodes = async {
        revive::all(&observe(&cluster, Depth::Containers).await?).await?;
        revive::readiness(&observe(&cluster, Depth::Api).await?).await
    };
    tokio::try_join!(helpers, nodes)
}

async fn launch(
    provision: &Provision<'_>,
    snapshot: &Snapshot,
    config: &Config,
    prerequisites: &Prerequisites,
) -> Result<()> {
    let (engine, saved) = (provision.engine, &snapshot.manifest.containers);
    let lock = address_lock().await;
    let places = former_places(engine, snapshot, config, prerequisites).await?;
    let former_ports = |container: &str| saved.get(container).map_or(&[][..], |it| &it.ports);
    let mut specs = provision.specs(config, prerequisites, places, former_ports)?;

    let sees_our_files =
        prerequisites.info.location == Location::Local && !prerequisites.machine.is_in_container();
    let archives = sees_our_files.then(|| SnapshotMount::fill(snapshot)).flatten();
    for (node, spec) in config.nodes.iter().zip(&mut specs) {
        contents::detach_from_host(snapshot, config, node, spec, engine.reporter())?;
        if let Some(mount) = archives.as_ref().map(SnapshotMount::mount) {
            spec.labels.insert(labels::SNAPSHOT_MOUNT.into(), mount.source.clone());
            spec.mounts.push(mount);
        }
    }
    let fill = async |spec: &ContainerSpec| match spec.system {
        true => {
            transfer::restore_node(snapshot, engine, spec).instrument(info_span!("files")).await
        }
        false => transfer::restore_other(snapshot, engine, &spec.name).await,
    };
    provision.launch(specs, lock, fill).await.map(drop)
}

/// Certificates and etcd's members name the addresses, so no others will do.
async fn former_places(
    engine: &Engine,
    snapshot: &Snapshot,
    config: &Config,
    prerequisites: &Prerequisites,
) -> Result<Vec<Attachment>> {
    let (manifest, taken) = (&snapshot.manifest, prerequisites.taken_addresses(engine).await?);
    let place = |name: String| {
        let former = manifest.containers.get(&name).map_or(&[][..], |it| &it.addresses);
        addresses::claim(&manifest.network, &prerequisites.subnets, &taken, former).map_err(|error| {
            Error::new(format!("{name} cannot have its address back: {error}"))
                .with_hint("remove the container that has it; if the subnet has changed, remove the network")
        })
    };
    config
        .nodes
        .iter()
        .map(|node| node.name.clone())
        .chain(config.load_balancer_name())
        .map(place)
        .collect()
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
