//! A cluster's containers, as an engine lists them. Their labels say what they are.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rekind_plugin_api::message::{Container, ContainerDetails, ContainerSpec, Port, State};
use serde::Serialize;

use super::{API_PORT, PortForward, labels};
use crate::{Error, ErrorKind, Result};

/// A container that kind would list as a node: a control plane, a worker or the load balancer.
#[derive(Debug, Clone)]
pub struct NodeContainer(pub(crate) Container);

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

impl NodeContainer {
    /// The container's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its role.
    pub fn role(&self) -> NodeRole {
        match self.label(labels::ROLE) {
            Some(labels::CONTROL_PLANE) => NodeRole::ControlPlane,
            Some(labels::WORKER) => NodeRole::Worker,
            Some(labels::LOAD_BALANCER) => NodeRole::LoadBalancer,
            _ => NodeRole::Other,
        }
    }

    /// Whether it was running when it was listed.
    pub fn is_running(&self) -> bool {
        self.0.state == State::Running
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.0.state == State::Paused
    }

    pub(crate) fn is_volatile(&self) -> bool {
        self.0.volatile.is_some()
    }

    /// Fails if it would not come back as it is.
    pub(crate) fn check_can_stop(&self) -> Result<()> {
        let Some(remedy) = &self.0.volatile else { return Ok(()) };
        let message = format!("{} would lose its files if it stopped", self.name());
        Err(Error::of(ErrorKind::WouldLoseData, message)
            .with_hint(format!("for nodes that can stop, {remedy} and make the cluster anew")))
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.role() == NodeRole::ControlPlane
    }

    pub(crate) fn runs_kubelet(&self) -> bool {
        matches!(self.role(), NodeRole::ControlPlane | NodeRole::Worker)
    }

    /// Whether rekind made it, and not kind or the user.
    pub(crate) fn is_ours(&self) -> bool {
        self.label(labels::CREATION).is_some()
    }

    /// Whether that is its container's name, or its name in Kubernetes.
    pub(crate) fn is_known_as(&self, name: &str) -> bool {
        self.name() == name || self.label(labels::NODE_NAME) == Some(name)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.0.labels.get(key).map(String::as_str)
    }

    /// Empty unless they are fixed.
    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        labels::addresses(&self.0.labels)
    }

    /// An entry of `extraPortMappings` can lead to the API too, at an address that its certificate lacks.
    pub(crate) fn api_among(&self, ports: &[PublishedPort]) -> Option<SocketAddr> {
        let meant: Option<SocketAddr> = self.label(labels::API).and_then(|it| it.parse().ok());
        let to_api =
            ports.iter().filter(|it| it.container_port == API_PORT && it.protocol == "tcp");
        let address = |it: &PublishedPort| it.listen_address.unwrap_or(Ipv4Addr::LOCALHOST.into());
        to_api.map(|port| SocketAddr::new(address(port), port.host_port)).min_by_key(|api| {
            let is_default =
                [Ipv4Addr::LOCALHOST.into(), IpAddr::from(Ipv6Addr::LOCALHOST)].contains(&api.ip());
            let differs = meant.map(|meant| (meant.port() != api.port(), meant.ip() != api.ip()));
            (differs, !is_default)
        })
    }
}

/// A container that serves a cluster and is none of its nodes: a proxy, or its registry.
///
/// It lacks kind's labels, so that `get nodes` and `load` do not take it for a node.
#[derive(Debug, Clone)]
pub(crate) struct HelperContainer(pub Container);

impl HelperContainer {
    /// What all helpers have in common.
    pub(crate) fn spec(name: &str, cluster: &str, purpose: &str) -> ContainerSpec {
        let labels = [
            (labels::SERVES, cluster),
            (labels::PURPOSE, purpose),
            (labels::FORMAT, labels::CURRENT_FORMAT),
        ];
        ContainerSpec {
            name: name.into(),
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            restart: true,
            ..ContainerSpec::default()
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn label(&self, key: &str) -> &str {
        self.0.labels.get(key).map_or("", String::as_str)
    }

    pub(crate) fn purpose(&self) -> &str {
        self.label(labels::PURPOSE)
    }

    /// The first word of its purpose.
    pub(crate) fn kind(&self) -> &str {
        self.purpose().split('/').next().unwrap_or_default()
    }

    /// The ports that it forwards and their node, if that is its purpose.
    pub(crate) fn port_forward(&self) -> Option<(PortForward, &str)> {
        PortForward::from_purpose(self.purpose())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.state == State::Running
    }

    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        labels::addresses(&self.0.labels)
    }
}

/// A host port that leads to a node.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PublishedPort {
    /// The host's address. `None` is all of them.
    pub listen_address: Option<IpAddr>,
    /// The host's port.
    pub host_port: u16,
    /// `tcp`, `udp` or `sctp`.
    pub protocol: &'static str,
    /// The container that it leads to.
    pub node: String,
    /// The port there.
    pub container_port: u16,
    /// Whether it was added later, and so can be deleted.
    pub added: bool,
}

impl PublishedPort {
    pub(crate) fn of(node: &str, details: &ContainerDetails) -> Vec<Self> {
        let describe = |port: &Port| Self {
            listen_address: port.host_address,
            host_port: port.host_port,
            protocol: port.protocol.as_str(),
            node: node.into(),
            container_port: port.container_port,
            added: false,
        };
        details.ports.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_mapping_to_the_api_is_not_taken_for_its_own() {
        let port = |address, port| json!({ "host_address": address, "host_port": port, "container_port": 6443 });
        let ports =
            json!({ "ports": [port("127.0.0.9", 1), port("127.0.0.1", 2), port("127.0.0.1", 3)] });
        let ports =
            PublishedPort::of("a", &serde_json::from_value::<ContainerDetails>(ports).unwrap());
        for (label, expected) in [("127.0.0.1:3", 3), ("127.0.0.9:0", 1), ("", 2)] {
            let labels = [(labels::API.into(), label.into())].into();
            let node = NodeContainer(Container { labels, ..Container::default() });
            assert_eq!(node.api_among(&ports).unwrap().port(), expected, "{label}");
        }
    }
}
