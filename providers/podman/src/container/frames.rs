//! Podman's framing of output: a stream number, three spare bytes, a length, and that many bytes.
//!
//! podman-api takes a frame that is cut off for the end, and panics on an unknown stream.

use std::io;

use rekind_plugin_api::{Error, Result};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::fault;

const MAX_COMPLAINT_BYTES: usize = 512;

enum Stream {
    Output,
    Errors,
}

/// Sends each frame to its stream as it comes.
pub(super) async fn split(
    mut frames: impl AsyncBufRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    mut errors: impl AsyncWrite + Unpin,
) -> Result<()> {
    while let Some((stream, length)) = header(&mut frames).await? {
        match stream {
            Stream::Output => payload(&mut frames, length, &mut output).await?,
            Stream::Errors if length <= MAX_COMPLAINT_BYTES => {
                let mut text = Vec::new();
                payload(&mut frames, length, &mut text).await?;
                if !is_complaint(&text) {
                    payload(&mut text.as_slice(), length, &mut errors).await?;
                }
            }
            Stream::Errors => payload(&mut frames, length, &mut errors).await?,
        }
    }
    Ok(())
}

/// When a command leaves input unread, Podman adds a frame that reads as if it had failed.
fn is_complaint(frame: &[u8]) -> bool {
    frame.starts_with(b"Error: read unixpacket ") || frame.starts_with(b"Error: write unixpacket ")
}

/// Sends both streams to one place.
pub(super) async fn merge(
    mut frames: impl AsyncBufRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> Result<()> {
    while let Some((_, length)) = header(&mut frames).await? {
        payload(&mut frames, length, &mut output).await?;
    }
    Ok(())
}

async fn header(frames: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<(Stream, usize)>> {
    match frames.fill_buf().await {
        Ok([]) => return Ok(None),
        // This is how the end looks when a command has left some of its input unread.
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
        Err(error) => return Err(fault::cut_off(&error)),
        Ok(_) => {}
    }
    let mut header = [0; 8];
    frames.read_exact(&mut header).await.map_err(|error| fault::cut_off(&error))?;
    let [stream, _, _, _, length @ ..] = header;
    let stream = match stream {
        1 => Stream::Output,
        2 => Stream::Errors,
        _ => {
            return Err(Error::other(format!("Podman sent output on an unknown stream, {stream}")));
        }
    };
    Ok(Some((stream, u32::from_be_bytes(length) as usize)))
}

async fn payload(
    frames: &mut (impl AsyncBufRead + Unpin),
    mut length: usize,
    sink: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let unwritable = |cause: io::Error| Error::other("cannot pass the output on").caused_by(&cause);
    while length > 0 {
        let available = frames.fill_buf().await.map_err(|error| fault::cut_off(&error))?;
        if available.is_empty() {
            return Err(fault::cut_off(&io::Error::from(io::ErrorKind::UnexpectedEof)));
        }
        let count = available.len().min(length);
        sink.write_all(&available[..count]).await.map_err(unwritable)?;
        frames.consume(count);
        length -= count;
    }
    sink.flush().await.map_err(unwritable)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use futures_util::FutureExt;
    use proptest::collection::vec;
    use proptest::prelude::{any, proptest};
    use tokio::io::BufReader;

    use super::*;
    use crate::mock::frame;

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(64))]
        #[test]
        fn streams_are_whole_however_reads_fall(
            frames in vec((1..=2_u8, vec(any::<u8>(), 0..700)), 0..6),
            read_size in 1..40_usize,
        ) {
            let wire: Vec<u8> = frames.iter().flat_map(|(n, bytes)| frame(*n, bytes)).collect();
            let (mut output, mut errors) = (Vec::new(), Vec::new());
            let reader = BufReader::with_capacity(read_size, wire.as_slice());
            split(reader, &mut output, &mut errors).now_or_never().unwrap().unwrap();
            for (number, received) in [(1, output), (2, errors)] {
                let sent = frames.iter().filter(|frame| frame.0 == number).flat_map(|frame| &frame.1);
                assert!(sent.eq(&received));
            }
        }
    }
}
