//! What the controllers ask of the API server: watches, writes and Events.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use serde_json::Value;
use tokio::time::timeout;

use super::object::{describe, text};
use crate::cluster::Cluster;
use crate::kubernetes::ApiClient;
use crate::{Error, ErrorKind, Reporter, Result};

/// The client repeats a request that meets a 5xx for minutes. That is also the answer while an
/// admission webhook is down, which must not hold up a controller for as long.
const WRITE_LIMIT: Duration = Duration::from_secs(10);
/// Long enough for an API server to restart, after which the watches resume.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
const CONCURRENT_OBJECTS: usize = 16;
/// The API server drops an Event after an hour, so one that still holds is sent again.
const EVENT_LIFE: Duration = Duration::from_secs(1800);

pub(super) struct ControllerClient {
    api: ApiClient,
    cluster: String,
    reporter: Reporter,
    /// When each Event was sent.
    sent: Mutex<HashMap<String, Instant>>,
}

pub(super) struct Write {
    pub object: ObjectReference,
    pub verb: Verb,
}

pub(super) enum Verb {
    Create(ApiResource, Value),
    Patch(ApiResource, Value),
    Event { warning: bool, reason: &'static str, message: String },
}

impl ControllerClient {
    pub(super) async fn connect(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            api: cluster.api().await?,
            cluster: cluster.name().into(),
            reporter: cluster.reporter().clone(),
            sent: Mutex::default(),
        })
    }

    pub(super) async fn version(&self) -> Result<String> {
        let answer = timeout(SILENCE_LIMIT, self.api.kube().apiserver_version()).await;
        let silent = |_| Error::of(ErrorKind::TimedOut, "the API server does not answer");
        Ok(answer.map_err(silent)??.git_version)
    }

    /// With no namespace, those of all namespaces or of none.
    pub(super) fn objects(
        &self,
        resource: &ApiResource,
        namespace: &str,
    ) -> kube::Api<DynamicObject> {
        match namespace {
            "" => kube::Api::all_with(self.api.kube(), resource),
            _ => kube::Api::namespaced_with(self.api.kube(), namespace, resource),
        }
    }

    /// An object that is in no namespace.
    pub(super) async fn create(
        &self,
        resource: &ApiResource,
        mut object: Value,
        dry_run: bool,
    ) -> kube::Result<()> {
        object["apiVersion"] = resource.api_version.clone().into();
        object["kind"] = resource.kind.clone().into();
        let object = serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
        let parameters = PostParams { dry_run, ..PostParams::default() };
        self.objects(resource, "").create(&parameters, &object).await.map(drop)
    }

    pub(super) fn note(&self, text: impl std::fmt::Display) {
        self.reporter.note(format!("{}: {text}", self.cluster));
    }

    pub(super) fn fault(&self, error: Error) {
        self.reporter.fault(&error.context(&self.cluster));
    }

    /// Each object's are sent in order, and wait for no other's. What fails is asked for again by
    /// the next reconciliation.
    pub(super) async fn write_all(&self, writes: Vec<Write>) {
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for write in writes {
            by_object.entry(describe(&write.object)).or_default().push(write);
        }
        let in_order = |(object, writes): (String, Vec<Write>)| async move {
            for write in writes {
                match timeout(WRITE_LIMIT, self.write(write)).await {
                    Ok(Ok(())) => {}
                    // The object has changed or gone, and so its watch will speak. Or its namespace is going.
                    Ok(Err(kube::Error::Api(status))) if matches!(status.code, 403 | 404 | 409) => {
                    }
                    Ok(Err(error)) => self.fault(Error::from(error).context(&object)),
                    Err(_) => {
                        let error = Error::new(format!("{object} cannot be updated for now"));
                        return self.fault(error.with_hint(
                            "check that the API server and every admission webhook are running",
                        ));
                    }
                }
            }
        };
        stream::iter(by_object).for_each_concurrent(CONCURRENT_OBJECTS, in_order).await;
    }

    async fn write(&self, Write { object, verb }: Write) -> kube::Result<()> {
        match verb {
            Verb::Create(resource, body) => self.create(&resource, body, false).await,
            Verb::Patch(resource, patch) => {
                let objects = self.objects(&resource, text(&object.namespace));
                let (name, plain) = (text(&object.name), PatchParams::default());
                let patched = match patch.get("status") {
                    Some(_) => objects.patch_status(name, &plain, &Patch::Merge(&patch)).await,
                    None => objects.patch(name, &plain, &Patch::Merge(&patch)).await,
                };
                patched.map(drop)
            }
            Verb::Event { warning, reason, message } => {
                self.event(object, warning, reason, message).await
            }
        }
    }

    async fn event(
        &self,
        object: ObjectReference,
        warning: bool,
        reason: &str,
        message: String,
    ) -> kube::Result<()> {
        let line = format!("{}: {message}", describe(&object));
        if !self.is_due(format!("{} {line}", text(&object.uid))) {
            return Ok(());
        }
        if warning {
            self.fault(Error::new(line))
        } else {
            self.note(line)
        }
        let events = self.api.within::<Event>(object.namespace.as_deref().unwrap_or("default"));
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("rekind.".into()), ..ObjectMeta::default() },
            involved_object: object,
            type_: Some(if warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource { component: Some("rekind".into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        events.create(&PostParams::default(), &event).await.map(drop)
    }

    /// Whether an Event has not been sent lately. From now on it has.
    fn is_due(&self, key: String) -> bool {
        let mut sent = self.sent.lock().unwrap_or_else(PoisonError::into_inner);
        sent.retain(|_, at| at.elapsed() < EVENT_LIFE);
        let is_due = !sent.contains_key(&key);
        sent.entry(key).or_insert_with(Instant::now);
        is_due
    }
}
