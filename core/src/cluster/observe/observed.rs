//! What has been observed of a cluster, and what follows from it.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use rekind_plugin_api::message::ContainerDetails;

use crate::cluster::{Cluster, Failures};
use crate::host::{Consent, Note, Snapshot};
use crate::kubernetes::ApiClient;
use crate::kubernetes::etcd::EtcdMember;
use crate::kubernetes::local_data::{LocalData, Workloads};
use crate::kubernetes::objects::NodeExt;
use crate::model::paths::{HOSTS, KUBEADM_CONF, KUBELET_CONF, LEAVING, RECORD, SUBNETS};
use crate::model::{
    Config, DEFAULT_IMAGE, HelperContainer, IpFamily, NodeConfig, NodeContainer, NodeStatus, Role,
    addresses,
};
use crate::plan::peers::{self, Peer, Peers};
use crate::plan::{Forecast, mounts, of_family};
use crate::{Error, ErrorKind, Result};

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

impl ObservedNode {
    pub(crate) fn name(&self) -> &str {
        self.container.name()
    }

    pub(crate) fn status(&self) -> Option<&NodeStatus> {
        self.inside.as_ref()?.as_ref().ok()
    }

    /// How the API's load balancer names it.
    pub(crate) fn backend(&self, family: IpFamily) -> String {
        of_family(family, &self.container.addresses())
            .first()
            .map_or(self.name().into(), IpAddr::to_string)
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
