//! Copies a stream without ever making its writer wait for its reader.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The size of a pipe.
pub(crate) const CHUNK_BYTES: usize = 64 * 1024;
const MEMORY_BYTES: usize = 16 * 1024 * 1024;

pub(crate) async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut backlog, mut chunk) = (Backlog::new(MEMORY_BYTES), vec![0; CHUNK_BYTES]);
    let mut open = true;
    loop {
        let oldest = backlog.oldest()?;
        tokio::select! {
            count = from.read(&mut chunk), if open => match count? {
                0 => open = false,
                count => backlog.push(&chunk[..count])?,
            },
            count = to.write(oldest), if !oldest.is_empty() => backlog.consume(count?),
            else => return to.flush().await,
        }
    }
}

/// A queue of bytes: the oldest in memory, and any beyond a limit in a temporary file.
struct Backlog {
    memory: VecDeque<u8>,
    limit: usize,
    /// The file, and how much of it has been read.
    overflow: Option<(File, u64)>,
}

impl Backlog {
    fn new(limit: usize) -> Self {
        Self { memory: VecDeque::new(), limit, overflow: None }
    }

    fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.overflow.is_none() && self.memory.len() >= self.limit {
            self.overflow = Some((tempfile::tempfile()?, 0));
        }
        match &mut self.overflow {
            Some((file, _)) => file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(bytes)),
            None => self.memory.write_all(bytes),
        }
    }

    /// Some of the oldest bytes, unless there are none at all.
    fn oldest(&mut self) -> io::Result<&[u8]> {
        if self.memory.is_empty()
            && let Some((file, read)) = &mut self.overflow
        {
            file.seek(SeekFrom::Start(*read))?;
            match io::copy(&mut file.take(CHUNK_BYTES as u64), &mut self.memory)? {
                0 => self.overflow = None,
                count => *read += count,
            }
        }
        Ok(self.memory.as_slices().0)
    }

    fn consume(&mut self, count: usize) {
        self.memory.drain(..count);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{any, proptest};

    use super::*;

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(256))]

        #[test]
        fn bytes_leave_in_the_order_in_which_they_came(
            turns in vec((vec(any::<u8>(), 0..9), 0..12_usize), 0..30),
        ) {
            let (mut backlog, mut taken) = (Backlog::new(8), Vec::<u8>::new());
            let mut take = |backlog: &mut Backlog, most: usize| {
                let oldest = backlog.oldest().unwrap();
                let count = oldest.len().min(most);
                taken.extend(&oldest[..count]);
                backlog.consume(count);
                count
            };
            for (bytes, most) in &turns {
                backlog.push(bytes).unwrap();
                take(&mut backlog, *most);
            }
            while take(&mut backlog, usize::MAX) > 0 {}
            assert!(taken.iter().eq(turns.iter().flat_map(|turn| &turn.0)));
            assert!(backlog.overflow.is_none());
        }
    }
}
