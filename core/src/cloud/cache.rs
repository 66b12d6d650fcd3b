//! What the API server holds, as its watches have told it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{Namespace, Node, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::api::{Api, DynamicObject, ListParams};
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::client::ControllerClient;
use super::gateway_api::{Gateway, GatewayClass, GrpcRoute, HttpRoute, ReferenceGrant};
use super::object::{resource, text};
use crate::Result;
use crate::kubernetes::{ApiClient, unless_overtaken};
use crate::util::error::Context;

const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Cache {
    pub nodes: Store<Node>,
    pub namespaces: Store<Namespace>,
    pub services: Store<Service>,
    pub endpoint_slices: Store<EndpointSlice>,
    pub secrets: Store<Secret>,
    pub ingress_classes: Store<IngressClass>,
    pub ingresses: Store<Ingress>,
    pub gateway_classes: Store<GatewayClass>,
    pub gateways: Store<Gateway>,
    pub http_routes: Store<HttpRoute>,
    pub grpc_routes: Store<GrpcRoute>,
    pub reference_grants: Store<ReferenceGrant>,
}

/// The objects of one kind.
#[derive(Default)]
pub(super) struct Store<K> {
    /// By namespace and name.
    objects: BTreeMap<(String, String), K>,
    /// Whether they have been listed.
    pub has_synced: bool,
}

impl<K> Store<K> {
    /// Sorted by namespace and name.
    pub(super) fn iter(&self) -> impl Iterator<Item = &K> {
        self.objects.values()
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<&K> {
        self.objects.get(&(namespace.into(), name.into()))
    }
}

impl<K: Resource + DeserializeOwned> Store<K> {
    /// An object that cannot be read counts as absent, and costs the others nothing.
    pub(super) fn apply(&mut self, object: DynamicObject) -> Result<()> {
        let key = key(&object);
        self.objects.remove(&key);
        let what = format!("{} {}/{} is ignored", K::KIND, key.0, key.1);
        self.objects.insert(key, serde_json::from_value(trimmed(json!(object))).context(what)?);
        Ok(())
    }
}

/// The objects of a kind as they are now, or none if its CRD is not installed.
pub(super) async fn list<K: Resource + DeserializeOwned + Default>(
    api: &ApiClient,
) -> Result<Store<K>> {
    let mut store = Store { has_synced: true, ..Store::default() };
    match Api::all_with(api.kube(), &resource::<K>()).list(&ListParams::default()).await {
        Ok(listed) => listed.into_iter().for_each(|object| drop(store.apply(object))),
        absent => unless_overtaken(absent)?,
    }
    Ok(store)
}

fn key(object: &DynamicObject) -> (String, String) {
    (text(&object.metadata.namespace).into(), text(&object.metadata.name).into())
}

/// Without what is large and never read.
fn trimmed(mut object: Value) -> Value {
    let mut retain = |pointer, keep: fn(&str) -> bool| {
        if let Some(fields) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
            fields.retain(|name, _| keep(name));
        }
    };
    retain("/metadata", |name| name != "managedFields");
    retain("/metadata/annotations", |name| !name.starts_with("kubectl.kubernetes.io/"));
    retain("/data", |name| name.starts_with("tls."));
    retain("/status", |name| name != "images");
    object
}

/// Keeps one `store` of the cache up to date, for ever.
pub(super) async fn watch<K: Resource + DeserializeOwned + Default>(
    client: &ControllerClient,
    cache: &watch::Sender<Cache>,
    store: fn(&mut Cache) -> &mut Store<K>,
) {
    let mut config = watcher::Config::default().page_size(100);
    if K::KIND == Secret::KIND {
        // These are by far the largest, and none is a certificate.
        config = config.fields("type!=helm.sh/release.v1");
    }
    let apply = |store: &mut Store<K>, object| {
        store.apply(object).unwrap_or_else(|error| client.fault(error));
    };
    // A typed watcher would fail at an object that it cannot read, each time that it listed.
    let mut events = pin!(watcher::watcher(client.objects(&resource::<K>(), ""), config));
    let mut listed = Store::default();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed = Store { has_synced: true, ..Store::default() },
            Ok(Event::InitApply(object)) => apply(&mut listed, object),
            Ok(Event::InitDone) => cache.send_modify(|it| *store(it) = std::mem::take(&mut listed)),
            Ok(Event::Apply(object)) => cache.send_modify(|it| apply(store(it), object)),
            Ok(Event::Delete(object)) => {
                cache.send_modify(|it| drop(store(it).objects.remove(&key(&object))));
            }
            Err(error) => {
                // A kind whose CRD is not installed has no objects.
                if let watcher::Error::InitialListFailed(kube::Error::Api(status)) = &error
                    && status.code == 404
                {
                    cache
                        .send_if_modified(|it| !std::mem::replace(&mut store(it).has_synced, true));
                }
                tracing::debug!("watching {} again, after: {error}", K::URL_PATH_SEGMENT);
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}
