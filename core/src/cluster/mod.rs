//! Clusters that exist. The engine is the database: they are found by their containers' labels.

mod access;
mod belongings;
mod companions;
mod elections;
mod etcd;
mod journal;
pub(crate) mod labels;
mod members;
mod power;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures_util::future::join_all;
use rekind_plugin_api::message::{Container, State};

pub(crate) use self::access::{ADMIN_CONF, SUPER_ADMIN_CONF, announce_api, published_api};
pub(crate) use self::companions::{Companion, address_lock};
pub(crate) use self::journal::Journal;
pub(crate) use self::members::open_control_planes;
pub use self::summary::{ClusterSummary, NodeSummary};
use crate::plan::addresses;
use crate::{Engine, Error, Result, cloud};

/// A cluster that rekind or kind made.
#[derive(Clone)]
pub struct Cluster {
    name: String,
    engine: Engine,
    nodes: Vec<Node>,
}

/// One of a cluster's containers.
#[derive(Debug, Clone)]
pub struct Node {
    name: String,
    role: NodeRole,
    running: bool,
    labels: BTreeMap<String, String>,
}

/// What a container is to its cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeRole {
    /// It runs the Kubernetes API.
    ControlPlane,
    /// It runs only workloads.
    Worker,
    /// It stands in front of several control planes.
    LoadBalancer,
    /// It has a role that this release does not know.
    Other,
}

impl Engine {
    /// The engine's clusters, sorted by name.
    pub async fn clusters(&self) -> Result<Vec<Cluster>> {
        Ok(self.group(self.containers(labels::CLUSTER, None).await?))
    }

    /// The cluster of that name, if the engine has one.
    pub async fn cluster(&self, name: &str) -> Result<Option<Cluster>> {
        let clusters = self.group(self.containers(labels::CLUSTER, Some(name)).await?);
        Ok(clusters.into_iter().find(|cluster| cluster.name == name))
    }

    pub(crate) async fn remove_all(&self, names: &[String]) -> Result<()> {
        let removed = join_all(names.iter().map(|name| self.remove(name))).await;
        Error::gather(removed.into_iter().filter_map(Result::err).collect())
    }

    /// Removes a network that was made for a subnet, if none of rekind's containers is on it.
    /// It would stand in the way of a subnet that overlaps.
    pub(crate) async fn release_network(&self, name: &str) {
        if name.starts_with(addresses::SUBNET_NETWORK)
            && self.containers(labels::NETWORK, Some(name)).await.is_ok_and(|it| it.is_empty())
            && let Err(error) =
                self.limited(self.provider().remove_network(name.into(), self.call())).await
        {
            tracing::debug!("network {name} stays: {error}");
        }
    }

    fn group(&self, mut containers: Vec<Container>) -> Vec<Cluster> {
        containers.sort_by(|a, b| a.name.cmp(&b.name));
        let mut clusters = BTreeMap::<String, Vec<Node>>::new();
        for container in containers {
            if let Some(cluster) = container.labels.get(labels::CLUSTER) {
                clusters.entry(cluster.clone()).or_default().push(container.into());
            }
        }
        let cluster = |(name, nodes)| Cluster { name, engine: self.clone(), nodes };
        clusters.into_iter().map(cluster).collect()
    }
}

impl Cluster {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The engine that holds it.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Its containers, sorted by name. The load balancer is one of them.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Removes its containers and their volumes, all at once, and goes on past a failure.
    pub async fn delete(&self) -> Result<()> {
        let (mut journal, now) = self.take_turn().await?;
        journal.recover(&self.engine).await?;
        forget(&self.name).await;
        let creations = now.nodes.iter().filter_map(|node| node.labels.get(labels::CREATION));
        let creations: BTreeSet<_> = creations.map(String::as_str).collect();
        if !creations.is_empty() {
            journal.begin(&self.engine, &Vec::from_iter(creations));
        }
        let names: Vec<_> = now.nodes.iter().map(|node| node.name.clone()).collect();
        let (nodes, companions) =
            tokio::join!(self.engine.remove_all(&names), self.engine.remove_companions(&self.name));
        nodes.and(companions)?;
        journal.end();
        if let Some(network) = now.label(labels::NETWORK) {
            self.engine.release_network(network).await;
        }
        Ok(())
    }

    /// Waits for other commands that are changing it. Returns its lock, and itself as it then is.
    pub(crate) async fn take_turn(&self) -> Result<(Journal, Self)> {
        let journal = Journal::open(&self.name, self.engine.reporter()).await?;
        let now = if journal.waited { self.refreshed().await? } else { self.clone() };
        Ok((journal, now))
    }

    /// With the containers that it has now, which may be none.
    pub(crate) async fn refreshed(&self) -> Result<Self> {
        let now = self.engine.cluster(&self.name).await?;
        Ok(now.unwrap_or_else(|| Self { nodes: Vec::new(), ..self.clone() }))
    }

    /// A label that is the same on all of its containers that have it.
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.nodes.iter().find_map(|node| node.labels.get(key)).map(String::as_str)
    }

    pub(crate) async fn network(&self) -> Result<String> {
        if let Some(network) = self.label(labels::NETWORK) {
            return Ok(network.into());
        }
        let node = &self.running_control_plane()?.name;
        let networks = self.engine.inspect(node).await?.networks.into_iter();
        // The user may have attached it to others.
        let own = networks
            .map(|place| place.network)
            .min_by_key(|name| name != addresses::DEFAULT_NETWORK);
        own.ok_or_else(|| self.stopped(node))
    }

    pub(crate) fn running_control_plane(&self) -> Result<&Node> {
        self.nodes_with(NodeRole::ControlPlane).find(|node| node.running).ok_or_else(|| {
            Error::new(format!("no control plane of cluster {:?} is running", self.name))
                .with_hint(self.start_hint())
        })
    }

    /// A control plane or a worker, by its name with or without the cluster's, or by its Node's.
    pub(crate) fn node(&self, name: &str) -> Result<&Node> {
        let full = format!("{}-{name}", self.name);
        let by_container = self.kubernetes_nodes().find(|it| it.name == name || it.name == full);
        by_container.or_else(|| self.kubernetes_nodes().find(|it| it.is_known_as(name))).ok_or_else(
            || {
                let names: Vec<_> = self.kubernetes_nodes().map(Node::name).collect();
                Error::new(format!("cluster {:?} has no node {name:?}", self.name))
                    .with_hint(format!("name one of {}", names.join(", ")))
            },
        )
    }

    pub(crate) fn stopped(&self, node: &str) -> Error {
        Error::new(format!("{node} is not running")).with_hint(self.start_hint())
    }

    fn start_hint(&self) -> String {
        format!("run `rekind start cluster --name {}`", self.name)
    }

    /// The container that publishes the API.
    pub(crate) fn endpoint(&self) -> Option<&Node> {
        let first = |role| self.nodes_with(role).next();
        first(NodeRole::LoadBalancer).or_else(|| first(NodeRole::ControlPlane))
    }

    /// Its control planes and workers.
    pub(crate) fn kubernetes_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.runs_kubelet())
    }

    pub(crate) fn nodes_with(&self, role: NodeRole) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.role == role)
    }
}

/// Ends a cluster's cloud provider, and removes what this machine has about it.
pub(crate) async fn forget(cluster: &str) {
    cloud::forget(cluster).await;
    crate::snapshot::Inbox::remove(cluster);
}

impl Node {
    fn is_ours(&self) -> bool {
        self.labels.contains_key(labels::CREATION)
    }

    fn runs_kubelet(&self) -> bool {
        matches!(self.role, NodeRole::ControlPlane | NodeRole::Worker)
    }

    /// Whether that is its container's name, or its name in Kubernetes.
    pub(crate) fn is_known_as(&self, name: &str) -> bool {
        self.name == name || self.labels.get(labels::NODE_NAME).is_some_and(|it| it == name)
    }

    /// Empty unless they are fixed.
    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        labels::addresses(&self.labels)
    }

    pub(crate) fn image_id(&self) -> Option<&str> {
        self.labels.get(labels::IMAGE_ID).map(String::as_str)
    }

    /// The container's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its role.
    pub fn role(&self) -> NodeRole {
        self.role
    }

    /// Whether it was running when it was listed.
    pub fn is_running(&self) -> bool {
        self.running
    }
}

impl From<Container> for Node {
    fn from(container: Container) -> Self {
        let role = match container.labels.get(labels::ROLE).map(String::as_str) {
            Some(labels::CONTROL_PLANE) => NodeRole::ControlPlane,
            Some(labels::WORKER) => NodeRole::Worker,
            Some(labels::LOAD_BALANCER) => NodeRole::LoadBalancer,
            _ => NodeRole::Other,
        };
        let running = container.state == State::Running;
        Self { name: container.name, role, running, labels: container.labels }
    }
}
