//! Where the user reaches what the cloud provider serves.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use futures_util::future::try_join_all;
use serde::Serialize;

use super::{gateway, ingress, services};
use crate::cluster::Companion;
use crate::{Cluster, Result, proxy};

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

impl Cluster {
    /// The ports of its proxies that run. No cloud provider need be running.
    pub async fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let companions = self.engine().companions(self.name()).await?;
        let running = companions.iter().filter(|companion| companion.is_running());
        Ok(try_join_all(running.map(|proxy| self.endpoints_of(proxy))).await?.concat())
    }

    async fn endpoints_of(&self, proxy: &Companion) -> Result<Vec<Endpoint>> {
        let kind = match proxy.kind() {
            services::PURPOSE => "Service",
            gateway::PURPOSE => "Gateway",
            ingress::PURPOSE => "Ingress",
            _ => return Ok(Vec::new()),
        };
        // It may be being replaced.
        let Some(mut details) = self.engine().inspect_if_present(proxy.name()).await? else {
            return Ok(Vec::new());
        };
        details.ports.sort_by_key(|port| (port.container_port, port.protocol.as_str()));
        details.ports.dedup_by_key(|port| (port.container_port, port.protocol));
        let word = |index| proxy.purpose().split('/').nth(index).map(String::from);
        let scheme = proxy::schemes(proxy);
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
                addresses: details.networks.iter().flat_map(crate::plan::addresses::of).collect(),
                container: proxy.name().into(),
            }
        });
        Ok(endpoints.collect())
    }
}
