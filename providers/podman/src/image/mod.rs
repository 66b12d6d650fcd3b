//! Images.

mod commit;
mod credentials;
mod pull;

use std::process::Stdio;

use futures_util::TryStreamExt;
use hyper::Method;
use podman_api::opts::ImageExportOpts;
use rekind_plugin_api::message::Image;
use rekind_plugin_api::support::image::Name;
use rekind_plugin_api::{Events, Output, Result, process};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWriteExt};

pub(crate) use self::commit::commit;
pub(crate) use self::pull::pull;
use crate::connection::{Api, Connection, TRANSFER_LIMIT, escape, within};
use crate::fault;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Inspected {
    id: String,
    repo_tags: Vec<String>,
    architecture: String,
    config: Config,
    size: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    entrypoint: Vec<String>,
    cmd: Vec<String>,
}

/// Parts of Podman refuse a name with both a tag and a digest, and the digest decides.
pub(crate) fn without_redundant_tag(name: &str) -> String {
    match Name::split(name) {
        Name { repository, digest: Some(digest), .. } => format!("{repository}@{digest}"),
        _ => name.into(),
    }
}

fn path_segment(name: &str) -> String {
    escape(&without_redundant_tag(name))
}

async fn read<T: DeserializeOwned>(api: &Api, name: &str) -> Result<T> {
    api.http.libpod(Method::GET, format!("images/{}/json", path_segment(name))).read().await
}

/// Podman's own API, unlike its Docker-compatible one, tries a short name under `localhost/`.
pub(crate) async fn inspect(api: &Api, name: &str, events: &Events) -> Result<Image> {
    let image: Inspected = read(api, name).await?;
    let local = format!("localhost/{name}");
    if image.repo_tags.iter().any(|tag| *tag == local || *tag == format!("{local}:latest")) {
        events.quirk("localhost-name", format!("Podman calls {name} {local}"));
    }
    Ok(Image {
        id: format!("sha256:{}", image.id.trim_start_matches("sha256:")),
        names: image.repo_tags,
        architecture: image.architecture,
        entrypoint: image.config.entrypoint,
        command: image.config.cmd,
        size_bytes: image.size,
    })
}

pub(crate) async fn save(connection: &Connection, name: &str, output: Output) -> Result<()> {
    // The API writes the whole archive to disk before it sends a byte. The program streams it.
    if let Some(mut podman) = connection.program().await? {
        podman.args(["save", "--quiet", "--format=docker-archive", "--"]);
        podman.arg(without_redundant_tag(name)).stdin(Stdio::null()).stdout(output);
        let saved = async {
            process::run(podman).await.map_err(|error| fault::explain(&error.to_string()))
        };
        return within(TRANSFER_LIMIT, saved).await;
    }
    let api = connection.api().await?;
    // The default, an OCI archive, would have its layers compressed.
    let options = ImageExportOpts::builder().format("docker-archive").build();
    let image = api.client.images().get(path_segment(name));
    let mut archive = image.export(&options);
    let mut output = output.into_async()?;
    within(TRANSFER_LIMIT, async {
        while let Some(chunk) = archive.try_next().await.map_err(fault::from_client)? {
            output.write_all(&chunk).await?;
        }
        Ok(output.flush().await?)
    })
    .await
}

pub(crate) async fn load(api: &Api, archive: impl AsyncRead + Send + 'static) -> Result<()> {
    let request = api.http.libpod(Method::POST, "images/load").upload(archive);
    request.limit(TRANSFER_LIMIT).send().await.map(drop)
}

pub(crate) async fn remove(api: &Api, name: &str) -> Result<()> {
    Api::call(api.client.images().get(path_segment(name)).delete()).await
}

#[cfg(test)]
#[cfg(unix)]
mod tests;
