//! Filling the image's containerd with what a cluster needs in order to start offline.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::add_ons;
use super::artifacts::{Artifacts, COMPONENTS};
use super::base::CONTAINERD_CONFIG;
use super::builder::Builder;
use super::parts::Parts;
use crate::engine::Command;
use crate::model::{KubernetesVersion, Reference};
use crate::{Error, ErrorKind, Result};

const FETCH_ATTEMPTS: u32 = 3;

/// How one of the images that a cluster needs is come by.
#[derive(Debug, PartialEq)]
enum Origin<'a> {
    Present,
    /// It is present under this name.
    Renamed(&'a str),
    Program,
    Registry,
}

/// Returns the names of all the images that are then present. With `parts`, none is fetched.
pub(super) async fn run(
    builder: &Builder<'_>,
    version: &KubernetesVersion,
    architecture: &str,
    artifacts: &Artifacts,
    parts: Option<&Parts>,
) -> Result<Vec<String>> {
    builder.step(["start_containerd"]).limit(Duration::from_secs(300)).run().await?;
    let mut needed = needed(builder, version).await?;
    if parts.is_none() {
        needed.extend(add_ons::IMAGES.map(String::from));
    }
    let list =
        || lines(builder.command(["ctr", "--namespace=k8s.io", "images", "list", "--quiet"]));

    // A base that is a node image already has components, which must not pass for the new ones.
    let inherited = list().await?;
    let archives = artifacts.archives.iter().chain(parts.iter().flat_map(|parts| &parts.archives));
    try_join_all(archives.map(|archive| builder.import(archive))).await?;
    let mut present = list().await?;
    present.sort_by_key(|name| inherited.contains(name));

    let programs = artifacts.programs.iter().map(|(name, _)| *name);
    let programs: Vec<&str> = programs
        .chain(parts.iter().flat_map(|parts| &parts.programs).map(String::as_str))
        .collect();
    let plan: Vec<_> = needed
        .iter()
        .map(|image| (image, origin(image, architecture, &present, &programs)))
        .collect();
    let remote: Vec<_> = plan
        .iter()
        .filter(|(_, origin)| *origin == Origin::Registry)
        .map(|(i, _)| i.as_str())
        .collect();
    if parts.is_some() && !remote.is_empty() {
        return Err(Error::of(
            ErrorKind::NotFound,
            format!("the parts hold nothing for {}", remote.join(", ")),
        )
        .with_hint("put an archive of that name in images, or its program with the others"));
    }

    try_join_all(plan.iter().map(async |(image, origin)| match origin {
        Origin::Present => Ok(()),
        Origin::Renamed(from) => builder.step(["rename", from, image]).run().await.map(drop),
        Origin::Program => {
            builder.step(["pack", program(image), image, architecture]).run().await.map(drop)
        }
        Origin::Registry => fetch(builder, image, architecture).await,
    }))
    .await?;
    let irreplaceable = plan.iter().filter(|(image, origin)| {
        *origin == Origin::Program || COMPONENTS.contains(&program(image))
    });
    let pin = ["pin"].into_iter().chain(irreplaceable.map(|(image, _)| image.as_str()));
    builder.step(pin).run().await?;
    list().await
}

/// What kubeadm lists, but with the pause image that containerd will really use.
async fn needed(builder: &Builder<'_>, version: &KubernetesVersion) -> Result<Vec<String>> {
    let version = format!("--kubernetes-version={version}");
    let mut images =
        lines(builder.command(["kubeadm", "config", "images", "list", &version])).await?;
    let config = builder.command(["cat", CONTAINERD_CONFIG]).run().await?;
    if let Some(pause) = pause_image(&String::from_utf8_lossy(&config)) {
        images.retain(|image| program(image) != "pause");
        images.push(pause);
    }
    images.iter().map(|image| Ok(image.parse::<Reference>()?.normalized())).collect()
}

fn pause_image(config: &str) -> Option<String> {
    let config: serde_json::Value = toml::from_str(config).ok()?;
    let plugins = &config["plugins"];
    let from_version_3 =
        plugins["io.containerd.cri.v1.images"]["pinned_images"]["sandbox"].as_str();
    from_version_3
        .or(plugins["io.containerd.grpc.v1.cri"]["sandbox_image"].as_str())
        .map(Into::into)
}

/// The `etcd` of `registry.k8s.io/etcd:3.6.8-0`.
fn program(image: &str) -> &str {
    let last = image.rsplit('/').next().unwrap_or(image);
    last.split([':', '@']).next().unwrap_or(last)
}

/// What the user has supplied comes before what the base has. The first fit in `present` is taken.
fn origin<'a>(
    image: &str,
    architecture: &str,
    present: &'a [String],
    programs: &[&str],
) -> Origin<'a> {
    let name = program(image);
    // Kubernetes' build puts the processor in the name, and may use another registry and tag.
    let as_built = format!("{name}-{architecture}");
    let fits = |other: &&String| {
        *other == image || COMPONENTS.contains(&name) && program(other) == as_built
    };
    match present.iter().find(fits) {
        _ if programs.contains(&name) => Origin::Program,
        Some(same) if same == image => Origin::Present,
        Some(other) => Origin::Renamed(other),
        None => Origin::Registry,
    }
}

async fn fetch(builder: &Builder<'_>, image: &str, architecture: &str) -> Result<()> {
    let own = &builder.engine().info().await?.proxies;
    let mut proxies = String::new();
    for (name, engines) in
        [("HTTP_PROXY", &own.http), ("HTTPS_PROXY", &own.https), ("NO_PROXY", &own.bypass)]
    {
        let from = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        if let Some(value) = from(name).or_else(|| from(&name.to_lowercase())).or(engines.clone()) {
            proxies += &format!("{name}={value}\0");
        }
    }
    let platform = format!("linux/{architecture}");
    let mut attempt = 1;
    loop {
        match builder.step(["fetch", &platform, image]).input(proxies.as_str()).run().await {
            Ok(_) => return Ok(()),
            Err(error) if attempt == FETCH_ATTEMPTS => {
                return Err(
                    error.with_hint("check the network and HTTPS_PROXY, or build with --parts")
                );
            }
            Err(_) => tokio::time::sleep(Duration::from_secs(attempt.into())).await,
        }
        attempt += 1;
    }
}

async fn lines(command: Command<'_>) -> Result<Vec<String>> {
    Ok(String::from_utf8_lossy(&command.run().await?).split_whitespace().map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_image_comes_from_the_nearest_place() {
        let present = [
            "local.test:5000/kube-proxy-arm64:v1.37.0-alpha.1.5_0abc",
            "registry.k8s.io/kube-scheduler-amd64:v1.36.1",
            "registry.k8s.io/etcd:3.5.0",
            "registry.k8s.io/pause:3.10",
        ]
        .map(String::from);
        let origin =
            |name| origin(&format!("registry.k8s.io/{name}"), "arm64", &present, &["coredns"]);
        assert_eq!(origin("kube-proxy:v1.37.0"), Origin::Renamed(&present[0]));
        assert_eq!(origin("pause:3.10"), Origin::Present);
        assert_eq!(origin("coredns/coredns:v1.14.2"), Origin::Program);
        assert_eq!(origin("kube-scheduler:v1.36.1"), Origin::Registry);
        assert_eq!(origin("etcd:3.6.8-0"), Origin::Registry);
    }

    #[test]
    fn the_pause_image_is_read_from_old_and_new_configs() {
        let new = "[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = 'a.test/p:1'";
        assert_eq!(pause_image(new).unwrap(), "a.test/p:1");
        assert_eq!(
            pause_image(include_str!("base/config.toml")).unwrap(),
            "registry.k8s.io/pause:3.10"
        );
        assert_eq!(pause_image("plugins = 3"), None);
    }
}
