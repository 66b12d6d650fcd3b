//! The image's own manifests for the pod network and for storage.

use serde_json::{Value, json};

use crate::model::{API_PORT, Config, Survey};
use crate::util::error::Context;
use crate::util::yaml;
use crate::{Error, Result};

/// Comments by which an image's CNI manifest asks to be filled in.
const WANTS_SUBNET: &str = "would you kindly template this file";
const WANTS_ENDPOINT: &str = "would you kindly patch this file";
/// The one object in the manifest of an image that was built without kindnetd.
const STATIC_NETWORK: &str = "rekind-pod-network";

pub(super) fn cni(config: &Config, survey: &Survey) -> Result<Vec<Value>> {
    let Some(mut text) = survey.cni_manifest.clone().filter(|_| config.networking.default_cni)
    else {
        return Ok(Vec::new());
    };
    if text.contains(WANTS_SUBNET) {
        let subnets: Vec<_> =
            config.networking.pod_subnets.iter().map(ToString::to_string).collect();
        text = fill_in_subnet(&text, &subnets.join(","))?;
    }
    let mut objects = objects_in(&text).context("cannot read the image's CNI manifest")?;
    if text.contains(WANTS_ENDPOINT) {
        let value = format!("{}:{API_PORT}", config.endpoint_name());
        for object in objects.iter_mut().filter(|object| object["kind"] == "DaemonSet") {
            let container = object.pointer_mut("/spec/template/spec/containers/0");
            let variables = container
                .and_then(Value::as_object_mut)
                .and_then(|container| container.entry("env").or_insert(json!([])).as_array_mut());
            if let Some(variables) = variables {
                variables.push(json!({ "name": "CONTROL_PLANE_ENDPOINT", "value": value }));
            }
        }
    }
    if objects.iter().any(|object| object["metadata"]["name"] == STATIC_NETWORK) {
        objects.push(idle_kindnet());
    }
    Ok(objects)
}

/// Garden tells a kind cluster by this DaemonSet, and scripts wait for its rollout. It selects no node.
fn idle_kindnet() -> Value {
    let labels = json!({ "app": "kindnet", "k8s-app": "kindnet" });
    let pod = json!({
        "nodeSelector": { "rekind.dev/kindnet": "unused" },
        "containers": [{ "name": "kindnet-cni", "image": "docker.io/kindest/kindnetd" }],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": { "name": "kindnet", "namespace": "kube-system", "labels": labels },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    })
}

fn objects_in(manifest: &str) -> Result<Vec<Value>> {
    let unlisted =
        |document: Value| document["items"].as_array().cloned().unwrap_or_else(|| vec![document]);
    Ok(yaml::parse_all(manifest)?.into_iter().flat_map(unlisted).filter(Value::is_object).collect())
}

/// The manifest is a Go template, whose one variable is `{{ .PodSubnet }}`.
fn fill_in_subnet(template: &str, subnet: &str) -> Result<String> {
    let mut pieces = template.split("{{");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once("}}") {
            Some((action, rest)) if action.trim() == ".PodSubnet" => text.extend([subnet, rest]),
            _ => {
                return Err(Error::new(
                    "the image's CNI manifest asks for more than {{ .PodSubnet }}",
                )
                .with_hint("set networking.disableDefaultCNI, and apply the manifest yourself"));
            }
        }
    }
    Ok(text)
}

pub(super) fn storage(survey: &Survey) -> Result<Vec<Value>> {
    if let Some(manifest) = &survey.storage_manifest {
        return objects_in(manifest).context("cannot read the image's storage manifest");
    }
    Ok(vec![json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": "standard",
            "annotations": { "storageclass.kubernetes.io/is-default-class": "true" },
        },
        "provisioner": "kubernetes.io/host-path",
    })])
}
