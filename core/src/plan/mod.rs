//! What a cluster is made of, as pure functions of the config and of facts.
//!
//! There are two stages. [`containers`] needs facts about the engine. [`Plan`], which is all that
//! goes inside the containers, needs what the nodes report once they have booted.

pub(crate) mod boot;
pub(crate) mod changes;
pub(crate) mod connections;
pub(crate) mod containerd;
pub(crate) mod containers;
pub(crate) mod envoy;
mod forecast;
mod host;
pub(crate) mod http_proxy;
pub(crate) mod kubeadm;
pub(crate) mod kubelet_flags;
pub(crate) mod layers;
pub(crate) mod load_balancer;
mod manifests;
pub(crate) mod mounts;
mod node;
pub(crate) mod partition;
pub(crate) mod peers;
mod pod_network;
mod registration;
pub(crate) mod registry;
pub(crate) mod release;
pub(crate) mod relocation;
mod single_control_plane;
mod tuning;

pub(crate) use self::forecast::Forecast;
pub(crate) use self::host::Host;
pub(crate) use self::node::{BringUpEnv, NodePlan, api_redirection, pki_directory};
pub(crate) use self::registration::{NO_LOAD_BALANCERS, is_control_plane_taint, kubernetes_name};
pub(crate) use self::single_control_plane::SingleControlPlaneFlags;
use std::net::IpAddr;

use serde_json::Value;

use self::kubeadm::{Documents, NodeFacts};
use crate::model::{Config, IpFamily, NodeConfig, NodeFile, Role, Survey};
use crate::{Error, Result};

/// What control planes have in common, below the directory of certificates.
pub(crate) const SHARED_KEYS: [&str; 8] = [
    "ca.crt",
    "ca.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
    "sa.pub",
    "sa.key",
];
/// The kubelet's own certificate, and its key.
pub(crate) const SERVING_CERTIFICATE: [&str; 2] =
    ["/var/lib/kubelet/pki/kubelet.crt", "/var/lib/kubelet/pki/kubelet.key"];
/// How the files start that hold the user's CA certificates.
pub(crate) const CA_CERTIFICATES: &str = "/usr/local/share/ca-certificates/rekind";
pub(crate) const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// What is known once the containers run.
pub(crate) struct Facts<'a> {
    pub provider: &'a str,
    /// One for each of the config's nodes, in order.
    pub surveys: &'a [Survey],
    pub load_balancer_addresses: &'a [IpAddr],
    /// Whether the containers keep their addresses.
    pub fixed_addresses: bool,
    /// Replaces the bootstrap token that all of kind's clusters share.
    pub token: &'a str,
}

/// All that goes into a cluster's containers.
pub(crate) struct Plan {
    /// The control plane that makes the keys, and whose patches configure the cluster.
    pub first: NodePlan,
    pub others: Vec<NodePlan>,
    /// Where the first control plane keeps its certificates.
    pub pki_directory: String,
    /// The phases of `kubeadm init` that need the API.
    pub late_phases: Vec<String>,
    pub cni_objects: Vec<Value>,
    pub storage_objects: Vec<Value>,
    pub load_balancer_files: Vec<NodeFile>,
}

/// A node that has booted, and so can be planned.
struct BootedNode<'a> {
    config: &'a NodeConfig,
    survey: &'a Survey,
    /// Those of its addresses that are of the cluster's families.
    addresses: Vec<IpAddr>,
    documents: Documents,
}

impl Plan {
    pub(crate) fn new(config: &Config, facts: &Facts) -> Result<Self> {
        let mut members = Vec::new();
        for (node, survey) in config.nodes.iter().zip(facts.surveys) {
            members.push(BootedNode::new(config, node, survey, facts)?);
        }
        let first = members.iter().position(BootedNode::is_control_plane);
        let first = members.remove(first.ok_or_else(|| Error::new("there is no control plane"))?);
        // The first control plane's patches configure the cluster, whatever the others' say.
        for member in &mut members {
            let cluster_wide =
                documents(config, first.config, member.survey, facts.provider, facts.token)?;
            member.documents.cluster = cluster_wide.cluster;
            member.documents.kubelet = cluster_wide.kubelet;
        }
        members.insert(0, first);

        let network = pod_network::PodNetwork::new(config, &members, facts)?;
        let plan = |index| NodePlan::new(config, &members, index, &network);
        let BootedNode { documents, survey, .. } = &members[0];
        let plan = Self {
            first: plan(0)?,
            others: (1..members.len()).map(plan).collect::<Result<_>>()?,
            pki_directory: pki_directory(&documents.cluster).into(),
            late_phases: node::late_phases(documents),
            cni_objects: manifests::cni(config, survey)?,
            storage_objects: manifests::storage(survey)?,
            load_balancer_files: load_balancer::files(config, &members, facts.fixed_addresses),
        };
        plan.check_names().map(|()| plan)
    }

    /// A patch of the whole cluster gives every node that joins the same name.
    fn check_names(&self) -> Result<()> {
        let mut containers = std::collections::BTreeMap::new();
        for NodePlan { name, container, .. } in self.nodes() {
            if let Some(other) = containers.insert(name, container) {
                return Err(name_taken(name, container, other));
            }
        }
        Ok(())
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &NodePlan> {
        std::iter::once(&self.first).chain(&self.others)
    }

    pub(crate) fn nodes_mut(&mut self) -> impl Iterator<Item = &mut NodePlan> {
        std::iter::once(&mut self.first).chain(&mut self.others)
    }

    pub(crate) fn others_with(&self, role: Role) -> impl Iterator<Item = &NodePlan> {
        self.others.iter().filter(move |node| node.role == role)
    }

    pub(crate) fn runs_phase(&self, phase: &str) -> bool {
        self.late_phases.iter().any(|late| late == phase)
    }
}

impl<'a> BootedNode<'a> {
    fn new(
        config: &Config,
        node: &'a NodeConfig,
        survey: &'a Survey,
        facts: &Facts,
    ) -> Result<Self> {
        Ok(Self {
            config: node,
            survey,
            addresses: of_family(config.networking.family, &survey.addresses),
            documents: documents(config, node, survey, facts.provider, facts.token)?,
        })
    }

    fn is_control_plane(&self) -> bool {
        self.config.role == Role::ControlPlane
    }
}

/// A patch of the whole cluster would give a new node the name of one that has joined.
pub(crate) fn check_new_name(config: &Config, node: &NodeConfig) -> Result<()> {
    let nodes = [&config.nodes[..], std::slice::from_ref(node)].concat();
    let name = Forecast::of(&Config { nodes, ..config.clone() }, node).name;
    match config.nodes.iter().find(|other| Forecast::of(config, other).name == name) {
        Some(other) => Err(name_taken(&name, &node.name, &other.name)),
        None => Ok(()),
    }
}

fn name_taken(name: &str, container: &str, other: &str) -> Error {
    Error::new(format!("a patch names {container} {name:?}, which is the name of {other}"))
        .with_hint("put a patch that names a node under that node's own kubeadmConfigPatches")
}

/// kubeadm's documents with the patches of `node`, for the machine that `survey` describes.
pub(crate) fn documents(
    config: &Config,
    node: &NodeConfig,
    survey: &Survey,
    provider: &str,
    token: &str,
) -> Result<Documents> {
    let node_facts = NodeFacts {
        version: &survey.version,
        addresses: &survey.addresses,
        provider,
        rootless: survey.user_namespace,
    };
    let mut documents = kubeadm::documents(config, node, &node_facts)?;
    tuning::adapt(&mut documents, survey);
    tuning::trust_loaded_images(&mut documents, survey);
    tuning::reserve(&mut documents, &node.resources, survey);
    tuning::tune(&mut documents, config, token);
    Ok(documents)
}

pub(crate) fn of_family(family: IpFamily, addresses: &[IpAddr]) -> Vec<IpAddr> {
    let wanted = |address: &IpAddr| match family {
        IpFamily::Ipv4 => address.is_ipv4(),
        IpFamily::Ipv6 => address.is_ipv6(),
        IpFamily::Dual => true,
    };
    addresses.iter().copied().filter(wanted).collect()
}

#[cfg(test)]
mod tests;
