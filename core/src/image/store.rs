//! A node's image store, through `ctr`, or for questions through containerd's socket if that is in reach.

use std::collections::HashMap;

use rekind_plugin_api::Input;

use crate::containerd::{self, Socket};
use crate::{Engine, Error, Node, Result};

const IMAGES: [&str; 3] = ["ctr", "--namespace=k8s.io", "images"];

#[derive(Clone, Copy)]
pub(super) struct Store<'a> {
    pub engine: &'a Engine,
    pub node: &'a Node,
}

/// An image that a node should have.
pub(super) struct Wanted {
    pub id: String,
    /// Normalised.
    pub names: Vec<String>,
}

/// Names in a store, each with the digest of the manifest or index that it stands for.
pub(super) struct Inventory(HashMap<String, String>);

/// What a node lacks of an image.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Lack {
    Nothing,
    Names { known_as: String, missing: Vec<String> },
    Everything,
}

/// What an import must know of a node's containerd.
struct Runtime {
    snapshotter: String,
    is_version_1: bool,
}

impl Store<'_> {
    /// What the node has of `images`.
    pub(super) async fn inventory(self, images: &[Wanted]) -> Result<Inventory> {
        if !self.node.is_running() {
            return Err(Error::new("it is not running")
                .with_hint("run `rekind start cluster`, or leave it out with --nodes"));
        }
        // Without filters, ctr would add up the size of every image in the node.
        let filters = Vec::from_iter(images.iter().flat_map(|Wanted { id, names }| {
            let names = names.iter().chain([id]).map(|name| format!("name=={name:?}"));
            names.chain([format!("target.digest=={id:?}")])
        }));
        if let Some(targets) = self.ask(async |socket| socket.images(&filters).await).await {
            return Ok(Inventory(targets));
        }
        let command = IMAGES.into_iter().chain(["list"]).map(String::from).chain(filters);
        let listing = self.engine.command(self.node.name(), command).run().await?;
        Ok(Inventory::parse(&String::from_utf8_lossy(&listing)))
    }

    pub(super) async fn tag(self, known_as: &str, names: &[String]) -> Result<()> {
        let words =
            ["tag", "--force", known_as].into_iter().chain(names.iter().map(String::as_str));
        self.engine.command(self.node.name(), IMAGES.into_iter().chain(words)).run().await.map(drop)
    }

    /// Stores and unpacks the images of an archive.
    pub(super) async fn import(self, archive: Input) -> Result<()> {
        let options = self.runtime().await?.import_options();
        let command = IMAGES.into_iter().chain(["import"]).map(String::from).chain(options);
        let import = self.engine.command(self.node.name(), command).label("ctr images import");
        import.input_from(archive).limit(super::transfer::LIMIT).run().await.map(drop)
    }

    async fn runtime(self) -> Result<Runtime> {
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

impl Runtime {
    fn from_dump(config_dump: &str) -> Result<Self> {
        // containerd dumps its config in the newest version that it knows.
        let is_version_1 = config_dump.lines().any(|line| line.trim_end() == "version = 2");
        Ok(Self { snapshotter: containerd::snapshotter(config_dump)?, is_version_1 })
    }

    fn import_options(&self) -> Vec<String> {
        let snapshotter = format!("--snapshotter={}", self.snapshotter);
        // The archive lists only complete platforms, and the one that it has may be foreign.
        let options = [snapshotter.as_str(), "--all-platforms"].into_iter();
        // containerd 2 would use its transfer service, which moves 32 KiB at a time and unpacks
        // only for snapshotters that it was told of. containerd 1 may lack the flag.
        let local = (!self.is_version_1).then_some("--local");
        options.chain(local).chain(["-"]).map(String::from).collect()
    }
}

impl Inventory {
    /// Reads the columns `REF TYPE DIGEST`.
    fn parse(listing: &str) -> Self {
        let row = |line: &str| {
            let mut columns = line.split_whitespace();
            Some((columns.next()?.into(), columns.nth(1)?.into()))
        };
        Self(listing.lines().skip(1).filter_map(row).collect())
    }

    /// An engine's ID is the digest of a config, which containerd makes one of the image's names,
    /// or else that of a manifest or an index.
    pub(super) fn lack(&self, Wanted { id, names }: &Wanted) -> Lack {
        let by_target = || self.0.iter().find(|(_, target)| *target == id);
        let Some((known_as, target)) = self.0.get_key_value(id).or_else(by_target) else {
            return Lack::Everything;
        };
        let missing: Vec<_> =
            names.iter().filter(|name| self.0.get(*name) != Some(target)).cloned().collect();
        if missing.is_empty() {
            Lack::Nothing
        } else {
            Lack::Names { known_as: known_as.clone(), missing }
        }
    }

    /// A name that stands for another image until this one is loaded.
    pub(super) fn taken_over_by<'a>(&self, image: &'a Wanted) -> Option<&'a String> {
        let name = image.names.iter().find(|name| self.0.contains_key(*name));
        name.filter(|_| self.lack(image) == Lack::Everything)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_if_it_stands_for_that_image() {
        let inventory = Inventory::parse(
            "REF               TYPE             DIGEST      SIZE    PLATFORMS   LABELS\n\
             localhost/web:1   application/json sha256:aaaa 1.0 MiB linux/amd64 -\n\
             localhost/web:old application/json sha256:bbbb 1.0 MiB linux/amd64 -\n\
             sha256:1111       application/json sha256:aaaa 1.0 MiB linux/amd64 -\n",
        );
        let lack = |id: &str, name: &str| {
            inventory.lack(&Wanted { id: id.into(), names: vec![name.into()] })
        };
        let names = |known_as: &str, name: &str| Lack::Names {
            known_as: known_as.into(),
            missing: vec![name.into()],
        };
        assert_eq!(lack("sha256:1111", "localhost/web:1"), Lack::Nothing);
        assert_eq!(lack("sha256:bbbb", "localhost/web:old"), Lack::Nothing);
        assert_eq!(lack("sha256:2222", "localhost/web:1"), Lack::Everything);
        assert_eq!(
            lack("sha256:1111", "localhost/web:old"),
            names("sha256:1111", "localhost/web:old")
        );
        assert_eq!(
            lack("sha256:bbbb", "localhost/web:2"),
            names("localhost/web:old", "localhost/web:2")
        );
    }

    #[test]
    fn only_a_new_image_under_a_used_name_takes_a_name_over() {
        let inventory =
            Inventory::parse("REF\nweb:1 json sha256:aaaa\nsha256:1111 json sha256:aaaa");
        let takes_over = |id: &str, name: &str| {
            inventory.taken_over_by(&Wanted { id: id.into(), names: vec![name.into()] }).is_some()
        };
        assert!(takes_over("sha256:2222", "web:1"));
        assert!(!takes_over("sha256:2222", "web:2") && !takes_over("sha256:1111", "web:1"));
    }

    #[test]
    fn each_config_version_gets_its_snapshotter_and_flags() {
        let old =
            "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'native'";
        assert_eq!(
            Runtime::from_dump(old).unwrap().import_options(),
            ["--snapshotter=native", "--all-platforms", "-"]
        );
        for version in [3, 4] {
            let new = format!(
                "version = {version}\n[plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'fuse-overlayfs'"
            );
            let options = Runtime::from_dump(&new).unwrap().import_options();
            assert_eq!(
                options,
                ["--snapshotter=fuse-overlayfs", "--all-platforms", "--local", "-"]
            );
        }
    }
}
