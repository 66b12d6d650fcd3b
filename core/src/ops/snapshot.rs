//! `create snapshot`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::join_all;
use ipnet::IpNet;
use jiff::Timestamp;
use tokio::sync::Barrier;

use super::archives::contents::whole_directories;
use super::archives::transfer;
use super::load::SharedImages;
use super::repair::Repairs;
use crate::cluster::compare::{Repair, Stage, compare};
use crate::cluster::observe::{Depth, Observed, observe};
use crate::cluster::{Cluster, summary};
use crate::host::snapshots::{self, Draft};
use crate::model::paths::DATA_LOST;
use crate::model::stored::{LOADED_IMAGES, Manifest, Record, SavedContainer, SnapshotFormat};
use crate::model::{Config, HelperContainer, NodeRole, Role, addresses, labels};
use crate::plan::{Forecast, load_balancer, registry};
use crate::{Error, ErrorKind, Result, Step};

/// Saves a cluster's nodes' files, its registry and its added ports, and returns where. Its processes
/// are paused meanwhile. Nothing is kept of a snapshot that fails or is dropped, and one that it was
/// to `replace` stays.
pub async fn create_snapshot(cluster: &Cluster, name: &str, replace: bool) -> Result<PathBuf> {
    let _lock = Repairs::lock(cluster).await?;
    let draft = Draft::begin(snapshots::root()?, name, replace)?;
    let observed = observe(cluster, Depth::Containers).await?;
    let (config, engine) = (members(&observed)?, cluster.engine());
    let path = |name: &str| draft.path().join(SnapshotFormat::default().file_name(name));

    let save = async {
        let images = save_images(&observed.cluster, path(LOADED_IMAGES)).await;
        let apart = images.as_ref().map_or(&[][..], |(images, _)| &images.parts);
        let (mut manifest, sources) = describe(&observed.cluster, config, apart).await?;
        let stopped = Barrier::new(sources.len());
        let saved = sources.into_iter().map(async |(name, place, command)| {
            let (bytes, crc32) =
                transfer::save(engine, &name, command, &stopped, path(&name)).await?;
            Ok((name, SavedContainer { bytes, crc32, ..place }))
        });
        manifest.containers = join_all(saved).await.into_iter().collect::<Result<_>>()?;
        if let Some((images, archive)) = images {
            manifest.loaded_images = images.targets;
            manifest.containers.insert(LOADED_IMAGES.into(), archive);
        }
        Ok(manifest)
    };
    let manifest =
        engine.reporter().step(Step::Other("Saving the nodes' files".into()), save).await?;
    draft.finish(manifest.to_json().as_bytes()).await
}

/// They never change, so no node need pause. If this fails, each node's archive has them.
async fn save_images(cluster: &Cluster, path: PathBuf) -> Option<(SharedImages, SavedContainer)> {
    let images = SharedImages::of(cluster).await?;
    let (command, alone) = (transfer::saving_other(&images.export), Barrier::new(1));
    match transfer::save(cluster.engine(), &images.node, command, &alone, path.clone()).await {
        Ok((bytes, crc32)) => Some((images, SavedContainer { bytes, crc32, ..Default::default() })),
        Err(error) => {
            tracing::debug!("the images are not saved apart: {error}");
            let _ = std::fs::remove_file(path);
            None
        }
    }
}

/// The config of the nodes that there are, if all of them are whole.
fn members(observed: &Observed) -> Result<Config> {
    observed.check_running(|_| true)?;
    let mut config = observed.desired()?;
    for node in &observed.nodes {
        if let Some(loss) = observed.status_of(node.name())?.get(DATA_LOST) {
            return Err(Error::of(ErrorKind::Damaged, loss.trim()).context(node.name()));
        }
    }
    let is_half_made = observed.members().count() < observed.nodes.len()
        || compare(observed).iter().any(|it| {
            matches!(it.stage, Stage::Replacement | Stage::Endpoint | Stage::Update)
                || matches!(it.repair, Repair::CreateRegistry)
        })
        || observed.missing().any(|node| node.role == Role::ControlPlane);
    if is_half_made {
        let message = "the cluster's containers are not those that it should have";
        return Err(Error::of(ErrorKind::Damaged, message).with_hint(observed.cluster.start_hint()));
    }
    config.nodes.retain(|node| observed.node(&node.name).is_some());
    Ok(config)
}

/// The manifest so far, and each container with its place and the command that saves it.
async fn describe(
    cluster: &Cluster,
    config: Config,
    saved_apart: &[String],
) -> Result<(Manifest, Vec<(String, SavedContainer, Vec<String>)>)> {
    let engine = cluster.engine();
    let (network, helpers, summary) =
        tokio::try_join!(cluster.network(), cluster.helpers(), summary(cluster))?;
    let mut sources = Vec::new();
    for node in cluster.nodes() {
        let recorded = config.nodes.iter().find(|recorded| recorded.name == node.name());
        let command = match (node.role(), recorded) {
            (NodeRole::LoadBalancer, _) => transfer::saving_other(&load_balancer::SAVE),
            (_, Some(recorded)) if Forecast::of(&config, recorded).has_external_etcd => {
                return Err(Error::new(
                    "the cluster's objects are in an external etcd, which a snapshot would lack",
                )
                .with_hint("save that with `etcdctl snapshot save`"));
            }
            (_, Some(recorded)) => {
                transfer::saving_node(whole_directories(&config, recorded), saved_apart)
            }
            (_, None) => {
                return Err(Error::new(format!("{} was not made by rekind", node.name()))
                    .with_hint(format!("run `rekind delete node {}`", node.name())));
            }
        };
        if node.addresses().is_empty() {
            return Err(Error::new(format!(
                "{} has no fixed address, so it could not be restored",
                node.name()
            ))
            .with_hint(format!(
                "delete the clusters on network {network:?}, and make this one anew"
            )));
        }
        let ports = engine.inspect(node.name()).await?.ports;
        let (addresses, shares_layers) =
            (node.addresses(), node.label(labels::LAYER_STORE).is_some());
        let place = SavedContainer { addresses, ports, shares_layers, ..SavedContainer::default() };
        sources.push((node.name().to_owned(), place, command));
    }
    if config.settings.registry_port.is_some() {
        let command = transfer::saving_other(&["tar", "-c", registry::STORAGE]);
        sources.push((registry::name(&config), SavedContainer::default(), command));
    }
    let mut images = BTreeMap::new();
    for node in cluster.kubernetes_nodes() {
        let recorded = config.nodes.iter().find(|recorded| recorded.name == node.name());
        images.extend(
            recorded.map(|it| it.image.clone()).zip(node.label(labels::IMAGE_ID).map(String::from)),
        );
    }
    let subnets = addresses::subnets(&engine.ensure_network(&network, None).await?);
    let forwards = helpers.iter().filter_map(HelperContainer::port_forward);
    let places =
        helpers.iter().filter_map(|it| Some((it.port_forward()?.0.to_string(), it.addresses())));
    let manifest = Manifest {
        format: SnapshotFormat::default(),
        cluster: cluster.name().into(),
        provider: engine.name().into(),
        version: summary.version.unwrap_or_default(),
        created: format!("{:.0}", Timestamp::now()),
        record: Record::of(&config),
        subnet: subnets
            .into_iter()
            .find_map(|it| if let IpNet::V4(it) = it { Some(it) } else { None }),
        network,
        images,
        containers: BTreeMap::new(),
        loaded_images: Vec::new(),
        forward_addresses: places.collect(),
        forwards: forwards.map(|(forward, node)| (forward.to_string(), node.into())).collect(),
    };
    Ok((manifest, sources))
}
