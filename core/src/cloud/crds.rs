//! Installing the newest bundle that the API server takes whole.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use super::Options;
use super::api::Api;
use super::bundles::{self, Bundle, Definition};
use super::kinds::{CRD, GATEWAY_GROUP};
use super::pass::{Write, in_full};
use crate::util::error::Context;
use crate::{Error, Result};

const RETRY: Duration = Duration::from_secs(60);
/// CEL's functions, and the Kubernetes from which a new CRD may use each. That is one release
/// after the one that has it, so that a cluster can be rolled back.
const FLOORS: [(&str, &str); 2] = [("isIP", "1.31"), ("format", "1.32")];

/// Makes one attempt. What it returns makes the others, if that one has failed.
pub(super) async fn install(api: &Api, options: &Options) -> impl Future<Output = ()> {
    let mut is_settled = attempt(api, options).await;
    async move {
        while !is_settled {
            tokio::time::sleep(RETRY).await;
            is_settled = attempt(api, options).await;
        }
    }
}

async fn attempt(api: &Api, options: &Options) -> bool {
    let outcome = ensure(api, options).await;
    let about = json!({ "apiVersion": CRD.api_version, "kind": CRD.name, "name": format!("gateways.{GATEWAY_GROUP}") });
    let (warning, reason, message) = match &outcome {
        Ok(message) => (false, "GatewayAPIReady", message.clone()),
        Err(error) => (true, "GatewayAPIUnavailable", in_full(error)),
    };
    api.carry_out(vec![Write::Event { about, warning, reason, message }]).await;
    outcome.is_ok()
}

/// Says what is installed, and why.
async fn ensure(api: &Api, options: &Options) -> Result<String> {
    let (present, channel) = (present(api).await?, bundles::channel(options));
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
            if refusal(api, &bundle).await?.is_none() {
                create(api, &bundle).await?;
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
        if let Some(refusal) = refusal(api, &bundle).await? {
            passed_over.push(format!("{name} is refused: {refusal}"));
            continue;
        }
        create(api, &bundle).await?;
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
async fn present(api: &Api) -> Result<BTreeMap<String, String>> {
    let listed = api.objects(&CRD, "").list_metadata(&ListParams::default()).await;
    let listed = listed.context("cannot list CRDs")?.into_iter();
    let ours = listed.filter(|crd| crd.name_any().contains(".gateway.networking."));
    let described = ours.map(|crd| {
        let [version, channel] = ["bundle-version", "channel"].map(|name| {
            crd.annotations().get(&format!("{GATEWAY_GROUP}/{name}")).cloned().unwrap_or("?".into())
        });
        (crd.name_any(), format!("{version} {channel}"))
    });
    Ok(described.collect())
}

/// Why the server would not take the bundle, by a dry run.
async fn refusal(api: &Api, bundle: &Bundle) -> Result<Option<String>> {
    let mut smallest_first: Vec<_> = bundle.0.iter().collect();
    smallest_first.sort_by_key(|definition| definition.json.len());
    for definition in smallest_first {
        match submit(api, definition, true).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
                return Ok(Some(explain(&definition.kind, &status.message)));
            }
            outcome => outcome.context(format!("cannot try {}", definition.name))?,
        }
    }
    Ok(None)
}

async fn create(api: &Api, bundle: &Bundle) -> Result<()> {
    for definition in &bundle.0 {
        submit(api, definition, false)
            .await
            .context(format!("cannot create {}", definition.name))?;
    }
    Ok(())
}

async fn submit(api: &Api, definition: &Definition, dry_run: bool) -> kube::Result<()> {
    let object = serde_json::from_str(&definition.json).map_err(kube::Error::SerdeError)?;
    match api.create(&CRD, object, dry_run).await {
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
