//! What listings say of a cluster, beyond its name.

use std::net::IpAddr;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use rekind_plugin_api::message::State;
use serde::Serialize;

use super::{Cluster, Failures};
use crate::Result;
use crate::host::Note;
use crate::model::paths::VERSION;
use crate::model::{
    HelperContainer, NodeContainer, PublishedPort, addresses, labels, version_in_tag,
};

/// A cluster as it is now.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterSummary {
    /// Its name.
    pub name: String,
    /// `running`, `stopped`, `paused`, or `degraded` if only some of its containers run.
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
    /// `running`, `stopped` or `paused`.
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
    /// The one that was asked for: `stopped`, `disconnected`, or `disconnected:` and the nodes that it
    /// is cut off from.
    pub failure: Option<String>,
}

/// Asks the engine about each of a cluster's containers.
pub async fn summary(cluster: &Cluster) -> Result<ClusterSummary> {
    let nodes = try_join_all(cluster.nodes.iter().map(|node| summarize(cluster, node))).await?;
    let running = cluster.nodes.iter().filter(|node| node.is_running()).count();
    let oldest = nodes.iter().max_by_key(|node| node.age_seconds);
    let api = cluster.endpoint().and_then(|endpoint| {
        endpoint.api_among(&nodes.iter().find(|node| node.name == endpoint.name())?.ports)
    });
    Ok(ClusterSummary {
        name: cluster.name.clone(),
        state: match running {
            0 if cluster.nodes.iter().any(NodeContainer::is_paused) => "paused",
            0 => "stopped",
            all if all == nodes.len() => "running",
            _ => "degraded",
        },
        provider: cluster.engine.name().into(),
        version: nodes.iter().find_map(|node| node.version.clone()),
        server: api.map(super::access::url),
        created: oldest.and_then(|node| node.created.clone()),
        age_seconds: oldest.and_then(|node| node.age_seconds),
        nodes,
    })
}

async fn summarize(cluster: &Cluster, node: &NodeContainer) -> Result<NodeSummary> {
    let read_version = async {
        let read = cluster.engine.command(node.name(), ["cat", VERSION]).run();
        let text =
            if node.is_running() && node.runs_kubelet() { read.await.ok()? } else { return None };
        Some(String::from_utf8_lossy(&text).trim().to_owned())
    };
    let (details, version) = tokio::join!(cluster.engine.inspect(node.name()), read_version);
    let details = details?;
    let image = details.image.as_deref().filter(|_| node.runs_kubelet());
    let tagged = image.and_then(version_in_tag).map(|it| it.to_string());
    let created: Option<Timestamp> = details.created.as_ref().and_then(|time| time.parse().ok());
    let mut addresses = node.addresses();
    if addresses.is_empty() {
        addresses = addresses::held(&details);
    }
    Ok(NodeSummary {
        name: node.name().into(),
        cluster: cluster.name.clone(),
        state: state(node),
        provider: cluster.engine.name().into(),
        role: node.label(labels::ROLE).unwrap_or_default().into(),
        version: version.or(tagged),
        failure: Failures::of(&cluster.name).of_node(cluster, node),
        addresses,
        ports: PublishedPort::of(node.name(), &details),
        image: details.image,
        created: created.map(|time| format!("{time:.0}")),
        age_seconds: created.map(|time| Timestamp::now().duration_since(time).as_secs()),
    })
}

fn state(node: &NodeContainer) -> &'static str {
    match node.0.state {
        State::Running => "running",
        State::Paused => "paused",
        _ => "stopped",
    }
}

/// The ports that were added to a cluster, and those of its containers that run, sorted by host port.
pub async fn ports(cluster: &Cluster) -> Result<Vec<PublishedPort>> {
    let engine = cluster.engine();
    let inspected = try_join_all(cluster.nodes().iter().map(|node| engine.inspect(node.name())));
    let (inspected, helpers) = tokio::try_join!(inspected, cluster.helpers())?;
    let mut ports = Vec::new();
    for (node, details) in cluster.nodes().iter().zip(inspected) {
        ports.extend(PublishedPort::of(node.name(), &details));
    }
    for (forward, node) in helpers.iter().filter_map(HelperContainer::port_forward) {
        ports.extend(forward.pairs().map(|(host_port, container_port)| PublishedPort {
            listen_address: Some(forward.address),
            host_port,
            protocol: forward.protocol.as_str(),
            node: node.into(),
            container_port,
            added: true,
        }));
    }
    ports.sort_by_key(|port| (port.host_port, port.protocol));
    Ok(ports)
}
