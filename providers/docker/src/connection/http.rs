//! HTTP over connections that are kept for the next request.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bollard::{BollardRequest, ClientVersion};
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue};
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rekind_plugin_api::{Error, ErrorKind, Result};
use serde_json::Value;

use super::REPLY_LIMIT;
use super::dial::Dialer;
use crate::error::{cut_off, refusal, translate};

const MAX_REPLY_BYTES: usize = 16 * 1024 * 1024;
/// Over ssh each is a session, of which a server allows ten to a login.
const MAX_IDLE: usize = 4;

type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
type Connection = http1::SendRequest<Body>;

pub(crate) struct Http {
    dialer: Dialer,
    idle: Arc<Mutex<Vec<Connection>>>,
    version: OnceLock<ClientVersion>,
}

impl Http {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self { dialer, idle: Arc::default(), version: OnceLock::new() }
    }

    /// Settles the API version of all later requests. bollard leaves it out of its paths, which
    /// would get replies newer than its types.
    pub(super) fn speak(&self, version: ClientVersion) {
        self.version.get_or_init(|| version);
    }

    pub(super) async fn ping(&self) -> Result<HeaderMap> {
        let (head, body) = self.get("/_ping").await?.into_parts();
        collect(body).await?;
        Ok(head.headers)
    }

    /// Why a relay program failed, if it said.
    pub(super) fn complaint(&self) -> Option<String> {
        if let Dialer::Relay(relay) = &self.dialer { relay.complaint() } else { None }
    }

    /// A reply whole, with the fields that bollard's types lack.
    pub(crate) async fn json(&self, path: &str) -> Result<Value> {
        let read = async { collect(self.get(path).await?.into_body()).await };
        let reply = tokio::time::timeout(REPLY_LIMIT, read).await;
        let reply = reply.map_err(|_| translate(bollard::errors::Error::RequestTimeoutError))??;
        serde_json::from_slice(&reply).map_err(|error| translate(error.into()))
    }

    /// A successful reply. The caller limits the wait.
    pub(crate) async fn get(&self, path: &str) -> Result<Response<Incoming>> {
        let request = Request::get(path).body(bollard::body_full(Bytes::new()));
        let response = self.send(request.map_err(|error| translate(error.into()))?).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, body) = (response.status().as_u16(), collect(response.into_body()).await?);
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        Err(refusal(status, json["message"].as_str().or(text.lines().next()).unwrap_or_default()))
    }

    pub(super) async fn send(&self, request: BollardRequest) -> Result<Response<Incoming>> {
        let mut request = self.prepare(request)?;
        while let Some(mut connection) = self.take_idle() {
            match connection.try_send_request(request).await {
                Ok(response) => return Ok(self.keep(connection, response)),
                // A request comes back if the connection had closed before any of it was sent.
                Err(mut error) => {
                    request = error.take_message().ok_or_else(|| cut_off(error.error()))?
                }
            }
        }
        let mut connection = self.connect().await?;
        let response = connection.send_request(request).await.map_err(|error| cut_off(&error))?;
        Ok(self.keep(connection, response))
    }

    fn prepare(&self, request: BollardRequest) -> Result<Request<Body>> {
        let (mut head, body) = request.into_parts();
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let version = self.version.get().map(|version| format!("/v{version}")).unwrap_or_default();
        head.uri = format!("{version}{path}").parse().map_err(|error| {
            Error::new(ErrorKind::Invalid, "a name cannot be sent to Docker").caused_by(&error)
        })?;
        head.headers.insert(HOST, HeaderValue::from_static("docker"));
        if let Some(login) = head.headers.get_mut("x-registry-auth") {
            // bollard writes plain base64, and the daemon silently drops what is not URL-safe.
            let text = login.to_str().unwrap_or_default().replace('+', "-").replace('/', "_");
            *login = text.parse().map_err(|_| Error::other("cannot encode the login"))?;
            login.set_sensitive(true);
        }
        Ok(Request::from_parts(head, body.boxed_unsync()))
    }

    async fn connect(&self) -> Result<Connection> {
        let stream = self.dialer.dial().await.map_err(|mut error| {
            error.kind = ErrorKind::Unavailable;
            if self.version.get().is_some() {
                let cause =
                    std::mem::replace(&mut error.message, "Docker stopped answering".into());
                error.causes.insert(0, cause);
            }
            error
        })?;
        let (connection, driver) =
            http1::handshake(TokioIo::new(stream)).await.map_err(|error| cut_off(&error))?;
        // It ends, closing the stream, when a request is abandoned. Its errors reach the request.
        tokio::spawn(driver.with_upgrades());
        Ok(connection)
    }

    fn take_idle(&self) -> Option<Connection> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    /// Puts `connection` back among the idle ones once `response` has been read, unless it
    /// now carries a command's streams.
    fn keep(&self, mut connection: Connection, response: Response<Incoming>) -> Response<Incoming> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return response;
        }
        let idle = Arc::clone(&self.idle);
        tokio::spawn(async move {
            if connection.ready().await.is_ok() {
                let mut idle = idle.lock().unwrap_or_else(PoisonError::into_inner);
                idle.truncate(MAX_IDLE - 1);
                idle.push(connection);
            }
        });
        response
    }
}

async fn collect(body: Incoming) -> Result<Bytes> {
    let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
    Ok(body.map_err(|error| cut_off(&*error))?.to_bytes())
}
