//! Work with files and sockets that blocks, done beside the runtime.

use std::io::{self, PipeWriter, Read};
use std::sync::{Arc, Weak};

use rekind_plugin_api::{Input, pipe};
use tokio::sync::oneshot;

use crate::{Error, Event, Reporter, Result};

const PROGRESS_BYTES: u64 = 1 << 20;

/// Tells a thread whether anyone still waits for it.
pub(crate) struct Wanted(Weak<()>);

/// Runs `work` on a thread of its own. A blocking task would hold up the runtime's end.
pub(crate) async fn run<T: Send + 'static>(
    work: impl FnOnce(Wanted) -> T + Send + 'static,
) -> Result<T> {
    let waiting = Arc::new(());
    let wanted = Wanted(Arc::downgrade(&waiting));
    let (sender, outcome) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work(wanted))))?;
    outcome.await.map_err(|_| Error::new("a thread of the build has died"))
}

/// Streams what `produce` writes into `consume`, and reports the fault of the one that failed first.
pub(crate) async fn stream<T>(
    produce: impl FnOnce(PipeWriter) -> io::Result<()> + Send + 'static,
    consume: impl AsyncFnOnce(Input) -> Result<T>,
) -> Result<T> {
    let (reader, writer) = pipe()?;
    let (produced, consumed) = tokio::join!(run(|_| produce(writer.0)), consume(reader));
    match produced? {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => consumed,
    }
}

/// A reader that reports its progress, and fails once its work is no longer wanted.
pub(crate) struct Watched<R> {
    inner: R,
    done: u64,
    total: Option<u64>,
    wanted: Wanted,
    reporter: Reporter,
}

impl<R> Watched<R> {
    pub(crate) fn new(inner: R, total: Option<u64>, wanted: Wanted, reporter: Reporter) -> Self {
        Self { inner, done: 0, total, wanted, reporter }
    }
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if self.wanted.0.strong_count() == 0 {
            return Err(io::Error::other("interrupted"));
        }
        let before = self.done;
        self.done += count as u64;
        if before / PROGRESS_BYTES != self.done / PROGRESS_BYTES {
            self.reporter.send(Event::Progress { done: self.done, total: self.total });
        }
        Ok(count)
    }
}

/// Copies all of `from` to `to`, and returns its digest in hexadecimal.
///
/// ring has assembly for processors without SHA extensions, where `sha2` has only portable code.
pub(crate) fn copy_and_digest(
    mut from: impl Read,
    mut to: impl io::Write,
    algorithm: &'static ring::digest::Algorithm,
) -> io::Result<String> {
    let mut digest = ring::digest::Context::new(algorithm);
    let mut buffer = vec![0; 128 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(hex::encode(digest.finish())),
            Ok(count) => {
                digest.update(&buffer[..count]);
                to.write_all(&buffer[..count])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Reads a stream that may or may not be gzipped.
pub(crate) fn decompressed<'a>(from: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    use io::BufRead;
    let mut from = io::BufReader::with_capacity(128 * 1024, from);
    Ok(if from.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        Box::new(flate2::bufread::MultiGzDecoder::new(from))
    } else {
        Box::new(from)
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[tokio::test]
    async fn a_stream_reports_the_cause_and_not_its_echo() {
        let endless = |mut pipe: PipeWriter| loop {
            pipe.write_all(&[0; 4096])?;
        };
        let refused = stream(endless, async |_| Err::<(), _>(Error::new("disk full"))).await;
        assert_eq!(refused.unwrap_err().to_string(), "disk full");

        let unreadable = |_| Err(io::Error::other("no such file"));
        let starved = stream(unreadable, async |_| Err::<(), _>(Error::new("empty archive"))).await;
        assert_eq!(starved.unwrap_err().to_string(), "no such file");
    }

    #[tokio::test]
    async fn a_thread_stops_reading_when_its_future_is_dropped() {
        let (sender, ended) = oneshot::channel();
        let endless = run(|wanted| {
            let mut zeros = Watched::new(io::repeat(0), None, wanted, Reporter::default());
            sender.send(io::copy(&mut zeros, &mut io::sink()))
        });
        assert!(futures_util::FutureExt::now_or_never(endless).is_none());
        assert_eq!(ended.await.unwrap().unwrap_err().to_string(), "interrupted");
    }
}
