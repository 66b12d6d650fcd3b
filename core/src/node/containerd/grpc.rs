//! Plain gRPC calls to a node's containerd, for a machine that sees the node's files.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::task::JoinSet;

use crate::util::error::Context;
use crate::{Error, Result};

const SOCKET: &str = "run/containerd/containerd.sock";
const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 16 << 20;

/// Calls a method such as `package.Service/Method`, in the node whose `/` is `root`.
pub(super) async fn call<R>(root: &Path, method: &str, request: impl Message) -> Result<R>
where
    R: Message + Default,
{
    let exchange = exchange(root, method, frame(&request.encode_to_vec())?);
    let reply = tokio::time::timeout(TIME_LIMIT, exchange).await.context(method)?;
    read(&reply.context(method)?).context(method)
}

async fn exchange(root: &Path, method: &str, body: Bytes) -> Result<Bytes> {
    let stream = connect(&root.join(SOCKET)).await.context(SOCKET)?;
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.context("no HTTP/2")?;
    let mut tasks = JoinSet::new();
    tasks.spawn(connection);
    let request = Request::post(format!("http://containerd/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("containerd-namespace", "k8s.io")
        .body(Full::new(body));
    let response = sender.send_request(request.context("no request")?).await.context("no reply")?;
    let reply = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
    let reply = reply.map_err(|error| Error::new(error.to_string()))?;
    match reply.trailers().and_then(|trailers| trailers.get("grpc-status")) {
        Some(status) if status == "0" => Ok(reply.to_bytes()),
        _ => Err(Error::new("containerd refuses it")),
    }
}

#[cfg(unix)]
async fn connect(socket: &Path) -> std::io::Result<tokio::net::UnixStream> {
    tokio::net::UnixStream::connect(socket).await
}

#[cfg(not(unix))]
async fn connect(_: &Path) -> std::io::Result<tokio::io::Empty> {
    Err(std::io::ErrorKind::Unsupported.into())
}

/// Before a message come a zero, for "not compressed", and its length.
fn frame(message: &[u8]) -> Result<Bytes> {
    let length = u32::try_from(message.len()).context("the message is too long")?;
    Ok([&[0][..], &length.to_be_bytes(), message].concat().into())
}

/// A stream's messages are merged, which joins their lists.
fn read<R: Message + Default>(mut reply: &[u8]) -> Result<R> {
    let mut merged = R::default();
    loop {
        let (message, rest) =
            unframe(reply).ok_or_else(|| Error::new("the reply is not plain messages"))?;
        merged.merge(message).context("the reply cannot be read")?;
        if rest.is_empty() {
            return Ok(merged);
        }
        reply = rest;
    }
}

fn unframe(reply: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = reply.strip_prefix(&[0])?.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length).try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(256))]

        #[test]
        fn a_reply_is_read_whole_or_not_at_all(text: String, cut: prop::sample::Index) {
            let reply = frame(&text.encode_to_vec()).unwrap();
            prop_assert_eq!(read::<String>(&reply).unwrap(), text);
            prop_assert!(read::<String>(&reply[..cut.index(reply.len())]).is_err());
        }
    }

    #[test]
    fn a_stream_is_read_to_its_end() {
        let reply = b"\0\0\0\0\x03\x0a\x01a\0\0\0\0\x03\x0a\x01b";
        assert_eq!(read::<String>(reply).unwrap(), "b");
    }

    #[test]
    fn a_compressed_reply_is_refused() {
        assert_eq!(read::<String>(b"\0\0\0\0\x03\x0a\x01a").unwrap(), "a");
        assert!(read::<String>(b"\x01\0\0\0\x03\x0a\x01a").is_err());
    }
}
