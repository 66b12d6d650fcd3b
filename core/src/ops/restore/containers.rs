//! Containers that have a snapshot's files, and boot.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rekind_plugin_api::message::{Attachment, ContainerSpec, Location};
use tracing::{Instrument, info_span};

use super::{Restoration, relocate};
use crate::engine::Engine;
use crate::host::address_lock;
use crate::host::snapshots::mount::SnapshotMount;
use crate::host::snapshots::reserved_addresses;
use crate::layers::{Loan, Use};
use crate::model::{NodeConfig, NodeFile, addresses, labels};
use crate::node::BringUp;
use crate::ops::archives::{contents, transfer};
use crate::ops::provision::Provision;
use crate::ops::provision::lender::{Images, Lender};
use crate::ops::provision::prerequisites::Prerequisites;
use crate::ops::repair::endpoint;
use crate::plan::relocation::{Move, Relocation, is_affected};
use crate::{Error, ErrorKind, Result};

/// Returns what is left to do if they are not where they were, and the layer store, which must finish.
pub(super) async fn launch<'a>(
    provision: &Provision<'_>,
    restoration: &'a Restoration<'_>,
    prerequisites: &Prerequisites,
) -> Result<(Option<Relocation<'a>>, Lender)> {
    let (engine, Restoration { snapshot, config, .. }) = (provision.engine, restoration);
    let saved = &snapshot.manifest.containers;
    let shares_layers = |node: &&NodeConfig| {
        saved.get(&restoration.saved_name(&node.name)).is_some_and(|it| it.shares_layers)
    };
    let lender = Lender::open(engine, config.nodes.iter().filter(shares_layers)).await;
    let lock = address_lock().await;
    let (places, relocation) = places(engine, restoration, prerequisites).await?;
    // A clone's containers have other names, and so no former ports.
    let former_ports = |container: &str| saved.get(container).map_or(&[][..], |it| &it.ports);
    let mut specs = provision.specs(config, prerequisites, places, former_ports)?;
    let new_files = relocation.as_ref().map(|it| new_files(restoration, it)).transpose()?;

    let sees_our_files =
        prerequisites.info.location == Location::Local && !prerequisites.machine.is_in_container();
    let archives = sees_our_files.then(|| SnapshotMount::fill(snapshot, config.name())).flatten();
    for (node, spec) in config.nodes.iter().zip(&mut specs) {
        let saved = restoration.saved_name(&node.name);
        contents::detach_from_host(snapshot, &saved, config, node, spec, engine.reporter())?;
        if let Some(mount) = archives.as_ref().map(SnapshotMount::mount) {
            spec.labels.insert(labels::SNAPSHOT_MOUNT.into(), mount.source.clone());
            spec.mounts.push(mount);
        }
    }
    let fill = async |spec: &ContainerSpec| {
        let saved = restoration.saved_name(&spec.name);
        let Some(node) = config.nodes.iter().find(|node| node.name == spec.name) else {
            return match &relocation {
                Some(it) => {
                    endpoint::configure(engine, &spec.name, &it.load_balancer_files()).await
                }
                None => transfer::restore_other(snapshot, &saved, engine, &spec.name).await,
            };
        };
        transfer::restore_node(snapshot, &saved, engine, spec)
            .instrument(info_span!("files"))
            .await?;
        if let Some((relocation, files)) = relocation.as_ref().zip(new_files.as_ref()) {
            let relocate = relocate::node(engine, relocation, node, &files[&node.name]);
            relocate.instrument(info_span!("addresses")).await?;
        }
        if shares_layers(&node) && !snapshot.manifest.loaded_images.is_empty() {
            let relink = async |loan: Option<&Loan>| {
                let loan = loan.ok_or_else(unfilled)?;
                loan.command(engine, &node.name, Use::Restore, ["true"]).label("relink").run().await
            };
            lender.give(spec, Images::Saved(snapshot), relink).await?;
        }
        prerequisites.logins.give(engine, &node.name).await?;
        let bring_up = BringUp::new(engine, &node.name);
        lender.give(spec, Images::Preloaded, async |images| bring_up.release(images).await).await
    };
    provision.launch(specs, lock, &lender, fill).await?;
    Ok((relocation, lender))
}

fn unfilled() -> Error {
    Error::new("the snapshot's images cannot be put in the layer store")
        .with_hint("check that the engine's disk has room; -v 1 shows the cause")
}

/// The former addresses if the cluster can have them all, and otherwise none of them.
async fn places<'a>(
    engine: &Engine,
    restoration: &'a Restoration<'_>,
    prerequisites: &Prerequisites,
) -> Result<(Vec<Attachment>, Option<Relocation<'a>>)> {
    let Restoration { snapshot, saved, config } = restoration;
    let (network, subnets) = (&prerequisites.network_name, &prerequisites.subnets);
    if !prerequisites.network.fixed_addresses {
        let message = format!("network {network:?} gives no fixed addresses");
        return Err(Error::of(ErrorKind::Unsupported, message)
            .with_hint("restart the engine, or remove the containers on that network"));
    }
    let nodes = config.nodes.iter().map(|node| node.name.clone());
    let containers = Vec::from_iter(nodes.chain(config.load_balancer_name()));
    let former = |container: &str| -> Vec<IpAddr> {
        let saved = snapshot.manifest.containers.get(&restoration.saved_name(container));
        saved.map(|it| it.addresses.clone()).unwrap_or_default()
    };
    let mut taken = prerequisites.taken_addresses(engine).await?;
    let same = containers.iter().map(|it| addresses::claim(network, subnets, &taken, &former(it)));
    if let Some(places) = same.collect::<Result<_>>().ok().filter(|_| !restoration.is_clone()) {
        return Ok((places, None));
    }
    taken.extend(reserved_addresses(engine.name()));
    taken.extend(containers.iter().flat_map(|it| former(it)));
    let places = addresses::allocate(network, subnets, &taken, containers.len())?;
    let moves = containers.into_iter().zip(&places).map(|(container, place)| Move {
        from: former(&container),
        to: addresses::of(place),
        container,
    });
    let relocation = Relocation { saved, config, moves: moves.collect() };
    Ok((places, Some(relocation)))
}

/// By node.
fn new_files(
    restoration: &Restoration<'_>,
    relocation: &Relocation<'_>,
) -> Result<BTreeMap<String, Vec<NodeFile>>> {
    let Restoration { snapshot, config, .. } = restoration;
    let mut saved = BTreeMap::new();
    for node in &config.nodes {
        let name = restoration.saved_name(&node.name);
        saved.insert(&node.name, contents::files(snapshot, &name, is_affected)?);
    }
    let first = config.control_planes().next().map(|node| &saved[&node.name]);
    let first = first.ok_or_else(|| snapshot.damaged("it has no control plane"))?;
    let files = config
        .nodes
        .iter()
        .map(|node| Ok((node.name.clone(), relocation.files(node, &saved[&node.name], first)?)));
    files.collect()
}
