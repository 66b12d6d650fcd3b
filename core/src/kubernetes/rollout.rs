//! Restarting workloads, and waiting until they and other objects have taken effect.

use std::fmt;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::ApiClient;
use super::objects::{kind_of, unready_pod};
use crate::util::json::Json;
use crate::{Error, ErrorKind, Result};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const DIAGNOSIS_LIMIT: Duration = Duration::from_secs(5);
const WORKLOADS: [(&str, &str); 3] =
    [("apps/v1", "DaemonSet"), ("apps/v1", "Deployment"), ("apps/v1", "StatefulSet")];
/// The other kinds that take a while, and the condition that each then has.
const CONDITIONS: [(&str, &str, &str); 3] = [
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "Established"),
    ("apiregistration.k8s.io/v1", "APIService", "Available"),
    ("v1", "Pod", "Ready"),
];

/// An object of any kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Named {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl Named {
    pub(crate) fn of(object: &DynamicObject) -> Self {
        let types = object.types.clone().unwrap_or_default();
        let (namespace, name) = (object.namespace(), object.name_any());
        Self { api_version: types.api_version, kind: types.kind, namespace, name }
    }

    /// What keeps a pod running, or else the pod itself.
    pub(crate) fn owner_of(pod: &Pod) -> Self {
        let owner = pod.owner_references().iter().find(|it| it.controller == Some(true));
        let (api_version, mut kind, mut name) = match owner.filter(|it| it.kind != "Node") {
            Some(owner) => (&*owner.api_version, &*owner.kind, &*owner.name),
            None => ("v1", "Pod", pod.metadata.name.as_deref().unwrap_or_default()),
        };
        let hash = pod.labels().get("pod-template-hash").filter(|_| kind == "ReplicaSet");
        if let Some(deployment) = hash.and_then(|it| name.strip_suffix(&format!("-{it}"))) {
            (kind, name) = ("Deployment", deployment);
        }
        let (api_version, kind, name) = (api_version.into(), kind.into(), name.into());
        Self { api_version, kind, namespace: pod.namespace(), name }
    }

    pub(crate) fn is_workload(&self) -> bool {
        WORKLOADS.contains(&(&*self.api_version, &*self.kind))
    }

    /// Has a workload replace its pods, as `kubectl rollout restart` does. Says whether it will.
    pub(crate) async fn restart(&self, api: &ApiClient) -> Result<bool> {
        if !self.is_workload() {
            return Ok(false);
        }
        let mark = json!({ "kubectl.kubernetes.io/restartedAt": Timestamp::now().to_string() });
        let patch = json!({ "spec": { "template": { "metadata": { "annotations": mark } } } });
        let (objects, patch) = (self.objects(api), Patch::Merge(patch));
        let patched = objects.patch(&self.name, &PatchParams::default(), &patch).await?;
        Ok(!is_held(&patched.data["spec"]))
    }

    fn condition(&self) -> Option<&'static str> {
        let is_own = |it: &&(&str, &str, &str)| it.0 == self.api_version && it.1 == self.kind;
        CONDITIONS.iter().find(is_own).map(|it| it.2)
    }

    /// Only for Kubernetes' own kinds, whose plurals can be guessed.
    fn objects(&self, api: &ApiClient) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&kind_of(&self.api_version, &self.kind));
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(api.kube(), namespace, &resource),
            None => Api::all_with(api.kube(), &resource),
        }
    }

    /// What it has yet to do.
    fn missing(&self, object: &DynamicObject) -> Option<String> {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        if let Some(wanted) = self.condition() {
            let found = status["conditions"].items().iter().find(|it| it["type"] == wanted);
            let found = found.unwrap_or(&Value::Null);
            let is_done = found["status"] == "True" || status["phase"] == "Succeeded";
            let cause = found["message"].as_str().map(|it| format!(": {it}")).unwrap_or_default();
            return (!is_done).then(|| format!("it is not {wanted}{cause}"));
        }
        if status["observedGeneration"].as_i64() < object.metadata.generation {
            return Some("its controller has not seen it".into());
        }
        let count = |value: &Value| value.as_i64().unwrap_or(0);
        let [wanted, present, updated, available] = match &*self.kind {
            "DaemonSet" => [
                &status["desiredNumberScheduled"],
                &status["currentNumberScheduled"],
                &status["updatedNumberScheduled"],
                &status["numberAvailable"],
            ],
            _ => [
                &spec["replicas"],
                &status["replicas"],
                &status["updatedReplicas"],
                &status["availableReplicas"],
            ],
        }
        .map(count);
        let spared = count(&spec["updateStrategy"]["rollingUpdate"]["partition"]);
        if !is_held(spec) && updated.saturating_add(spared) < wanted.max(present) {
            Some(format!("{updated} of {} pods are new", wanted.max(present)))
        } else {
            let is_late = available < wanted && spec["paused"] != true;
            is_late.then(|| format!("{available} of {wanted} pods are available"))
        }
    }

    /// Why one of its pods is not ready.
    async fn diagnose(&self, api: &ApiClient) -> Option<String> {
        let pods =
            api.within::<Pod>(self.namespace.as_ref()?).list(&ListParams::default()).await.ok()?;
        let is_own =
            |pod: &&Pod| Self::owner_of(pod) == *self && pod.metadata.deletion_timestamp.is_none();
        pods.iter().filter(is_own).find_map(unready_pod)
    }

    async fn settle(&self, api: &ApiClient, deadline: Instant) -> Result<()> {
        let (start, objects) = (Instant::now(), self.objects(api));
        let mut cause = "the API server does not answer".to_owned();
        let poll = async {
            // One that is gone has been replaced, or has done its work.
            while let Some(missing) =
                objects.get_opt(&self.name).await?.and_then(|it| self.missing(&it))
            {
                cause = missing;
                sleep(SHORTEST_PAUSE.max(start.elapsed() / 30)).await;
            }
            Ok(())
        };
        if let Ok(polled) = timeout_at(deadline, poll).await {
            return polled;
        }
        let detail = timeout(DIAGNOSIS_LIMIT, self.diagnose(api)).await.ok().flatten();
        let namespace = self.namespace.as_ref().map(|it| format!(" -n {it}")).unwrap_or_default();
        Err(Error::of(
            ErrorKind::TimedOut,
            format!("timed out waiting for {self}: {}", detail.unwrap_or(cause)),
        )
        .with_hint(format!(
            "see `kubectl describe{namespace} {} {}`",
            self.kind.to_lowercase(),
            self.name
        )))
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// Whether a workload leaves its pods as they are when its template changes.
fn is_held(spec: &Value) -> bool {
    spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete"
}

/// Waits for those of `objects` whose kinds take a while.
pub(crate) async fn settle(api: &ApiClient, objects: &[Named], deadline: Instant) -> Result<()> {
    let slow = objects.iter().filter(|it| it.is_workload() || it.condition().is_some());
    try_join_all(slow.map(|it| it.settle(api, deadline))).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::objects::object;
    use crate::util::yaml;

    fn missing(kind: &str, fields: &str) -> Option<String> {
        let api_version = if kind == "Pod" { "v1" } else { "apps/v1" };
        let text = format!(
            "{{apiVersion: {api_version}, kind: {kind}, metadata: {{generation: 2}}, {fields}}}"
        );
        let object = object(yaml::parse(&text).unwrap()).unwrap();
        Named::of(&object).missing(&object)
    }

    #[test]
    fn a_rollout_ends_when_all_pods_are_new_and_available() {
        let two = |kind, spec: &str, [seen, present, new, available]: [u8; 4]| {
            missing(
                kind,
                &format!(
                    "spec: {{replicas: 2, {spec}}}, status: {{observedGeneration: {seen}, replicas: {present}, \
                 updatedReplicas: {new}, availableReplicas: {available}}}"
                ),
            )
        };
        assert_eq!(two("Deployment", "", [1, 2, 2, 2]).unwrap(), "its controller has not seen it");
        assert_eq!(two("Deployment", "", [2, 3, 2, 2]).unwrap(), "2 of 3 pods are new");
        assert_eq!(two("Deployment", "", [2, 2, 2, 1]).unwrap(), "1 of 2 pods are available");
        assert_eq!(two("Deployment", "", [2, 2, 2, 2]), None);
        assert_eq!(two("Deployment", "paused: true", [2, 0, 0, 0]), None);

        let partition = "updateStrategy: {rollingUpdate: {partition: 1}}";
        assert!(two("StatefulSet", partition, [2, 2, 0, 2]).is_some());
        assert_eq!(two("StatefulSet", partition, [2, 2, 1, 2]), None);
        assert_eq!(two("StatefulSet", "updateStrategy: {type: OnDelete}", [2, 2, 0, 2]), None);

        let daemons =
            "status: {observedGeneration: 2, desiredNumberScheduled: 1, updatedNumberScheduled: 1}";
        assert_eq!(missing("DaemonSet", daemons).unwrap(), "0 of 1 pods are available");
    }

    #[test]
    fn a_pod_is_waited_for_until_it_is_ready_or_has_succeeded() {
        assert_eq!(missing("Pod", "status: {}").unwrap(), "it is not Ready");
        assert_eq!(missing("Pod", "status: {phase: Succeeded}"), None);
        assert_eq!(missing("Pod", "status: {conditions: [{type: Ready, status: 'True'}]}"), None);
    }

    #[test]
    fn a_pod_belongs_to_the_deployment_of_its_replica_set() {
        let owner = |kind: &str, name: &str| {
            let owner = json!({ "apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "", "controller": true });
            let metadata = json!({ "name": "p", "namespace": "n", "labels": { "pod-template-hash": "c4" }, "ownerReferences": [owner] });
            Named::owner_of(&object(json!({ "metadata": metadata })).unwrap()).to_string()
        };
        assert_eq!(owner("ReplicaSet", "web-c4"), "Deployment n/web");
        assert_eq!(owner("ReplicaSet", "web"), "ReplicaSet n/web");
        assert_eq!(owner("StatefulSet", "db-c4"), "StatefulSet n/db-c4");
        assert_eq!(owner("Node", "worker"), "Pod n/p");
    }
}
