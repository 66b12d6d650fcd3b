//! Pulls through the Docker-compatible API, which alone reports progress in bytes. podman-api
//! does not speak it.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::Method;
use rekind_plugin_api::support::reference::Reference;
use rekind_plugin_api::{Error, Event, Events, Result};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::credentials;
use crate::connection::{Api, within};
use crate::environment::Environment;
use crate::{fault, json};

/// Podman says nothing while it unpacks layers.
const SILENCE_LIMIT: Duration = Duration::from_secs(1200);
const MAX_REPORT_BYTES: u64 = 1024 * 1024;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Report {
    id: String,
    status: String,
    progress_detail: Layer,
    error: Option<String>,
    /// Where some versions put an error that comes before any progress.
    message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Layer {
    current: i64,
    /// -1 if the registry does not say.
    total: i64,
}

pub(crate) async fn pull(
    api: &Api,
    environment: &Environment,
    name: &str,
    events: &Events,
) -> Result<()> {
    let image: Reference = name.parse()?;
    let reference = super::without_redundant_tag(name);
    if reference != name {
        events.quirk("tag-and-digest", format!("Podman takes one of them, so pulls {reference}"));
    }
    // With no platform named, Podman takes its own.
    let mut request = api.http.compat(Method::POST, "images/create").query("fromImage", &reference);
    if let Some(credentials) = credentials::header(environment, &image, events).await {
        request = request.header("x-registry-auth", credentials);
    }
    let mut reports = request.limit(SILENCE_LIMIT).stream().await?;
    let mut layers = Layers::default();
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut reports).take(MAX_REPORT_BYTES);
        let read =
            async { limited.read_until(b'\n', &mut line).await.map_err(|e| fault::cut_off(&e)) };
        if within(SILENCE_LIMIT, read).await? == 0 {
            break;
        }
        let mut report: Report = json::parse(&line)?;
        // A pull that fails has status 200 too.
        if let Some(message) = report.error.take().or(report.message.take()) {
            return Err(fault::explain(&message));
        }
        if let Some(progress) = layers.update(report) {
            events.send(progress);
        }
    }
    super::read(api, &reference).await.map(drop).map_err(|cause| {
        Error::other(format!("the pull of {name} ended without an image")).caused_by(&cause)
    })
}

#[derive(Default)]
struct Layers(BTreeMap<String, Layer>);

impl Layers {
    fn update(&mut self, report: Report) -> Option<Event> {
        match report.status.as_str() {
            "Downloading" => drop(self.0.insert(report.id, report.progress_detail)),
            "Download complete" => {
                let layer = self.0.get_mut(&report.id)?;
                layer.current = layer.current.max(layer.total);
            }
            _ => return None,
        }
        let sum = |bytes: fn(&Layer) -> i64| {
            let mut sizes = self.0.values().map(|layer| u64::try_from(bytes(layer)).ok());
            sizes.try_fold(0, |sum: u64, size| sum.checked_add(size?))
        };
        Some(Event::Progress { done: sum(|layer| layer.current)?, total: sum(|layer| layer.total) })
    }
}
