//! Each node's pod subnet, and the files that join the nodes' pods with no daemon.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{BootedNode, Facts, of_family};
use crate::model::paths::{CNI_CONFIG, HOSTS, ROUTES, SUBNETS};
use crate::model::{API_PORT, Config, NodeFile, ProxyMode, addresses};
use crate::plan::boot::CNI_TEMPLATE;
use crate::plan::kubeadm::args;
use crate::util::error::Context;
use crate::util::json::Json;
use crate::{Error, Result};

/// The controller manager divides a pod subnet into no more than this.
const MAX_NODE_SUBNETS: usize = 1 << 16;

pub(super) struct PodNetwork {
    /// For each member, a subnet of each family. Empty where patches leave that to someone else.
    node_subnets: Vec<Vec<IpNet>>,
    pod_subnets: Vec<IpNet>,
    service_subnets: Vec<IpNet>,
    /// The line that leads pods to the API before kube-proxy does.
    early_api: Option<String>,
    hosts: Option<String>,
    default_cni: bool,
}

impl PodNetwork {
    pub(super) fn new(config: &Config, members: &[BootedNode], facts: &Facts) -> Result<Self> {
        let cluster = &members[0].documents.cluster;
        let pod_subnets = subnets_at(cluster, "podSubnet")?;
        let service_subnets = subnets_at(cluster, "serviceSubnet")?;
        let mut node_subnets = vec![Vec::new(); members.len()];
        if controller_flag(cluster, "allocate-node-cidrs") != Some("false") {
            for subnet in &pod_subnets {
                let parts = split(cluster, subnet, &service_subnets, members.len())?;
                // Another CNI may hand out addresses in its own way.
                if parts.len() < members.len() && config.networking.default_cni {
                    return Err(too_small(subnet, parts.len(), members.len()));
                }
                node_subnets.iter_mut().zip(parts).for_each(|(subnets, part)| subnets.push(part));
            }
        }
        // The API takes a node's subnets only once, so it gets those of every family or none.
        node_subnets.iter_mut().filter(|own| own.len() < pod_subnets.len()).for_each(Vec::clear);
        Ok(Self {
            early_api: early_api(config, &members[0], &service_subnets),
            node_subnets,
            pod_subnets,
            service_subnets,
            hosts: facts.fixed_addresses.then(|| hosts(config, members, facts)),
            default_cni: config.networking.default_cni,
        })
    }

    pub(super) fn subnets_of(&self, index: usize) -> &[IpNet] {
        &self.node_subnets[index]
    }

    /// What `scripts/network` and containerd read on the member at `index`.
    pub(super) fn files(&self, members: &[BootedNode], index: usize) -> Result<Vec<NodeFile>> {
        let mut files =
            Vec::from_iter(self.hosts.clone().map(|hosts| NodeFile::plain(HOSTS, hosts)));
        if !self.default_cni || self.subnets_of(index).is_empty() {
            return Ok(files);
        }
        let peers = members.iter().enumerate().filter(|(peer, _)| *peer != index);
        let routes: String =
            peers.map(|(peer, it)| route_lines(self.subnets_of(peer), &it.addresses)).collect();
        let pods = self.pod_subnets.iter().map(|subnet| format!("pod {subnet}\n"));
        let services = self.service_subnets.iter().map(|subnet| format!("service {subnet}\n"));
        files.extend([
            NodeFile::plain(ROUTES, routes),
            NodeFile::plain(
                SUBNETS,
                pods.chain(services).chain(self.early_api.clone()).collect::<String>(),
            ),
            NodeFile::plain(
                CNI_CONFIG,
                cni_config(self.subnets_of(index), members[index].survey.mtu)?,
            ),
        ]);
        Ok(files)
    }
}

fn early_api(config: &Config, first: &BootedNode, services: &[IpNet]) -> Option<String> {
    let subnet = *services.first()?;
    let server = first.addresses.iter().find(|it| it.is_ipv4() == subnet.addr().is_ipv4())?;
    let port = first.documents.init["localAPIEndpoint"]["bindPort"].port().unwrap_or(API_PORT);
    early_api_line(config, subnet, SocketAddr::new(*server, port))
}

/// The API's Service has the first address after that of the first subnet.
pub(super) fn early_api_line(
    config: &Config,
    services: IpNet,
    server: SocketAddr,
) -> Option<String> {
    let service = services.hosts().find(|address| *address != services.network())?;
    let has_iptables = config.networking.proxy_mode == ProxyMode::Iptables;
    (has_iptables && service.is_ipv4() == server.is_ipv4())
        .then(|| format!("api {service} {server}\n"))
}

fn controller_flag<'a>(cluster: &'a Value, name: &str) -> Option<&'a str> {
    args::get(&cluster["controllerManager"], "extraArgs", name)
}

/// Read from kubeadm's document and not from the config, since a patch may have changed it.
pub(super) fn subnets_at(cluster: &Value, field: &str) -> Result<Vec<IpNet>> {
    let text = cluster["networking"][field].as_str().unwrap_or_default();
    let parse = |part: &str| part.trim().parse().map(|subnet: IpNet| subnet.trunc());
    let parts = text.split(',').filter(|part| !part.is_empty());
    parts
        .map(parse)
        .collect::<Result<_, _>>()
        .context(format!("networking.{field} is patched to {text:?}"))
}

/// The first `count` node subnets that the controller manager would give, or all that there are.
fn split(cluster: &Value, subnet: &IpNet, services: &[IpNet], count: usize) -> Result<Vec<IpNet>> {
    let (flag, default) = match subnet {
        IpNet::V4(_) => ("node-cidr-mask-size-ipv4", 24),
        IpNet::V6(_) => ("node-cidr-mask-size-ipv6", 64),
    };
    let size =
        controller_flag(cluster, flag).or_else(|| controller_flag(cluster, "node-cidr-mask-size"));
    let size =
        size.map_or(Ok(default), str::parse).context(format!("{flag} is no prefix length"))?;
    let is_apart = |part: &IpNet| !services.iter().any(|other| addresses::overlap(part, other));
    let parts = subnet.subnets(size).into_iter().flatten().take(MAX_NODE_SUBNETS);
    Ok(parts.filter(is_apart).take(count).collect())
}

fn too_small(subnet: &IpNet, room: usize, nodes: usize) -> Error {
    Error::new(format!("the pod subnet {subnet} has room for {room} node(s), not {nodes}"))
        .with_hint("make networking.podSubnet larger, and keep it apart from the service subnet")
}

/// With these in `/etc/hosts`, nodes find each other whether or not the engine serves DNS.
fn hosts(config: &Config, members: &[BootedNode], facts: &Facts) -> String {
    let load_balancer = of_family(config.networking.family, facts.load_balancer_addresses);
    let nodes = members.iter().map(|member| (member.config.name.clone(), member.addresses.clone()));
    host_lines(nodes.chain(config.load_balancer_name().map(|name| (name, load_balancer))))
}

pub(super) fn host_lines(hosts: impl Iterator<Item = (String, Vec<IpAddr>)>) -> String {
    let lines = |(name, addresses): (String, Vec<IpAddr>)| {
        addresses.into_iter().map(move |address| format!("{address} {name}\n"))
    };
    hosts.flat_map(lines).collect()
}

/// The routes to one node's pods, for `ip -batch`.
pub(super) fn route_lines(subnets: &[IpNet], addresses: &[IpAddr]) -> String {
    let line = |subnet: &IpNet| {
        let gateway = addresses.iter().find(|it| it.is_ipv4() == subnet.addr().is_ipv4())?;
        Some(format!("route replace {subnet} via {gateway}\n"))
    };
    subnets.iter().filter_map(line).collect()
}

pub(super) fn cni_config(subnets: &[IpNet], mtu: u32) -> Result<String> {
    let mut config: Value = serde_json::from_str(CNI_TEMPLATE).context("the CNI template")?;
    let everywhere = |subnet: &IpNet| if subnet.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" };
    let link = &mut config["plugins"][0];
    link["mtu"] = mtu.into();
    link["ipam"]["ranges"] = subnets.iter().map(|subnet| json!([{ "subnet": subnet }])).collect();
    link["ipam"]["routes"] =
        subnets.iter().map(|subnet| json!({ "dst": everywhere(subnet) })).collect();
    Ok(format!("{config:#}\n"))
}
