//! Clusters that exist. The engine is the database: they are found by their containers' labels.
//!
//! A [`Cluster`] is a handle. [`observe`] finds out all about one, and [`compare`] what is amiss.

pub(crate) mod access;
pub(crate) mod compare;
mod failures;
mod forwards;
pub(crate) mod observe;
mod pending;
pub mod search;
pub(crate) mod secrets;
mod summary;

pub use self::access::kubeconfig;
pub(crate) use self::failures::Failures;
pub(crate) use self::forwards::Forwards;
pub(crate) use self::pending::PendingUpdate;
pub use self::summary::{ClusterSummary, NodeSummary, ports, summary};
use std::collections::BTreeMap;

use rekind_plugin_api::message::capability;

use crate::engine::Engine;
use crate::host::snapshots::parked;
use crate::host::{Consent, Daemon, Grant, Journal, Note};
use crate::kubernetes::ApiClient;
use crate::model::paths::RECORD;
use crate::model::stored::Record;
use crate::model::{Config, HelperContainer, NodeContainer, NodeRole, addresses, labels};
use crate::node::NodeShell;
use crate::{Error, ErrorKind, Reporter, Result, config};

/// A cluster that rekind or kind made.
#[derive(Clone)]
pub struct Cluster {
    name: String,
    engine: Engine,
    nodes: Vec<NodeContainer>,
}

impl Cluster {
    /// An engine's clusters, sorted by name.
    pub async fn list(engine: &Engine) -> Result<Vec<Self>> {
        let mut clusters = BTreeMap::<String, Vec<NodeContainer>>::new();
        for container in engine.containers(labels::CLUSTER, None).await? {
            if let Some(cluster) = container.labels.get(labels::CLUSTER) {
                clusters.entry(cluster.clone()).or_default().push(NodeContainer(container));
            }
        }
        Ok(clusters
            .into_iter()
            .map(|(name, nodes)| Self { name, engine: engine.clone(), nodes })
            .collect())
    }

    /// The cluster of that name, if the engine has one.
    pub async fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        // Its only node may be between two containers.
        let is_parked =
            || parked::of(name).ok().flatten().is_some_and(|it| it.provider() == engine.name());
        let was_parked = is_parked();
        let cluster = Self::named(engine, name).await?;
        Ok((!cluster.nodes.is_empty() || was_parked || is_parked()).then_some(cluster))
    }

    /// As it is now, or `None` if something other than rekind has deleted it.
    pub(crate) async fn look_again(&self) -> Result<Option<Self>> {
        let found = Self::find(&self.engine, &self.name).await?;
        if found.is_none() {
            self.confirm_gone(self.nodes.iter().map(NodeContainer::name)).await?;
        }
        Ok(found)
    }

    /// With the containers that the engine has for that name, which may be none.
    pub(crate) async fn named(engine: &Engine, name: &str) -> Result<Self> {
        let nodes =
            engine.containers(labels::CLUSTER, Some(name)).await?.into_iter().map(NodeContainer);
        Ok(Self { name: name.into(), engine: engine.clone(), nodes: nodes.collect() })
    }

    /// With the containers that it has now.
    pub(crate) async fn refreshed(&self) -> Result<Self> {
        Self::named(&self.engine, &self.name).await
    }

    /// Fails if the engine has one of these containers, which a listing has left out. A listing races
    /// with other changes, so nothing is destroyed on its word alone.
    pub(crate) async fn confirm_gone(&self, containers: impl Iterator<Item = &str>) -> Result<()> {
        for container in containers {
            let details = self.engine.inspect_if_present(container).await?;
            if details.is_some() {
                let message = format!(
                    "the engine has {container}, but does not list it in cluster {:?}",
                    self.name
                );
                return Err(Error::of(ErrorKind::Unavailable, message).with_hint(
                    "run this command again; if that container is your own, rename it",
                ));
            }
        }
        Ok(())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The engine that holds it.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Its containers, sorted by name. The load balancer is one of them.
    pub fn nodes(&self) -> &[NodeContainer] {
        &self.nodes
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        self.engine.reporter()
    }

    /// Its proxies and its registry, sorted by purpose. They may be left when the nodes are gone.
    pub(crate) async fn helpers(&self) -> Result<Vec<HelperContainer>> {
        let listed = self.engine.containers(labels::SERVES, Some(&self.name)).await?;
        let mut helpers = Vec::from_iter(listed.into_iter().map(HelperContainer));
        helpers.sort_by(|a, b| a.purpose().cmp(b.purpose()));
        Ok(helpers)
    }

    /// Waits for other commands that are changing it. Returns its lock, and itself as it then is.
    pub(crate) async fn lock(&self) -> Result<(Journal, Self)> {
        let journal = Journal::open(&self.name, self.reporter()).await?;
        let now = if journal.waited { self.refreshed().await? } else { self.clone() };
        Ok((journal, now))
    }

    pub(crate) fn shell<'a>(&'a self, node: &'a str) -> NodeShell<'a> {
        NodeShell::new(&self.engine, node)
    }

    /// A client of the API server of a control plane that runs.
    pub(crate) async fn api(&self) -> Result<ApiClient> {
        let node = self.running_control_plane()?.name();
        ApiClient::of(&self.engine, node, &self.shell(node).status().await?)
    }

    /// A label that is the same on all of its containers that have it.
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.nodes.iter().find_map(|node| node.label(key))
    }

    /// The config that a control plane has, with one command. One that kind made has none.
    pub(crate) async fn recorded(&self) -> Result<Option<Config>> {
        let read = self.engine.command(self.running_control_plane()?.name(), ["cat", RECORD]);
        let record = Record::parse(&String::from_utf8_lossy(&read.finish().await?.output));
        Ok(record.and_then(config::from_record).ok())
    }

    pub(crate) fn has_engine_images(&self) -> bool {
        Consent::of(&self.name).engine_images
    }

    /// Those that should run for as long as it does.
    pub(crate) fn daemons(&self, config: Option<&Config>) -> Vec<Daemon> {
        let name = self.name();
        let cloud =
            config.is_some_and(Config::has_cloud_provider).then(|| Daemon::cloud_provider(name));
        let images = self.has_engine_images().then(|| Daemon::engine_images(name));
        let services = Grant::all(name).into_iter().map(|grant| grant.daemon(name));
        let forwarder = self.engine.can(capability::FORWARD).then(|| Daemon::forwarder(name));
        cloud.into_iter().chain(images).chain(services).chain(forwarder).collect()
    }

    /// Unless it runs.
    pub(crate) async fn start_daemon(&self, daemon: &Daemon) -> Result<()> {
        let title = &daemon.title;
        let log = daemon.start(self.engine.name()).await.map_err(|error| {
            let error = error.context(format!("the cluster is running, but its {title} is not"));
            error.with_hint(self.start_hint())
        })?;
        if let Some(log) = log {
            self.reporter().note(format!("Started the {title}, whose log is {}", log.display()));
        }
        Ok(())
    }

    pub(crate) async fn network(&self) -> Result<String> {
        if let Some(network) = self.label(labels::NETWORK) {
            return Ok(network.into());
        }
        let node = &self.running_control_plane()?.name();
        let networks = self.engine.inspect(node).await?.networks.into_iter();
        // The user may have attached it to others.
        let own = networks
            .map(|place| place.network)
            .min_by_key(|name| name != addresses::DEFAULT_NETWORK);
        own.ok_or_else(|| self.stopped(node))
    }

    /// If it can, one that is not cut off from its peers.
    pub(crate) fn running_control_plane(&self) -> Result<&NodeContainer> {
        let running = self.nodes_with(NodeRole::ControlPlane).filter(|node| node.is_running());
        let failures = Failures::of(&self.name);
        running.min_by_key(|node| failures.cut_from(self, node).count()).ok_or_else(|| {
            Error::of(
                ErrorKind::NotRunning,
                format!("no control plane of cluster {:?} is running", self.name),
            )
            .with_hint(self.start_hint())
        })
    }

    /// A control plane or a worker, by its name with or without the cluster's, or by its Node's.
    pub(crate) fn node(&self, name: &str) -> Result<&NodeContainer> {
        let full = format!("{}-{name}", self.name);
        let by_container =
            self.kubernetes_nodes().find(|it| it.name() == name || it.name() == full);
        by_container.or_else(|| self.kubernetes_nodes().find(|it| it.is_known_as(name))).ok_or_else(
            || {
                let names: Vec<_> = self.kubernetes_nodes().map(NodeContainer::name).collect();
                Error::of(
                    ErrorKind::NotFound,
                    format!("cluster {:?} has no node {name:?}", self.name),
                )
                .with_hint(format!("name one of {}", names.join(", ")))
            },
        )
    }

    pub(crate) fn stopped(&self, node: &str) -> Error {
        Error::of(ErrorKind::NotRunning, format!("{node} is not running"))
            .with_hint(self.start_hint())
    }

    pub(crate) fn start_hint(&self) -> String {
        format!("run `rekind start cluster --name {}`", self.name)
    }

    /// The container that publishes the API.
    pub(crate) fn endpoint(&self) -> Option<&NodeContainer> {
        let first = |role| self.nodes_with(role).next();
        first(NodeRole::LoadBalancer).or_else(|| first(NodeRole::ControlPlane))
    }

    /// Its control planes and workers.
    pub(crate) fn kubernetes_nodes(&self) -> impl Iterator<Item = &NodeContainer> {
        self.nodes.iter().filter(|node| node.runs_kubelet())
    }

    pub(crate) fn nodes_with(&self, role: NodeRole) -> impl Iterator<Item = &NodeContainer> {
        self.nodes.iter().filter(move |node| node.role() == role)
    }
}

/// Removes the proxies and the registry of a cluster, which may itself be gone.
pub(crate) async fn remove_helpers(engine: &Engine, cluster: &str) -> Result<()> {
    engine.remove_all(&engine.names_with(labels::SERVES, cluster).await?).await
}
