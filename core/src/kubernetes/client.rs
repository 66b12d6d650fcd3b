//! The one client of Kubernetes' API: kube, over the tunnel.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DynamicObject, ListParams, PostParams, WatchEvent, WatchParams};
use kube::client::Body;
use kube::{Api, Resource, discovery};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::objects::{kind_of, object};
use super::transport::Transport;
use super::tunnel::Server;
use crate::engine::Engine;
use crate::model::paths::{ADMIN_CONF, SUPER_ADMIN_CONF};
use crate::model::{API_PORT, NodeStatus};
use crate::util::error::Context;
use crate::util::json::Json;
use crate::{Error, Result};

pub(crate) const SYSTEM_NAMESPACE: &str = "kube-system";
/// For a server that is starting, a cluster that is electing, or a webhook whose pod is not back yet.
const PATIENCE: Duration = Duration::from_secs(120);

/// One of Kubernetes' own types.
pub(crate) trait Object:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize
{
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize> Object for K {}

#[derive(Clone)]
pub(crate) struct ApiClient {
    client: kube::Client,
    transport: Arc<Transport>,
}

impl ApiClient {
    /// It has the identity in one of kubeadm's kubeconfigs, and connects when first used.
    pub(crate) fn new(server: Server, kubeconfig: &str) -> Result<Self> {
        let transport = Arc::new(Transport::new(server, kubeconfig)?);
        let shared = transport.clone();
        let service = tower::service_fn(move |request: hyper::Request<Body>| {
            let transport = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                transport.send(hyper::Request::from_parts(head, body.collect_bytes().await?)).await
            }
        });
        Ok(Self { client: kube::Client::new(service, "default"), transport })
    }

    /// A client of a control plane's own API server.
    pub(crate) fn of(engine: &Engine, node: &str, status: &NodeStatus) -> Result<Self> {
        let identity = status.get(SUPER_ADMIN_CONF).or(status.get(ADMIN_CONF));
        let identity = identity.ok_or_else(|| Error::new(format!("{node} has no {ADMIN_CONF}")))?;
        let address = match status.api_server() {
            Some(address) => (address.ip().to_string(), address.port()),
            None => ("localhost".into(), API_PORT),
        };
        Self::new(
            Server { engine: engine.clone(), node: node.into(), address, is_new: false },
            identity,
        )
    }

    pub(crate) fn kube(&self) -> kube::Client {
        self.client.clone()
    }

    /// The objects of a type, in every namespace or in none.
    pub(crate) fn all<K: Object>(&self) -> Api<K> {
        Api::all(self.kube())
    }

    pub(crate) fn within<K: Object<Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.kube(), namespace)
    }

    /// Where an object of a manifest belongs.
    pub(crate) async fn collection_of(&self, object: &Value) -> kube::Result<Api<DynamicObject>> {
        let kind = kind_of(object["apiVersion"].text(), object["kind"].text());
        let (resource, capabilities) = discovery::pinned_kind(&self.client, &kind).await?;
        let namespace = object["metadata"]["namespace"].as_str().filter(|it| !it.is_empty());
        Ok(match capabilities.scope {
            discovery::Scope::Cluster => Api::all_with(self.kube(), &resource),
            discovery::Scope::Namespaced => {
                Api::namespaced_with(self.kube(), namespace.unwrap_or("default"), &resource)
            }
        })
    }

    pub(crate) async fn list<K: Object>(&self) -> Result<Vec<K>> {
        Ok(self.all().list(&ListParams::default()).await?.items)
    }

    /// Waits until the server has put its own roles and namespaces in place.
    pub(crate) async fn ready(&self) -> Result<()> {
        let request = hyper::Request::get("/readyz").body(Vec::new()).context("/readyz")?;
        Ok(self.client.request_text(request).await.map(drop)?)
    }

    /// Whether it has done so by now.
    pub(crate) async fn is_ready(&self) -> bool {
        self.transport.is_ready().await
    }
}

/// Says whether it made the object, or one of that name was there.
pub(crate) async fn create_if_absent<K>(objects: &Api<K>, object: &K) -> Result<bool>
where
    K: Clone + Debug + DeserializeOwned + Serialize,
{
    match objects.create(&PostParams::default(), object).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
        created => Ok(created.map(|_| true)?),
    }
}

/// Makes those of a manifest's objects that are absent, in order.
pub(crate) async fn create_all(api: &ApiClient, objects: &[Value]) -> Result<()> {
    for json in objects {
        let create = async {
            create_if_absent::<DynamicObject>(
                &api.collection_of(json).await?,
                &object(json.clone())?,
            )
            .await
        };
        create
            .await
            .context(format!("cannot install {} {}", json["kind"], json["metadata"]["name"]))?;
    }
    Ok(())
}

/// It is no fault if the object of a request is gone, or is not the version that the request names.
pub(crate) fn unless_overtaken<T>(outcome: kube::Result<T>) -> Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}

/// Repeats `attempt` until it succeeds, for two minutes at most.
pub(crate) async fn patiently<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < PATIENCE => sleep(Duration::from_millis(500)).await,
            outcome => return outcome,
        }
    }
}

/// Watches the object of that name until it is as `wanted`. The caller sets the time limit.
pub(crate) async fn wait_for<K: Object>(
    objects: &Api<K>,
    name: &str,
    wanted: impl Fn(&K) -> bool,
) -> Result<K> {
    let only = WatchParams::default().fields(&format!("metadata.name={name}"));
    loop {
        // From version 0 a watch starts with what there is, which spares a new server a listing.
        let mut events = pin!(objects.watch(&only, "0").await?);
        while let Some(Ok(event)) = events.next().await {
            match event {
                WatchEvent::Added(it) | WatchEvent::Modified(it) if wanted(&it) => return Ok(it),
                WatchEvent::Error(status) if status.is_forbidden() => {
                    return Err(kube::Error::Api(status).into());
                }
                _ => {}
            }
        }
        sleep(Duration::from_millis(25)).await;
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::new(status.message).context("the API server refuses"),
            kube::Error::Service(cause) => {
                cause.downcast().map_or_else(|other| Self::from_chain(&*other), |own| *own)
            }
            other => Self::from_chain(&other),
        }
    }
}
