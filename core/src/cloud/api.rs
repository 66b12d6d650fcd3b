//! The cloud provider's connection to the API server.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use kube::Client;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::kinds::{EVENT, Kind};
use super::pass::{Write, now};
use crate::cluster::Cluster;
use crate::util::error::Context;
use crate::{Error, Reporter, Result};

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
/// The API server drops an event after an hour, so one that still holds is sent again.
const EVENT_LIFE: Duration = Duration::from_secs(1800);

pub(super) struct Api {
    client: Client,
    cluster: String,
    reporter: Reporter,
    /// When each event was sent.
    sent: Mutex<HashMap<String, Instant>>,
}

impl Api {
    pub(super) async fn connect(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            client: cluster.api().await?.kube(),
            cluster: cluster.name().into(),
            reporter: cluster.engine().reporter().clone(),
            sent: Mutex::default(),
        })
    }

    pub(super) async fn version(&self) -> Result<String> {
        let answer = timeout(REQUEST_LIMIT, self.client.apiserver_version()).await;
        let what = "the API server does not answer";
        Ok(answer.context(what)?.context(what)?.git_version)
    }

    /// With no namespace, those of all namespaces or of none.
    pub(super) fn objects(&self, kind: &Kind, namespace: &str) -> kube::Api<DynamicObject> {
        let (group, version) = kind.api_version.split_once('/').unwrap_or(("", kind.api_version));
        let name = GroupVersionKind::gvk(group, version, kind.name);
        let resource = ApiResource::from_gvk_with_plural(&name, kind.plural);
        match namespace {
            "" => kube::Api::all_with(self.client.clone(), &resource),
            _ => kube::Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }

    pub(super) async fn create(
        &self,
        kind: &Kind,
        mut object: Value,
        dry_run: bool,
    ) -> kube::Result<()> {
        object["apiVersion"] = kind.api_version.into();
        object["kind"] = kind.name.into();
        let object: DynamicObject =
            serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
        let objects = self.objects(kind, object.metadata.namespace.as_deref().unwrap_or_default());
        objects.create(&PostParams { dry_run, ..PostParams::default() }, &object).await.map(drop)
    }

    pub(super) fn note(&self, text: impl std::fmt::Display) {
        self.reporter.note(format!("{}: {text}", self.cluster));
    }

    pub(super) fn fault(&self, error: Error) {
        self.reporter.fault(&error.context(&self.cluster));
    }

    /// What fails is asked for again by a later pass.
    pub(super) async fn carry_out(&self, writes: Vec<Write>) {
        for write in writes {
            match timeout(REQUEST_LIMIT, self.write(write)).await {
                Ok(Ok(())) => {}
                // The object has changed or gone, and so its watch will speak. Or its namespace is going.
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 403 | 404 | 409) => {}
                Ok(Err(error)) => self.fault(Error::new(error.to_string())),
                Err(_) => return,
            }
        }
    }

    async fn write(&self, write: Write) -> kube::Result<()> {
        match write {
            Write::Create(kind, object) => self.create(kind, object, false).await,
            Write::Patch { kind, namespace, name, patch } => {
                let (objects, plain) = (self.objects(kind, &namespace), PatchParams::default());
                let patched = match patch.get("status") {
                    Some(_) => objects.patch_status(&name, &plain, &Patch::Merge(&patch)).await,
                    None => objects.patch(&name, &plain, &Patch::Merge(&patch)).await,
                };
                patched.map(drop)
            }
            Write::Event { about, warning, reason, message } => {
                self.event(about, warning, reason, message).await
            }
        }
    }

    async fn event(
        &self,
        about: Value,
        warning: bool,
        reason: &str,
        message: String,
    ) -> kube::Result<()> {
        let key = format!("{about} {message}");
        {
            let mut sent = self.sent.lock().unwrap_or_else(PoisonError::into_inner);
            sent.retain(|_, at| at.elapsed() < EVENT_LIFE);
            if sent.contains_key(&key) {
                return Ok(());
            }
            sent.insert(key, Instant::now());
        }
        let field = |name: &str| about[name].as_str().filter(|text| !text.is_empty());
        let name = [field("namespace"), field("name")].into_iter().flatten().collect::<Vec<_>>();
        let line = format!("{} {}: {message}", field("kind").unwrap_or_default(), name.join("/"));
        if warning {
            self.fault(Error::new(line))
        } else {
            self.note(line)
        }
        let event = json!({
            "metadata": { "generateName": "rekind.", "namespace": field("namespace").unwrap_or("default") },
            "involvedObject": about,
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": { "component": "rekind" },
            "firstTimestamp": now(),
            "lastTimestamp": now(),
            "count": 1,
        });
        self.create(&EVENT, event, false).await
    }
}
