//! Bringing a cluster back from a snapshot. Its nodes get their files, and boot as after a power cut.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use rekind_plugin_api::message::{Attachment, ContainerSpec, EngineInfo, Image, Location};

use super::{Creation, Origin};
use crate::cluster::labels;
use crate::doctor::Machine;
use crate::kubeconfig::Entry;
use crate::plan::addresses;
use crate::snapshot::Inbox;
use crate::{CreateOptions, Engine, Error, Readiness, Result, Snapshot, Step, registry};

impl Engine {
    /// Makes the cluster of a snapshot again, under its name and at its addresses.
    ///
    /// The snapshot is checked whole before anything is made. Otherwise it is as
    /// [`create_cluster`](Self::create_cluster).
    pub async fn restore_cluster(
        &self,
        snapshot: &Snapshot,
        options: &CreateOptions,
        interrupted: impl Future<Output = ()>,
    ) -> Result<Readiness> {
        if snapshot.provider() != self.name() {
            return Err(Error::new(format!(
                "the snapshot was made on {}, not on {}",
                snapshot.provider(),
                self.name()
            ))
            .with_hint(format!("give --provider {}", snapshot.provider())));
        }
        self.reporter()
            .step(Step::Other("Checking the snapshot".into()), snapshot.verify())
            .await?;
        self.create(&snapshot.config()?, options, Origin::Snapshot(snapshot), interrupted).await
    }
}

impl Creation<'_> {
    pub(super) async fn restore(&self, snapshot: &Snapshot) -> Result<(Entry, Readiness)> {
        let launched = self.launch().await?;
        let cluster = self.cluster().await?;
        let registries = async {
            self.start_registries(&launched).await?;
            match self.config.settings.registry_port {
                Some(_) => snapshot.restore_other(self.engine, &registry::name(self.config)).await,
                None => Ok(()),
            }
        };
        let others = async {
            registries.await?;
            for (forward, node) in snapshot.forwards() {
                let former = snapshot.forward_addresses(&forward);
                if let Err(error) = cluster.publish(&forward, Some(node), former).await {
                    self.engine
                        .reporter()
                        .fault(&error.context(format!("cannot publish {forward}")));
                }
            }
            cluster.kubeconfig(false).await
        };
        tokio::try_join!(others, cluster.revive())
    }

    /// Certificates and etcd's members name the addresses, so no others will do.
    pub(super) fn former_places(
        &self,
        snapshot: &Snapshot,
        subnets: &[IpNet],
        taken: &BTreeSet<IpAddr>,
    ) -> Result<Vec<Attachment>> {
        let names = self.config.nodes.iter().map(|node| node.name.clone());
        let place = |name: String| {
            addresses::claim(snapshot.network(), subnets, taken, snapshot.addresses_of(&name)).map_err(|error| {
                Error::new(format!("{name} cannot have its address back: {error}")).with_hint(
                    "remove the container that has it; if the subnet has changed, remove the network",
                )
            })
        };
        names.chain(self.config.load_balancer_name()).map(place).collect()
    }

    /// Mounts the archives in the nodes, if the engine sees this machine's files.
    pub(super) fn inbox(
        &self,
        engine: &EngineInfo,
        host: &Machine,
        specs: &mut [ContainerSpec],
    ) -> Option<Inbox> {
        let Origin::Snapshot(snapshot) = self.origin else { return None };
        let is_local = engine.location == Location::Local && !host.is_in_container();
        let inbox = is_local.then(|| Inbox::fill(snapshot))??;
        for node in specs.iter_mut().filter(|spec| spec.system) {
            node.labels.insert(labels::INBOX.into(), inbox.mount().source);
            node.mounts.push(inbox.mount());
        }
        Some(inbox)
    }

    /// A snapshot holds only what differs from the image.
    pub(super) fn check_same_images(
        &self,
        snapshot: &Snapshot,
        images: &BTreeMap<String, (String, Image)>,
    ) -> Result<()> {
        let changed = |(name, (_, image)): (&String, &(String, Image))| {
            let then = snapshot.image_id(name).filter(|id| *id != image.id)?;
            Some(
                Error::new(format!("{name} is no longer the image that the snapshot was made on"))
                    .with_hint(format!("give that name back to the image {then}")),
            )
        };
        images.iter().find_map(changed).map_or(Ok(()), Err)
    }
}
