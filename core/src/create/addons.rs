//! What goes into the API once it is there.

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tracing::instrument;

use crate::api::Api;
use crate::config::Config;
use crate::error::Context;
use crate::node::BringUp;
use crate::plan::{NodePlan, Plan};
use crate::{Result, registry};

const COREDNS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

/// Registers the nodes, and makes what a first pod needs and the controller manager would be late with.
#[instrument(name = "first objects", skip_all)]
pub(super) async fn seed(api: &Api, config: &Config, plan: &Plan, authority: &str) -> Result<()> {
    let nodes = try_join_all(plan.nodes().map(|node| register(api, node)));
    let account = json!({ "metadata": { "name": "default" } });
    let trust =
        json!({ "metadata": { "name": "kube-root-ca.crt" }, "data": { "ca.crt": authority } });
    // It gives admin.conf its rights. kubeadm makes it only if it uses that file itself.
    let administrators = json!({
        "metadata": { "name": "kubeadm:cluster-admins" },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "Group", "name": "kubeadm:cluster-admins" }],
    });
    tokio::try_join!(
        api.get("/api/v1/namespaces/kube-system"),
        api.get("/api/v1/namespaces/kube-public"),
        nodes,
        api.create("/api/v1/namespaces/default/serviceaccounts", &account),
        api.create("/api/v1/namespaces/default/configmaps", &trust),
        api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &administrators),
    )?;
    if let Some(hosting) = registry::advertisement(config)? {
        api.create("/api/v1/namespaces/kube-public/configmaps", &hosting).await?;
    }
    Ok(())
}

async fn register(api: &Api, node: &NodePlan) -> Result<()> {
    // Until it has reported its own, the kubelet admits even static pods against this capacity.
    let ample = json!({ "cpu": "1k", "memory": "1Pi", "ephemeral-storage": "1Pi", "pods": "1k" });
    let mut object = node.object.clone();
    object["status"] = json!({ "capacity": ample, "allocatable": ample });
    if api.create("/api/v1/nodes", &object).await? {
        return Ok(());
    }
    let path = format!("/api/v1/nodes/{}", node.name);
    api.patch(&path, "application/merge-patch+json", &node.object).await
}

/// CoreDNS fails its first readiness probe by a moment, and the next comes ten seconds later.
/// A start-up probe has the kubelet ask as soon as it is up, and costs nothing afterwards.
async fn hasten_dns(api: &Api) -> Result<()> {
    let selected = format!("{COREDNS}?fieldSelector=metadata.name%3Dcoredns");
    let deployment = api.watch(&selected, |found| found.get("coredns").cloned()).await?;
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let check = &container["readinessProbe"]["httpGet"];
    if check.is_null() || !container["startupProbe"].is_null() {
        return Ok(());
    }
    let probe = json!({ "httpGet": check, "periodSeconds": 1, "failureThreshold": 3600 });
    let patch = json!([{ "op": "add", "path": "/spec/template/spec/containers/0/startupProbe", "value": probe }]);
    api.patch(&format!("{COREDNS}/coredns"), "application/json-patch+json", &patch).await
}

/// Runs the phases of `kubeadm init` that need the API.
#[instrument(name = "kubeadm's add-ons", skip_all)]
pub(super) async fn finish_init(api: &Api, first: &BringUp, plan: &Plan) -> Result<()> {
    // The server takes nearly everything a second or two before it is ready. If kubeadm asks for a
    // Service's address too soon it gives up, and as its phases can be repeated, they are.
    let phases = async {
        if first.finish(&plan.late_phases).await.is_err() {
            api.ready().await?;
            first.finish(&plan.late_phases).await?;
        }
        Ok(())
    };
    let dns =
        async { if plan.runs_phase("addon/coredns") { hasten_dns(api).await } else { Ok(()) } };
    tokio::try_join!(phases, dns).map(drop)
}

/// Creates the objects of one of the image's manifests, in order.
#[instrument(name = "manifest", skip_all)]
pub(super) async fn install(api: &Api, objects: &[Value]) -> Result<()> {
    for object in objects {
        let what =
            format!("cannot install the image's {} {}", object["kind"], object["metadata"]["name"]);
        let collection = api.collection_of(object).await.context(&what)?;
        api.create(&collection, object).await.context(&what)?;
    }
    Ok(())
}
