//! gRPC calls to a node's containerd, for a machine that sees the node's files.

use std::path::Path;
use std::time::Duration;

use futures_util::{TryFutureExt, TryStreamExt};
use http_body_util::Limited;
use hyper::Uri;
use hyper::client::conn::http2;
use hyper::http::uri::PathAndQuery;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::task::JoinSet;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic_prost::ProstCodec;

use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

const SOCKET: &str = "run/containerd/containerd.sock";
const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 16 << 20;

/// Calls a method such as `/package.Service/Method`, in the node whose `/` is `root`.
pub(super) async fn call<R: Message + Default + 'static>(
    root: &Path,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<R> {
    let reply = stream(root, method, request).await?.pop();
    reply.ok_or_else(|| Error::new("the reply has no message").context(method))
}

/// As [`call`], for a method that answers with any number of messages.
pub(super) async fn stream<R: Message + Default + 'static>(
    root: &Path,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<Vec<R>> {
    let replies = tokio::time::timeout(TIME_LIMIT, exchange(root, method, request)).await;
    let silent = |_| Err(Error::of(ErrorKind::TimedOut, "containerd does not answer"));
    replies.unwrap_or_else(silent).context(method)
}

async fn exchange<R: Message + Default + 'static>(
    root: &Path,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<Vec<R>> {
    let stream = connect(&root.join(SOCKET)).await.context(SOCKET)?;
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.context("no HTTP/2")?;
    let mut tasks = JoinSet::new();
    tasks.spawn(connection);
    // tonic's own limit is for each message of a stream.
    let service = tower::service_fn(move |request| {
        sender.send_request(request).map_ok(|it| it.map(|body| Limited::new(body, MAX_REPLY_BYTES)))
    });
    let mut client = Grpc::with_origin(service, Uri::from_static("http://containerd"))
        .max_decoding_message_size(MAX_REPLY_BYTES);
    let mut request = tonic::Request::new(request);
    request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static("k8s.io"));
    let path = PathAndQuery::from_static(method);
    let replies = client.server_streaming(request, path, ProstCodec::new()).await;
    replies.context("no reply")?.into_inner().try_collect().await.context("no whole reply")
}

#[cfg(unix)]
async fn connect(socket: &Path) -> std::io::Result<tokio::net::UnixStream> {
    tokio::net::UnixStream::connect(socket).await
}

#[cfg(not(unix))]
async fn connect(_: &Path) -> std::io::Result<tokio::io::Empty> {
    Err(std::io::ErrorKind::Unsupported.into())
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::convert::Infallible;

    use bytes::Bytes;
    use http_body_util::{BodyExt, Full};
    use hyper::{HeaderMap, Request, Response};

    use super::*;

    const A_AND_B: &[u8] = b"\0\0\0\0\x03\x0a\x01a\0\0\0\0\x03\x0a\x01b";

    /// What is read from a server that sends this body, and then this status.
    async fn read(body: &'static [u8], status: u16) -> Result<Vec<String>> {
        let root = tempfile::tempdir().unwrap();
        let socket = root.path().join(SOCKET);
        std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
        let listener = tokio::net::UnixListener::bind(socket).unwrap();
        let answer = hyper::service::service_fn(move |request: Request<_>| async move {
            assert_eq!(request.uri().path(), "/test.Letters/List");
            assert_eq!(request.headers()["containerd-namespace"], "k8s.io");
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.into())]);
            let trailers = std::future::ready(Some(Ok(trailers)));
            Ok::<_, Infallible>(Response::new(Full::<Bytes>::from(body).with_trailers(trailers)))
        });
        tokio::spawn(async move {
            let client = TokioIo::new(listener.accept().await.unwrap().0);
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            server.serve_connection(client, answer).await
        });
        stream(root.path(), "/test.Letters/List", ()).await
    }

    #[tokio::test]
    async fn a_stream_is_read_whole_or_not_at_all() {
        assert_eq!(read(A_AND_B, 0).await.unwrap(), ["a", "b"]);
        assert!(read(A_AND_B, 13).await.is_err());
        assert!(read(&A_AND_B[..A_AND_B.len() - 1], 0).await.is_err());
    }
}
