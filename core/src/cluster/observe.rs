//! All that there is to know of a cluster: what was asked for, its containers, the Nodes, and
//! etcd's members. Any of them can disagree with any other.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{select_ok, try_join_all};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use rekind_plugin_api::message::{Container, ContainerDetails, State};
use tokio::time::timeout;
use tracing::instrument;

use super::{Cluster, Failures, PendingUpdate};
use crate::engine::Engine;
use crate::host::snapshots::parked;
use crate::host::{Consent, Note, Snapshot};
use crate::kubernetes::ApiClient;
use crate::kubernetes::etcd::{EtcdClient, EtcdMember};
use crate::kubernetes::local_data::{LocalData, Workloads};
use crate::kubernetes::objects::NodeExt;
use crate::model::paths::{HOSTS, KUBEADM_CONF, KUBELET_CONF, LEAVING, RECORD, SUBNETS};
use crate::model::stored::Record;
use crate::model::{
    Config, DEFAULT_IMAGE, HelperContainer, NodeConfig, NodeContainer, NodeRole, NodeStatus, Role,
    addresses,
};
use crate::plan::peers::{self, Peer, Peers};
use crate::plan::{Forecast, envoy, load_balancer, mounts};
use crate::{Error, ErrorKind, Result, config};

/// For one question to an API server whose process runs.
const API_LIMIT: Duration = Duration::from_secs(30);

/// How far a cluster is looked into. An API server that is starting is slow to say so.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Containers,
    Api,
}

pub(crate) struct Observed {
    pub cluster: Cluster,
    /// The control planes and the workers.
    pub nodes: Vec<ObservedNode>,
    /// With the text of its list of backends.
    pub load_balancer: Option<Observation<NodeContainer, String>>,
    /// Those that forward ports have the text of their list of backends.
    pub helpers: Vec<Observation<HelperContainer, String>>,
    /// What was asked for, with every node that any node's record lists.
    pub recorded: Result<Config>,
    /// Only for a cluster that can have several.
    pub etcd: Option<Vec<EtcdMember>>,
    pub api: Result<ObservedApi>,
    pub failures: Failures,
    /// What an update that has not ended is to make of it.
    pub wanted: Option<Config>,
    /// The files of a node whose container is being replaced.
    pub parked: Option<Snapshot>,
    /// The clusters that its record names as connected, unless they are gone or the API was not asked.
    pub neighbours: Vec<Observed>,
}

pub(crate) struct Observation<C, I> {
    pub container: C,
    pub details: ContainerDetails,
    /// What a command in it has said, if it runs.
    pub inside: Option<Result<I>>,
}

pub(crate) type ObservedNode = Observation<NodeContainer, NodeStatus>;

pub(crate) struct ObservedApi {
    pub client: ApiClient,
    pub nodes: Vec<Node>,
    /// Empty unless a node is gone, or is no member.
    pub workloads: Workloads,
}

/// What a node's container is to its cluster. Each change is one file that is written in that node,
/// so no interruption leaves it in doubt.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Membership {
    /// It has no record yet.
    Joining,
    Member,
    /// It has been drained.
    Leaving,
}

/// It fails only if the engine does. A part of the cluster that does not answer is an observation.
#[instrument(skip_all)]
pub(crate) async fn observe(cluster: &Cluster, depth: Depth) -> Result<Observed> {
    let observed = Box::pin(observe_alone(cluster, depth)).await?;
    let names =
        observed.recorded.iter().flat_map(|it| &it.connections).filter(|_| depth == Depth::Api);
    let neighbours = try_join_all(names.map(async |name| {
        Box::pin(observe_alone(&Cluster::named(cluster.engine(), name).await?, depth)).await
    }));
    let neighbours = neighbours.await?.into_iter().filter(|it| !it.nodes.is_empty()).collect();
    Ok(Observed { neighbours, ..observed })
}

async fn observe_alone(cluster: &Cluster, depth: Depth) -> Result<Observed> {
    let (cluster, helpers) = tokio::try_join!(cluster.refreshed(), cluster.helpers())?;
    let engine = cluster.engine();
    let read = async |container: &str, path: &str| {
        let output = engine.command(container, ["cat", path]).finish().await?.output;
        Ok(String::from_utf8_lossy(&output).into_owned())
    };
    let nodes = cluster.kubernetes_nodes().map(async |node| {
        look(engine, node, &node.0, Some(cluster.shell(node.name()).status())).await
    });
    let balancers = cluster.nodes_with(NodeRole::LoadBalancer).map(async |it| {
        look(engine, it, &it.0, it.is_ours().then(|| read(it.name(), load_balancer::BACKENDS)))
            .await
    });
    let clusters_file = envoy::path(envoy::CLUSTERS);
    let helpers = helpers.iter().map(async |it| {
        look(engine, it, &it.0, it.port_forward().map(|_| read(it.name(), &clusters_file))).await
    });
    let (nodes, balancers, helpers) =
        tokio::try_join!(try_join_all(nodes), try_join_all(balancers), try_join_all(helpers))?;

    let nodes: Vec<_> = nodes.into_iter().flatten().collect();
    let mut observed = Observed {
        recorded: merge_records(&cluster, &nodes),
        load_balancer: balancers.into_iter().flatten().next(),
        helpers: helpers.into_iter().flatten().collect(),
        etcd: None,
        api: Err(Error::new("the API server was not asked")),
        failures: Failures::of(cluster.name()),
        wanted: PendingUpdate::of(cluster.name()).wanted(),
        parked: parked::of(cluster.name())?.filter(|it| it.provider() == engine.name()),
        neighbours: Vec::new(),
        nodes,
        cluster: cluster.clone(),
    };
    let recorded =
        observed.recorded.iter().flat_map(|config| &config.nodes).map(|node| &*node.name);
    cluster.confirm_gone(recorded.filter(|name| observed.node(name).is_none())).await?;
    let (etcd, api) = tokio::join!(etcd_members(&observed), async {
        if depth == Depth::Api { Some(api_objects(&observed).await) } else { None }
    });
    observed.etcd = etcd;
    observed.api = api.unwrap_or(observed.api);
    Ok(observed)
}

/// `None` for a container that has gone since it was listed.
async fn look<C: Clone, I>(
    engine: &Engine,
    container: &C,
    listed: &Container,
    ask: Option<impl Future<Output = Result<I>>>,
) -> Result<Option<Observation<C, I>>> {
    let ask = async { Some(ask.filter(|_| listed.state == State::Running)?.await) };
    let (details, inside) = tokio::join!(engine.inspect_if_present(&listed.name), ask);
    Ok(details?.map(|details| Observation { container: container.clone(), details, inside }))
}

fn merge_records(cluster: &Cluster, nodes: &[ObservedNode]) -> Result<Config> {
    let texts = nodes.iter().filter_map(|node| node.status()?.get(RECORD));
    let (mut merged, mut fault): (Option<Config>, _) = (None, None);
    let mut records = Vec::from_iter(texts.map(Record::parse));
    records.sort_by_key(|it| Reverse(it.as_ref().map(|it| it.revision).ok()));
    for record in records {
        let is_known =
            |name: &str| merged.iter().flat_map(|it| &it.nodes).any(|it| it.name == name);
        if record.as_ref().is_ok_and(|it| it.node_names().all(is_known)) {
            continue;
        }
        match record.and_then(config::from_record) {
            Ok(mut config) => {
                config.nodes.retain(|node| !is_known(&node.name));
                match &mut merged {
                    Some(merged) => merged.nodes.append(&mut config.nodes),
                    None => merged = Some(config),
                }
            }
            Err(error) => fault = Some(error),
        }
    }
    merged.ok_or_else(|| {
        let unanswered =
            nodes.iter().find_map(|node| node.inside.as_ref()?.as_ref().err().cloned());
        fault.or(cluster.running_control_plane().err()).or(unanswered).unwrap_or_else(|| {
            let is_ours = nodes.iter().any(|node| node.container.is_ours());
            let cause = if is_ours { "it was never brought up" } else { "kind made it" };
            let message =
                format!("cluster {:?} has no record of its config: {cause}", cluster.name());
            Error::of(ErrorKind::Unsupported, message)
                .with_hint("make it anew with `rekind create cluster`")
        })
    })
}

/// Without the node's address its servers never answer, and that is not waited for.
fn connected_control_planes(observed: &Observed) -> impl Iterator<Item = (&str, &NodeStatus)> {
    let control_planes = observed.control_planes();
    control_planes.filter(|(_, it)| it.api_server().is_none_or(|api| it.has_address(api.ip())))
}

async fn etcd_members(observed: &Observed) -> Option<Vec<EtcdMember>> {
    let has_etcd = |(_, status): &(&str, &NodeStatus)| status.process_id("etcd").is_some();
    let (node, status) = connected_control_planes(observed)
        .find(has_etcd)
        .filter(|_| observed.wants_load_balancer())?;
    let client = EtcdClient::of(observed.cluster.engine(), node, status).await.ok()??;
    client.members().await.inspect_err(|error| tracing::debug!("{error}")).ok()
}

async fn api_objects(observed: &Observed) -> Result<ObservedApi> {
    let serving = connected_control_planes(observed)
        .filter(|(_, it)| it.process_id("kube-apiserver").is_some());
    let attempts = Vec::from_iter(serving.map(|(node, status)| {
        let attempt = async move {
            let client = ApiClient::of(observed.cluster.engine(), node, status)?;
            let is_ready = timeout(API_LIMIT, client.is_ready()).await.unwrap_or_default();
            is_ready
                .then_some(client)
                .ok_or_else(|| Error::new(format!("the API server on {node} is not ready")))
        };
        attempt.boxed_local()
    }));
    if attempts.is_empty() {
        return Err(Error::of(ErrorKind::NotRunning, "no API server is running"));
    }
    let (client, _) = select_ok(attempts).await?;
    let is_in_doubt =
        observed.missing().next().is_some() || observed.members().count() < observed.nodes.len();
    let workloads = async {
        if is_in_doubt { Workloads::list(&client).await } else { Ok(Workloads::default()) }
    };
    let (nodes, workloads) = tokio::try_join!(client.list(), workloads)?;
    Ok(ObservedApi { client, nodes, workloads })
}

impl ObservedNode {
    pub(crate) fn name(&self) -> &str {
        self.container.name()
    }

    pub(crate) fn status(&self) -> Option<&NodeStatus> {
        self.inside.as_ref()?.as_ref().ok()
    }

    /// Its fixed ones, or else those that it has now.
    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        Some(self.container.addresses())
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| addresses::held(&self.details))
    }
}

impl Observed {
    pub(crate) fn node(&self, name: &str) -> Option<&ObservedNode> {
        self.nodes.iter().find(|node| node.name() == name)
    }

    pub(crate) fn status_of(&self, name: &str) -> Result<&NodeStatus> {
        let inside = self.node(name).and_then(|node| node.inside.as_ref());
        inside.ok_or_else(|| self.cluster.stopped(name))?.as_ref().map_err(Error::clone)
    }

    pub(crate) fn api(&self) -> Result<&ObservedApi> {
        self.api.as_ref().map_err(Error::clone)
    }

    pub(crate) fn recorded_node(&self, name: &str) -> Option<&NodeConfig> {
        self.recorded.as_ref().ok()?.node(name)
    }

    /// Whether the cluster was meant to have a container. One that is no member may never have been started.
    pub(crate) fn is_recorded(&self, name: &str) -> bool {
        self.recorded.is_err() || self.recorded_node(name).is_some()
    }

    /// The nodes that were asked for, and have no container.
    pub(crate) fn missing(&self) -> impl Iterator<Item = &NodeConfig> {
        self.recorded
            .iter()
            .flat_map(|config| &config.nodes)
            .filter(|it| self.node(&it.name).is_none())
    }

    /// Whatever is in doubt is a member, since the others are removed.
    pub(crate) fn membership(&self, node: &ObservedNode) -> Membership {
        let can_tell = node.container.is_ours() && self.recorded.is_ok();
        let Some(status) = node.status().filter(|it| can_tell && it.hostname() == node.name())
        else {
            return Membership::Member;
        };
        if status.has(LEAVING) {
            return Membership::Leaving;
        }
        let is_recorded = self.recorded_node(node.name()).is_some();
        // Pods may have come to one that joined and was never told so. They are not given up.
        let is_in_use = || {
            let data = self.local_data(node.name());
            status.has(KUBELET_CONF)
                && (!data.volumes.is_empty() || !is_recorded && !data.pods.is_empty())
        };
        if is_recorded && status.has(RECORD) || is_in_use() {
            Membership::Member
        } else {
            Membership::Joining
        }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &ObservedNode> {
        self.nodes.iter().filter(|node| self.membership(node) == Membership::Member)
    }

    /// The members that answer, each with its status.
    pub(crate) fn running_members(&self) -> impl Iterator<Item = (&str, &NodeStatus)> {
        self.members().filter_map(|node| Some((node.name(), node.status()?)))
    }

    /// Those of the [`running_members`](Self::running_members) that are control planes.
    pub(crate) fn control_planes(&self) -> impl Iterator<Item = (&str, &NodeStatus)> {
        let control_planes = self.members().filter(|node| node.container.is_control_plane());
        control_planes.filter_map(|node| Some((node.name(), node.status()?)))
    }

    /// The Node of a container, which may be gone. A patch may have given it another name.
    pub(crate) fn registration(&self, container: &str) -> Option<&Node> {
        let nodes = &self.api.as_ref().ok()?.nodes;
        let named = |name: &str| nodes.iter().find(|node| node.name_any() == name);
        let own = self.node(container).and_then(|node| node.status()).map(NodeStatus::node_name);
        named(own.as_deref().unwrap_or(container))
            .or_else(|| {
                named(
                    &Forecast::of(self.recorded.as_ref().ok()?, self.recorded_node(container)?)
                        .name,
                )
            })
            .or_else(|| {
                nodes.iter().find(|it| it.container_in(self.cluster.name()) == Some(container))
            })
    }

    pub(crate) fn local_data(&self, container: &str) -> LocalData {
        self.api
            .as_ref()
            .map(|api| self.local_data_among(&api.workloads, container))
            .unwrap_or_default()
    }

    pub(crate) fn local_data_among(&self, workloads: &Workloads, container: &str) -> LocalData {
        let (Ok(api), Some(node)) = (&self.api, self.registration(container)) else {
            return LocalData::default();
        };
        let is_on_host = |path: &str| {
            self.recorded_node(container).is_some_and(|it| mounts::holding(it, path).is_some())
        };
        workloads.local_to(&node.name_any(), &api.nodes, is_on_host)
    }

    /// A cluster that has begun to use a load balancer keeps it.
    pub(crate) fn wants_load_balancer(&self) -> bool {
        let is_used = |config: &Config| {
            let name = config.eventual_load_balancer();
            let mut statuses = self.nodes.iter().filter_map(ObservedNode::status);
            statuses.any(|it| {
                it.text(HOSTS).contains(&name)
                    || it.text(KUBEADM_CONF).contains(&format!("{name}:"))
            })
        };
        self.load_balancer.is_some()
            || self
                .recorded
                .as_ref()
                .is_ok_and(|it| it.load_balancer_name().is_some() || is_used(it))
    }

    /// The config that the cluster should have from now on.
    ///
    /// A node whose container is gone is still wanted for as long as it has a Node.
    pub(crate) fn desired(&self) -> Result<Config> {
        let mut config = self.recorded.clone()?;
        config.nodes.retain(|node| match self.node(&node.name) {
            Some(node) => self.membership(node) != Membership::Leaving,
            None => self.api.is_err() || self.registration(&node.name).is_some(),
        });
        let adopted = self.members().filter(|it| it.container.is_ours() && it.status().is_some());
        for node in adopted.filter(|node| self.recorded_node(node.name()).is_none()) {
            let role =
                if node.container.is_control_plane() { Role::ControlPlane } else { Role::Worker };
            let image = node.details.image.as_deref().unwrap_or(DEFAULT_IMAGE);
            config.nodes.push(NodeConfig::plain(node.name().into(), role, image));
        }
        // A node that is made anew needs no upgrade.
        for node in config.nodes.iter_mut().filter(|it| self.node(&it.name).is_none()) {
            if let Some(image) = node.upgraded_to.take() {
                (node.image, config.revision) = (image, config.revision + 1);
            }
        }
        config.settings.keeps_load_balancer = self.wants_load_balancer();
        Ok(config)
    }

    /// The same, with the settings that no record has: what an update starts from.
    pub(crate) fn current(&self) -> Result<Config> {
        let (mut config, consent) = (self.desired()?, Consent::of(self.cluster.name()));
        let forwards = self.helpers.iter().filter_map(|it| it.container.port_forward());
        config.settings.ports = forwards.map(|(forward, _)| forward).collect();
        config.settings.registry_logins = consent.registry_logins;
        config.settings.engine_images &= consent.engine_images;
        Ok(config)
    }

    /// The members and the load balancer, as nodes must know them.
    pub(crate) fn peers<'a>(&'a self, config: &'a Config) -> Peers<'a> {
        let nodes = self.members().map(|node| Peer {
            name: node.name().into(),
            fixed_addresses: node.container.addresses(),
            addresses: node.addresses(),
            pod_subnets: self.registration(node.name()).map(Node::pod_subnets).unwrap_or_default(),
        });
        let balancer = self.load_balancer.iter().map(|it| Peer {
            name: it.container.name().into(),
            fixed_addresses: it.container.addresses(),
            addresses: Vec::new(),
            pod_subnets: Vec::new(),
        });
        Peers {
            config,
            peers: nodes.chain(balancer).collect(),
            api_servers: self
                .control_planes()
                .filter_map(|(_, status)| status.api_server())
                .collect(),
            subnets: self.running_members().find_map(|(_, status)| status.get(SUBNETS)),
        }
    }

    /// The addresses that the nodes know a container by, which may be gone.
    pub(crate) fn former_addresses(&self, container: &str) -> Vec<IpAddr> {
        let mut known =
            self.running_members().map(|(_, it)| peers::addresses_in(it.text(HOSTS), container));
        let registered = || self.registration(container).map(Node::internal_addresses);
        known.find(|it| !it.is_empty()).or_else(registered).unwrap_or_default()
    }

    pub(crate) fn fails_on_request(&self, container: &str) -> bool {
        self.node(container).is_some_and(|it| self.failures.affects(&self.cluster, &it.container))
    }

    /// One that is stopped or cut off would miss a change, or be missing from a snapshot.
    pub(crate) fn check_running(&self, is_needed: impl Fn(&str) -> bool) -> Result<()> {
        let (cluster, failures) = (&self.cluster, &self.failures);
        for node in cluster.nodes().iter().filter(|it| is_needed(it.name())) {
            let is_cut = || failures.cut_from(cluster, node).any(|it| is_needed(it.name()));
            if failures.of_node(cluster, node).is_some() && (!node.is_running() || is_cut()) {
                let state = if node.is_running() { "disconnected" } else { "stopped" };
                let message = format!("{} is {state} on request", node.name());
                return Err(Error::of(ErrorKind::NotRunning, message)
                    .with_hint(failures.remedy(cluster, node)));
            } else if !node.is_running() {
                return Err(cluster.stopped(node.name()));
            }
        }
        Ok(())
    }
}
