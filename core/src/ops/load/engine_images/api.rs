//! As much of the OCI distribution API as a pull takes. After a 404, containerd asks the real registry.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::{Method, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::exports::{Blob, Exports};
use crate::Result;
use crate::model::Reference;
use crate::util::error::Context;

type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Debug, PartialEq)]
pub(super) enum Wanted {
    Tag(Reference),
    Digest(String),
}

impl Wanted {
    /// containerd tells a mirror in `ns` which registry the image's name has.
    pub(super) fn of(uri: &Uri) -> Option<Self> {
        let (rest, version) = uri.path().strip_prefix("/v2/")?.rsplit_once('/')?;
        match rest.rsplit_once('/')? {
            (_, "manifests" | "blobs") if version.contains(':') => {
                Some(Self::Digest(version.into()))
            }
            (repository, "manifests") => {
                let (_, registry) =
                    form_urlencoded::parse(uri.query()?.as_bytes()).find(|it| it.0 == "ns")?;
                format!("{registry}/{repository}:{version}").parse().ok().map(Self::Tag)
            }
            _ => None,
        }
    }
}

/// Answers the requests of one connection.
pub(super) async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, exports: Arc<Exports>) {
    let service = hyper::service::service_fn(|request: hyper::Request<_>| {
        let (head, exports) = (request.into_parts().0, exports.clone());
        async move { Ok::<_, Infallible>(respond(&head.method, &head.uri, exports).await) }
    });
    if let Err(error) = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
    {
        tracing::debug!("a node's connection has ended: {error}");
    }
}

pub(super) async fn respond(method: &Method, uri: &Uri, exports: Arc<Exports>) -> Response<Body> {
    if ![Method::GET, Method::HEAD].contains(method) {
        return bare(StatusCode::METHOD_NOT_ALLOWED);
    }
    let Some(wanted) = Wanted::of(uri) else { return bare(StatusCode::NOT_FOUND) };
    let reporter = exports.engine.reporter().clone();
    // If containerd gives up on a slow export, its next attempt finds that done.
    let found = tokio::spawn(async move { find(&exports, wanted).await }).await;
    found.context("a task was lost").flatten().unwrap_or_else(|error| {
        reporter.fault(&error);
        bare(StatusCode::INTERNAL_SERVER_ERROR)
    })
}

async fn find(exports: &Exports, wanted: Wanted) -> Result<Response<Body>> {
    let mut response = Response::builder();
    let digest = match wanted {
        Wanted::Digest(digest) => digest,
        Wanted::Tag(name) => {
            let Some(target) = exports.resolve(&name).await? else {
                return Ok(bare(StatusCode::NOT_FOUND));
            };
            response = response.header(CONTENT_TYPE, target.media_type);
            target.digest
        }
    };
    let (size, body) = match exports.blob(&digest).await? {
        None => return Ok(bare(StatusCode::NOT_FOUND)),
        Some(Blob::Document(bytes)) => (bytes.len() as u64, whole(bytes)),
        Some(Blob::Layer(extent)) => {
            (extent.size, StreamBody::new(extent.read().map_ok(Frame::data)).boxed_unsync())
        }
    };
    let response = response.header("docker-content-digest", digest).header(CONTENT_LENGTH, size);
    response.body(body).context("the image's media type")
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(io::Error::other).boxed_unsync()
}

fn bare(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(whole(Bytes::new()));
    *response.status_mut() = status;
    response
}
