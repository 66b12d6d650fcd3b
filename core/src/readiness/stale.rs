//! Statuses from before a node's boot.
//!
//! etcd still has them, so until kubelets and controllers catch up, `kubectl wait` and
//! `kubectl rollout status` would pass on pods that do not run.

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Boot, PODS};
use crate::Result;
use crate::api::{Api, ready_condition};
use crate::json::Json;

const AT_ONCE: usize = 16;
const REASON: &str = "NodeRestarted";
/// Whatever counts ready pods: its group, and its resource. ReplicaSets must be first.
const WORKLOADS: [(&str, &str); 5] = [
    ("apis/apps/v1", "replicasets"),
    ("apis/apps/v1", "deployments"),
    ("apis/apps/v1", "statefulsets"),
    ("apis/apps/v1", "daemonsets"),
    ("api/v1", "replicationcontrollers"),
];
const COUNTS: [&str; 4] = ["readyReplicas", "availableReplicas", "numberReady", "numberAvailable"];

/// Marks as not ready the pods that have not started since their node did, and has their workloads
/// count them so. Returns the pods that were ready before.
pub(super) async fn withdraw(api: &Api, boots: &[Boot]) -> Result<Vec<Value>> {
    let mut pods = api.list(PODS).await?;
    let were_ready = pods.iter().filter(|pod| was_ready(pod, boots)).cloned().collect();
    // A patch is for the version that was read, so that it cannot undo what a kubelet has reported.
    loop {
        let patches = pods.iter().filter_map(|pod| Some((pod, demotion(pod, boots)?)));
        if !apply(api, "api/v1", "pods", patches.collect()).await? {
            break;
        }
        pods = api.list(PODS).await?;
    }
    let paths = WORKLOADS.map(|(group, resource)| format!("/{group}/{resource}"));
    let workloads = try_join_all(paths.iter().map(|path| api.list(path))).await?;
    let replica_sets = workloads.first().map_or(&[][..], Vec::as_slice);
    for ((group, resource), objects) in WORKLOADS.iter().zip(&workloads) {
        let patches = objects.iter().filter_map(|it| Some((it, recount(it, replica_sets, &pods)?)));
        apply(api, group, resource, patches.collect()).await?;
    }
    Ok(were_ready)
}

/// Says whether there was anything to patch.
async fn apply(
    api: &Api,
    group: &str,
    resource: &str,
    patches: Vec<(&Value, Value)>,
) -> Result<bool> {
    let is_any = !patches.is_empty();
    let apply = async |(object, status): (&Value, Value)| {
        let [namespace, name, version] =
            ["namespace", "name", "resourceVersion"].map(|key| object["metadata"][key].text());
        let path = format!("/{group}/namespaces/{namespace}/{resource}/{name}/status");
        let patch = json!({ "metadata": { "resourceVersion": version }, "status": status });
        api.patch_if_unchanged(&path, &patch).await
    };
    stream::iter(patches).map(Ok).try_for_each_concurrent(AT_ONCE, apply).await?;
    Ok(is_any)
}

fn boot_of<'a>(pod: &Value, boots: &'a [Boot]) -> Option<&'a Boot> {
    boots.iter().find(|boot| pod["spec"]["nodeName"] == boot.node)
}

/// A kubelet that was quicker has changed the condition since the boot.
pub(super) fn was_ready(pod: &Value, boots: &[Boot]) -> bool {
    let (ready, started) = (ready_condition(pod), &pod["status"]["startTime"]);
    boot_of(pod, boots).is_some_and(|boot| {
        let is_older = !started.is_null() && !boot.precedes(started);
        is_older && (ready["status"] == "True" || boot.precedes(&ready["lastTransitionTime"]))
    })
}

/// The status for a pod that claims to be ready with a container from before the boot.
pub(super) fn demotion(pod: &Value, boots: &[Boot]) -> Option<Value> {
    let boot = boot_of(pod, boots).filter(|_| ready_condition(pod)["status"] == "True")?;
    let mut containers = pod["status"]["containerStatuses"].items().to_vec();
    let mut starts = containers.iter().map(|it| &it["state"]["running"]["startedAt"]);
    if !starts.any(|start| !start.is_null() && !boot.precedes(start)) {
        return None;
    }
    for container in containers.iter_mut().filter_map(Value::as_object_mut) {
        container.insert("ready".into(), false.into());
    }
    let conditions = ["Ready", "ContainersReady"].map(|kind| {
        json!({ "type": kind, "status": "False", "reason": REASON, "lastTransitionTime": boot.time.to_string() })
    });
    Some(json!({ "conditions": conditions, "containerStatuses": containers }))
}

/// The status for a workload that counts more ready pods than it has. Its controller takes over.
pub(super) fn recount(workload: &Value, replica_sets: &[Value], pods: &[Value]) -> Option<Value> {
    let owns = |owner: &Value, object: &Value| {
        let mut owners = object["metadata"]["ownerReferences"].items().iter();
        owners.any(|reference| reference["uid"] == owner["metadata"]["uid"])
    };
    let owners: Vec<_> =
        replica_sets.iter().filter(|set| owns(workload, set)).chain([workload]).collect();
    let ready = pods.iter().filter(|pod| ready_condition(pod)["status"] == "True");
    let ready = ready.filter(|pod| owners.iter().any(|owner| owns(owner, pod))).count() as u64;

    let status = &workload["status"];
    let too_high = COUNTS.iter().filter(|count| status[count].as_u64() > Some(ready));
    let mut patch: serde_json::Map<_, _> =
        too_high.map(|it| ((*it).into(), ready.into())).collect();
    if patch.is_empty() {
        return None;
    }
    if status["conditions"].items().iter().any(|condition| condition["type"] == "Available") {
        let unavailable = json!([{ "type": "Available", "status": "False", "reason": REASON }]);
        patch.insert("conditions".into(), unavailable);
    }
    Some(patch.into())
}
