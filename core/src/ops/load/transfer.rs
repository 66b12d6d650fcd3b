//! Streams one archive to several nodes at once, in a few megabytes of memory.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use rekind_plugin_api::{Input, Output};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::archive::{self, Contents, Listed};
use super::names::STAGING;
use super::pull_records::PullRecords;
use super::store::Store;
use crate::util::digest;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Event, Reporter, Result};

const CHUNK_BYTES: usize = 512 * 1024;
/// How far the fastest node may be ahead of the slowest.
const QUEUED_CHUNKS: usize = 16;
/// A node that takes no data for this long is given up, so that the others can go on.
const STALL_LIMIT: Duration = Duration::from_secs(120);

/// Where an archive comes from.
pub(super) struct Source<F> {
    pub reader: Box<dyn Read + Send>,
    pub size: Option<u64>,
    /// Whatever feeds the reader. The archive is whole only if this ends well.
    pub writing: F,
}

/// The images that were sent, and how each node took them.
pub(super) struct Sent {
    pub images: Vec<Listed>,
    pub outcomes: Vec<Result<()>>,
}

/// Imports into `stores` those of the archive's images that `choose` returns, under its names.
///
/// An error is the source's fault, and then no node has named anything.
pub(super) async fn send(
    source: Source<impl Future<Output = Result<()>>>,
    choose: impl FnOnce(Vec<Listed>) -> Vec<Listed>,
    stores: &[Store<'_>],
    reporter: &Reporter,
) -> Result<Sent> {
    let staging = &staging();
    let imports = stores.iter().map(|store| |archive| store.import(archive, staging));
    let (_, images, imported) = fan_out(source, choose, staging, imports, reporter).await?;
    let admit = async |(store, records): (&Store<'_>, Result<PullRecords>)| {
        store.admit(&records?, images.iter().flat_map(Listed::kubelet_names)).await
    };
    let outcomes = join_all(stores.iter().zip(imported).map(admit)).await;
    Ok(Sent { images, outcomes })
}

/// Gives each of `imports` the archive, in which the images have names that start with `staging`.
pub(super) async fn fan_out<T, F: Future<Output = Result<T>>>(
    source: Source<impl Future<Output = Result<()>>>,
    choose: impl FnOnce(Vec<Listed>) -> Vec<Listed>,
    staging: &str,
    imports: impl IntoIterator<Item = impl FnOnce(Input) -> F>,
    reporter: &Reporter,
) -> Result<(Contents, Vec<Listed>, Vec<Result<T>>)> {
    let connect = |import| {
        let (queue, chunks) = mpsc::channel(QUEUED_CHUNKS);
        (queue, feed(import, chunks))
    };
    let (queues, feeds): (Vec<_>, Vec<_>) = imports.into_iter().map(connect).unzip();
    let broadcast = broadcast(source, choose, staging, queues, reporter.clone());
    let (sent, imported) = tokio::join!(broadcast, join_all(feeds));
    sent.map(|(contents, images)| (contents, images, imported))
}

/// How the names start that this transfer's images have until they are unpacked, and no other's.
pub(super) fn staging() -> String {
    let unique = digest::short(format!("{} {}", std::process::id(), jiff::Timestamp::now()));
    format!("{STAGING}{unique}-")
}

async fn broadcast(
    Source { reader, size, writing }: Source<impl Future<Output = Result<()>>>,
    choose: impl FnOnce(Vec<Listed>) -> Vec<Listed>,
    staging: &str,
    queues: Vec<mpsc::Sender<Bytes>>,
    reporter: Reporter,
) -> Result<(Contents, Vec<Listed>)> {
    let reader = BufReader::with_capacity(CHUNK_BYTES, Metered { reader, done: 0, size, reporter });
    let writer = BufWriter::with_capacity(CHUNK_BYTES, Everyone(queues.clone()));
    let relay = tokio::task::spawn_blocking(|| archive::relay(reader, writer));
    let (contents, written) = tokio::join!(relay, writing);
    if queues.iter().all(mpsc::Sender::is_closed) {
        // Every node has failed, which is all that is wrong with the source.
        return Ok(Default::default());
    }
    written?;
    let contents = contents.context("cannot read the archive")??;
    let images = choose(contents.images()?);
    let table = Bytes::from(archive::table_of_contents(Vec::new(), &images, staging)?);
    // A node that has gone has its own error.
    join_all(queues.iter().map(|queue| queue.send(table.clone()))).await;
    Ok((contents, images))
}

async fn feed<T, F: Future<Output = Result<T>>>(
    import: impl FnOnce(Input) -> F,
    mut chunks: mpsc::Receiver<Bytes>,
) -> Result<T> {
    let (reader, writer) = wide_pipe()?;
    let mut writer = writer.into_async()?;
    let feed = async move {
        while let Some(chunk) = chunks.recv().await {
            let write = async { writer.write_all(&chunk).await.and(writer.flush().await) };
            match tokio::time::timeout(STALL_LIMIT, write).await {
                Ok(Ok(())) => {}
                // The import has ended, and its status says why.
                Ok(Err(_)) => break,
                Err(_) => {
                    return Err(Error::of(
                        ErrorKind::TimedOut,
                        format!("it took no data for {STALL_LIMIT:?}"),
                    )
                    .with_hint("see whether its containerd runs and its disk has room"));
                }
            }
        }
        Ok(())
    };
    tokio::try_join!(import(reader), feed).map(|(imported, ())| imported)
}

/// A pipe that holds a whole chunk where that can be had, and so wakes its ends less often.
pub(super) fn wide_pipe() -> io::Result<(Input, Output)> {
    let (reader, writer) = rekind_plugin_api::pipe()?;
    #[cfg(target_os = "linux")]
    let _ = nix::fcntl::fcntl(&writer.0, nix::fcntl::F_SETPIPE_SZ(CHUNK_BYTES as i32));
    Ok((reader, writer))
}

/// Writes to every node that still listens, and fails once none does.
struct Everyone(Vec<mpsc::Sender<Bytes>>);

impl Write for Everyone {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let chunk = Bytes::copy_from_slice(&data[..data.len().min(CHUNK_BYTES)]);
        self.0.retain(|queue| queue.blocking_send(chunk.clone()).is_ok());
        if self.0.is_empty() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(chunk.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reports how much has been read.
struct Metered {
    reader: Box<dyn Read + Send>,
    done: u64,
    size: Option<u64>,
    reporter: Reporter,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.done += count as u64;
        self.reporter.send(Event::Progress { done: self.done, total: self.size });
        Ok(count)
    }
}
