//! What goes into the API once it is there.

use futures_util::future::try_join_all;
use serde_json::json;
use tracing::instrument;

use super::Creation;
use crate::Result;
use crate::api::Api;
use crate::error::Context;
use crate::plan::{NodePlan, Plan};

const COREDNS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

/// Registers the nodes, and makes what a first pod needs and the controller manager would be late with.
#[instrument(name = "first objects", skip_all)]
pub(super) async fn seed(api: &Api, plan: &Plan, authority: &str) -> Result<()> {
    let nodes = try_join_all(plan.nodes().map(|node| register(api, node)));
    let account = json!({ "metadata": { "name": "default" } });
    let trust =
        json!({ "metadata": { "name": "kube-root-ca.crt" }, "data": { "ca.crt": authority } });
    // kubeadm makes this whenever it first uses admin.conf, but kubectl is about to use it as well.
    let administrators = json!({
        "metadata": { "name": "kubeadm:cluster-admins" },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "Group", "name": "kubeadm:cluster-admins" }],
    });
    tokio::try_join!(
        nodes,
        api.create("/api/v1/namespaces/default/serviceaccounts", &account),
        api.create("/api/v1/namespaces/default/configmaps", &trust),
        api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &administrators),
    )?;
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

impl Creation<'_> {
    #[instrument(name = "kubeadm's add-ons", skip_all)]
    pub(super) async fn install_addons(&self, api: &Api, plan: &Plan) -> Result<()> {
        let first = self.inside(&plan.first);
        let dns =
            async { if plan.runs_phase("addon/coredns") { hasten_dns(api).await } else { Ok(()) } };
        tokio::try_join!(first.finish(&plan.late_phases), dns).map(drop)
    }

    #[instrument(name = "CNI", skip_all)]
    pub(super) async fn install_cni(&self, plan: &Plan) -> Result<()> {
        let Some(manifest) = &plan.cni_manifest else { return Ok(()) };
        self.kubectl(plan, "create", manifest).await.context("failed to apply overlay network")
    }

    #[instrument(name = "storage", skip_all)]
    pub(super) async fn install_storage(&self, plan: &Plan) -> Result<()> {
        self.kubectl(plan, "apply", &plan.storage_manifest)
            .await
            .context("failed to add default storage class")
    }

    async fn kubectl(&self, plan: &Plan, verb: &str, manifest: &str) -> Result<()> {
        // Validation would have the server build its whole OpenAPI document first.
        let words = [
            "kubectl",
            "--kubeconfig=/etc/kubernetes/admin.conf",
            verb,
            "--validate=false",
            "-f",
            "-",
        ];
        self.engine.command(&plan.first.container, words).input(manifest).run().await.map(drop)
    }
}
