//! What is on one node and nowhere else, and so goes with it.

use serde_json::{Value, json};

use crate::api::{Api, qualified_name};
use crate::json::Json;
use crate::{Error, Result};

const VOLUMES: &str = "/api/v1/persistentvolumes";

#[derive(Default)]
pub(super) struct Belongings {
    volumes: Vec<Value>,
    /// Those that no controller would make again.
    pods: Vec<String>,
}

impl Belongings {
    /// `is_on_host` tells the paths of the node that outlast it.
    pub(super) async fn of(
        api: &Api,
        node: &str,
        nodes: &[Value],
        is_on_host: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let (volumes, pods) = tokio::try_join!(api.list(VOLUMES), api.list("/api/v1/pods"))?;
        Ok(Self::among(volumes, &pods, node, nodes, is_on_host))
    }

    fn among(
        mut volumes: Vec<Value>,
        pods: &[Value],
        node: &str,
        nodes: &[Value],
        is_on_host: impl Fn(&str) -> bool,
    ) -> Self {
        let only_here =
            |places: Vec<&Value>| !places.is_empty() && places.iter().all(|it| *it == node);
        volumes.retain(|volume| {
            let terms = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"].items();
            if !terms.is_empty() {
                let allowed = nodes.iter().filter(|node| terms.iter().any(|it| selects(it, node)));
                return only_here(allowed.map(|node| &node["metadata"]["name"]).collect());
            }
            // Such a volume is wherever its pods are.
            let users = pods.iter().filter(|pod| uses(pod, &volume["spec"]["claimRef"]));
            let places = users.map(|pod| &pod["spec"]["nodeName"]).filter(|it| !it.is_null());
            volume["spec"]["hostPath"]["path"].as_str().is_some_and(|path| !is_on_host(path))
                && only_here(places.collect())
        });
        let bare = pods.iter().filter(|pod| pod["spec"]["nodeName"] == node && is_bare(pod));
        Self { volumes, pods: bare.map(qualified_name).collect() }
    }

    /// Fails, and names them, if there are any.
    pub(super) fn check_none(&self, node: &str) -> Result<()> {
        let volumes = self.volumes.iter().map(|volume| match claim(volume) {
            Some((namespace, name)) => format!("the data of the claim {namespace}/{name}"),
            None => format!("the volume {}", qualified_name(volume)),
        });
        let pods = self.pods.iter().map(|pod| format!("the pod {pod}, which has no controller"));
        let lost: Vec<_> = volumes.chain(pods).collect();
        if lost.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("with {node} would go {}", lost.join("; ")))
            .with_hint("move or delete those first, or give --force to delete them with the node"))
    }

    /// Deletes the volumes and their claims, so that no pod takes an empty directory for its data.
    pub(super) async fn delete_volumes(&self, api: &Api) -> Result<()> {
        for volume in &self.volumes {
            if let Some((namespace, name)) = claim(volume) {
                api.delete(&format!(
                    "/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}"
                ))
                .await?;
            }
            // Its provisioner would wait for ever to clean up on the node.
            let path = format!("{VOLUMES}/{}", qualified_name(volume));
            api.delete(&path).await?;
            api.patch_if_unchanged(&path, &json!({ "metadata": { "finalizers": null } })).await?;
        }
        Ok(())
    }
}

/// The namespace and name of its claim. One that is released names a claim that is gone.
fn claim(volume: &Value) -> Option<(&str, &str)> {
    let claim = &volume["spec"]["claimRef"];
    (volume["status"]["phase"] == "Bound")
        .then(|| (claim["namespace"].text(), claim["name"].text()))
}

fn uses(pod: &Value, claim: &Value) -> bool {
    let mut volumes = pod["spec"]["volumes"].items().iter();
    pod["metadata"]["namespace"] == claim["namespace"]
        && volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim["name"])
}

/// The controller of a static pod's mirror is its Node.
fn is_bare(pod: &Value) -> bool {
    let metadata = &pod["metadata"];
    !metadata["ownerReferences"].items().iter().any(|owner| owner["controller"] == true)
        && metadata["deletionTimestamp"].is_null()
        && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

fn selects(term: &Value, node: &Value) -> bool {
    let holds = |requirement: &Value, value: &Value| {
        let is_listed = requirement["values"].items().contains(value);
        match requirement["operator"].text() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "DoesNotExist" => value.is_null(),
            _ => !value.is_null(),
        }
    };
    let metadata = &node["metadata"];
    let mut by_label = term["matchExpressions"].items().iter();
    by_label.all(|it| holds(it, &metadata["labels"][it["key"].text()]))
        && term["matchFields"].items().iter().all(|it| holds(it, &metadata["name"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(name: &str, mut spec: Value) -> Value {
        spec["claimRef"] = json!({ "namespace": "n", "name": name });
        json!({ "metadata": { "name": name }, "spec": spec, "status": { "phase": "Bound" } })
    }

    fn pinned(name: &str, key: &str, value: &str) -> Value {
        let term =
            json!({ "matchExpressions": [{ "key": key, "operator": "In", "values": [value] }] });
        volume(name, json!({ "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } }))
    }

    fn pod(name: &str, node: &str, controlled: bool) -> Value {
        json!({
            "metadata": { "namespace": "n", "name": name, "ownerReferences": [{ "controller": controlled }] },
            "spec": { "nodeName": node, "volumes": [{ "persistentVolumeClaim": { "claimName": name } }] },
        })
    }

    #[test]
    fn only_what_no_other_node_has_is_named() {
        let node =
            |name| json!({ "metadata": { "name": name, "labels": { "host": name, "zone": "z" } } });
        let at = |name: &str| volume(name, json!({ "hostPath": { "path": format!("/{name}") } }));
        let volumes = vec![
            pinned("here", "host", "a"),
            pinned("there", "host", "b"),
            pinned("zonal", "zone", "z"),
            at("plain"),
            at("mounted"),
            at("unused"),
        ];
        let pods = [("plain", "a", true), ("mounted", "a", false), ("there", "b", false)];
        let pods = pods.map(|(name, node, controlled)| pod(name, node, controlled));
        let found =
            Belongings::among(volumes, &pods, "a", &["a", "b"].map(node), |it| it == "/mounted");
        assert_eq!(
            found.check_none("a").unwrap_err().to_string(),
            "with a would go the data of the claim n/here; the data of the claim n/plain; \
             the pod n/mounted, which has no controller"
        );
    }
}
