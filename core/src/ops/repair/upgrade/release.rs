//! A node image's Kubernetes, read from a container of that image.

use rekind_plugin_api::message::capability;
use rekind_plugin_api::{Output, pipe};

use crate::cluster::Cluster;
use crate::engine::{Command, Engine, TRANSFER_LIMIT};
use crate::model::{KubernetesVersion, Role};
use crate::node::run_script;
use crate::ops::load::supply_images;
use crate::plan::release;
use crate::util::error::Context;
use crate::{ErrorKind, Result, Step};

const SCRIPT: &str = include_str!("script");

pub(super) fn script<'a>(
    engine: &'a Engine,
    container: &str,
    verb: &str,
    arguments: &[String],
) -> Command<'a> {
    let words = ["/bin/bash", "-c", SCRIPT, "upgrade", verb].map(String::from);
    engine.command(container, [&words, arguments].concat()).label(verb).limit(TRANSFER_LIMIT)
}

/// Its container stays until the update ends.
pub(crate) struct Release {
    cluster: Cluster,
    container: String,
    pub version: KubernetesVersion,
    images: Vec<String>,
}

impl Release {
    pub(crate) async fn open(cluster: &Cluster, image: &str) -> Result<Self> {
        let engine = cluster.engine();
        let (name, found) = engine.ensure_image(image).await?;
        let spec = release::spec(cluster.name(), &name, &found.id, engine.can(capability::VOLUMES));
        let container = spec.name.clone();
        match engine.create_container(spec).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created?,
        }
        engine.start(&container).await?;
        let printed = run_script(script(engine, &container, "contents", &[]), image).await?;
        let printed = String::from_utf8_lossy(&printed);
        let mut lines = printed.lines();
        let version = lines.next().unwrap_or_default().trim().parse().context(image)?;
        Ok(Self {
            cluster: cluster.clone(),
            container,
            version,
            images: lines.map(Into::into).collect(),
        })
    }

    /// Gives a node the programs, out of the way of its own, and every node the images that it will need.
    pub(super) async fn stage(&self, node: &str, role: Role) -> Result<()> {
        let stage = async {
            // kubeadm has kube-proxy and CoreDNS replaced everywhere, whatever the kubelets' versions.
            self.supply(&[], Role::Worker).await?;
            self.supply(&[node.into()], role).await?;
            let (engine, (reader, writer)) = (self.cluster.engine(), pipe()?);
            tokio::try_join!(
                script(engine, &self.container, "export_programs", &[]).output_to(writer).run(),
                script(engine, node, "stage", &[]).input_from(reader).run(),
            )
            .map(drop)
        };
        let step = Step::Other(format!("Copying Kubernetes {} to {node}", self.version));
        self.cluster.reporter().step(step, stage).await
    }

    async fn supply(&self, nodes: &[String], role: Role) -> Result<()> {
        let names =
            Vec::from_iter(self.images.iter().filter(|it| release::is_needed(it, role)).cloned());
        let export = async |names: Vec<String>, archive: Output| {
            let export = script(self.cluster.engine(), &self.container, "export_images", &names);
            export.output_to(archive).run().await.map(drop)
        };
        supply_images(&self.cluster, nodes, &names, export).await
    }
}
