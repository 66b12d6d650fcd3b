//! Starts and stops a container, whatever state it was left in.

use std::time::Duration;

use hyper::Method;
use podman_api::opts::ContainerStopOpts;
use rekind_plugin_api::message::Stop;
use rekind_plugin_api::{Error, ErrorKind, Result};

use super::{path, query};
use crate::connection::{Api, REPLY_LIMIT, escape};

pub(crate) async fn start(api: &Api, name: &str) -> Result<()> {
    let container = api.client.containers().get(escape(name));
    let Err(error) = change(container.start(None)).await else { return Ok(()) };
    match query::status(api, name).await.unwrap_or_default().as_str() {
        "paused" => return Api::call(container.unpause()).await,
        // If the process that was changing it is killed, only a stop gets it out of these.
        "stopping" | "stopped" | "initialized" => {
            change(container.stop(&ContainerStopOpts::default())).await?;
        }
        "removing" => {
            return Err(Error::new(ErrorKind::Invalid, format!("{name} is half removed"))
                .with_hint(format!("finish that with `podman rm --force {name}`")));
        }
        // It has left the state in which it could not be started.
        _ if error.message.ends_with("container state improper") => {}
        _ => return Err(error),
    }
    change(container.start(None)).await
}

pub(crate) async fn stop(api: &Api, stop: &Stop) -> Result<()> {
    // Podman refuses to stop a container in these states.
    match query::status(api, &stop.name).await?.as_str() {
        "paused" => Api::call(api.client.containers().get(escape(&stop.name)).unpause()).await?,
        "removing" => return Ok(()),
        _ => {}
    }
    // podman-api spells the parameter `Timeout`, which Podman ignores.
    let request = api.http.libpod(Method::POST, path(&stop.name, "stop"));
    let limit = REPLY_LIMIT + Duration::from_secs(stop.grace_seconds.into());
    request.query("timeout", stop.grace_seconds).limit(limit).send().await.map(drop)
}

/// podman-api takes "it is in that state already" for a fault.
async fn change(call: impl Future<Output = podman_api::Result<()>>) -> Result<()> {
    const NOT_MODIFIED: u16 = 304;
    Api::call(async {
        match call.await {
            Err(podman_api::Error::Fault { code, .. }) if code == NOT_MODIFIED => Ok(()),
            outcome => outcome,
        }
    })
    .await
}
