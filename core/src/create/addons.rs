//! What goes into the API once it is there.

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tracing::instrument;

use crate::api::Api;
use crate::config::Config;
use crate::error::Context;
use crate::json::Json;
use crate::node::BringUp;
use crate::plan::{NodePlan, Plan};
use crate::{Result, registry};

const COREDNS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";
const DEFAULT_PROBE_SECONDS: u64 = 10;

/// Registers the nodes, and makes what a first pod needs and the controller manager would be late with.
/// Says whether etcd had an earlier cluster's data.
#[instrument(name = "first objects", skip_all)]
pub(super) async fn seed(api: &Api, config: &Config, plan: &Plan, authority: &str) -> Result<bool> {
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
    let (system, ..) = tokio::try_join!(
        api.object("/api/v1/namespaces/kube-system"),
        api.get("/api/v1/namespaces/kube-public"),
        nodes,
        api.create("/api/v1/namespaces/default/serviceaccounts", &account),
        api.create("/api/v1/namespaces/default/configmaps", &trust),
        api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &administrators),
    )?;
    if let Some(hosting) = registry::advertisement(config)? {
        api.create("/api/v1/namespaces/kube-public/configmaps", &hosting).await?;
    }
    let is_older = !plan.first.boot().precedes(&system["metadata"]["creationTimestamp"]);
    if is_older {
        replace_trust(api, &trust).await?;
    }
    Ok(is_older)
}

/// The controller manager would do so only after pods had started with the earlier cluster's CA.
async fn replace_trust(api: &Api, trust: &Value) -> Result<()> {
    let copies =
        api.list("/api/v1/configmaps?fieldSelector=metadata.name%3Dkube-root-ca.crt").await?;
    for namespace in copies.iter().map(|copy| copy["metadata"]["namespace"].text()) {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/kube-root-ca.crt");
        api.patch_if_unchanged(&path, trust).await?;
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

async fn hasten_dns(api: &Api) -> Result<()> {
    let selected = format!("{COREDNS}?fieldSelector=metadata.name%3Dcoredns");
    let deployment = api.watch(&selected, |found| found.get("coredns").cloned()).await?;
    let Some(patch) = prompt_probes(&deployment) else { return Ok(()) };
    api.patch(&format!("{COREDNS}/coredns"), "application/json-patch+json", &patch).await
}

/// CoreDNS fails its first readiness probe by a moment, and the next comes ten seconds later.
/// A start-up probe has the kubelet ask as soon as it is up, and costs nothing afterwards.
fn prompt_probes(deployment: &Value) -> Option<Value> {
    const CONTAINER: &str = "/spec/template/spec/containers/0";
    let container = deployment.pointer(CONTAINER)?;
    let readiness = &container["readinessProbe"];
    if readiness["httpGet"].is_null() || !container["startupProbe"].is_null() {
        return None;
    }
    let add = |field, value| json!({ "op": "add", "path": format!("{CONTAINER}/{field}"), "value": value });
    let probe =
        json!({ "httpGet": readiness["httpGet"], "periodSeconds": 1, "failureThreshold": 3600 });
    let mut patch = vec![add("startupProbe", probe)];
    // A kubelet that is younger than a probe's period first sleeps for a random part of that.
    if readiness["periodSeconds"] == DEFAULT_PROBE_SECONDS {
        patch.push(add("readinessProbe/periodSeconds", json!(3)));
    }
    Some(patch.into())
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The periods of the start-up and the readiness probe, after tuning.
    fn periods(container: &Value) -> [Value; 2] {
        let mut deployment =
            json!({ "spec": { "template": { "spec": { "containers": [container] } } } });
        if let Some(patch) = prompt_probes(&deployment) {
            let patch: json_patch::Patch = serde_json::from_value(patch).unwrap();
            json_patch::patch(&mut deployment, &patch).unwrap();
        }
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        ["startupProbe", "readinessProbe"].map(|probe| container[probe]["periodSeconds"].clone())
    }

    #[test]
    fn the_probes_of_coredns_are_hastened_unless_they_are_patched() {
        let every = |seconds| json!({ "httpGet": { "port": 8181 }, "periodSeconds": seconds });
        assert_eq!(periods(&json!({ "readinessProbe": every(10) })), [1, 3]);
        assert_eq!(periods(&json!({ "readinessProbe": every(20) })), [1, 20]);
        assert_eq!(
            periods(&json!({ "readinessProbe": every(10), "startupProbe": every(5) })),
            [5, 10]
        );
        assert_eq!(periods(&json!({})), [Value::Null, Value::Null]);
    }
}
