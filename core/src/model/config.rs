//! A configuration that has been read, defaulted and validated.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use rekind_plugin_api::message::{Mount, Protocol};

use super::PortForward;

/// The image of a node for which none is named.
pub const DEFAULT_IMAGE: &str =
    "kindest/node:v1.37.0@sha256:a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5";

/// The port of the API, on the nodes' network.
pub(crate) const API_PORT: u16 = 6443;

/// A valid cluster configuration, with every default filled in.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub(crate) name: String,
    /// In the file's order. At least one is a control plane.
    pub(crate) nodes: Vec<NodeConfig>,
    pub(crate) networking: Networking,
    pub(crate) feature_gates: BTreeMap<String, bool>,
    pub(crate) runtime_config: BTreeMap<String, String>,
    pub(crate) kubeadm_patches: KubeadmPatches,
    pub(crate) containerd_patches: ContainerdPatches,
    pub(crate) settings: Settings,
    /// It grows with each change of a cluster. Where its nodes' records differ, the highest counts.
    pub(crate) revision: u64,
    /// The clusters that it routes to, if they name it too.
    pub(crate) connections: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NodeConfig {
    /// The container's name, which is the host name and the Node's name too.
    pub name: String,
    pub role: Role,
    /// That of its container.
    pub image: String,
    /// The image whose Kubernetes it has been given since.
    pub upgraded_to: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// With sources made absolute.
    pub mounts: Vec<Mount>,
    pub ports: Vec<PortMapping>,
    pub kubeadm_patches: KubeadmPatches,
    pub resources: Resources,
}

/// What the engine gives a node.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Resources {
    pub cpu_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// Paths and CDI names.
    pub devices: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    ControlPlane,
    Worker,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PortMapping {
    /// The wildcard of the cluster's family, where the file gave none.
    pub listen_address: IpAddr,
    pub host_port: HostPort,
    pub container_port: u16,
    pub protocol: Protocol,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostPort {
    /// `0`: rekind finds a free one, which then stays.
    Free,
    /// `-1`: the engine chooses, perhaps anew at each start.
    Engine,
    Fixed(u16),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Networking {
    pub family: IpFamily,
    pub api_address: IpAddr,
    pub api_port: HostPort,
    /// One for each of the cluster's families, in the file's order.
    pub pod_subnets: Vec<IpNet>,
    pub service_subnets: Vec<IpNet>,
    pub proxy_mode: ProxyMode,
    pub default_cni: bool,
    /// None keeps the engine's search list.
    pub dns_search: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IpFamily {
    Ipv4,
    Ipv6,
    Dual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProxyMode {
    Iptables,
    Ipvs,
    Nftables,
    None,
}

/// Patches as the user wrote them. Their syntax has been checked.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct KubeadmPatches {
    pub merge: Vec<String>,
    pub json: Vec<TargetedPatch>,
}

/// A JSON 6902 patch, and the document that it is for.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TargetedPatch {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub patch: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ContainerdPatches {
    pub merge: Vec<String>,
    pub json: Vec<String>,
    /// A URL to ask for every registry's images, before any mirror of the patches.
    pub first_mirror: Option<String>,
}

/// What kind's schema has no field for, from rekind's own document in the same file.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Settings {
    /// Use kubeadm's v1beta4 from Kubernetes 1.31, and not only from 1.36.
    pub prefer_v1beta4: bool,
    /// Replaces Envoy's image.
    pub load_balancer_image: Option<String>,
    /// Whether rootless nodes take pods with `hostUsers: false`.
    pub user_namespaces: bool,
    pub cloud_provider: bool,
    /// Whether each node unpacks its images for itself.
    pub has_no_layer_store: bool,
    /// What a node gets that asks for nothing else.
    pub resources: Resources,
    pub subnet: Option<Ipv4Net>,
    /// Whether pods and Services are to get subnets that no other cluster has.
    pub free_subnets: bool,
    pub registry_port: Option<u16>,
    /// Whether that is only the default, and any other will do.
    pub registry_may_move: bool,
    /// Hosts, with `http://` in front of those that have no TLS.
    pub registry_caches: Vec<String>,
    pub registry_image: Option<String>,
    /// Hosts, which a path may follow.
    pub registry_logins: Vec<String>,
    /// One certificate each, in PEM.
    pub ca_certificates: Vec<String>,
    /// A cluster that has had several control planes keeps its load balancer.
    pub keeps_load_balancer: bool,
    pub ports: Vec<PortForward>,
    pub from_snapshot: Option<String>,
    pub manifests: Vec<Manifests>,
    pub engine_images: bool,
    pub metrics: bool,
    /// The host ports of Ingresses: that for HTTP, and then that for HTTPS.
    pub ingress_ports: Vec<u16>,
    /// What every node has among its mounts.
    pub mounts: Vec<Mount>,
}

/// The objects of a file or a directory, in the order in which they are applied.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Manifests {
    pub path: String,
    pub objects: Vec<Manifest>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Manifest {
    /// Its file and line.
    pub origin: String,
    pub object: serde_json::Value,
}

impl Config {
    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The snapshot to restore, in place of all else that it says.
    pub fn snapshot(&self) -> Option<&str> {
        self.settings.from_snapshot.as_deref()
    }

    /// The port on loopback of the cluster's registry, if it has one.
    pub(crate) fn registry_port(&self) -> Option<u16> {
        self.settings.registry_port
    }

    /// Whether anything is to be applied once the cluster runs.
    pub fn has_manifests(&self) -> bool {
        !self.settings.manifests.is_empty()
    }

    /// Whether metrics-server is installed, and can start without more of the user's doing.
    pub fn expects_metrics(&self) -> bool {
        let has_network = self.networking.default_cni || self.has_manifests();
        self.settings.metrics && self.snapshot().is_none() && has_network
    }

    /// The registries whose logins its nodes get.
    pub fn registry_logins(&self) -> &[String] {
        &self.settings.registry_logins
    }

    /// Whether a cloud provider should run for as long as the cluster does.
    pub fn has_cloud_provider(&self) -> bool {
        self.settings.cloud_provider
    }

    pub(crate) fn node(&self, name: &str) -> Option<&NodeConfig> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// For making some of a cluster's containers. The API's port is left to the one that has it.
    pub(crate) fn with_only(&self, nodes: Vec<NodeConfig>) -> Self {
        let mut config = Self { nodes, ..self.clone() };
        config.networking.api_port = HostPort::Free;
        config
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = &NodeConfig> {
        self.nodes.iter().filter(|node| node.role == Role::ControlPlane)
    }

    /// The load balancer's container, which exists with two or more control planes.
    pub(crate) fn load_balancer_name(&self) -> Option<String> {
        let has_one = self.control_planes().count() > 1 || self.settings.keeps_load_balancer;
        has_one.then(|| self.eventual_load_balancer())
    }

    /// The name that its load balancer has, or would have.
    pub(crate) fn eventual_load_balancer(&self) -> String {
        format!("{}-external-load-balancer", self.name)
    }

    /// The container at which the nodes reach the API.
    pub(crate) fn endpoint_name(&self) -> String {
        self.load_balancer_name().unwrap_or_else(|| self.first_control_plane_name())
    }

    /// The container that the cluster was begun on.
    pub(crate) fn first_control_plane_name(&self) -> String {
        format!("{}-control-plane", self.name)
    }

    pub(crate) fn has_workers(&self) -> bool {
        self.nodes.iter().any(|node| node.role == Role::Worker)
    }
}

impl NodeConfig {
    pub(crate) fn plain(name: String, role: Role, image: &str) -> Self {
        Self {
            name,
            role,
            image: image.into(),
            upgraded_to: None,
            labels: BTreeMap::new(),
            mounts: Vec::new(),
            ports: Vec::new(),
            kubeadm_patches: Default::default(),
            resources: Resources::default(),
        }
    }

    /// The image whose Kubernetes it runs.
    pub(crate) fn release(&self) -> &str {
        self.upgraded_to.as_deref().unwrap_or(&self.image)
    }
}

impl PortMapping {
    pub(crate) fn has_host_port_of(&self, other: &Self) -> bool {
        (self.host_port, self.protocol) == (other.host_port, other.protocol)
    }
}

impl Networking {
    /// Those of the pods, and then those of the Services.
    pub(crate) fn subnets(&self) -> impl Iterator<Item = &IpNet> {
        self.pod_subnets.iter().chain(&self.service_subnets)
    }
}

impl Resources {
    /// The cgroup controllers that its limits need.
    pub(crate) fn controllers(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.cpu_millis.map(|_| "cpu").into_iter().chain(self.memory_bytes.map(|_| "memory"))
    }

    /// These, with `general` for what they leave open.
    pub(crate) fn over(self, general: &Self) -> Self {
        Self {
            cpu_millis: self.cpu_millis.or(general.cpu_millis),
            memory_bytes: self.memory_bytes.or(general.memory_bytes),
            devices: [&general.devices[..], &self.devices].concat(),
        }
    }
}
