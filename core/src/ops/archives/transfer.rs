//! Archives between containers and a snapshot's files. They are never unpacked on this machine.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use flate2::Compression;
use flate2::bufread::GzEncoder;
use futures_util::future::try_join_all;
use rekind_plugin_api::message::ContainerSpec;
use rekind_plugin_api::pipe;
use tokio::sync::Barrier;
use tokio::task::spawn_blocking;

use super::contents::{exclusions, listing};
use crate::engine::Engine;
use crate::host::Snapshot;
use crate::host::download::background::decompressed;
use crate::host::snapshots::mount::MOUNT_POINT;
use crate::host::snapshots::{ROOM, copy_archive, private_file};
use crate::model::stored::SnapshotFormat;
use crate::node::restoring;
use crate::util::error::Context;
use crate::util::text::last_lines;
use crate::{Error, Result};

const SCRIPT: &str = include_str!("script");
const ENGINES_ROOM: &str = "check that the engine's disk has room";
/// A status that tar never has.
const NOT_LINKED: i32 = 99;
const LIMIT: Duration = Duration::from_secs(3600);

async fn copy(
    from: impl Read + Send + 'static,
    to: impl Write + Send + 'static,
) -> io::Result<(u64, u32)> {
    spawn_blocking(|| copy_archive(from, to)).await?
}

fn node_command(verb: &str) -> impl Iterator<Item = String> {
    ["/bin/bash", "-c", SCRIPT, "rekind", verb].map(String::from).into_iter()
}

/// Of the layer store's entries, those that are `saved_apart` stay links.
pub(crate) fn saving_node(whole_directories: Vec<String>, saved_apart: &[String]) -> Vec<String> {
    node_command("save").chain([saved_apart.join("\n")]).chain(whole_directories).collect()
}

/// For a container that need not be stopped, but is read only once the nodes are.
pub(crate) fn saving_other(command: &[impl ToString]) -> Vec<String> {
    let gate = ["/bin/sh", "-c", r#"echo && read -r _ && exec "$@""#, "rekind"];
    gate.into_iter().map(String::from).chain(command.iter().map(ToString::to_string)).collect()
}

/// `command` prints a line end when its container has stopped, and an archive when it gets one.
/// Nodes that were saved at different moments would disagree, so it gets it when all have `stopped`.
pub(crate) async fn save(
    engine: &Engine,
    container: &str,
    command: Vec<String>,
    stopped: &Barrier,
    path: PathBuf,
) -> Result<(u64, u32)> {
    let ((mut reader, writer), (gate, mut opener)) = (pipe()?, pipe()?);
    let write = async {
        let reader = spawn_blocking(move || reader.0.read(&mut [0]).map(|_| reader)).await;
        stopped.wait().await;
        // If the command has ended, its status says why.
        let _ = opener.0.write_all(b"\n");
        drop(opener);
        // The nodes are paused meanwhile.
        let gzipped =
            GzEncoder::new(BufReader::with_capacity(1 << 20, reader??.0), Compression::fast());
        copy(gzipped, private_file(&path)?).await
    };
    let save = engine.command(container, command).label("saving files").limit(LIMIT);
    let (written, saved) = tokio::join!(write, save.input_from(gate).output_to(writer).run());
    let written = written.context(format!("cannot write {}", path.display()));
    let written = written.map_err(|error| error.with_hint(ROOM))?;
    saved?;
    // nerdctl drops the end of a command's output if its reader lags, and reports success.
    match spawn_blocking(move || is_whole(decompressed(File::open(path)?)?)).await {
        Ok(Ok(true)) => Ok(written),
        _ => Err(Error::new(format!("the engine has cut the files of {container} short"))
            .with_hint("try again when the machine is less busy")),
    }
}

/// Whether an archive has the two empty blocks that follow its last file.
fn is_whole(archive: impl Read) -> io::Result<bool> {
    let mut archive = tar::Archive::new(archive);
    archive.entries()?.try_for_each(|entry| entry.map(drop))?;
    // The first of them has ended the entries.
    Ok(io::copy(&mut archive.into_inner(), &mut io::sink())? >= 512)
}

pub(crate) async fn verify(snapshot: &Snapshot) -> Result<()> {
    let checks = snapshot.manifest.containers.iter().map(async |(container, saved)| {
        let read = async { copy(File::open(snapshot.archive(container))?, io::sink()).await };
        match read.await {
            Ok(found) if found == (saved.bytes, saved.crc32) => Ok(()),
            Ok(_) => Err(snapshot.mismatch(container)),
            Err(error) => Err(snapshot.unreadable(container, &error)),
        }
    });
    try_join_all(checks).await.map(drop)
}

/// Gives a node the files of the container that was `saved`.
pub(crate) async fn restore_node(
    snapshot: &Snapshot,
    saved: &str,
    engine: &Engine,
    spec: &ContainerSpec,
) -> Result<()> {
    let node = &*spec.name;
    if let Some(listing) = listing(snapshot, saved)? {
        let prune = engine.command(node, node_command("prune")).label("deleting files");
        prune.input(listing).run().await?;
    }
    let linked = format!("{MOUNT_POINT}/{}", snapshot.file_name(saved));
    let gzip = (snapshot.manifest.format == SnapshotFormat::Gzipped).then(|| "--gzip".to_owned());
    let unpack = |script| {
        let words = ["/bin/sh".into(), "-c".into(), script, linked.clone()].into_iter();
        words.chain(gzip.clone()).chain(exclusions(spec))
    };
    let direct = format!(r#"[ -r "$0" ] || exit {NOT_LINKED}; exec <"$0"; {}"#, restoring());
    let direct = engine.command(node, unpack(direct)).label("restoring files").limit(LIMIT);
    match direct.finish().await? {
        done if done.code == 0 => Ok(()),
        done if done.code == NOT_LINKED => {
            let file = File::open(snapshot.archive(saved))?;
            stream(|| Ok(file), engine, node, unpack(restoring())).await
        }
        done => Err(Error::new(format!("cannot restore the files of {node}"))
            .with_evidence("Command Output", last_lines(&done.errors, 10))
            .with_hint(ENGINES_ROOM)),
    }
}

/// The same for the load balancer or the registry.
pub(crate) async fn restore_other(
    snapshot: &Snapshot,
    saved: &str,
    engine: &Engine,
    container: &str,
) -> Result<()> {
    // Its image may have no gzip.
    let file = File::open(snapshot.archive(saved))?;
    stream(|| decompressed(file), engine, container, ["tar", "-C", "/", "-x"]).await
}

async fn stream<R: Read>(
    archive: impl FnOnce() -> io::Result<R> + Send + 'static,
    engine: &Engine,
    container: &str,
    command: impl IntoIterator<Item: Into<String>>,
) -> Result<()> {
    let (reader, writer) = pipe()?;
    // tar may end before the padding does. Its status says whether all is there.
    spawn_blocking(move || io::copy(&mut archive()?, &mut { writer.0 }));
    let unpack = engine.command(container, command).input_from(reader);
    let unpacked = unpack.label("restoring files").limit(LIMIT).run().await;
    unpacked.map(drop).map_err(|error| error.with_hint(ENGINES_ROOM))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NodeFile;

    #[test]
    fn an_archive_that_is_cut_anywhere_is_not_whole() {
        let files = ["/a", "/b"].map(|path| NodeFile::plain(path, [0; 2048]));
        let bytes = crate::model::files::archive(&files).unwrap();
        let is_whole = |length| is_whole(&bytes[..length]).unwrap_or(false);
        assert!(is_whole(bytes.len()));
        assert!(!(0..2 * 2560 + 1024).any(is_whole));
    }
}
