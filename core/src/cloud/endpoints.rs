//! Where the user reaches what the cloud provider serves.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use futures_util::future::try_join_all;
use serde::Serialize;

use super::{gateway, ingress, services};
use crate::cluster::Cluster;
use crate::model::HelperContainer;
use crate::{Result, envoy};

/// One port of a Service, of a Gateway, or of all Ingresses.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Endpoint {
    /// `Service`, `Gateway` or `Ingress`.
    pub kind: &'static str,
    /// The object's namespace. Ingresses share a proxy, and have none here.
    pub namespace: Option<String>,
    /// The object's name, likewise.
    pub name: Option<String>,
    /// The port as the object has it.
    pub port: u16,
    /// `tcp` or `udp`.
    pub protocol: &'static str,
    /// Where it is published.
    pub url: String,
    /// Its addresses on the nodes' network.
    pub addresses: Vec<IpAddr>,
    /// Its proxy.
    pub container: String,
}

/// The ports of a cluster's proxies that run. No cloud provider need be running.
pub async fn endpoints(cluster: &Cluster) -> Result<Vec<Endpoint>> {
    let helpers = cluster.helpers().await?;
    let running = helpers.iter().filter(|helper| helper.is_running());
    Ok(try_join_all(running.map(|proxy| endpoints_of(cluster, proxy))).await?.concat())
}

async fn endpoints_of(cluster: &Cluster, proxy: &HelperContainer) -> Result<Vec<Endpoint>> {
    let kind = match proxy.kind() {
        services::PURPOSE => "Service",
        gateway::PURPOSE => "Gateway",
        ingress::PURPOSE => "Ingress",
        _ => return Ok(Vec::new()),
    };
    // It may be being replaced.
    let Some(mut details) = cluster.engine().inspect_if_present(proxy.name()).await? else {
        return Ok(Vec::new());
    };
    details.ports.sort_by_key(|port| (port.container_port, port.protocol.as_str()));
    details.ports.dedup_by_key(|port| (port.container_port, port.protocol));
    let word = |index| proxy.purpose().split('/').nth(index).map(String::from);
    let scheme = envoy::schemes(proxy);
    let endpoints = details.ports.iter().map(|port| {
        let host = port.host_address.filter(|address| !address.is_unspecified());
        let host = SocketAddr::new(host.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.host_port);
        Endpoint {
            kind,
            namespace: word(1),
            name: word(2),
            port: port.container_port,
            protocol: port.protocol.as_str(),
            url: format!("{}://{host}", scheme(port.container_port, port.protocol)),
            addresses: details.networks.iter().flat_map(crate::model::addresses::of).collect(),
            container: proxy.name().into(),
        }
    });
    Ok(endpoints.collect())
}
