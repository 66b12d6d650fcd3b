//! Clusters that exist. The engine is the database: they are found by their containers' labels.

mod access;
mod journal;
pub(crate) mod labels;
mod power;

use std::collections::BTreeMap;

use futures_util::future::join_all;
use rekind_plugin_api::message::{Container, State};

pub(crate) use self::access::{ADMIN_CONF, announce_api, published_api};
pub(crate) use self::journal::Journal;
use crate::{Engine, Error, Result};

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
    /// The run of `create cluster` that made it. kind's containers have none.
    creation: Option<String>,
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

    pub(crate) async fn remove_nodes(&self, names: &[String]) -> Result<()> {
        let removed = join_all(names.iter().map(|name| self.remove(name))).await;
        Error::gather(removed.into_iter().filter_map(Result::err).collect())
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
        let (mut journal, nodes) = self.take_turn().await?;
        journal.recover(&self.engine).await?;
        if let Some(creation) = nodes.iter().find_map(|node| node.creation.as_deref()) {
            journal.begin(&self.engine, creation);
        }
        let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
        self.engine.remove_nodes(&names).await?;
        journal.end();
        Ok(())
    }

    /// Waits for other commands that are changing it. Returns its lock, and its nodes as they then are.
    async fn take_turn(&self) -> Result<(Journal, Vec<Node>)> {
        let journal = Journal::open(&self.name, self.engine.reporter()).await?;
        if !journal.waited {
            return Ok((journal, self.nodes.clone()));
        }
        let now = self.engine.cluster(&self.name).await?;
        Ok((journal, now.map(|cluster| cluster.nodes).unwrap_or_default()))
    }

    /// The container that publishes the API.
    pub(crate) fn endpoint(&self) -> Option<&Node> {
        let first = |role| self.nodes_with(role).next();
        first(NodeRole::LoadBalancer).or_else(|| first(NodeRole::ControlPlane))
    }

    /// Its control planes and workers.
    pub(crate) fn kubernetes_nodes(&self) -> impl Iterator<Item = &Node> {
        let runs_kubelet =
            |node: &&Node| matches!(node.role, NodeRole::ControlPlane | NodeRole::Worker);
        self.nodes.iter().filter(runs_kubelet)
    }

    pub(crate) fn nodes_with(&self, role: NodeRole) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.role == role)
    }
}

impl Node {
    fn is_ours(&self) -> bool {
        self.creation.is_some()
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
        let creation = container.labels.get(labels::CREATION).cloned();
        Self { name: container.name, role, running, creation }
    }
}
