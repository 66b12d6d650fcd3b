//! Carrying out a [`Relocation`]: in each node before it boots, in etcd, and then in the API.

use futures_util::future::try_join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::Result;
use crate::cloud::PINNED_PORTS;
use crate::cluster::observe::Observed;
use crate::engine::Engine;
use crate::kubernetes::etcd::EtcdClient;
use crate::kubernetes::{ApiClient, SYSTEM_NAMESPACE, patiently, unless_overtaken};
use crate::model::paths::{API_MANIFEST, BRING_UP_CONF};
use crate::model::{NodeConfig, NodeFile, Role};
use crate::node::NodeShell;
use crate::plan::registry;
use crate::plan::relocation::Relocation;
use crate::util::error::Context;

/// Readies a node that has the saved files, and has not booted.
pub(super) async fn node(
    engine: &Engine,
    relocation: &Relocation<'_>,
    node: &NodeConfig,
    files: &[NodeFile],
) -> Result<()> {
    let shell = NodeShell::new(engine, &node.name);
    shell.write(files).await?;
    if node.role == Role::ControlPlane {
        let remove = ["rm", "-f", "--"].map(String::from).into_iter();
        engine.command(&node.name, remove.chain(relocation.stale_certificates(node))).run().await?;
        shell.run(&["kubeadm", "init", "phase", "certs", "all", "--config", BRING_UP_CONF]).await?;
    }
    fence(engine, relocation, &node.name, true).await
}

async fn fence(engine: &Engine, relocation: &Relocation<'_>, node: &str, up: bool) -> Result<()> {
    for (words, input) in relocation.fence(node, up) {
        engine.command(node, words).input(input).run().await?;
    }
    Ok(())
}

/// It needs no API server, and is best done before one is ready.
pub(super) async fn etcd(observed: &Observed, relocation: &Relocation<'_>) -> Result<()> {
    let Some((node, status)) = observed.control_planes().next() else { return Ok(()) };
    let Some(etcd) = EtcdClient::of(observed.cluster.engine(), node, status).await? else {
        return Ok(());
    };
    // For as long as its lease lasts, an old API server is an endpoint of the Service `kubernetes`.
    let prefix = status.static_pod_flag(API_MANIFEST, "etcd-prefix").unwrap_or("registry".into());
    let leases = relocation.addresses().map(async |(old, _)| {
        etcd.delete(&format!("/{}/masterleases/{old}", prefix.trim_matches('/'))).await
    });
    try_join_all(leases).await?;
    etcd.move_members(|url| relocation.rewrite(url)).await
}

/// Kubelets and controllers would get to the first three, but not before pods had read them.
pub(super) async fn objects(api: &ApiClient, relocation: &Relocation<'_>) -> Result<()> {
    let all = ListParams::default();
    let named = |namespace: &str, name: &str| {
        all.clone().fields(&format!("metadata.namespace={namespace},metadata.name={name}"))
    };
    let targets = [
        (kind::<Node>(), all.clone(), "status"),
        (kind::<Endpoints>(), all.clone(), "subsets"),
        (kind::<EndpointSlice>(), all.clone(), "endpoints"),
        (kind::<ConfigMap>(), named(SYSTEM_NAMESPACE, "kubeadm-config"), "data"),
        (kind::<ConfigMap>(), named(SYSTEM_NAMESPACE, "kube-proxy"), "data"),
        (kind::<ConfigMap>(), named("kube-public", "cluster-info"), "data"),
        (kind::<DaemonSet>(), named(SYSTEM_NAMESPACE, "kube-proxy"), "spec"),
        (kind::<DaemonSet>(), named(SYSTEM_NAMESPACE, "kindnet"), "spec"),
    ];
    let rewrite =
        |value: &Value| serde_json::from_str(&relocation.rewrite(&value.to_string())).ok();
    try_join_all(targets.iter().map(|(kind, which, field)| edit(api, kind, which, field, rewrite)))
        .await?;

    if let Some(hosting) = registry::advertisement(relocation.config)? {
        let which = named("kube-public", hosting["metadata"]["name"].as_str().unwrap_or_default());
        edit(api, &kind::<ConfigMap>(), &which, "data", |_| Some(hosting["data"].clone())).await?;
    }
    match relocation.config.has_cloud_provider() {
        true => {
            forget_load_balancers(api, relocation.config.name() != relocation.saved.name()).await
        }
        false => Ok(()),
    }
}

/// Their addresses and pinned ports are those of the original's proxies.
async fn forget_load_balancers(api: &ApiClient, is_clone: bool) -> Result<()> {
    let gateways = GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", "Gateway");
    let kinds = [
        (kind::<Service>(), "/loadBalancer/ingress"),
        (kind::<Ingress>(), "/loadBalancer/ingress"),
        (ApiResource::from_gvk_with_plural(&gateways, "gateways"), "/addresses"),
    ];
    for (kind, addresses) in kinds {
        let without = |status: &Value| {
            let mut status = status.clone();
            status.pointer_mut(addresses)?.take();
            Some(status)
        };
        edit(api, &kind, &ListParams::default(), "status", without).await?;
        if is_clone {
            let unpinned = |metadata: &Value| {
                metadata["annotations"].get(PINNED_PORTS)?;
                Some(json!({ "annotations": { PINNED_PORTS: null } }))
            };
            edit(api, &kind, &ListParams::default(), "metadata", unpinned).await?;
        }
    }
    Ok(())
}

fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// Gives one field of some objects the value that `edited` has for it, if it has another.
async fn edit(
    api: &ApiClient,
    kind: &ApiResource,
    which: &ListParams,
    field: &str,
    edited: impl Fn(&Value) -> Option<Value>,
) -> Result<()> {
    let attempt = async || {
        let objects = match Api::<DynamicObject>::all_with(api.kube(), kind).list(which).await {
            Ok(objects) => objects,
            absent => return unless_overtaken(absent),
        };
        for object in objects {
            let old = &json!(object)[field];
            let Some(new) = edited(old).filter(|new| new != old) else { continue };
            let scope: Api<DynamicObject> = match object.namespace() {
                Some(namespace) => Api::namespaced_with(api.kube(), &namespace, kind),
                None => Api::all_with(api.kube(), kind),
            };
            // With its version, the patch cannot undo what a controller has written since.
            let mut patch = json!({ field: new });
            patch["metadata"]["resourceVersion"] = json!(object.resource_version());
            let patch = Patch::Merge(patch);
            let (name, options) = (object.name_any(), PatchParams::default());
            match field {
                "status" => scope.patch_status(&name, &options, &patch).await?,
                _ => scope.patch(&name, &options, &patch).await?,
            };
        }
        Ok(())
    };
    patiently(attempt).await.context(format!("cannot put the new addresses into {}", kind.plural))
}

/// From here it is an ordinary cluster, which can reach the original as it can any other.
pub(super) async fn finish(engine: &Engine, relocation: &Relocation<'_>) -> Result<()> {
    let nodes = relocation.config.nodes.iter().map(async |node| {
        // The running node keeps the alias, for a kube-proxy that has read its config already.
        NodeShell::new(engine, &node.name).write(&[relocation.hosts(false)]).await?;
        fence(engine, relocation, &node.name, false).await
    });
    try_join_all(nodes).await.map(drop)
}
