//! Images.

mod commit;
mod credentials;
mod pull;
mod save;

use hyper::Method;
use podman_api::models::ImageData;
use rekind_plugin_api::message::Image;
use rekind_plugin_api::support::reference::Reference;
use rekind_plugin_api::{Events, Result};
use tokio::io::AsyncRead;

pub(crate) use self::commit::commit;
pub(crate) use self::credentials::find_login;
pub(crate) use self::pull::pull;
pub(crate) use self::save::{save, save_except};
use crate::connection::{Api, TRANSFER_LIMIT, escape};

/// Parts of Podman refuse a name with both a tag and a digest, and the digest decides.
pub(crate) fn without_redundant_tag(name: &str) -> String {
    let tag = name.parse::<Reference>().ok().and_then(|it| it.tag().map(|tag| format!(":{tag}@")));
    // The rest stays as it was written: for Podman a short name need not be Docker Hub's.
    tag.map_or_else(|| name.into(), |tag| name.replace(&tag, "@"))
}

fn path_segment(name: &str) -> String {
    escape(&without_redundant_tag(name))
}

async fn read(api: &Api, name: &str) -> Result<ImageData> {
    Api::call(api.client.images().get(path_segment(name)).inspect()).await
}

/// Podman's own API, unlike its Docker-compatible one, tries a short name under `localhost/`.
pub(crate) async fn inspect(api: &Api, name: &str, events: &Events) -> Result<Image> {
    let image = read(api, name).await?;
    let names = image.repo_tags.unwrap_or_default();
    let local = format!("localhost/{name}");
    if names.iter().any(|tag| *tag == local || *tag == format!("{local}:latest")) {
        events.quirk("localhost-name", format!("Podman calls {name} {local}"));
    }
    let (entrypoint, command) = image.config.map(|it| (it.entrypoint, it.cmd)).unwrap_or_default();
    Ok(Image {
        id: format!("sha256:{}", image.id.unwrap_or_default().trim_start_matches("sha256:")),
        names,
        architecture: image.architecture.unwrap_or_default(),
        entrypoint: entrypoint.unwrap_or_default(),
        command: command.unwrap_or_default(),
        size_bytes: image.size.and_then(|size| size.try_into().ok()),
    })
}

pub(crate) async fn load(api: &Api, archive: impl AsyncRead + Send + 'static) -> Result<()> {
    // podman-api would hold the archive in memory, twice.
    let request = api.http.libpod(Method::POST, "images/load").upload(archive);
    request.limit(TRANSFER_LIMIT).send().await.map(drop)
}

pub(crate) async fn remove(api: &Api, name: &str) -> Result<()> {
    Api::call(api.client.images().get(path_segment(name)).delete()).await
}

#[cfg(test)]
#[cfg(unix)]
mod tests;
