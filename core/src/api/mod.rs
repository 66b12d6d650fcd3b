//! The little of a Kubernetes client that making a cluster needs, for a server that is just starting.

pub(crate) mod node;
mod tunnel;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode, header};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

pub(crate) use self::tunnel::Server;
use self::tunnel::{Route, SERVER_NAME, Sender, Tunnel};
use crate::error::Context;
use crate::json::Json;
use crate::node::LONGEST_BRING_UP;
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// A new server makes its namespaces and fills some caches only after it is ready.
const SETTLING: Duration = Duration::from_secs(3);
/// For a server that has run before, which may be starting again or waiting for an election.
const PATIENCE: Duration = Duration::from_secs(120);

/// The objects of a collection, by name.
pub(crate) type Objects = BTreeMap<String, Value>;

pub(crate) struct Api {
    route: Route,
    tunnel: Mutex<Option<Tunnel>>,
}

impl Api {
    /// It connects when first used.
    pub(crate) fn new(server: Server, kubeconfig: &str) -> Result<Self> {
        let route = Route { server, tls: tunnel::connector(kubeconfig)? };
        Ok(Self { route, tunnel: Mutex::default() })
    }

    /// Waits until the server has put its own roles and namespaces in place.
    pub(crate) async fn ready(&self) -> Result<()> {
        self.get("/readyz").await.map(drop)
    }

    /// What is at `path`, as soon as something is.
    pub(crate) async fn get(&self, path: &str) -> Result<Bytes> {
        let response = self.persist(Method::GET, path, "", Bytes::new()).await?;
        read(expect(response, &[], path).await?, path).await
    }

    pub(crate) async fn object(&self, path: &str) -> Result<Value> {
        serde_json::from_slice(&self.get(path).await?).context(path)
    }

    pub(crate) async fn list(&self, collection: &str) -> Result<Vec<Value>> {
        let mut list = self.object(collection).await?;
        Ok(list
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default())
    }

    /// The path of the collection that `object` belongs in.
    pub(crate) async fn collection_of(&self, object: &Value) -> Result<String> {
        let version = object["apiVersion"].as_str().unwrap_or("v1");
        let group = format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" });
        let listed = self.object(&group).await?;
        let resources = listed["resources"].as_array().into_iter().flatten();
        let mut named =
            resources.filter_map(|resource| Some((resource["name"].as_str()?, resource)));
        let (name, resource) = named
            .find(|(name, resource)| !name.contains('/') && resource["kind"] == object["kind"])
            .ok_or_else(|| Error::new(format!("{version} has no such kind")))?;
        if resource["namespaced"] != true {
            return Ok(format!("{group}/{name}"));
        }
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        Ok(format!("{group}/namespaces/{namespace}/{name}"))
    }

    /// Adds an object to a collection. Says whether it did, or one of that name was there.
    pub(crate) async fn create(&self, collection: &str, object: &Value) -> Result<bool> {
        let body = object.to_string().into();
        let response = self.persist(Method::POST, collection, "application/json", body).await?;
        let response = expect(response, &[StatusCode::CONFLICT], collection).await?;
        let created = response.status().is_success();
        read(response, collection).await.map(|_| created)
    }

    pub(crate) async fn patch(&self, path: &str, kind: &str, patch: &Value) -> Result<()> {
        let response = self.persist(Method::PATCH, path, kind, patch.to_string().into());
        read(expect(response.await?, &[], path).await?, path).await.map(drop)
    }

    /// A strategic merge patch, which does nothing if the object is gone or is not the version
    /// that the patch names.
    pub(crate) async fn patch_if_unchanged(&self, path: &str, patch: &Value) -> Result<()> {
        let kind = "application/strategic-merge-patch+json";
        let response = self.persist(Method::PATCH, path, kind, patch.to_string().into()).await?;
        let passed_over = [StatusCode::CONFLICT, StatusCode::NOT_FOUND];
        read(expect(response, &passed_over, path).await?, path).await.map(drop)
    }

    /// It is no fault if the object is gone already.
    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        let response = self.persist(Method::DELETE, path, "", Bytes::new()).await?;
        read(expect(response, &[StatusCode::NOT_FOUND], path).await?, path).await.map(drop)
    }

    /// Watches a collection until `pick` finds something in it. The caller sets the time limit.
    pub(crate) async fn watch<T>(
        &self,
        collection: &str,
        mut pick: impl FnMut(&Objects) -> Option<T>,
    ) -> Result<T> {
        let separator = if collection.contains('?') { '&' } else { '?' };
        let path = format!("{collection}{separator}watch=true&resourceVersion=0");
        loop {
            let response = self.persist(Method::GET, &path, "", Bytes::new()).await?;
            let mut body = expect(response, &[], collection).await?.into_body();
            let (mut objects, mut pending) = (Objects::new(), Vec::new());
            while let Some(Ok(frame)) = body.frame().await {
                pending.extend_from_slice(&frame.into_data().unwrap_or_default());
                while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                    record(&mut objects, pending.drain(..=end).as_slice());
                }
                if let Some(found) = pick(&objects) {
                    return Ok(found);
                }
            }
            sleep(FIRST_PAUSE).await;
        }
    }

    /// Repeats a request for as long as its failure may be that of a server that is starting.
    async fn persist(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let start = Instant::now();
        let mut last = Error::new("it never answered");
        let (settling, limit) = match self.route.server.is_new {
            true => (SETTLING, LONGEST_BRING_UP),
            false => (Duration::ZERO, PATIENCE),
        };
        let attempts = async {
            let mut ready_since: Option<Instant> = None;
            loop {
                let has_settled = ready_since.is_some_and(|since| since.elapsed() >= settling);
                last = match self.send(method.clone(), path, kind, body.clone()).await {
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
        response.map_err(|_| last.context(format!("gave up on the API server's {path}")))
    }

    async fn is_ready(&self) -> bool {
        let Ok(response) = self.send(Method::GET, "/readyz", "", Bytes::new()).await else {
            return false;
        };
        !is_busy(response.status()) && read(response, "/readyz").await.is_ok()
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("https://{SERVER_NAME}{path}"))
            .header(header::USER_AGENT, "rekind")
            .header(header::CONTENT_TYPE, kind)
            .body(Full::new(body))
            .context(path)?;
        self.sender().await?.send_request(request).await.context(path)
    }

    async fn sender(&self) -> Result<Sender> {
        let mut slot = self.tunnel.lock().await;
        let tunnel = match slot.take().filter(|tunnel| !tunnel.sender.is_closed()) {
            Some(tunnel) => tunnel,
            None => self.route.open().await?,
        };
        Ok(slot.insert(tunnel).sender.clone())
    }
}

/// A pod's or a Node's.
pub(crate) fn ready_condition(object: &Value) -> &Value {
    let mut conditions = object["status"]["conditions"].items().iter();
    conditions.find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null)
}

/// `namespace/name`, or the name of an object that is in no namespace.
pub(crate) fn qualified_name(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].text());
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }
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

async fn expect(
    response: Response<Incoming>,
    also: &[StatusCode],
    path: &str,
) -> Result<Response<Incoming>> {
    if response.status().is_success() || also.contains(&response.status()) {
        return Ok(response);
    }
    Err(refusal(response).await.context(format!("the API server refuses {path}")))
}

/// The server logs errors about a response that is dropped unread.
async fn read(response: Response<Incoming>, path: &str) -> Result<Bytes> {
    Ok(response.collect().await.context(path)?.to_bytes())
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

fn record(objects: &mut Objects, line: &[u8]) {
    let Ok(event) = serde_json::from_slice::<Value>(line) else { return };
    let Some(name) = event["object"]["metadata"]["name"].as_str() else { return };
    if event["type"] == "DELETED" {
        objects.remove(name);
    } else {
        objects.insert(name.into(), event["object"].clone());
    }
}
