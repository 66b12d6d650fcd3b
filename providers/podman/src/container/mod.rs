//! Containers, from creation to removal.

#[cfg(target_os = "linux")]
mod conmon;
mod exec;
mod frames;
mod power;
mod query;
mod root;
mod settings;
mod size;

use hyper::Method;
use podman_api::opts::{VolumeListFilter, VolumeListOpts};
use rekind_plugin_api::message::ContainerSpec;
use rekind_plugin_api::{Error, ErrorKind, Events, Output, Result};
use serde::Deserialize;

pub(crate) use self::exec::exec;
pub(crate) use self::power::{start, stop};
pub(crate) use self::query::{exists, inspect, list, matching, report};
pub(crate) use self::root::root;
use self::settings::Settings;
pub(crate) use self::size::sizes;
use crate::connection::{Api, REPLY_LIMIT, escape, within};
use crate::fault;
use crate::host::{self, Host};

/// The path of a container's resource in the API.
fn path(name: &str, resource: &str) -> String {
    format!("containers/{}/{resource}", escape(name))
}

pub(crate) async fn create(
    api: &Api,
    spec: &ContainerSpec,
    mut host: Host,
    events: &Events,
) -> Result<()> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    struct Created {
        warnings: Vec<String>,
    }
    loop {
        let Settings { request, quirks } = Settings::new(spec, &host)?;
        // podman-api's options cannot say which log driver to use, and take no other fields.
        let create = api.http.libpod(Method::POST, "containers/create").json(&request);
        let error = match create.read::<Created>().await {
            Ok(created) => {
                quirks.into_iter().for_each(|(name, reason)| events.quirk(name, reason));
                created.warnings.into_iter().for_each(|warning| events.warn(warning));
                return Ok(());
            }
            Err(error) => error,
        };
        // This is the only way to learn what another machine lacks.
        match fault::missing_mount_source(&error.message) {
            Some(host::MODULES) if host.modules => host.modules = false,
            Some(host::MAPPER) if host.mapper => host.mapper = false,
            _ => return Err(error),
        }
    }
}

pub(crate) async fn remove(api: &Api, name: &str, events: &Events) -> Result<()> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    struct Removed {
        id: String,
    }
    // podman-api spells `volumes` as Docker does, which would leave them behind.
    let request = api.http.libpod(Method::DELETE, format!("containers/{}", escape(name)));
    let request = request.query("force", true).query("timeout", 0).query("volumes", true);
    let removed = request.read::<Vec<Removed>>().await;
    for Removed { id } in removed.iter().flatten() {
        tracing::trace!("removed the container {id}");
        #[cfg(target_os = "linux")]
        if api.location == rekind_plugin_api::message::Location::Local && conmon::dismiss(id) > 0 {
            events.quirk("exec-monitors", "Podman would keep two processes a command for 300 s");
        }
    }
    if removed.as_ref().err().is_none_or(|error| error.kind == ErrorKind::NotFound) {
        remove_labelled_volumes(api, name, events).await?;
    }
    match removed {
        Ok(_) => Ok(()),
        Err(error) => Err(name_dependents(api, error).await),
    }
}

/// Podman keeps a container for as long as others share its namespaces, and gives only their IDs.
/// They are not ours to remove.
async fn name_dependents(api: &Api, error: Error) -> Error {
    let mut names = Vec::new();
    for id in fault::dependents(&error.message) {
        let report = report(api, id).await.unwrap_or_default();
        names.push(report["Name"].as_str().unwrap_or(id).to_owned());
    }
    if names.is_empty() {
        return error;
    }
    let remove = format!("podman rm --force --depend {}", names.join(" "));
    Error::new(ErrorKind::Invalid, format!("it is in use by container {}", names.join(", ")))
        .with_hint(format!("run `{remove}`, and then this command again"))
}

/// kind makes a node's volume by itself, and ties it to the node by a label alone.
async fn remove_labelled_volumes(api: &Api, container: &str, events: &Events) -> Result<()> {
    let label = VolumeListFilter::LabelKeyVal(container.into(), "true".into());
    let options = VolumeListOpts::builder().filter([label]).build();
    let volumes = api.client.volumes();
    for volume in Api::call(volumes.list(&options)).await? {
        // A filter can be a pattern, and this must never take another's volume.
        if volume.labels.get(container).is_none_or(|value| value != "true") {
            continue;
        }
        match Api::call(volumes.get(escape(&volume.name)).delete()).await {
            Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
            _ => events.quirk("labelled-volume", "kind's volume does not go with its container"),
        }
    }
    Ok(())
}

pub(crate) async fn logs(api: &Api, name: &str, output: Output) -> Result<()> {
    // podman-api cannot be trusted with the frames.
    let request = api.http.libpod(Method::GET, path(name, "logs"));
    let log = request.query("stdout", true).query("stderr", true).stream().await?;
    within(REPLY_LIMIT, frames::merge(log, output.into_async()?)).await
}

#[cfg(test)]
#[cfg(unix)]
mod tests;
