//! The requests that `podman-api` cannot make. Each has its reason beside it.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rekind_plugin_api::support::http::{Body, Client, Dialer, Stream};
use rekind_plugin_api::{Error, ErrorKind, Result, async_trait};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite};
use tokio_util::io::{ReaderStream, StreamReader};

use super::Address;
use crate::{fault, json};

/// How long Podman may take over an ordinary request.
pub(crate) const REPLY_LIMIT: Duration = Duration::from_secs(300);
/// How long it may take over one that moves a whole image.
pub(crate) const TRANSFER_LIMIT: Duration = Duration::from_secs(2 * 3600);
const UPLOAD_BUFFER_BYTES: usize = 256 * 1024;

pub(crate) struct Http {
    client: Client<Address>,
    /// What every path starts with.
    root: String,
}

#[must_use]
pub(crate) struct Request<'a> {
    http: &'a Http,
    method: Method,
    target: String,
    headers: Vec<(&'static str, String)>,
    body: Body,
    limit: Duration,
}

impl Http {
    pub(super) fn new(address: Address) -> Self {
        let root =
            if let Address::Bridge { key, .. } = &address { key.clone() } else { String::new() };
        Self { client: Client::new(Arc::new(address)), root }
    }

    /// A request to Podman's own API, in the version that `podman-api` asks for too.
    pub(crate) fn libpod(&self, method: Method, path: impl Display) -> Request<'_> {
        self.request(method, format!("/v4.3.1/libpod/{path}"))
    }

    /// A request to the Docker-compatible API.
    pub(crate) fn compat(&self, method: Method, path: impl Display) -> Request<'_> {
        self.request(method, format!("/v1.41/{path}"))
    }

    fn request(&self, method: Method, target: String) -> Request<'_> {
        let (headers, body) = (Vec::new(), Body::default());
        Request { http: self, method, target, headers, body, limit: REPLY_LIMIT }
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
        let body = StreamBody::new(chunks.map_ok(Frame::data).err_into()).boxed_unsync();
        Self { body, ..self }.header("content-type", "application/x-tar")
    }

    /// Sends it, and parses the reply.
    pub(crate) async fn read<T: DeserializeOwned>(self) -> Result<T> {
        let client = &self.http.client;
        json::parse(&collect(client, self.send().await?).await?)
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
        let mut request = hyper::Request::builder().method(self.method);
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        let request = request.body(self.body).map_err(|cause| {
            Error::new(ErrorKind::Invalid, "cannot make the request").caused_by(&cause)
        })?;
        let Http { client, root } = self.http;
        let reply =
            within(self.limit, client.send(&format!("{root}{}", self.target), request)).await?;
        match reply.status() {
            StatusCode::SWITCHING_PROTOCOLS | StatusCode::NOT_MODIFIED => Ok(reply),
            status if status.is_success() => Ok(reply),
            status => Err(fault::from_reply(status.as_u16(), &collect(client, reply).await?)),
        }
    }
}

#[async_trait]
impl Dialer for Address {
    /// The service closes idle connections, which a request could run into.
    const MAX_IDLE: usize = 0;

    async fn dial(&self) -> Result<Box<dyn Stream>> {
        let refused = |cause: io::Error| fault::not_connected(&cause);
        Ok(match self {
            #[cfg(unix)]
            Self::Unix(path) => {
                Box::new(tokio::net::UnixStream::connect(path).await.map_err(refused)?)
            }
            Self::Tcp(host) | Self::Bridge { host, .. } => {
                let stream = tokio::net::TcpStream::connect(host).await.map_err(refused)?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
        })
    }

    fn cut_off(cause: &dyn std::error::Error) -> Error {
        fault::cut_off(cause)
    }
}

async fn collect(client: &Client<Address>, reply: Response<Incoming>) -> Result<Bytes> {
    within(REPLY_LIMIT, client.collect(reply.into_body())).await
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
