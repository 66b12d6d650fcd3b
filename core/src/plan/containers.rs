//! What each of a cluster's containers should be.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rekind_plugin_api::message::{Attachment, ContainerSpec, Image, Port, Protocol, Volume};

use super::{Forecast, Host, http_proxy, load_balancer, mounts};
use crate::model::paths::components;
use crate::model::{
    API_PORT, Config, HostPort, IpFamily, NodeConfig, PortMapping, Role, addresses, labels,
};
use crate::plan::boot::awaiting_delivery;
use crate::{Reporter, Result};

const STOCK_ENTRYPOINT: &str = "/usr/local/bin/entrypoint";
pub(crate) const SNAPSHOTTER_VARIABLE: &str = "KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER";

pub(crate) fn load_balancer_image(config: &Config) -> Option<&str> {
    let image = config.settings.load_balancer_image.as_deref().unwrap_or(crate::plan::envoy::IMAGE);
    let has_proxies = config.settings.cloud_provider || !config.settings.ports.is_empty();
    (has_proxies || config.load_balancer_name().is_some()).then_some(image)
}

/// The config's nodes in order, and then the load balancer if `places` has a place for it too.
///
/// `host_port` turns a container's mapping into the port to ask the engine for.
pub(crate) fn specs(
    config: &Config,
    host: &Host,
    places: Vec<Attachment>,
    mut host_port: impl FnMut(&str, &PortMapping) -> Result<u16>,
    reporter: &Reporter,
) -> Result<Vec<ContainerSpec>> {
    let common = common(config, host, reporter);
    let mut parts = Vec::new();
    for node in &config.nodes {
        let (mut spec, forecast) =
            (node_spec(node, host, common.clone())?, Forecast::of(config, node));
        mounts::put_aside(&mut spec, config, &forecast);
        if forecast.name != node.name {
            spec.labels.insert(labels::NODE_NAME.into(), forecast.name);
        }
        parts.push((spec, node_ports(config, node)));
    }
    if let Some((name, image)) = config.load_balancer_name().zip(load_balancer_image(config)) {
        let mut spec = ContainerSpec { name, image: host.image(image)?.0.clone(), ..common };
        spec.command = load_balancer::command();
        spec.keeps.push(super::envoy::DIRECTORY.into());
        spec.labels.insert(labels::ROLE.into(), labels::LOAD_BALANCER.into());
        parts.push((spec, vec![api_mapping(config)]));
    }

    let mut specs = Vec::new();
    for ((mut spec, mappings), place) in parts.into_iter().zip(places) {
        addresses::attach(&mut spec, place);
        for mapping in mappings {
            spec.ports.push(Port {
                host_address: Some(mapping.listen_address),
                host_port: host_port(&spec.name, &mapping)?,
                container_port: mapping.container_port,
                protocol: mapping.protocol,
            });
        }
        // The API's own mapping is the last.
        if let Some(Port { host_address: Some(address), host_port, .. }) =
            spec.ports.iter().rfind(|port| port.container_port == API_PORT)
        {
            spec.labels
                .insert(labels::API.into(), SocketAddr::new(*address, *host_port).to_string());
        }
        specs.push(spec);
    }
    Ok(specs)
}

fn common(config: &Config, host: &Host, reporter: &Reporter) -> ContainerSpec {
    let mut spec = ContainerSpec { restart: true, ..ContainerSpec::default() };
    spec.labels.insert(labels::CLUSTER.into(), config.name.clone());
    spec.labels.insert(labels::FORMAT.into(), labels::CURRENT_FORMAT.into());
    spec.labels.insert(labels::CREATION.into(), host.creation.into());
    spec.labels.insert(labels::SUBNETS.into(), addresses::joined(config.networking.subnets()));
    let envoy = config.settings.load_balancer_image.clone();
    spec.labels.extend(envoy.map(|image| (labels::LOAD_BALANCER_IMAGE.into(), image)));
    spec.env = http_proxy::variables(config, host, reporter);
    if let Some(domains) = &config.networking.dns_search {
        spec.env.insert("KIND_DNS_SEARCH".into(), domains.join(" "));
    }
    if config.settings.user_namespaces {
        spec.env.insert("REKIND_USER_NAMESPACES".into(), "1".into());
    }
    if config.networking.family != IpFamily::Ipv4 {
        spec.sysctls.insert("net.ipv6.conf.all.disable_ipv6".into(), "0".into());
        spec.sysctls.insert("net.ipv6.conf.all.forwarding".into(), "1".into());
    }
    spec
}

fn node_spec(node: &NodeConfig, host: &Host, common: ContainerSpec) -> Result<ContainerSpec> {
    let (image_name, image) = host.image(&node.image)?;
    let targets: Vec<_> = node.mounts.iter().map(|mount| components(&mount.target)).collect();
    // An engine refuses two mounts at one place, so the user's takes the place of ours.
    let is_free = |ours: &str| !targets.contains(&components(ours));
    // A mount below /var must find the image's directories and links there, such as /var/run.
    let may_be_empty = !targets.iter().any(|target| target.starts_with(&["var".into()]));
    let var = is_free("/var").then(|| Volume { target: "/var".into(), may_be_empty });
    let mut spec = ContainerSpec {
        name: node.name.clone(),
        image: image_name.clone(),
        command: awaiting_delivery(&init_command(image)),
        system: true,
        tmpfs: ["/tmp", "/run"].into_iter().filter(|ours| is_free(ours)).map(Into::into).collect(),
        // Pods' overlay mounts cannot lie on the container's own overlay.
        volumes: Vec::from_iter(var),
        mounts: node.mounts.clone(),
        cpu_millis: node.resources.cpu_millis,
        memory_bytes: node.resources.memory_bytes,
        devices: node.resources.devices.clone(),
        ..common
    };
    let role = match node.role {
        Role::ControlPlane => {
            spec.env.insert("KUBECONFIG".into(), "/etc/kubernetes/admin.conf".into());
            labels::CONTROL_PLANE
        }
        Role::Worker => labels::WORKER,
    };
    spec.labels.insert(labels::ROLE.into(), role.into());
    spec.labels.insert(labels::IMAGE_ID.into(), image.id.clone());
    spec.env.extend(
        (host.variable)(SNAPSHOTTER_VARIABLE).map(|value| (SNAPSHOTTER_VARIABLE.into(), value)),
    );
    Ok(spec)
}

/// What follows the boot script, which takes the place of the stock entrypoint but of no other.
fn init_command(image: &Image) -> Vec<String> {
    let words = image.entrypoint.iter().chain(&image.command);
    let init: Vec<_> = words.skip_while(|word| *word == STOCK_ENTRYPOINT).cloned().collect();
    if init.is_empty() { vec!["/sbin/init".into()] } else { init }
}

fn node_ports(config: &Config, node: &NodeConfig) -> Vec<PortMapping> {
    let mut ports = node.ports.clone();
    if node.role == Role::ControlPlane {
        let mut api = api_mapping(config);
        if config.load_balancer_name().is_some() {
            api.host_port = HostPort::Free;
            api.listen_address = match config.networking.api_address {
                IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            };
        }
        ports.push(api);
    }
    ports
}

pub(crate) fn api_mapping(config: &Config) -> PortMapping {
    PortMapping {
        listen_address: config.networking.api_address,
        host_port: config.networking.api_port,
        container_port: API_PORT,
        protocol: Protocol::Tcp,
    }
}
