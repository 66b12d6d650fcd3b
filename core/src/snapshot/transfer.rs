//! Archives between containers and a snapshot's files. They are never unpacked on this machine.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::CrcWriter;
use futures_util::future::try_join_all;
use rekind_plugin_api::pipe;
use tokio::task::spawn_blocking;

use super::{Snapshot, damaged, inbox};
use crate::engine::last_lines;
use crate::error::Context;
use crate::node::restoring;
use crate::{Engine, Error, Result};

pub(super) const ROOM: &str = "make room there, or set XDG_DATA_HOME to another place";
const ENGINES_ROOM: &str = "check that the engine's disk has room";
/// A status that tar never has.
const NOT_LINKED: i32 = 99;
const LIMIT: Duration = Duration::from_secs(3600);
const BUFFER_BYTES: usize = 1 << 20;

pub(super) fn archive(directory: &Path, container: &str) -> PathBuf {
    directory.join(format!("{container}.tar"))
}

pub(super) fn private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

/// Returns the length and the CRC-32, which finds damage at the speed of the disk.
async fn copy(
    from: impl Read + Send + 'static,
    to: impl Write + Send + 'static,
) -> io::Result<(u64, u32)> {
    let copy = move || {
        let mut to = CrcWriter::new(to);
        let bytes = io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to)?;
        Ok((bytes, to.crc().sum()))
    };
    spawn_blocking(copy).await?
}

pub(super) async fn save(
    engine: &Engine,
    container: &str,
    command: Vec<&str>,
    directory: &Path,
) -> Result<(u64, u32)> {
    let (path, (reader, writer)) = (archive(directory, container), pipe()?);
    let write = async { copy(reader.0, private_file(&path)?).await };
    let save =
        engine.command(container, command).label("saving files").output_to(writer).limit(LIMIT);
    let (written, saved) = tokio::join!(write, save.run());
    let written = written.context(format!("cannot write {}", path.display()));
    written.map_err(|error| error.with_hint(ROOM)).and_then(|written| saved.map(|_| written))
}

impl Snapshot {
    pub(crate) async fn verify(&self) -> Result<()> {
        let checks = self.manifest.containers.iter().map(async |(container, saved)| {
            let read =
                async { copy(File::open(archive(&self.directory, container))?, io::sink()).await };
            match read.await {
                Ok(found) if found == (saved.bytes, saved.crc32) => Ok(()),
                Ok(_) => {
                    Err(damaged(&self.name, format!("{container}.tar does not match its checksum")))
                }
                Err(error) => Err(damaged(&self.name, format!("{container}.tar: {error}"))),
            }
        });
        try_join_all(checks).await.map(drop)
    }

    /// Gives a node its files, and so lets it boot.
    pub(crate) async fn restore_node(&self, engine: &Engine, node: &str) -> Result<()> {
        let (script, linked) = (restoring(), format!("{}/{node}.tar", inbox::IN_NODE));
        let direct = format!(r#"[ -r "$0" ] || exit {NOT_LINKED}; exec <"$0"; {script}"#);
        let direct = engine.command(node, ["/bin/sh", "-c", &direct, &linked]).limit(LIMIT);
        match direct.label("restoring files").finish().await? {
            done if done.code == 0 => Ok(()),
            done if done.code == NOT_LINKED => self.stream(engine, node, &script).await,
            done => Err(Error::new(format!("cannot restore the files of {node}"))
                .with_evidence("Command Output", last_lines(&done.errors, 10))
                .with_hint(ENGINES_ROOM)),
        }
    }

    /// Gives the load balancer or the registry its files.
    pub(crate) async fn restore_other(&self, engine: &Engine, container: &str) -> Result<()> {
        self.stream(engine, container, "exec tar -C / -x").await
    }

    async fn stream(&self, engine: &Engine, container: &str, script: &str) -> Result<()> {
        let (reader, writer) = pipe()?;
        let mut file = File::open(archive(&self.directory, container))?;
        // tar may end before the padding does. Its status says whether all is there.
        spawn_blocking(move || io::copy(&mut file, &mut { writer.0 }));
        let unpack = engine.command(container, ["/bin/sh", "-c", script]).input_from(reader);
        let unpacked = unpack.label("restoring files").limit(LIMIT).run().await;
        unpacked.map(drop).map_err(|error| error.with_hint(ENGINES_ROOM))
    }
}
