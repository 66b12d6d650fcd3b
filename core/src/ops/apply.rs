//! `--apply`: a new cluster's manifests.

use std::time::Duration;

use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use crate::cluster::Cluster;
use crate::kubernetes::ApiClient;
use crate::kubernetes::rollout::{self, Named};
use crate::model::{Config, Manifest, Manifests};
use crate::util::error::Context;
use crate::util::json::{Json, child};
use crate::{Error, ErrorKind, Result, Step};

/// With this manager and this annotation, `kubectl apply` takes the objects for its own.
const MANAGER: &str = "kubectl-client-side-apply";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Annotations may have 256 KiB in all, which some CRDs exceed.
const LARGEST_ANNOTATED: usize = 120 << 10;
/// For a kind to be served after its CRD, or a namespace to get its service account.
const SETTLING: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// Applies the config's manifests. Each path has taken effect before the next is begun.
pub async fn apply_manifests(cluster: &Cluster, config: &Config, limit: Duration) -> Result<()> {
    let (api, deadline) = (cluster.api().await?, Instant::now() + limit);
    for Manifests { path, objects } in &config.settings.manifests {
        let work = async {
            let mut applied = Vec::new();
            for Manifest { origin, object } in objects {
                let late = |_| {
                    Error::of(
                        ErrorKind::TimedOut,
                        "the time ran out; a webhook may not be answering",
                    )
                };
                let one = timeout_at(deadline, apply(&api, object)).await.map_err(late).flatten();
                applied.push(one.context(format!("cannot apply {origin}"))?);
            }
            rollout::settle(&api, &applied, deadline).await
        };
        cluster.reporter().step(Step::Other(format!("Applying {path} 📄")), work).await.map_err(
            |error| error.with_hint("correct that, and use `kubectl apply` for the rest"),
        )?;
    }
    Ok(())
}

async fn apply(api: &ApiClient, manifest: &Value) -> Result<Named> {
    let (wanted, start) = (annotated(manifest), Instant::now());
    loop {
        match put(api, &wanted).await {
            Err(error) if is_early(&error) && start.elapsed() < SETTLING => sleep(PAUSE).await,
            Err(kube::Error::Discovery(_)) => return Err(unknown_kind(manifest)),
            Err(kube::Error::Api(status))
                if status.code == 404
                    && status.details.as_ref().is_none_or(|it| it.name.is_empty()) =>
            {
                return Err(unknown_kind(manifest));
            }
            outcome => return Ok(Named::of(&outcome?)),
        }
    }
}

fn is_early(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => {
            status.code == 404 || (status.is_forbidden() && status.message.ends_with("not found"))
        }
        other => matches!(other, kube::Error::Discovery(_)),
    }
}

fn unknown_kind(manifest: &Value) -> Error {
    Error::of(
        ErrorKind::NotFound,
        format!("the cluster has no kind {} in {}", manifest["kind"], manifest["apiVersion"]),
    )
    .with_hint("check its spelling and version, or apply its CRD in the same or an earlier path")
}

/// As with kubectl, a field that the kind does not have is an error.
async fn put(api: &ApiClient, wanted: &Value) -> kube::Result<DynamicObject> {
    let objects = api.collection_of(wanted).await?;
    let target =
        format!("{}?fieldManager={MANAGER}&fieldValidation=Strict", objects.resource_url());
    let request = hyper::Request::post(target).header("content-type", "application/json");
    let request = request.body(wanted.to_string().into_bytes()).map_err(kube::Error::HttpError)?;
    match api.kube().request(request).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            let forced = PatchParams::apply("kubectl").force().validation_strict();
            objects.patch(wanted["metadata"]["name"].text(), &forced, &Patch::Apply(wanted)).await
        }
        created => created,
    }
}

fn annotated(manifest: &Value) -> Value {
    let mut object = manifest.clone();
    // A manifest from `kubectl get` has those of another cluster.
    if let Some(fields) = object["metadata"].as_object_mut() {
        fields.retain(|name, _| !["managedFields", "resourceVersion", "uid"].contains(&&**name));
    }
    let text = object.to_string();
    if text.len() <= LARGEST_ANNOTATED && object["metadata"]["annotations"].is_map_or_unset() {
        *child(&mut object["metadata"]["annotations"], LAST_APPLIED) = text.into();
    }
    object
}
