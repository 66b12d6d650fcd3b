//! Images in the daemon's store.

use std::collections::HashMap;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::models::{CreateImageInfo, ImageInspect};
use bollard::query_parameters::{CreateImageOptions, ImportImageOptions, RemoveImageOptions};
use futures_util::{Stream, TryStreamExt};
use rekind_plugin_api::message::Image;
use rekind_plugin_api::support::credentials::Login;
use rekind_plugin_api::support::pull;
use rekind_plugin_api::support::reference::Reference;
use rekind_plugin_api::{Error, Event, Events, Input, Output, Result};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use crate::connection::Daemon;
use crate::error::{checked, translate};
use crate::exec::CHUNK_BYTES;

/// How long the daemon may work on a whole image before it replies.
pub(crate) const TRANSFER_LIMIT: Duration = Duration::from_secs(2 * 60 * 60);
/// How long a transfer may stand still.
const STALL_LIMIT: Duration = Duration::from_secs(10 * 60);

impl Daemon {
    pub(crate) async fn inspect_image(&self, name: &str) -> Result<Image> {
        let image = self.api.inspect_image(checked(name)?).await.map_err(translate)?;
        let config = image.config.unwrap_or_default();
        Ok(Image {
            id: image.id.unwrap_or_default(),
            // The containerd image store lists digest references among the tags.
            names: image.repo_tags.into_iter().flatten().filter(|it| !it.contains('@')).collect(),
            architecture: image.architecture.unwrap_or_default(),
            entrypoint: config.entrypoint.unwrap_or_default(),
            command: config.cmd.unwrap_or_default(),
            size_bytes: image.size.and_then(|size| size.try_into().ok()),
        })
    }

    pub(crate) async fn pull_image(&self, name: &str, events: &Events) -> Result<()> {
        let image: Reference = name.parse()?;
        // With no tag Docker would pull every one. With no platform it takes its own.
        let options = CreateImageOptions {
            from_image: Some(image.name()),
            tag: Some(image.version().into()),
            ..Default::default()
        };
        let login = self.login(image.registry(), events).await;
        let reports = self.api.create_image(Some(options), None, login).map_err(translate);
        follow_pull(reports, events).await.map_err(|error| pull::explain(&image, "docker", error))
    }

    /// A broken helper must not stand between the user and a public image.
    async fn login(&self, registry: &str, events: &Events) -> Option<DockerCredentials> {
        let login = self.config.credentials.login(registry).await;
        let warn =
            |error: &Error| events.warn(format!("pulling with no login for {registry}: {error}"));
        let server =
            DockerCredentials { serveraddress: Some(registry.into()), ..Default::default() };
        Some(match login.inspect_err(warn).ok()?? {
            Login::Password(user, password) => {
                DockerCredentials { username: Some(user), password: Some(password), ..server }
            }
            Login::Token(token) => DockerCredentials { identitytoken: Some(token), ..server },
        })
    }

    pub(crate) async fn save_image(
        &self,
        name: &str,
        output: Output,
        events: &Events,
    ) -> Result<()> {
        let image = self.api.inspect_image(checked(name)?).await.map_err(translate)?;
        let mut api = self.patient(TRANSFER_LIMIT);
        // Only the containerd store gives a descriptor, and only in APIs that take a platform.
        if image.descriptor.is_some() {
            api = for_platform(api, &image);
            events
                .quirk("one-platform", "the containerd image store lists platforms that it lacks");
        }
        let mut archive = api.export_image(&one_image(name, &image)?).map_err(translate);
        let mut output = output.into_async()?;
        // The daemon may write the whole archive to disk before it sends a byte.
        let mut limit = TRANSFER_LIMIT;
        while let Some(piece) = next(&mut archive, limit).await? {
            limit = STALL_LIMIT;
            output.write_all(&piece).await?;
        }
        Ok(output.flush().await?)
    }

    pub(crate) async fn load_image(&self, input: Input) -> Result<()> {
        let archive = ReaderStream::with_capacity(input.into_async()?, CHUNK_BYTES);
        let (api, options) = (self.patient(TRANSFER_LIMIT), ImportImageOptions::default());
        let reports = api.import_image_stream(options, archive, None).map_err(translate);
        let load = reports.try_for_each(|_| async { Ok(()) });
        timeout(TRANSFER_LIMIT, load).await.map_err(|_| stalled())?
    }

    pub(crate) async fn remove_image(&self, name: &str) -> Result<()> {
        let removed = self.api.remove_image(checked(name)?, None::<RemoveImageOptions>, None).await;
        removed.map(drop).map_err(translate)
    }
}

async fn follow_pull(
    mut reports: impl Stream<Item = Result<CreateImageInfo>> + Unpin,
    events: &Events,
) -> Result<()> {
    let (mut layers, mut finished) = (Layers::default(), false);
    while let Some(report) = next(&mut reports, STALL_LIMIT).await? {
        finished |= report.status.as_ref().is_some_and(|status| status.starts_with("Status:"));
        if let Some(progress) = layers.update(report) {
            events.send(progress);
        }
    }
    if finished { Ok(()) } else { Err(Error::other("the pull was cut off before its end")) }
}

/// The bytes done and expected of each layer.
#[derive(Default)]
struct Layers(HashMap<String, (u64, u64)>);

impl Layers {
    fn update(&mut self, report: CreateImageInfo) -> Option<Event> {
        let (done, total) = self.0.entry(report.id?).or_default();
        match report.status.as_deref()? {
            "Downloading" => {
                let detail = report.progress_detail?;
                *done = detail.current?.try_into().ok()?;
                *total = detail.total.and_then(|it| it.try_into().ok()).unwrap_or(0).max(*done);
            }
            "Download complete" => *done = *total,
            _ => return None,
        }
        let (done, total) = self.0.values().fold((0, 0), |(done, total), layer| {
            (layer.0.saturating_add(done), layer.1.saturating_add(total))
        });
        Some(Event::Progress { done, total: Some(total) })
    }
}

/// A name that stands for `image` alone. Given only a repository, Docker saves all its tags.
fn one_image(name: &str, image: &ImageInspect) -> Result<String> {
    let id = image.id.as_deref().unwrap_or_default().trim_start_matches("sha256:");
    if id.starts_with(name.trim_start_matches("sha256:")) {
        return Ok(name.into());
    }
    Ok(name.parse::<Reference>()?.normalized())
}

/// bollard's export takes no platform, so the image's is added to the request.
fn for_platform(api: bollard::Docker, image: &ImageInspect) -> bollard::Docker {
    let variant = image.variant.as_deref().unwrap_or_default();
    let platform =
        serde_json::json!({"os": image.os, "architecture": image.architecture, "variant": variant});
    let escaped: String = platform.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect();
    api.with_request_modifier(move |mut request| {
        if let Ok(uri) = format!("{}?platform={escaped}", request.uri().path()).parse() {
            *request.uri_mut() = uri;
        }
        request
    })
}

async fn next<T>(
    stream: &mut (impl Stream<Item = Result<T>> + Unpin),
    limit: Duration,
) -> Result<Option<T>> {
    timeout(limit, stream.try_next()).await.map_err(|_| stalled())?
}

fn stalled() -> Error {
    Error::other("Docker has stopped transferring the image")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_repository_is_saved_as_its_latest_tag() {
        let image = ImageInspect { id: Some("sha256:abc123".into()), ..Default::default() };
        let digest = format!("@sha256:{}", "12".repeat(32));
        for (name, saved) in [
            ("localhost:5000/app", "localhost:5000/app:latest"),
            ("app:1@", "docker.io/library/app@"),
            ("abc1", "abc1"),
            ("sha256:abc123", "sha256:abc123"),
        ] {
            assert_eq!(
                one_image(&name.replace('@', &digest), &image),
                Ok(saved.replace('@', &digest))
            );
        }
    }
}
