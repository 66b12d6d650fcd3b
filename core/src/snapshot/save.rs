//! Making a snapshot of a cluster that runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use ipnet::IpNet;
use jiff::Timestamp;
use tokio::sync::Barrier;

use super::contents::whole_directories;
use super::{MANIFEST, Manifest, Saved, directory, root, transfer};
use crate::plan::{Forecast, addresses, load_balancer};
use crate::{Cluster, Error, Forward, NodeRole, Result, Step, host, registry};

const PARTIAL: &str = ".partial-";
const LOCK: &str = "lock";

impl Cluster {
    /// Saves its nodes' files, its registry and its added ports, and returns where. Its processes
    /// are paused meanwhile. Nothing is kept of a snapshot that fails or is dropped.
    pub async fn create_snapshot(&self, name: &str) -> Result<PathBuf> {
        let target = directory(name)?;
        let (_turn, cluster) = self.take_turn().await?;
        if target.exists() {
            return Err(Error::new(format!("there is a snapshot named {name:?} already"))
                .with_hint(format!(
                    "choose another name, or run `rekind delete snapshot {name}`"
                )));
        }
        cluster.check_all_running()?;
        let (mut manifest, sources) = cluster.describe_for_snapshot().await?;

        let root = root()?;
        let unwritable = |error: std::io::Error| {
            Error::from(error)
                .context(format!("cannot write in {}", root.display()))
                .with_hint(transfer::ROOM)
        };
        let (partial, lock) = partial_directory(&root).map_err(unwritable)?;
        let stopped = Barrier::new(sources.len());
        let save = async {
            let saved = sources.into_iter().map(async |(name, place, command)| {
                let (bytes, crc32) =
                    transfer::save(self.engine(), &name, command, &stopped, partial.path()).await?;
                Ok((name, Saved { bytes, crc32, ..place }))
            });
            join_all(saved).await.into_iter().collect()
        };
        manifest.containers = self
            .engine()
            .reporter()
            .step(Step::Other("Saving the nodes' files".into()), save)
            .await?;
        let finish = || {
            std::io::Write::write_all(
                &mut transfer::private_file(&partial.path().join(MANIFEST))?,
                manifest.to_json().as_bytes(),
            )?;
            drop(lock);
            fs::remove_file(partial.path().join(LOCK))?;
            fs::rename(partial.path(), &target)
        };
        finish().map_err(unwritable).map(|()| target)
    }

    /// The manifest so far, and each container with its place and the command that saves it.
    async fn describe_for_snapshot(&self) -> Result<(Manifest, Vec<(String, Saved, Vec<String>)>)> {
        let engine = self.engine();
        let (config, network, companions, summary) = tokio::try_join!(
            self.record(),
            self.network(),
            engine.companions(self.name()),
            self.summary()
        )?;
        let mut sources = Vec::new();
        for node in self.nodes() {
            let recorded = config.nodes.iter().find(|recorded| recorded.name == node.name());
            let command = match (node.role(), recorded) {
                (NodeRole::LoadBalancer, _) => transfer::saving_other(&load_balancer::SAVE),
                (_, Some(recorded)) if Forecast::of(&config, recorded).has_external_etcd => {
                    return Err(Error::new("the cluster's objects are in an external etcd, which a snapshot would lack")
                        .with_hint("save that with `etcdctl snapshot save`"));
                }
                (_, Some(recorded)) => transfer::saving_node(whole_directories(&config, recorded)),
                (_, None) => {
                    return Err(Error::new(format!("{} never finished joining", node.name()))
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
            let place = Saved { addresses: node.addresses(), ports, ..Saved::default() };
            sources.push((node.name().to_owned(), place, command));
        }
        if config.settings.registry_port.is_some() {
            let command = transfer::saving_other(&["tar", "-c", registry::STORAGE]);
            sources.push((registry::name(&config), Saved::default(), command));
        }
        let mut images = BTreeMap::new();
        for node in self.kubernetes_nodes() {
            let recorded = config.nodes.iter().find(|recorded| recorded.name == node.name());
            images
                .extend(recorded.map(|it| it.image.clone()).zip(node.image_id().map(String::from)));
        }
        let subnets = addresses::subnets(&engine.ensure_network(&network, None).await?);
        let forwards = companions.iter().filter_map(Forward::of);
        let places = companions
            .iter()
            .filter_map(|it| Some((Forward::of(it)?.0.to_string(), it.addresses())));
        let manifest = Manifest {
            cluster: self.name().into(),
            provider: engine.name().into(),
            version: summary.version.unwrap_or_default(),
            created: format!("{:.0}", Timestamp::now()),
            record: config.to_record(),
            subnet: subnets
                .into_iter()
                .find_map(|it| if let IpNet::V4(it) = it { Some(it) } else { None }),
            network,
            images,
            containers: BTreeMap::new(),
            forward_addresses: places.collect(),
            forwards: forwards.map(|(forward, node)| (forward.to_string(), node.into())).collect(),
        };
        Ok((manifest, sources))
    }
}

/// A directory to write in, and its lock. Those of runs that were killed are removed.
fn partial_directory(root: &Path) -> std::io::Result<(tempfile::TempDir, File)> {
    host::private_directory(root)?;
    for entry in fs::read_dir(root)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(PARTIAL)
            && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            fs::remove_dir_all(entry.path())?;
        }
    }
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let partial = builder.prefix(PARTIAL).tempdir_in(root)?;
    let lock = File::create(partial.path().join(LOCK))?;
    lock.lock().map(|()| (partial, lock))
}
