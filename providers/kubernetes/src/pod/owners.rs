//! The objects that own pods, and those that end them when rekind is no longer there to.

use std::time::Duration;

use serde_json::{Value, json};

use super::template::{common, small};
use super::{Blueprint, CONTAINER};
use crate::names::{self, INSTANCE};
use crate::record::RECORD;
use crate::settings::Settings;

/// It replaces a pod that is evicted, and never has two at once. It has no replica until it is started.
pub(crate) fn stateful_set(blueprint: &Blueprint) -> Value {
    let record = blueprint.record;
    json!({
        "metadata": {
            "name": names::object(&record.name),
            "labels": blueprint.labels(),
            "annotations": { RECORD: json!(record).to_string() },
        },
        "spec": {
            "replicas": 0,
            "serviceName": names::service(&record.place.network),
            // Or a pod that never ran would not be stopped.
            "podManagementPolicy": "Parallel",
            "selector": { "matchLabels": { INSTANCE: record.instance } },
            "template": blueprint.template(),
            "volumeClaimTemplates": Vec::from_iter(claim(blueprint)),
            "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Delete", "whenScaled": "Retain" },
        },
    })
}

pub(crate) fn claim(blueprint: &Blueprint) -> Option<Value> {
    let Blueprint { settings, record, .. } = blueprint;
    let size = if record.system { &settings.storage_size } else { "1Gi" };
    Some(json!({
        "metadata": { "name": record.disk(), "labels": blueprint.labels() },
        "spec": {
            "storageClassName": record.storage_class.as_ref()?,
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": size } },
        },
    }))
}

/// A Job that runs no pod, fails after `seconds`, and is then deleted with all that it owns.
/// So a time to live needs neither a controller nor a credential in the outer cluster.
pub(crate) fn timer(blueprint: &Blueprint, seconds: i64) -> Value {
    let Blueprint { settings, record, .. } = blueprint;
    let mut job = job("ttl", settings, &record.instance, &record.image, seconds);
    job["metadata"]["labels"] = json!(blueprint.labels());
    job["spec"]["parallelism"] = 0.into();
    job["spec"]["ttlSecondsAfterFinished"] = 0.into();
    job
}

/// A Job whose pod only pulls an image.
pub(crate) fn trial(settings: &Settings, instance: &str, image: &str, limit: Duration) -> Value {
    job("pull", settings, instance, image, limit.as_secs().cast_signed())
}

fn job(purpose: &str, settings: &Settings, instance: &str, image: &str, seconds: i64) -> Value {
    let container =
        json!({ "name": CONTAINER, "image": image, "command": ["true"], "resources": small() });
    let (mut pod, labels) = (common(settings, container), names::own_labels(instance));
    pod["restartPolicy"] = "Never".into();
    pod["terminationGracePeriodSeconds"] = 1.into();
    json!({
        "metadata": { "name": format!("rekind-{purpose}-{instance}"), "labels": labels },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": seconds,
            "ttlSecondsAfterFinished": 30,
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    })
}
