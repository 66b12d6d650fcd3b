//! What the API server holds, as its watches have told it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::api::Api;
use super::kinds::{Kind, SECRET};
use crate::util::json::Json;

const RETRY: Duration = Duration::from_secs(2);

type Table = BTreeMap<(String, String), Object>;

#[derive(Default)]
pub(super) struct World(BTreeMap<&'static str, Table>);

pub(super) struct Object {
    pub kind: &'static Kind,
    /// Empty if it has none.
    pub namespace: String,
    pub name: String,
    json: Value,
}

impl Object {
    /// Without what is large and never read.
    pub(super) fn new(kind: &'static Kind, mut json: Value) -> Self {
        let mut prune = |pointer, keep: &dyn Fn(&str) -> bool| {
            if let Some(fields) = json.pointer_mut(pointer).and_then(Value::as_object_mut) {
                fields.retain(|name, _| keep(name));
            }
        };
        prune("/metadata", &|name| name != "managedFields");
        prune("/metadata/annotations", &|name| !name.starts_with("kubectl.kubernetes.io/"));
        prune("/data", &|name| name.starts_with("tls."));
        prune("/status", &|name| name != "images");
        let text = |field: &str| json["metadata"][field].text().to_owned();
        Self { kind, namespace: text("namespace"), name: text("name"), json }
    }

    fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone())
    }

    pub(super) fn json(&self) -> &Value {
        &self.json
    }

    pub(super) fn annotation(&self, name: &str) -> Option<&str> {
        self["metadata"]["annotations"][name].as_str()
    }

    /// The older of two wins a tie, and then the first by name.
    pub(super) fn seniority(&self) -> (&str, &str, &str) {
        (self["metadata"]["creationTimestamp"].text(), &self.namespace, &self.name)
    }

    /// How an event names it.
    pub(super) fn reference(&self) -> Value {
        json!({
            "apiVersion": self.kind.api_version,
            "kind": self.kind.name,
            "namespace": self.namespace,
            "name": self.name,
            "uid": self["metadata"]["uid"],
        })
    }
}

impl std::ops::Index<&str> for Object {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.json[field]
    }
}

impl World {
    pub(super) fn has_listed(&self, kind: &Kind) -> bool {
        self.0.contains_key(kind.name)
    }

    /// Sorted by namespace and name.
    pub(super) fn all<'a>(&'a self, kind: &Kind) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.0.get(kind.name).into_iter().flat_map(Table::values)
    }

    pub(super) fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Option<&Object> {
        self.0.get(kind.name)?.get(&(namespace.into(), name.into()))
    }

    pub(super) fn insert(&mut self, object: Object) {
        self.0.entry(object.kind.name).or_default().insert(object.key(), object);
    }
}

/// Keeps the objects of one kind up to date, for ever.
pub(super) async fn follow(api: &Api, kind: &'static Kind, world: &watch::Sender<World>) {
    let mut config = watcher::Config::default().page_size(100);
    if *kind == SECRET {
        // These are by far the largest, and none is a certificate.
        config = config.fields("type!=helm.sh/release.v1");
    }
    let object = |found: DynamicObject| Object::new(kind, json!(found));
    let replace = |table| world.send_modify(|world| drop(world.0.insert(kind.name, table)));
    let mut events = pin!(watcher::watcher(api.objects(kind, ""), config));
    let mut listed = Table::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(found)) => listed.extend([object(found)].map(|it| (it.key(), it))),
            Ok(Event::InitDone) => replace(std::mem::take(&mut listed)),
            Ok(Event::Apply(found)) => world.send_modify(|world| world.insert(object(found))),
            Ok(Event::Delete(gone)) => world.send_modify(|world| {
                world.0.get_mut(kind.name).map(|table| table.remove(&object(gone).key()));
            }),
            Err(error) => {
                // A kind whose CRD is not installed has no objects.
                if let watcher::Error::InitialListFailed(kube::Error::Api(status)) = &error
                    && status.code == 404
                    && !world.borrow().has_listed(kind)
                {
                    replace(Table::new());
                }
                tracing::debug!("watching {} again, after: {error}", kind.plural);
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}
