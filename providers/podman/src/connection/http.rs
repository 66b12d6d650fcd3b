//! A small client for what `podman-api` lacks or gets wrong: streams in constant memory, frames
//! that cannot panic, and parameters that it misspells.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rekind_plugin_api::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite};
use tokio_util::io::{ReaderStream, StreamReader};

use super::Address;
use crate::{fault, json};

/// How long Podman may take over an ordinary request.
pub(crate) const REPLY_LIMIT: Duration = Duration::from_secs(300);
/// How long it may take over one that moves a whole image.
pub(crate) const TRANSFER_LIMIT: Duration = Duration::from_secs(2 * 3600);
/// Long enough for systemd to start the service on a slow machine.
const PING_LIMIT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 64 * 1024 * 1024;
const UPLOAD_BUFFER_BYTES: usize = 256 * 1024;

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) struct Http(Address);

#[must_use]
pub(crate) struct Request<'a> {
    address: &'a Address,
    method: Method,
    target: String,
    headers: Vec<(&'static str, String)>,
    body: Body,
    limit: Duration,
}

impl Http {
    pub(super) fn new(address: Address) -> Self {
        Self(address)
    }

    /// A request to Podman's own API, in the version that `podman-api` asks for too.
    pub(crate) fn libpod(&self, method: Method, path: impl Display) -> Request<'_> {
        self.request(method, format!("/v4.3.1/libpod/{path}"))
    }

    /// A request to the Docker-compatible API.
    pub(crate) fn compat(&self, method: Method, path: impl Display) -> Request<'_> {
        self.request(method, format!("/v1.41/{path}"))
    }

    /// Podman's version. Docker answers the same request without it.
    pub(super) async fn ping(&self) -> Result<String> {
        let reply = self.request(Method::GET, "/_ping".into()).limit(PING_LIMIT).send().await?;
        let version = reply.headers().get("libpod-api-version").and_then(|v| v.to_str().ok());
        version.map(Into::into).ok_or_else(|| Error::other("what answers there is not Podman"))
    }

    fn request(&self, method: Method, target: String) -> Request<'_> {
        let (headers, body) = (Vec::new(), Body::default());
        Request { address: &self.0, method, target, headers, body, limit: REPLY_LIMIT }
    }
}

impl Request<'_> {
    pub(crate) fn query(mut self, name: &str, value: impl Display) -> Self {
        let separator = if self.target.contains('?') { '&' } else { '?' };
        self.target += &format!("{separator}{name}={}", escape(&value.to_string()));
        self
    }

    pub(crate) fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(crate) fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    pub(crate) fn json(self, body: &serde_json::Value) -> Self {
        let body = Full::from(body.to_string()).map_err(|never| match never {}).boxed_unsync();
        Self { body, ..self }.header("content-type", "application/json")
    }

    pub(crate) fn upload(self, archive: impl AsyncRead + Send + 'static) -> Self {
        let chunks = ReaderStream::with_capacity(archive, UPLOAD_BUFFER_BYTES);
        let body = StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync();
        Self { body, ..self }.header("content-type", "application/x-tar")
    }

    /// Sends it, and parses the reply.
    pub(crate) async fn read<T: DeserializeOwned>(self) -> Result<T> {
        json::parse(&collect(self.send().await?).await?)
    }

    /// Sends it, and returns the reply's body as it comes. One that is cut off gives an error.
    pub(crate) async fn stream(self) -> Result<impl AsyncBufRead + Send + Unpin + use<>> {
        let chunks = self.send().await?.into_body().into_data_stream();
        Ok(StreamReader::new(chunks.map_err(io::Error::other)))
    }

    /// Sends it, and takes over the connection.
    pub(crate) async fn upgrade(self) -> Result<impl AsyncRead + AsyncWrite + Send + use<>> {
        let reply = self.header("connection", "Upgrade").header("upgrade", "tcp").send().await?;
        Ok(TokioIo::new(hyper::upgrade::on(reply).await.map_err(|e| fault::cut_off(&e))?))
    }

    /// Sends it, and returns a reply that is not a refusal.
    pub(crate) async fn send(self) -> Result<Response<Incoming>> {
        tracing::trace!("{} {}", self.method, self.target);
        let mut request = hyper::Request::builder().method(self.method).uri(self.target);
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        let request = request.header("host", "podman").body(self.body).map_err(|cause| {
            Error::new(ErrorKind::Invalid, "cannot make the request").caused_by(&cause)
        })?;
        let reply = within(self.limit, self.address.exchange(request)).await?;
        match reply.status() {
            StatusCode::SWITCHING_PROTOCOLS | StatusCode::NOT_MODIFIED => Ok(reply),
            status if status.is_success() => Ok(reply),
            status => Err(fault::from_reply(status.as_u16(), &collect(reply).await?)),
        }
    }
}

impl Address {
    /// One connection to a request, so that none waits for another, and dropping one cancels it.
    async fn exchange(&self, request: hyper::Request<Body>) -> Result<Response<Incoming>> {
        let refused = |cause: io::Error| {
            let kind = match cause.kind() {
                io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
                _ => ErrorKind::Unavailable,
            };
            Error::new(kind, "cannot connect to Podman").caused_by(&cause)
        };
        let reply = match self {
            #[cfg(unix)]
            Self::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await.map_err(refused)?;
                exchange(stream, request).await
            }
            Self::Tcp(host) => {
                let stream = tokio::net::TcpStream::connect(host).await.map_err(refused)?;
                stream.set_nodelay(true)?;
                exchange(stream, request).await
            }
        };
        reply.map_err(|cause| fault::cut_off(&cause))
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: hyper::Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}

async fn collect(reply: Response<Incoming>) -> Result<Bytes> {
    let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect();
    within(REPLY_LIMIT, async { Ok(body.await.map_err(|e| fault::cut_off(&*e))?.to_bytes()) }).await
}

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Unavailable, format!("Podman did not answer in {limit:?}")))
    })
}

/// Makes text into one segment of a path, or one value of a query.
pub(crate) fn escape(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'.' | b'_' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
