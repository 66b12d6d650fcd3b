//! A node's image store, through `ctr`, or for questions through containerd's socket if that is in reach.

use std::collections::BTreeSet;

use rekind_plugin_api::{Input, Output};

use super::inventory::{Inventory, Wanted};
use super::pull_records::PullRecords;
use crate::cluster::Cluster;
use crate::engine::{Command, Engine, TRANSFER_LIMIT};
use crate::layers::{Loan, Use};
use crate::model::NodeContainer;
use crate::node::containerd::Socket;
use crate::plan::containerd;
use crate::{Error, ErrorKind, Result};

const SCRIPT: &str = include_str!("script");

#[derive(Clone, Copy)]
pub(super) struct Store<'a> {
    pub engine: &'a Engine,
    pub node: &'a NodeContainer,
}

/// What an import must know of a node's containerd.
pub(super) struct Runtime {
    pub snapshotter: String,
    is_version_1: bool,
}

impl<'a> Store<'a> {
    /// Those of the nodes of these names, or if there are none of every Kubernetes node.
    pub(super) fn of(cluster: &'a Cluster, nodes: &[String]) -> Result<Vec<Self>> {
        let known: Vec<_> = cluster.kubernetes_nodes().map(|node| node.name()).collect();
        if known.is_empty() {
            return Err(Error::of(
                ErrorKind::NotFound,
                format!("no nodes found for cluster {:?}", cluster.name()),
            ));
        }
        let is_known = |name: &str| cluster.kubernetes_nodes().any(|node| node.is_known_as(name));
        if let Some(unknown) = nodes.iter().find(|name| !is_known(name)) {
            return Err(Error::of(ErrorKind::NotFound, format!("unknown node: {unknown:?}"))
                .with_hint(format!("the nodes are {}", known.join(", "))));
        }
        let engine = cluster.engine();
        let stores = cluster.kubernetes_nodes().map(|node| Store { engine, node });
        let chosen =
            |store: &Store| nodes.is_empty() || nodes.iter().any(|it| store.node.is_known_as(it));
        Ok(stores.filter(chosen).collect())
    }

    /// What the node has of `images`.
    pub(super) async fn inventory(self, images: &[Wanted]) -> Result<Inventory> {
        if !self.node.is_running() {
            return Err(Error::of(ErrorKind::NotRunning, "it is not running")
                .with_hint("run `rekind start cluster`, or leave it out with --nodes"));
        }
        // Without filters, ctr would add up the size of every image in the node.
        let filters = Vec::from_iter(images.iter().flat_map(|Wanted { id, names }| {
            let names = names.iter().chain([id]).map(|name| format!("name=={name:?}"));
            names.chain([format!("target.digest=={id:?}")])
        }));
        let directly = async |socket: Socket| {
            let (names, blobs) = tokio::try_join!(socket.images(&filters), socket.blobs())?;
            Ok(Inventory { names, blobs, pull_records: PullRecords::read(&socket.0)? })
        };
        if let Some(inventory) = self.ask(directly).await {
            return Ok(inventory);
        }
        let listing = self.script("inventory", &filters).label("ctr images list").run().await?;
        Ok(Inventory::parse(&String::from_utf8_lossy(&listing)))
    }

    /// The digests of the blobs that did not come with the node.
    pub(super) async fn new_blobs(self) -> Result<BTreeSet<String>> {
        let listing = self.script("new_blobs", &[]).label("listing blobs").run().await?;
        Ok(String::from_utf8_lossy(&listing).lines().map(Into::into).collect())
    }

    /// Removes names, and what only they have kept.
    pub(super) async fn remove(self, names: BTreeSet<&str>) -> Result<()> {
        let words =
            ["ctr", "--namespace=k8s.io", "images", "remove", "--sync"].into_iter().chain(names);
        self.engine.command(self.node.name(), words).run().await.map(drop)
    }

    /// For a node that has just booted.
    pub(super) async fn await_containerd(self) -> Result<()> {
        self.script("await_containerd", &[]).label("waiting for containerd").run().await.map(drop)
    }

    /// Writes an archive of the images of these names.
    pub(super) async fn export(self, names: &[&str], archive: Output) -> Result<()> {
        let export = self.engine.command(self.node.name(), self.export_command(names).await?);
        export
            .label("ctr images export")
            .output_to(archive)
            .limit(TRANSFER_LIMIT)
            .run()
            .await
            .map(drop)
    }

    pub(super) async fn export_command(self, names: &[&str]) -> Result<Vec<String>> {
        // Docker's table has no room for a name that is an ID.
        let words = ["ctr", "--namespace=k8s.io", "images", "export", "--skip-manifest-json"];
        let words = [&words[..], &self.runtime().await?.options(), &["-"], names].concat();
        Ok(words.into_iter().map(Into::into).collect())
    }

    pub(super) async fn tag(self, known_as: &str, names: &[String]) -> Result<()> {
        let words = ["ctr", "--namespace=k8s.io", "images", "tag", "--force", known_as];
        let words = words.into_iter().chain(names.iter().map(String::as_str));
        self.engine.command(self.node.name(), words).run().await.map(drop)
    }

    /// Stores, unpacks and then names the images of an archive whose table has names that start
    /// with `staging`. Returns the pull records as they are afterwards.
    pub(super) async fn import(self, archive: Input, staging: &str) -> Result<PullRecords> {
        let arguments = [vec![staging.into()], self.runtime().await?.import_arguments()].concat();
        let import = self.script("import", &arguments).label("ctr images import");
        let records = import.input_from(archive).limit(TRANSFER_LIMIT).run().await;
        let records = records.map_err(|error| {
            error.with_hint(
                "see that the node's disk has room, and save the image again if it is damaged",
            )
        })?;
        Ok(PullRecords::parse(&String::from_utf8_lossy(&records)))
    }

    /// The same for an archive that lacks the layers, which the layer store lends.
    pub(super) async fn take(
        self,
        runtime: &Runtime,
        loan: &Loan,
        skeleton: &[u8],
        staging: &str,
    ) -> Result<PullRecords> {
        let arguments = [vec![staging.into()], runtime.import_arguments()].concat();
        let take =
            loan.command(self.engine, self.node.name(), Use::Load, script("import", &arguments));
        let records = take.label("taking layers").input(skeleton).run().await?;
        Ok(PullRecords::parse(&String::from_utf8_lossy(&records)))
    }

    /// Has the kubelet let pods use `images`, each an ID with its names. That takes a restart of
    /// the kubelet, and so is done only where a record stands in the way.
    pub(super) async fn admit<'i>(
        self,
        records: &PullRecords,
        images: impl IntoIterator<Item = (&'i str, &'i [String])>,
    ) -> Result<()> {
        let lines = images.into_iter().filter_map(|(id, names)| records.admitting(id, names));
        let lines: String = lines.collect();
        if lines.is_empty() {
            return Ok(());
        }
        self.engine.reporter().note(format!(
            "The kubelet of {} has pulled this image too, and is restarted to let pods use the loaded name.",
            self.node.name()
        ));
        let write = self.script("write_pull_records", &[]).label("writing the pull records");
        write.input(lines).run().await.map(drop)
    }

    fn script(self, verb: &str, arguments: &[String]) -> Command<'a> {
        self.engine.command(self.node.name(), script(verb, arguments))
    }

    pub(super) async fn runtime(self) -> Result<Runtime> {
        let both =
            async |socket: Socket| tokio::try_join!(socket.snapshotter(), socket.is_version_1());
        if let Some((snapshotter, is_version_1)) = self.ask(both).await {
            return Ok(Runtime { snapshotter, is_version_1 });
        }
        let dump = self.engine.command(self.node.name(), ["containerd", "config", "dump"]);
        Runtime::from_dump(&String::from_utf8_lossy(&dump.run().await?))
    }

    /// The socket only saves time. If it fails, a command gives the answer, or the better error.
    async fn ask<T>(self, question: impl AsyncFnOnce(Socket) -> Result<T>) -> Option<T> {
        let root = self.engine.root(self.node.name()).await.ok()??;
        let answer = question(Socket(root)).await;
        answer.inspect_err(|error| tracing::debug!("running a command after all: {error}")).ok()
    }
}

fn script<'w>(verb: &'w str, arguments: &'w [String]) -> impl Iterator<Item = &'w str> {
    ["/bin/bash", "-c", SCRIPT, "rekind", verb]
        .into_iter()
        .chain(arguments.iter().map(String::as_str))
}

impl Runtime {
    fn from_dump(config_dump: &str) -> Result<Self> {
        // containerd dumps its config in the newest version that it knows.
        let is_version_1 = config_dump.lines().any(|line| line.trim_end() == "version = 2");
        Ok(Self { snapshotter: containerd::snapshotter(config_dump)?, is_version_1 })
    }

    /// The snapshotter, and then ctr's options.
    fn import_arguments(&self) -> Vec<String> {
        std::iter::once(&*self.snapshotter).chain(self.options()).map(String::from).collect()
    }

    /// For an import or an export.
    fn options<'a>(&self) -> Vec<&'a str> {
        // containerd 2 would use its transfer service, which moves 32 KiB at a time and unpacks
        // only for snapshotters that it was told of. containerd 1 may lack the flag.
        let local = (!self.is_version_1).then_some("--local");
        // A loaded image lists only complete platforms, and the one that it has may be foreign.
        ["--all-platforms"].into_iter().chain(local).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_config_version_gets_its_snapshotter_and_flags() {
        let arguments = |dump: &str| Runtime::from_dump(dump).unwrap().import_arguments();
        let old =
            "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'native'";
        assert_eq!(arguments(old), ["native", "--all-platforms"]);
        for version in [3, 4] {
            let new = format!(
                "version = {version}\n[plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'fuse-overlayfs'"
            );
            assert_eq!(arguments(&new), ["fuse-overlayfs", "--all-platforms", "--local"]);
        }
    }
}
