//! The image's own manifests for the pod network and for storage.

use serde_json::{Value, json};

use super::API_PORT;
use crate::config::Config;
use crate::error::Context;
use crate::node::Survey;
use crate::{Error, Result, yaml};

/// Comments by which an image's CNI manifest asks to be filled in.
const WANTS_SUBNET: &str = "would you kindly template this file";
const WANTS_ENDPOINT: &str = "would you kindly patch this file";

pub(super) fn cni(config: &Config, survey: &Survey) -> Result<Option<String>> {
    let Some(mut text) = survey.cni_manifest.clone().filter(|_| config.networking.default_cni)
    else {
        return Ok(None);
    };
    if text.contains(WANTS_SUBNET) {
        let subnets: Vec<_> =
            config.networking.pod_subnets.iter().map(ToString::to_string).collect();
        text = fill_in_subnet(&text, &subnets.join(","))?;
    }
    let mut objects = yaml::parse_all(&text).context("cannot read the image's CNI manifest")?;
    objects.retain(Value::is_object);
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
    let any = !objects.is_empty();
    Ok(any.then(|| json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string()))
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

pub(super) fn storage(survey: &Survey) -> String {
    let host_path = || {
        json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {
                "name": "standard",
                "annotations": { "storageclass.kubernetes.io/is-default-class": "true" },
            },
            "provisioner": "kubernetes.io/host-path",
        })
    };
    survey.storage_manifest.clone().unwrap_or_else(|| host_path().to_string())
}
