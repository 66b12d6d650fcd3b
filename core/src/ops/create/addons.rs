//! What goes into the API once it is there.

use std::net::IpAddr;

use futures_util::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Container, Namespace, Node, Probe, ServiceAccount};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};
use tracing::instrument;

use crate::Result;
use crate::kubernetes::objects::object;
use crate::kubernetes::{
    ApiClient, SYSTEM_NAMESPACE, create_all, create_if_absent, readiness, unless_overtaken,
    wait_for,
};
use crate::model::Config;
use crate::node::BringUp;
use crate::ops::host_names;
use crate::plan::{NodePlan, Plan, registry};
use crate::util::error::Context;

const DEFAULT_PROBE_SECONDS: i32 = 10;
const ROOT_CA: &str = "kube-root-ca.crt";

/// Registers the nodes, and makes what a first pod needs and the controller manager would be late with.
/// Says whether etcd had an earlier cluster's data.
#[instrument(name = "first objects", skip_all)]
pub(super) async fn seed(api: &ApiClient, config: &Config, plan: &Plan, ca: &str) -> Result<bool> {
    let account: ServiceAccount = object(json!({ "metadata": { "name": "default" } }))?;
    let trust: ConfigMap =
        object(json!({ "metadata": { "name": ROOT_CA }, "data": { "ca.crt": ca } }))?;
    // It gives admin.conf its rights. kubeadm makes it only if it uses that file itself.
    let administrators: ClusterRoleBinding = object(json!({
        "metadata": { "name": "kubeadm:cluster-admins" },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "Group", "name": "kubeadm:cluster-admins" }],
    }))?;
    let namespace = async |name| Ok(api.all::<Namespace>().get(name).await?);
    let (accounts, config_maps, bindings) =
        (api.within("default"), api.within("default"), api.all());
    let (system, ..) = tokio::try_join!(
        namespace(SYSTEM_NAMESPACE),
        namespace("kube-public"),
        try_join_all(plan.nodes().map(|node| register(api, node))),
        create_if_absent(&accounts, &account),
        create_if_absent(&config_maps, &trust),
        create_if_absent(&bindings, &administrators),
    )?;
    if let Some(hosting) = registry::advertisement(config)? {
        create_if_absent::<ConfigMap>(&api.within("kube-public"), &object(hosting)?).await?;
    }
    let is_older =
        !readiness::is_since(&plan.first.boot(), system.metadata.creation_timestamp.as_ref());
    if is_older {
        replace_trust(api, &trust).await?;
    }
    Ok(is_older)
}

/// The controller manager would do so only after pods had started with the earlier cluster's CA.
async fn replace_trust(api: &ApiClient, trust: &ConfigMap) -> Result<()> {
    let named = ListParams::default().fields(&format!("metadata.name={ROOT_CA}"));
    for copy in api.all::<ConfigMap>().list(&named).await? {
        let config_maps = api.within::<ConfigMap>(&copy.namespace().unwrap_or_default());
        unless_overtaken(
            config_maps.patch(ROOT_CA, &PatchParams::default(), &Patch::Merge(trust)).await,
        )?;
    }
    Ok(())
}

async fn register(api: &ApiClient, node: &NodePlan) -> Result<()> {
    // Until it has reported its own, the kubelet admits even static pods against this capacity.
    let ample = json!({ "cpu": "1k", "memory": "1Pi", "ephemeral-storage": "1Pi", "pods": "1k" });
    let status = object(json!({ "capacity": ample, "allocatable": ample }))?;
    let nodes = api.all();
    if !create_if_absent(&nodes, &Node { status, ..object(node.object.clone())? }).await? {
        nodes.patch(&node.name, &PatchParams::default(), &Patch::Merge(&node.object)).await?;
    }
    Ok(())
}

/// Both changes are made before the controller manager has made a pod.
async fn adjust_dns(
    api: &ApiClient,
    host: impl Future<Output = Result<Option<IpAddr>>>,
) -> Result<()> {
    let deployments = api.within::<Deployment>(SYSTEM_NAMESPACE);
    let (deployment, host) = tokio::try_join!(wait_for(&deployments, "coredns", |_| true), host)?;
    if let Some(address) = host {
        host_names::install(api, address).await?;
    }
    let pod = deployment.spec.and_then(|it| it.template.spec);
    if let Some(container) =
        pod.and_then(|it| it.containers.into_iter().next()).and_then(with_prompt_probes)
    {
        let patch = json!({ "spec": { "template": { "spec": { "containers": [container] } } } });
        deployments.patch("coredns", &PatchParams::default(), &Patch::Strategic(patch)).await?;
    }
    Ok(())
}

/// CoreDNS fails its first readiness probe by a moment, and the next comes ten seconds later.
/// A start-up probe has the kubelet ask as soon as it is up, and costs nothing afterwards.
fn with_prompt_probes(container: Container) -> Option<Container> {
    let mut readiness = container.readiness_probe.filter(|_| container.startup_probe.is_none())?;
    let startup = Probe {
        http_get: Some(readiness.http_get.clone()?),
        period_seconds: Some(1),
        failure_threshold: Some(3600),
        ..Probe::default()
    };
    // A kubelet that is younger than a probe's period first sleeps for a random part of that.
    if readiness.period_seconds == Some(DEFAULT_PROBE_SECONDS) {
        readiness.period_seconds = Some(3);
    }
    let (startup_probe, readiness_probe) = (Some(startup), Some(readiness));
    Some(Container { name: container.name, startup_probe, readiness_probe, ..Container::default() })
}

/// Runs the phases of `kubeadm init` that need the API.
#[instrument(name = "kubeadm's add-ons", skip_all)]
pub(super) async fn finish_init(
    api: &ApiClient,
    first: &BringUp,
    plan: &Plan,
    host: impl Future<Output = Result<Option<IpAddr>>>,
) -> Result<()> {
    // The server takes nearly everything a second or two before it is ready. If kubeadm asks for a
    // Service's address too soon it gives up, and as its phases can be repeated, they are.
    let phases = async {
        if first.finish(&plan.late_phases).await.is_err() {
            api.ready().await?;
            first.finish(&plan.late_phases).await?;
        }
        Ok(())
    };
    let dns = async {
        if plan.runs_phase("addon/coredns") { adjust_dns(api, host).await } else { Ok(()) }
    };
    tokio::try_join!(phases, dns).map(drop)
}

/// Creates the objects of one of the image's manifests, in order.
#[instrument(name = "manifest", skip_all)]
pub(super) async fn install(api: &ApiClient, objects: &[Value]) -> Result<()> {
    create_all(api, objects).await.context("the image's manifest")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probes_of_coredns_are_hastened_unless_they_are_patched() {
        let periods = |container| {
            let tuned = with_prompt_probes(object(container).unwrap())?;
            Some([tuned.startup_probe?.period_seconds?, tuned.readiness_probe?.period_seconds?])
        };
        let every = |seconds| json!({ "httpGet": { "port": 8181 }, "periodSeconds": seconds });
        assert_eq!(periods(json!({ "readinessProbe": every(10) })), Some([1, 3]));
        assert_eq!(periods(json!({ "readinessProbe": every(20) })), Some([1, 20]));
        assert_eq!(periods(json!({ "readinessProbe": every(10), "startupProbe": every(5) })), None);
        assert_eq!(periods(json!({})), None);
    }
}
