//! A cluster's own registry, and the pull-through caches that clusters share.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rekind_plugin_api::message::{Attachment, ContainerSpec, Port, Protocol, Volume};
use serde_json::{Value, json};

use crate::Result;
use crate::model::{Config, ContainerdPatches, HelperContainer, labels};
use crate::util::error::Context;
use crate::util::{digest, yaml};

pub(crate) const PURPOSE: &str = "registry";
pub(crate) const STORAGE: &str = "/var/lib/registry";
/// The name of its ConfigMap in `kube-public`.
pub(crate) const ADVERTISEMENT: &str = "local-registry-hosting";
const IMAGE: &str = "docker.io/library/registry:2.8.3";
const PORT: u16 = 5000;
const SERVE: &str = include_str!("serve");
/// Where each node finds the engine's images. The port is above node ports and the kernel's own choices.
pub(crate) const ENGINE_IMAGES: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 61000);
/// The label of a cache that has refused pushes from the start.
pub(crate) const READ_ONLY: &str = "dev.rekind.read-only";

pub(crate) fn image(config: &Config) -> Option<&str> {
    let settings = &config.settings;
    let is_needed = settings.registry_port.is_some() || !settings.registry_caches.is_empty();
    is_needed.then(|| settings.registry_image.as_deref().unwrap_or(IMAGE))
}

pub(crate) fn name(config: &Config) -> String {
    format!("{}-registry", config.name())
}

pub(crate) fn address(config: &Config) -> Option<SocketAddr> {
    config.settings.registry_port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
}

/// How images name the registry at `upstream`, which may start with `http://`.
pub(crate) fn host(upstream: &str) -> &str {
    upstream.trim_start_matches("http://").trim_start_matches("https://")
}

/// A container is on one network, so each network has caches of its own.
fn cache_name(upstream: &str, network: &str) -> String {
    format!("rekind-cache-{}", digest::short(format!("{network} {upstream}")))
}

/// Each registry that nodes are led away from, and the container that they are led to.
pub(crate) fn mirrors(config: &Config, network: &str) -> Vec<(String, String)> {
    let caches = config.settings.registry_caches.iter();
    caches
        .map(|upstream| (host(upstream).into(), cache_name(upstream, network)))
        .chain(own_mirror(config))
        .collect()
}

/// How images name the cluster's registry, and its container.
pub(crate) fn own_mirror(config: &Config) -> Option<(String, String)> {
    config.settings.registry_port.map(|port| (format!("localhost:{port}"), name(config)))
}

/// The user's patches, and those that lead to the registry, the caches and the engine's images.
pub(crate) fn containerd_patches(config: &Config, network: &str) -> Result<ContainerdPatches> {
    let (mut patches, mirrors) = (config.containerd_patches.clone(), mirrors(config, network));
    patches.merge.extend((!mirrors.is_empty()).then(|| mirror_patch(mirrors)).transpose()?);
    patches.first_mirror = config.settings.engine_images.then(engine_images_url);
    Ok(patches)
}

pub(crate) fn engine_images_url() -> String {
    format!("http://{ENGINE_IMAGES}")
}

pub(crate) fn url(container: &str) -> String {
    format!("http://{container}:{PORT}")
}

/// A patch that leads pulls from each registry to a container.
pub(crate) fn mirror_patch(mirrors: impl IntoIterator<Item = (String, String)>) -> Result<String> {
    let mirror = |(host, container): (_, String)| (host, json!({ "endpoint": [url(&container)] }));
    let mirrors: BTreeMap<_, _> = mirrors.into_iter().map(mirror).collect();
    let patch = json!({ "plugins": { "io.containerd.grpc.v1.cri": { "registry": { "mirrors": mirrors } } } });
    toml::to_string(&patch).context("cannot write TOML")
}

/// The ConfigMap from which tools such as Tilt learn where to push.
pub(crate) fn advertisement(config: &Config) -> Result<Option<Value>> {
    let Some(port) = config.settings.registry_port else { return Ok(None) };
    let hosting = yaml::to_string(&json!({
        "host": format!("localhost:{port}"),
        "hostFromClusterNetwork": format!("{}:{PORT}", name(config)),
    }))?;
    Ok(Some(json!({
        "metadata": { "name": ADVERTISEMENT },
        "data": { "localRegistryHosting.v1": hosting },
    })))
}

/// The cluster's registry if it has one, and the caches that it uses. `proxy` has the variables
/// that lead out of the network.
pub(crate) fn specs(
    config: &Config,
    image: &str,
    network: &str,
    proxy: &BTreeMap<String, String>,
) -> Vec<ContainerSpec> {
    let own = address(config).map(|address| {
        let mut spec = HelperContainer::spec(&name(config), config.name(), PURPOSE);
        spec.ports.push(Port {
            host_address: Some(address.ip()),
            host_port: address.port(),
            container_port: PORT,
            protocol: Protocol::Tcp,
        });
        spec.plain_registries = vec![format!("localhost:{}", address.port()), address.to_string()];
        spec.labels.insert(labels::REGISTRY_PORT.into(), address.port().to_string());
        spec
    });
    let caches = config.settings.registry_caches.iter().map(|upstream| {
        let url = match host(upstream) {
            "docker.io" => "https://registry-1.docker.io".into(),
            host if host == upstream => format!("https://{host}"),
            _ => upstream.clone(),
        };
        let mut spec = ContainerSpec {
            name: cache_name(upstream, network),
            env: proxy.clone(),
            restart: true,
            ..Default::default()
        };
        spec.env.insert("REKIND_UPSTREAM".into(), url);
        spec.env.insert("REKIND_AUTHORITIES".into(), config.settings.ca_certificates.concat());
        spec.labels.insert(labels::FORMAT.into(), labels::CURRENT_FORMAT.into());
        spec.labels.insert(labels::CACHE.into(), upstream.clone());
        spec.labels.insert(READ_ONLY.into(), "true".into());
        spec
    });
    own.into_iter().chain(caches).map(|spec| server(spec, image, network)).collect()
}

fn server(mut spec: ContainerSpec, image: &str, network: &str) -> ContainerSpec {
    let config = json!({
        "version": "0.1",
        "log": { "level": "warn" },
        "http": { "addr": format!(":{PORT}") },
        "storage": {
            "filesystem": { "rootdirectory": STORAGE },
            "delete": { "enabled": true },
            // This binds only clients. A cache still stores what it fetches, and drops what is old.
            "maintenance": { "readonly": { "enabled": spec.labels.contains_key(READ_ONLY) } },
        },
    });
    spec.env.insert("REKIND_CONFIG".into(), config.to_string());
    // Release 3 would try to send traces to a collector.
    spec.env.insert("OTEL_TRACES_EXPORTER".into(), "none".into());
    spec.labels.insert(labels::NETWORK.into(), network.into());
    ContainerSpec {
        image: image.into(),
        command: ["/bin/sh", "-c", SERVE].map(Into::into).into(),
        volumes: vec![Volume { target: STORAGE.into(), may_be_empty: true }],
        network: Some(Attachment { network: network.into(), ..Attachment::default() }),
        ..spec
    }
}
