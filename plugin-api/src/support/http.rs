//! HTTP to an engine, over any kind of connection: hyper's client with a provider's way to dial.

use std::error::Error as StdError;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Error, ErrorKind, Result};

const MAX_REPLY_BYTES: usize = 64 * 1024 * 1024;

/// A request's body.
pub type Body = UnsyncBoxBody<Bytes, Box<dyn StdError + Send + Sync>>;

/// A connection. Shutting it down ends only the writing half, which is how a command's input ends.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// How one engine is reached.
#[async_trait]
pub trait Dialer: Send + Sync + 'static {
    /// How many connections are kept open for later requests.
    const MAX_IDLE: usize;

    /// Opens a connection.
    async fn dial(&self) -> Result<Box<dyn Stream>>;

    /// The error for a connection that broke.
    fn cut_off(cause: &dyn StdError) -> Error;
}

/// Sends requests, none of which waits for another. Dropping one closes its connection.
pub struct Client<D>(legacy::Client<Connector<D>, Body>);

impl<D: Dialer> Client<D> {
    /// Contacts nothing yet.
    pub fn new(dialer: Arc<D>) -> Self {
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        Self(builder.pool_max_idle_per_host(D::MAX_IDLE).build(Connector(dialer)))
    }

    /// Sends `request` to `target`, a path with its query. A reply with any status is a success.
    pub async fn send(
        &self,
        target: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>> {
        *request.uri_mut() = format!("http://engine{target}").parse().map_err(|cause| {
            Error::new(ErrorKind::Invalid, "a name cannot be sent to the engine").caused_by(&cause)
        })?;
        self.0.request(request).await.map_err(|fault| {
            let cause = fault.source().unwrap_or(&fault);
            cause.downcast_ref::<Error>().cloned().unwrap_or_else(|| D::cut_off(cause))
        })
    }

    /// Reads a reply to its end.
    pub async fn collect(&self, body: Incoming) -> Result<Bytes> {
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        Ok(body.map_err(|cause| D::cut_off(&*cause))?.to_bytes())
    }
}

struct Connector<D>(Arc<D>);

impl<D> Clone for Connector<D> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<D: Dialer> tower_service::Service<Uri> for Connector<D> {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let dialer = Arc::clone(&self.0);
        Box::pin(async move { dialer.dial().await.map(TokioIo::new) })
    }
}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
