//! Giving a node a new container, with its name, its addresses, its ports and its files.
//!
//! The files are parked on the user's machine from before the old container goes until the new one has
//! booted. Whatever happens in between, the next repair makes a container of them, like the old one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rekind_plugin_api::message::ContainerSpec;
use tokio::sync::Barrier;

use super::containers::quiesce;
use super::{revive, settings};
use crate::cluster::Cluster;
use crate::cluster::observe::{Depth, Observed, ObservedNode, observe};
use crate::host::Snapshot;
use crate::host::snapshots::parked;
use crate::model::paths::{BORN, DELIVERED, RECORD};
use crate::model::stored::{Manifest, Record, SavedContainer, SnapshotFormat};
use crate::model::{Config, NodeConfig, addresses, labels};
use crate::node::BringUp;
use crate::ops::archives::{contents, transfer};
use crate::ops::provision::lender::{Images, Lender};
use crate::ops::provision::prerequisites::{Needs, Prerequisites};
use crate::ops::provision::{Provision, logins};
use crate::plan::changes::lacking;
use crate::plan::mounts::holding;
use crate::{Error, ErrorKind, Result, Step, config};

/// What is written after the files have been saved would be lost.
const END_PODS: &str = "crictl ps -q | xargs -r -n 1 -P 0 crictl stop --timeout 10";
/// Prints a file below `$1` that is newer than the node.
const OWN_FILE: &str = r#"find "$1" -xdev ! -type d -newerct "@$(stat -c %Z "$0")" -print -quit"#;

/// Fails if a node's container cannot be replaced by one for `wanted` without a loss.
pub(crate) async fn check(observed: &Observed, wanted: &NodeConfig, force: bool) -> Result<()> {
    let (name, engine) = (&wanted.name, observed.cluster.engine());
    let (Some(node), Some(current)) = (observed.node(name), observed.recorded_node(name)) else {
        return Err(observed.cluster.stopped(name));
    };
    if node.container.addresses().is_empty() {
        let message = format!("{name} has no fixed address, so its container cannot be replaced");
        return Err(Error::of(ErrorKind::Unsupported, message)
            .with_hint("delete the clusters on its network, and make this one anew"));
    }
    let new = lacking(&wanted.mounts, &current.mounts);
    for mount in new.filter(|it| !force && holding(current, &it.target).is_none()) {
        let found =
            engine.command(name, ["/bin/sh", "-c", OWN_FILE, BORN, &mount.target]).finish().await?;
        if let Some(file) = String::from_utf8_lossy(&found.output).lines().next() {
            let message = format!(
                "a mount at {} would replace files of {name}, such as {file}",
                mount.target
            );
            return Err(Error::of(ErrorKind::WouldLoseData, message)
                .with_hint("copy them to the host first, and give --force"));
        }
    }
    Ok(())
}

/// `after` is the cluster's config with `node` as it is to be.
pub(super) async fn container(
    observed: &Observed,
    after: &Config,
    node: &NodeConfig,
) -> Result<()> {
    let (cluster, name) = (&observed.cluster, &node.name);
    let old = observed.node(name).ok_or_else(|| cluster.stopped(name))?;
    let step = Step::Other(format!("Saving the files of {name}"));
    let parked = cluster.reporter().step(step, park(observed, old)).await?;
    cluster.engine().remove(name).await?;
    let replace = async {
        Box::pin(launch(cluster, &parked, after, node)).await?;
        finish(cluster, &parked, name).await
    };
    if let Err(error) = replace.await {
        cluster.engine().remove(name).await?;
        return Err(error);
    }
    // The next node must wait, or etcd could lose its quorum.
    revive::nodes(&observe(cluster, Depth::Containers).await?, &[name]).await
}

async fn park(observed: &Observed, node: &ObservedNode) -> Result<Snapshot> {
    let (cluster, name, config) = (&observed.cluster, node.name(), observed.desired()?);
    let (engine, own) = (cluster.engine(), config.node(name).ok_or_else(|| cluster.stopped(name))?);
    let (draft, network) = (parked::begin(cluster.name())?, cluster.network().await?);
    // Its image's name may have come to mean another.
    let id = node.container.label(labels::IMAGE_ID).unwrap_or(&own.image);
    let image = engine.image_name(id).await?.unwrap_or(own.image.clone());

    quiesce(cluster, &node.container).await?;
    cluster.shell(name).try_to(&["/bin/sh", "-c", END_PODS]).await?;
    let format = SnapshotFormat::default();
    let command = transfer::saving_node(contents::whole_directories(&config, own), &[]);
    let path = draft.path().join(format.file_name(name));
    let (bytes, crc32) = transfer::save(engine, name, command, &Barrier::new(1), path).await?;
    let saved = SavedContainer {
        addresses: node.container.addresses(),
        ports: node.details.ports.clone(),
        shares_layers: node.container.label(labels::LAYER_STORE).is_some(),
        is_detached: node.container.label(labels::DETACHED).is_some(),
        creation: node.container.label(labels::CREATION).unwrap_or_default().into(),
        bytes,
        crc32,
    };
    let manifest = Manifest {
        format,
        cluster: cluster.name().into(),
        provider: engine.name().into(),
        version: String::new(),
        created: format!("{:.0}", Timestamp::now()),
        record: Record::of(&config),
        network,
        subnet: config.settings.subnet,
        images: [(image, id.into())].into(),
        containers: [(name.into(), saved)].into(),
        loaded_images: Vec::new(),
        forwards: Vec::new(),
        forward_addresses: BTreeMap::new(),
    };
    parked::finish(draft, &manifest).await?;
    parked::of(cluster.name())?.ok_or_else(|| Error::new("its files have gone as they were saved"))
}

/// Sees to a node that has been left parked.
pub(super) async fn unpark(observed: &Observed) -> Result<()> {
    let (cluster, engine) = (&observed.cluster, observed.cluster.engine());
    let Some(parked) = &observed.parked else { return Ok(()) };
    let config = config::from_record(parked.manifest.record.clone())?;
    for node in config.nodes.iter().filter(|it| parked.manifest.containers.contains_key(&it.name)) {
        let name = &node.name;
        let restore = async {
            // One that has booted may have newer files, whether it is the old container or the new.
            if let Some(found) = observed.node(name) {
                engine.start(name).await?;
                let has_booted =
                    cluster.shell(name).read(&[DELIVERED]).await?.get(DELIVERED).is_some();
                if has_booted || !found.container.is_ours() {
                    return finish(cluster, parked, name).await;
                }
                engine.remove(name).await?;
            }
            Box::pin(launch(cluster, parked, &config, node)).await?;
            finish(cluster, parked, name).await
        };
        restore.await.map_err(|error| {
            let place = parked.archive(name).display().to_string();
            error.context(format!("{name} is down, and its files are kept in {place}")).with_hint(
                format!(
                    "remove its container with the engine's own command, if it has one, and {}",
                    cluster.start_hint()
                ),
            )
        })?;
    }
    Ok(())
}

/// Makes the container of a `node` of `config`, and gives it the parked files.
async fn launch(
    cluster: &Cluster,
    parked: &Snapshot,
    config: &Config,
    node: &NodeConfig,
) -> Result<()> {
    let (engine, manifest, name) = (cluster.engine(), &parked.manifest, &node.name);
    let saved = manifest.containers.get(name).ok_or_else(|| parked.damaged("it lacks the node"))?;
    // By that label the journal knows a half-made cluster, and `run cluster` its own.
    let mut provision = Provision::new(engine, cluster.name())?;
    provision.id.clone_from(&saved.creation);
    let image = manifest.images.keys().next().unwrap_or(&node.image).clone();
    let mut alone = config.with_only(vec![NodeConfig { image, ..node.clone() }]);
    alone.settings.registry_logins.clear();
    let needs =
        Needs { network: manifest.network.clone(), subnet: None, registry: false, checks: false };
    let prerequisites = Prerequisites::ensure(engine, &alone, needs).await?;

    let lender = Lender::open(engine, alone.nodes.iter().filter(|_| saved.shares_layers)).await;
    let place = addresses::attachment(&manifest.network, &saved.addresses);
    let mut specs = provision.specs(&alone, &prerequisites, vec![place], |_| &saved.ports)?;
    for spec in specs.iter_mut().filter(|_| saved.is_detached) {
        contents::detach_from_host(parked, name, config, node, spec, engine.reporter())?;
    }
    let fill = async |spec: &ContainerSpec| {
        transfer::restore_node(parked, name, engine, spec).await?;
        cluster.shell(name).write(&[Record::of(config).to_file()]).await?;
        logins::renew(cluster, [&**name].into_iter()).await;
        let bring_up = BringUp::new(engine, name);
        lender.give(spec, Images::Preloaded, async |images| bring_up.release(images).await).await
    };
    let launched = engine
        .reporter()
        .step(Step::PrepareNodes(1), provision.launch(specs, None, &lender, fill))
        .await;
    lender.finish().await;
    launched.map(drop)
}

/// For a container that has the files, and the record of what it was made for.
async fn finish(cluster: &Cluster, parked: &Snapshot, node: &str) -> Result<()> {
    let own = cluster.shell(node).read(&[RECORD]).await?.required_text(RECORD)?;
    let before = config::from_record(parked.manifest.record.clone())?;
    let after = config::from_record(Record::parse(&own)?)?;
    settings::retune_kubelet(cluster.engine(), node, [&before, &after]).await?;
    parked::discard(cluster.name());
    Ok(())
}
