//! Installing the newest bundle that the API server takes whole.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use kube::api::{ApiResource, ListParams};

use super::Options;
use super::bundles::{self, Bundle, Definition};
use super::changes::with_hint;
use super::client::{ControllerClient, Verb, Write};
use super::gateway_api::GROUP;
use super::object::resource;
use crate::util::error::Context;
use crate::{Error, Result};

const RETRY: Duration = Duration::from_secs(60);
/// CEL's functions, and the Kubernetes from which a new CRD may use each. That is one release
/// after the one that has it, so that a cluster can be rolled back.
const FLOORS: [(&str, &str); 2] = [("isIP", "1.31"), ("format", "1.32")];

fn crds() -> ApiResource {
    resource::<CustomResourceDefinition>()
}

/// Makes one attempt. What it returns makes the others, if that one has failed.
pub(super) async fn install(
    client: &ControllerClient,
    options: &Options,
) -> impl Future<Output = ()> {
    let mut is_settled = attempt(client, options).await;
    async move {
        while !is_settled {
            tokio::time::sleep(RETRY).await;
            is_settled = attempt(client, options).await;
        }
    }
}

async fn attempt(client: &ControllerClient, options: &Options) -> bool {
    let outcome = ensure(client, options).await;
    let object = ObjectReference {
        api_version: Some(crds().api_version),
        kind: Some(crds().kind),
        name: Some(format!("gateways.{GROUP}")),
        ..ObjectReference::default()
    };
    let (warning, reason, message) = match &outcome {
        Ok(message) => (false, "GatewayAPIReady", message.clone()),
        Err(error) => (true, "GatewayAPIUnavailable", with_hint(error)),
    };
    client.write_all(vec![Write { object, verb: Verb::Event { warning, reason, message } }]).await;
    outcome.is_ok()
}

/// Says what is installed, and why.
async fn ensure(client: &ControllerClient, options: &Options) -> Result<String> {
    let (present, channel) = (present(client).await?, bundles::channel(options));
    let mut candidates = bundles::candidates(options);
    if let Some(origin) = present.values().next() {
        let respected =
            format!("the Gateway API CRDs that are there ({origin}) are left as they are");
        // Only a set that is of one release of ours is completed: it may have been cut short.
        candidates
            .retain(|version| present.values().all(|it| *it == format!("{version} {channel}")));
        let Some(version) = candidates.first() else { return Ok(respected) };
        if let Ok(mut bundle) = Bundle::fetch(version, options).await {
            bundle.0.retain(|definition| !present.contains_key(&definition.name));
            if refusal(client, &bundle).await?.is_none() {
                create(client, &bundle).await?;
            }
        }
        return Ok(respected);
    }

    let mut passed_over = Vec::new();
    for version in candidates {
        let name = format!("{version} {channel}").trim().to_owned();
        let bundle = match Bundle::fetch(&version, options).await {
            Ok(bundle) => bundle,
            Err(error) => {
                passed_over.push(format!("{name} cannot be had: {error}"));
                continue;
            }
        };
        if let Some(refusal) = refusal(client, &bundle).await? {
            passed_over.push(format!("{name} is refused: {refusal}"));
            continue;
        }
        create(client, &bundle).await?;
        let why = match options.bundle {
            Some(_) => "as asked",
            None => "the newest that this cluster takes whole",
        };
        passed_over.insert(0, format!("installed Gateway API {name}, {why}"));
        return Ok(passed_over.join("; "));
    }
    Err(Error::new(format!("no Gateway API is installed: {}", passed_over.join("; "))).with_hint(
        "Services and Ingresses are served all the same. For Gateways, apply CRDs yourself, or \
         change --gateway-api-version or --gateway-api-dir",
    ))
}

/// The cluster's Gateway API CRDs, each with its release and channel.
async fn present(client: &ControllerClient) -> Result<BTreeMap<String, String>> {
    let listed = client.objects(&crds(), "").list_metadata(&ListParams::default()).await;
    let listed = listed.context("cannot list CRDs")?.into_iter();
    let ours = listed.filter(|crd| crd.name_any().contains(".gateway.networking."));
    let described = ours.map(|crd| {
        let [version, channel] = ["bundle-version", "channel"].map(|name| {
            crd.annotations().get(&format!("{GROUP}/{name}")).cloned().unwrap_or("?".into())
        });
        (crd.name_any(), format!("{version} {channel}"))
    });
    Ok(described.collect())
}

/// Why the server would not take the bundle, by a dry run.
async fn refusal(client: &ControllerClient, bundle: &Bundle) -> Result<Option<String>> {
    let mut smallest_first: Vec<_> = bundle.0.iter().collect();
    smallest_first.sort_by_key(|definition| definition.json.len());
    for definition in smallest_first {
        match submit(client, definition, true).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
                return Ok(Some(explain(&definition.kind, &status.message)));
            }
            outcome => outcome.context(format!("cannot try {}", definition.name))?,
        }
    }
    Ok(None)
}

async fn create(client: &ControllerClient, bundle: &Bundle) -> Result<()> {
    for definition in &bundle.0 {
        submit(client, definition, false)
            .await
            .context(format!("cannot create {}", definition.name))?;
    }
    Ok(())
}

async fn submit(
    client: &ControllerClient,
    definition: &Definition,
    dry_run: bool,
) -> kube::Result<()> {
    let object = serde_json::from_str(&definition.json).map_err(kube::Error::SerdeError)?;
    match client.create(&crds(), object, dry_run).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        outcome => outcome,
    }
}

fn explain(kind: &str, message: &str) -> String {
    let is_missing =
        |function: &str| message.contains(&format!("undeclared reference to '{function}'"));
    match FLOORS.into_iter().find(|(function, _)| is_missing(function)) {
        Some((function, floor)) => {
            format!("{kind} uses the CEL function {function}, which needs Kubernetes {floor}")
        }
        None => format!("{kind}: {}", message.chars().take(300).collect::<String>()),
    }
}
