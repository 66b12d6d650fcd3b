//! How requests reach an API server: on one HTTP/2 connection, and again while the server is starting.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsConnector;

use super::tunnel::{Credentials, Server};
use crate::node::LONGEST_BRING_UP;
use crate::util::error::Context;
use crate::util::yaml;
use crate::{Error, ErrorKind, Result};

/// Every API server's certificate has this name.
const SERVER_NAME: &str = "kubernetes";
const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// A new server makes its namespaces and fills some caches only after it is ready.
const SETTLING: Duration = Duration::from_secs(3);
/// For a server that has run before, which may be starting again or waiting for an election.
const PATIENCE: Duration = Duration::from_secs(120);

type Sender = http2::SendRequest<Full<Bytes>>;

pub(super) struct Transport {
    server: Server,
    tls: TlsConnector,
    /// With the tasks that carry it.
    connection: Mutex<Option<(Sender, JoinSet<()>)>>,
}

impl Transport {
    /// It has the identity in one of kubeadm's kubeconfigs, and connects when first used.
    pub(super) fn new(server: Server, kubeconfig: &str) -> Result<Self> {
        let kubeconfig = yaml::parse(kubeconfig)?;
        let pem = |pointer: &str| {
            let encoded = kubeconfig.pointer(pointer).and_then(Value::as_str);
            let decoded = encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            decoded.ok_or_else(|| Error::new(format!("kubeadm's kubeconfig lacks {pointer}")))
        };
        let credentials = Credentials {
            ca: &pem("/clusters/0/cluster/certificate-authority-data")?,
            certificate: &pem("/users/0/user/client-certificate-data")?,
            key: &pem("/users/0/user/client-key-data")?,
        };
        Ok(Self { server, tls: credentials.connector("h2")?, connection: Mutex::default() })
    }

    /// Repeats a request for as long as its failure may be that of a server that is starting.
    pub(super) async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>> {
        let start = Instant::now();
        let mut last = Error::new("it never answered");
        let (settling, limit) = match self.server.is_new {
            true => (SETTLING, LONGEST_BRING_UP),
            false => (Duration::ZERO, PATIENCE),
        };
        let attempts = async {
            let mut ready_since: Option<Instant> = None;
            loop {
                let has_settled = ready_since.is_some_and(|since| since.elapsed() >= settling);
                last = match self.send_once(request.clone()).await {
                    Ok(response) if is_busy(response.status()) => refusal(response).await,
                    Ok(response) if is_early(response.status()) && !has_settled => {
                        let is_forbidden = response.status() == StatusCode::FORBIDDEN;
                        let error = refusal(response).await;
                        // A server that refuses its own requests too will never be ready.
                        let is_meant = is_forbidden && !is_about_a_cache(&error);
                        if ready_since.is_none() && (is_meant || self.is_ready().await) {
                            ready_since = Some(Instant::now());
                        }
                        error
                    }
                    Ok(response) => return response,
                    Err(error) => error,
                };
                // Prompt on a fast machine, and no burden on a slow one.
                sleep(FIRST_PAUSE.max(start.elapsed() / 50)).await;
            }
        };
        let response = timeout_at(start + limit, attempts).await;
        let gave_up = format!("gave up on the API server's {}", request.uri().path());
        response.map_err(|_| last.context(gave_up).with_kind(ErrorKind::TimedOut))
    }

    /// Asks once.
    pub(super) async fn is_ready(&self) -> bool {
        let mut request = Request::default();
        *request.uri_mut() = hyper::Uri::from_static("/readyz");
        let Ok(response) = self.send_once(request).await else { return false };
        // The server logs errors about a response that is dropped unread.
        !is_busy(response.status()) && response.collect().await.is_ok()
    }

    async fn send_once(&self, request: Request<Bytes>) -> Result<Response<Incoming>> {
        let (mut request, what) = (request.map(Full::new), "a request to the API server");
        *request.uri_mut() =
            format!("https://{SERVER_NAME}{}", request.uri()).parse().context(what)?;
        request
            .headers_mut()
            .insert(header::USER_AGENT, header::HeaderValue::from_static("rekind"));
        self.sender().await?.send_request(request).await.context(what)
    }

    async fn sender(&self) -> Result<Sender> {
        let mut connection = self.connection.lock().await;
        if let Some((sender, _)) = connection.as_ref().filter(|(it, _)| !it.is_closed()) {
            return Ok(sender.clone());
        }
        let mut tasks = JoinSet::new();
        let stream = self.server.connect(&self.tls, SERVER_NAME, &mut tasks).await?;
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, driver) = handshake.await.context("no HTTP/2 with the API server")?;
        tasks.spawn(async { drop(driver.await) });
        Ok(connection.insert((sender, tasks)).0.clone())
    }
}

fn is_busy(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 500..)
}

/// Until it is ready, a server has cold caches (403) and lacks namespaces (404).
fn is_early(status: StatusCode) -> bool {
    matches!(status.as_u16(), 403 | 404)
}

/// Whether it is worded as those are that come of a cold cache, of admission's or of roles.
fn is_about_a_cache(refusal: &Error) -> bool {
    let message = refusal.to_string();
    ["not yet ready", "not found", "cache", "User \""].iter().any(|it| message.contains(it))
}

async fn refusal(response: Response<Incoming>) -> Error {
    let status = response.status();
    let body = response.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let text = String::from_utf8_lossy(&body);
    match serde_json::from_str::<Value>(&text)
        .ok()
        .as_ref()
        .and_then(|json| json["message"].as_str())
    {
        Some(message) => Error::new(message),
        // /readyz has a line for each check, and marks those that fail.
        None => {
            let failing: Vec<_> = text.lines().filter(|line| line.starts_with("[-]")).collect();
            Error::new(format!("{status} {}", failing.join(", ")))
        }
    }
}
