//! What listings say of a cluster, beyond its name.

use std::net::IpAddr;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;

use super::{Cluster, Node, labels};
use crate::plan::addresses;
use crate::{PublishedPort, Result};

/// A cluster as it is now.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterSummary {
    /// Its name.
    pub name: String,
    /// `running`, `stopped`, or `degraded` if only some of its containers run.
    pub state: &'static str,
    /// The provider that holds it.
    pub provider: String,
    /// That of its first node.
    pub version: Option<String>,
    /// The URL of its API, while that is published.
    pub server: Option<String>,
    /// When its oldest container was made, in RFC 3339.
    pub created: Option<String>,
    /// The time since then.
    pub age_seconds: Option<i64>,
    /// Its containers.
    pub nodes: Vec<NodeSummary>,
}

/// One of a cluster's containers as it is now. What cannot be told is `None`.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeSummary {
    /// The container's name.
    pub name: String,
    /// Its cluster.
    pub cluster: String,
    /// `running` or `stopped`.
    pub state: &'static str,
    /// The provider that holds it.
    pub provider: String,
    /// As kind's label has it.
    pub role: String,
    /// Of Kubernetes.
    pub version: Option<String>,
    /// Its image.
    pub image: Option<String>,
    /// On the nodes' network.
    pub addresses: Vec<IpAddr>,
    /// Those that it publishes itself, while it runs.
    pub ports: Vec<PublishedPort>,
    /// When it was made, in RFC 3339.
    pub created: Option<String>,
    /// The time since then.
    pub age_seconds: Option<i64>,
}

impl Cluster {
    /// Asks the engine about each of its containers.
    pub async fn summary(&self) -> Result<ClusterSummary> {
        let nodes = try_join_all(self.nodes.iter().map(|node| self.summarize(node))).await?;
        let running = self.nodes.iter().filter(|node| node.running).count();
        let oldest = nodes.iter().max_by_key(|node| node.age_seconds);
        let api = self.endpoint().and_then(|endpoint| {
            endpoint.api_among(&nodes.iter().find(|node| node.name == endpoint.name)?.ports)
        });
        Ok(ClusterSummary {
            name: self.name.clone(),
            state: match running {
                0 => "stopped",
                all if all == nodes.len() => "running",
                _ => "degraded",
            },
            provider: self.engine.name().into(),
            version: nodes.iter().find_map(|node| node.version.clone()),
            server: api.map(super::access::url),
            created: oldest.and_then(|node| node.created.clone()),
            age_seconds: oldest.and_then(|node| node.age_seconds),
            nodes,
        })
    }

    async fn summarize(&self, node: &Node) -> Result<NodeSummary> {
        let read_version = async {
            let read = self.engine.command(&node.name, ["cat", "/kind/version"]).run();
            let text =
                if node.running && node.runs_kubelet() { read.await.ok()? } else { return None };
            Some(String::from_utf8_lossy(&text).trim().to_owned())
        };
        let (details, version) = tokio::join!(self.engine.inspect(&node.name), read_version);
        let details = details?;
        let image = details.image.as_deref().filter(|_| node.runs_kubelet());
        let tagged = image.and_then(crate::describe::version_in_tag).map(|it| it.to_string());
        let created: Option<Timestamp> =
            details.created.as_ref().and_then(|time| time.parse().ok());
        let mut addresses = node.addresses();
        if addresses.is_empty() {
            addresses = addresses::held(&details);
        }
        Ok(NodeSummary {
            name: node.name.clone(),
            cluster: self.name.clone(),
            state: if node.running { "running" } else { "stopped" },
            provider: self.engine.name().into(),
            role: node.labels.get(labels::ROLE).cloned().unwrap_or_default(),
            version: version.or(tagged),
            addresses,
            ports: PublishedPort::of(&node.name, &details),
            image: details.image,
            created: created.map(|time| format!("{time:.0}")),
            age_seconds: created.map(|time| Timestamp::now().duration_since(time).as_secs()),
        })
    }
}
