//! Statuses from before a node's boot.
//!
//! etcd still has them, so until kubelets and controllers catch up, `kubectl wait` and
//! `kubectl rollout status` would pass on pods that do not run.

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams};
use serde_json::{Value, json};

use super::is_since;
use crate::Result;
use crate::kubernetes::objects::PodExt;
use crate::kubernetes::{ApiClient, unless_overtaken};
use crate::model::Boot;
use crate::util::json::Json;

const AT_ONCE: usize = 16;
const REASON: &str = "NodeRestarted";
/// How the kinds of workloads name their counts of ready pods.
const COUNTS: [&str; 4] = ["readyReplicas", "availableReplicas", "numberReady", "numberAvailable"];

/// Marks as not ready the pods that have not started since their node did, and has their workloads
/// count them so. Returns the pods that were ready before.
pub(super) async fn withdraw(api: &ApiClient, boots: &[Boot]) -> Result<Vec<Pod>> {
    let mut pods: Vec<Pod> = api.list().await?;
    let were_ready = pods.iter().filter(|pod| was_ready(pod, boots)).cloned().collect();
    // A patch is for the version that was read, so that it cannot undo what a kubelet has reported.
    loop {
        let patches = pods.iter().filter_map(|pod| Some((&pod.metadata, demotion(pod, boots)?)));
        if !apply(api, &ApiResource::erase::<Pod>(&()), patches.collect()).await? {
            break;
        }
        pods = api.list().await?;
    }
    let kinds = [
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<DaemonSet>(&()),
        ApiResource::erase::<ReplicationController>(&()),
    ];
    let list = async |kind| {
        Api::<DynamicObject>::all_with(api.kube(), kind).list(&ListParams::default()).await
    };
    let workloads = try_join_all(kinds.iter().map(list)).await?;
    let replica_sets = workloads.first().map_or(&[][..], |list| &list.items);
    for (kind, objects) in kinds.iter().zip(&workloads) {
        let patches =
            objects.iter().filter_map(|it| Some((&it.metadata, recount(it, replica_sets, &pods)?)));
        apply(api, kind, patches.collect()).await?;
    }
    Ok(were_ready)
}

/// Says whether there was anything to patch.
async fn apply(
    api: &ApiClient,
    kind: &ApiResource,
    patches: Vec<(&ObjectMeta, Value)>,
) -> Result<bool> {
    let is_any = !patches.is_empty();
    let apply = async |(object, status): (&ObjectMeta, Value)| {
        let [namespace, name] =
            [&object.namespace, &object.name].map(|it| it.as_deref().unwrap_or_default());
        let objects = Api::<DynamicObject>::namespaced_with(api.kube(), namespace, kind);
        let patch =
            json!({ "metadata": { "resourceVersion": object.resource_version }, "status": status });
        unless_overtaken(
            objects.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch)).await,
        )
    };
    stream::iter(patches).map(Ok).try_for_each_concurrent(AT_ONCE, apply).await?;
    Ok(is_any)
}

fn boot_of<'a>(pod: &Pod, boots: &'a [Boot]) -> Option<&'a Boot> {
    boots.iter().find(|boot| pod.node_name() == Some(&boot.node))
}

/// A kubelet that was quicker has changed the condition since the boot.
pub(super) fn was_ready(pod: &Pod, boots: &[Boot]) -> bool {
    let started = pod.status.as_ref().and_then(|it| it.start_time.as_ref());
    let changed = pod.ready_condition().and_then(|it| it.last_transition_time.as_ref());
    boot_of(pod, boots).is_some_and(|boot| {
        started.is_some() && !is_since(boot, started) && (pod.is_ready() || is_since(boot, changed))
    })
}

/// The status for a pod that claims to be ready with a container from before the boot.
pub(super) fn demotion(pod: &Pod, boots: &[Boot]) -> Option<Value> {
    let boot = boot_of(pod, boots).filter(|_| pod.is_ready())?;
    let mut containers = pod.status.as_ref()?.container_statuses.clone()?;
    let mut starts =
        containers.iter().filter_map(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    if starts.all(|start| is_since(boot, Some(start))) {
        return None;
    }
    containers.iter_mut().for_each(|container| container.ready = false);
    let conditions = ["Ready", "ContainersReady"].map(|kind| {
        json!({ "type": kind, "status": "False", "reason": REASON, "lastTransitionTime": boot.time.to_string() })
    });
    Some(json!({ "conditions": conditions, "containerStatuses": containers }))
}

/// The status for a workload that counts more ready pods than it has. Its controller takes over.
pub(super) fn recount(
    workload: &DynamicObject,
    replica_sets: &[DynamicObject],
    pods: &[Pod],
) -> Option<Value> {
    let owns = |owner: &DynamicObject, object: &ObjectMeta| {
        object
            .owner_references
            .iter()
            .flatten()
            .any(|it| Some(&it.uid) == owner.metadata.uid.as_ref())
    };
    let owners: Vec<_> =
        replica_sets.iter().filter(|set| owns(workload, &set.metadata)).chain([workload]).collect();
    let ready = pods.iter().filter(|pod| pod.is_ready());
    let ready =
        ready.filter(|pod| owners.iter().any(|owner| owns(owner, &pod.metadata))).count() as u64;

    let status = &workload.data["status"];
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
