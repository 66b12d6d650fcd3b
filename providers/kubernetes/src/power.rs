//! Starting, stopping and removing containers.

use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use rekind_plugin_api::message::Stop;
use rekind_plugin_api::{Error, Result};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::fault::explain;
use crate::outer::Outer;
use crate::pod::{self, Awaited};
use crate::record::{EXIT_CODE, Record};
use crate::{names, network};

/// A little under what rekind gives a call, so that the cause is still told.
const START_LIMIT: Duration = Duration::from_secs(280);
/// How long a machine may take to report a pod's end, after its grace period.
const REPORT_LIMIT: Duration = Duration::from_secs(60);

pub(crate) async fn start(outer: &Outer, name: &str) -> Result<()> {
    let (record, set) = Record::get(outer, name).await?;
    network::join(outer, &record, &set).await?;
    patch(outer, &set, json!({ "spec": { "replicas": 1 } })).await?;
    let (instance, claim) = (&record.instance, record.claim());
    let awaited = Awaited { instance, owner: set.uid(), claim, limit: START_LIMIT };
    awaited.until(outer, |pod| pod::runs(pod).then_some(())).await
}

pub(crate) async fn stop(outer: &Outer, stop: &Stop) -> Result<()> {
    let (record, set) = Record::get(outer, &stop.name).await?;
    // Before its StatefulSet does, since a grace period can only be shortened. With 0, the pod would
    // be forgotten while it still runs.
    let grace = stop.grace_seconds.max(1);
    outer.delete_part::<Pod>(&record.instance, grace).await?;
    patch(outer, &set, json!({ "spec": { "replicas": 0 } })).await?;
    let limit = Duration::from_secs(grace.into()) + REPORT_LIMIT;
    let last =
        timeout(limit, pod::await_end::<Pod>(outer, &record.instance)).await.map_err(|_| {
            Error::other(format!("pod {} does not end", names::pod(&stop.name)))
                .with_hint("see whether its machine is Ready")
        })??;
    let Some(code) = last.as_ref().and_then(pod::exit_code) else { return Ok(()) };
    patch(outer, &set, json!({ "metadata": { "annotations": { EXIT_CODE: code.to_string() } } }))
        .await
}

pub(crate) async fn remove(outer: &Outer, name: &str) -> Result<()> {
    let (record, set) = Record::get(outer, name).await?;
    outer.delete::<StatefulSet>(&set.name_any()).await?;
    outer.delete_part::<Pod>(&record.instance, 1).await?;
    for timer in set.owner_references().iter().filter(|it| it.kind == "Job") {
        outer.delete::<Job>(&timer.name).await?;
    }
    match timeout(REPORT_LIMIT, pod::await_end::<Pod>(outer, &record.instance)).await {
        Ok(ended) => drop(ended?),
        // Its machine is out of reach, and will end it if it ever comes back.
        Err(_) => outer.delete_part::<Pod>(&record.instance, 0).await?,
    }
    if record.storage_class.is_some() {
        outer.delete_part::<PersistentVolumeClaim>(&record.instance, 0).await?;
        pod::await_end::<PersistentVolumeClaim>(outer, &record.instance).await?;
    }
    Ok(())
}

async fn patch(outer: &Outer, set: &StatefulSet, change: Value) -> Result<()> {
    let (sets, name) = (outer.api::<StatefulSet>(), set.name_any());
    sets.patch(&name, &PatchParams::default(), &Patch::Merge(change)).await.map_err(explain)?;
    Ok(())
}
