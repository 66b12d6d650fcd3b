//! The short-lived container that changes a store. It runs a node image's own containerd.

use std::collections::HashMap;
use std::fs::File;
use std::time::Duration;

use rekind_plugin_api::Input;
use serde_json::Value;

use super::loan::script;
use super::{LayerStore, Loan, PATIENCE, Unpacked};
use crate::engine::Command;
use crate::plan::layers::{WRITER_LIFE, writer_name, writer_spec};
use crate::util::digest;
use crate::util::random::random_word;
use crate::{ErrorKind, Result};

/// The digest and size of an archive's files, by their paths.
pub(crate) type Blobs = HashMap<String, (String, u64)>;

/// The right to write. If it is dropped before [`finish`](Self::finish), the container is a stray.
pub(crate) struct Writer {
    name: String,
    is_started: bool,
    /// They are not in the ledger until they are on disk.
    written: Vec<Loan>,
    _alone: File,
}

impl Writer {
    /// Waits for any other, which may have written what the caller is after.
    pub(crate) async fn wait(store: &LayerStore) -> Result<Self> {
        let _alone = store.records.lock_writing(PATIENCE).await?;
        Ok(Self {
            name: writer_name(&store.volume),
            is_started: false,
            written: Vec::new(),
            _alone,
        })
    }

    /// Unpacks the images that are preloaded in a node image, and stores them as `id`.
    pub(crate) async fn template(
        &mut self,
        store: &LayerStore,
        image: &str,
        id: &str,
    ) -> Result<Loan> {
        self.start(store, image).await?;
        let template =
            self.command(store, "template", &[digest::short(id)]).input(store.ledger()?.listing());
        let image = Unpacked { id: id.into(), parts: None, skeleton: Value::Null };
        self.written = store.enter(&template.run().await?, vec![image])?;
        Ok(self.written[0].clone())
    }

    /// Starts it, and removes from the volume whatever the ledger does not have.
    pub(crate) async fn sweep(&mut self, store: &LayerStore, image: &str) -> Result<()> {
        self.start(store, image).await?;
        self.command(store, "sweep", &[]).input(store.ledger()?.listing()).run().await.map(drop)
    }

    /// Takes an archive, and says what its files are.
    pub(crate) async fn receive(&self, store: &LayerStore, archive: Input) -> Result<Blobs> {
        let printed = match store.engine.root(&self.name).await? {
            #[cfg(unix)]
            Some(root) => {
                let receive = self.command(store, "receive", &["/run/archive".into()]).run();
                tokio::try_join!(receive, pour(archive, root.join("run/archive")))?.0
            }
            _ => self.command(store, "receive", &[]).input_from(archive).run().await?,
        };
        let blob = |line: &str| {
            let (digest, rest) = line.split_once(' ')?;
            let (size, path) = rest.split_once(' ')?;
            Some((path.into(), (format!("sha256:{digest}"), size.parse().ok()?)))
        };
        Ok(String::from_utf8_lossy(&printed).split('\0').filter_map(blob).collect())
    }

    /// Unpacks what was received. `skeletons` is an archive of the images without their layers.
    pub(crate) async fn unpack(
        &mut self,
        store: &LayerStore,
        images: Vec<Unpacked>,
        skeletons: Vec<u8>,
    ) -> Result<Vec<Loan>> {
        let mut parts = Vec::new();
        for part in images.iter().flat_map(|image| image.parts.iter().flatten()) {
            if !parts.contains(part) {
                parts.push(part.clone());
            }
        }
        let printed = self.command(store, "unpack", &parts).input(skeletons).run().await?;
        self.written = store.enter(&printed, images)?;
        Ok(self.written.clone())
    }

    /// Has what was written reach the disk, enters it for later commands, and removes the container.
    pub(crate) async fn finish(self, store: &LayerStore) -> Result<()> {
        if !self.is_started {
            return Ok(());
        }
        let synced = self.command(store, "finish", &[]).run().await;
        let entered = synced.and_then(|_| {
            store.update(|ledger| {
                self.written.into_iter().for_each(|it| ledger.keep(&it.id, it.image))
            })
        });
        store.engine.remove(&self.name).await.and(entered)
    }

    async fn start(&mut self, store: &LayerStore, image: &str) -> Result<()> {
        let (engine, spec) = (&store.engine, writer_spec(&store.volume, image, &random_word(8)?));
        self.is_started = true;
        match engine.create_container(spec.clone()).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                engine.remove(&self.name).await?;
                engine.create_container(spec).await?;
            }
            created => created?,
        }
        engine.start(&self.name).await
    }

    fn command<'a>(&self, store: &'a LayerStore, verb: &str, arguments: &[String]) -> Command<'a> {
        let command = store.engine.command(&self.name, script(verb).chain(arguments.to_vec()));
        command.label(verb).limit(Duration::from_secs(WRITER_LIFE))
    }
}

/// Writes to a named pipe once that has a reader. An exec would cost as much as all the rest.
#[cfg(unix)]
async fn pour(archive: Input, path: std::path::PathBuf) -> Result<()> {
    use nix::errno::Errno::{ENOENT, ENXIO};
    let mut pipe = loop {
        match tokio::net::unix::pipe::OpenOptions::new().open_sender(&path) {
            Err(error)
                if [ENOENT, ENXIO].iter().any(|it| error.raw_os_error() == Some(*it as i32)) =>
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            opened => break opened?,
        }
    };
    #[cfg(target_os = "linux")]
    let _ = nix::fcntl::fcntl(&pipe, nix::fcntl::F_SETPIPE_SZ(1 << 20));
    let mut archive = tokio::io::BufReader::with_capacity(1 << 19, archive.into_async()?);
    // If the reader has gone, its status says why.
    let _ = tokio::io::copy_buf(&mut archive, &mut pipe).await;
    Ok(())
}
