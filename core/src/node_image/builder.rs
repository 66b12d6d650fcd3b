//! The container in which an image is put together.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::ErrorKind;
use rekind_plugin_api::message::{Commit, ContainerSpec};

use crate::engine::{Command, Engine};
use crate::host::download::background;
use crate::model::NodeFile;
use crate::model::files::archive;
use crate::util::error::Context;
use crate::{Error, Result};

/// What only the build needs is here, and is removed before the image is stored.
const WORK: &str = "/var/tmp/rekind-build";
/// For anything that moves an image. Emulation and slow lines both take long.
const LIMIT: Duration = Duration::from_secs(3600);
/// Files belong to root, and the base's directories keep their modes and links.
const UNPACK: [&str; 6] =
    ["tar", "-xpC", "/", "--no-same-owner", "--no-overwrite-dir", "--keep-directory-symlink"];

pub(super) struct Builder<'a> {
    engine: &'a Engine,
    name: String,
    has_container: AtomicBool,
    has_image: AtomicBool,
}

/// Something on this machine, and where it goes in the container.
#[derive(Debug, Clone)]
pub(super) struct Transfer {
    from: PathBuf,
    to: String,
    is_tree: bool,
}

impl Transfer {
    pub(super) fn program(from: &Path, directory: &str, name: &str) -> Self {
        Self { from: from.into(), to: format!("{directory}/{name}"), is_tree: false }
    }

    pub(super) fn tree(from: &Path, to: &str) -> Self {
        Self { from: from.into(), to: to.into(), is_tree: true }
    }

    /// A program of which the step `pack` can make an image.
    pub(super) fn to_pack(from: &Path, name: &str) -> Self {
        Self::program(from, &format!("{WORK}/programs"), name)
    }

    /// More files for the image that `pack` makes of this program.
    pub(super) fn tree_to_pack(from: &Path, name: &str) -> Self {
        Self::tree(from, &format!("{WORK}/roots/{name}"))
    }

    fn append(&self, archive: &mut tar::Builder<impl Write>) -> io::Result<()> {
        let to = format!(".{}", self.to);
        if self.is_tree {
            return archive.append_dir_all(to, &self.from);
        }
        // The file's own mode is no guide: downloads and Windows lose the executable bit.
        let file = File::open(&self.from)?;
        let mut header = tar::Header::new_gnu();
        header.set_metadata_in_mode(&file.metadata()?, tar::HeaderMode::Deterministic);
        header.set_mode(0o755);
        archive.append_data(&mut header, to, file)
    }
}

impl<'a> Builder<'a> {
    pub(super) fn new(engine: &'a Engine) -> Self {
        let name = format!("rekind-build-{:016x}", RandomState::new().hash_one(std::process::id()));
        Self { engine, name, has_container: false.into(), has_image: false.into() }
    }

    pub(super) fn engine(&self) -> &Engine {
        self.engine
    }

    /// A name for an image that is cleared away with the builder.
    pub(super) fn temporary_image(&self) -> String {
        self.has_image.store(true, Ordering::Relaxed);
        format!("localhost/{}:base", self.name)
    }

    pub(super) async fn create(&self, base: &str) -> Result<()> {
        self.has_container.store(true, Ordering::Relaxed);
        let spec = ContainerSpec {
            name: self.name.clone(),
            image: base.into(),
            command: vec!["sleep".into(), "infinity".into()],
            system: true,
            // Neither belongs in the image.
            tmpfs: vec!["/run".into(), "/tmp".into()],
            ..Default::default()
        };
        let create = self.engine.provider().create_container(spec, self.engine.call());
        self.engine.limited(create).await.map(drop).context("cannot create the build container")
    }

    pub(super) async fn start(&self) -> Result<()> {
        self.engine.start(&self.name).await?;
        self.write(&[
            NodeFile::plain(format!("{WORK}/build.sh"), include_str!("build.sh")),
            NodeFile::plain(
                format!("{WORK}/iptables-chooser.sh"),
                include_str!("iptables-chooser.sh"),
            ),
        ])
        .await
    }

    pub(super) fn command<'w>(&self, words: impl IntoIterator<Item = &'w str>) -> Command<'_> {
        self.engine.command(&self.name, words).limit(LIMIT)
    }

    /// A function of `build.sh`, with its arguments.
    pub(super) fn step<'w>(&self, words: impl IntoIterator<Item = &'w str>) -> Command<'_> {
        let (script, words) = (format!("{WORK}/build.sh"), Vec::from_iter(words));
        self.command(["bash", &script].into_iter().chain(words.clone())).label(words.join(" "))
    }

    pub(super) async fn write(&self, files: &[NodeFile]) -> Result<()> {
        self.command(UNPACK).input(archive(files)?).run().await.map(drop)
    }

    pub(super) async fn copy(&self, transfers: Vec<Transfer>) -> Result<()> {
        let pack = move |pipe| {
            let mut archive = tar::Builder::new(io::BufWriter::with_capacity(128 * 1024, pipe));
            archive.mode(tar::HeaderMode::Deterministic);
            archive.follow_symlinks(false);
            for transfer in &transfers {
                transfer.append(&mut archive).map_err(|error| {
                    let message = format!("cannot copy {}: {error}", transfer.from.display());
                    io::Error::new(error.kind(), message)
                })?;
            }
            archive.into_inner()?.flush()
        };
        let unpack = async |input| self.command(UNPACK).input_from(input).run().await;
        background::stream(pack, unpack).await.map(drop)
    }

    /// Gives an image archive, gzipped or not, to the container's containerd.
    pub(super) async fn import(&self, archive: &Path) -> Result<()> {
        let path = archive.to_owned();
        let send = |mut pipe| {
            io::copy(&mut background::decompressed(File::open(path)?)?, &mut pipe).map(drop)
        };
        let import = async |input| self.step(["import"]).input_from(input).run().await;
        let imported = background::stream(send, import).await;
        imported.map(drop).context(format!("cannot import {}", archive.display()))
    }

    pub(super) async fn commit(&self, image: &str, entrypoint: &[&str]) -> Result<()> {
        self.step(["finish"]).run().await?;
        let request = Commit {
            container: self.name.clone(),
            image: image.into(),
            entrypoint: entrypoint.iter().map(ToString::to_string).collect(),
        };
        let commit = self.engine.provider().commit_container(request, self.engine.call());
        let committed = tokio::time::timeout(LIMIT, commit).await;
        let committed = committed.map_err(|_| {
            Error::of(crate::ErrorKind::TimedOut, "the engine has not stored it in an hour")
        })?;
        committed.map(drop).context(format!("cannot store {image}"))
    }

    /// Removes whatever was made. A fault here must not hide the build's own outcome.
    pub(super) async fn clear_away(&self) {
        let warn = |error: Error, what: &str| {
            self.engine.reporter().warn(error.to_string(), format!("remove {what} yourself"));
        };
        if self.has_container.load(Ordering::Relaxed)
            && let Err(error) = self.engine.remove(&self.name).await
        {
            warn(error, &format!("the container {}", self.name));
        }
        if self.has_image.load(Ordering::Relaxed) {
            let name = self.temporary_image();
            let remove =
                self.engine.provider().remove_image(name.as_str().into(), self.engine.call());
            match self.engine.limited(remove).await {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    warn(error, &format!("the image {name}"));
                }
                _ => {}
            }
        }
    }
}
