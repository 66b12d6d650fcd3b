//! How the user reaches a cluster's API.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rekind_plugin_api::message::Location;

use super::{Cluster, Journal, Node, NodeRole, labels};
use crate::api::{Api, Server};
use crate::json::Json;
use crate::kubeconfig::Entry;
use crate::node::Running;
use crate::plan::API_PORT;
use crate::{Engine, Error, PublishedPort, Result, yaml};

pub(crate) const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
/// It needs no role. Before 1.29 there is none, and `admin.conf` needs no role.
pub(crate) const SUPER_ADMIN_CONF: &str = "/etc/kubernetes/super-admin.conf";
const API_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const ADVERTISED: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

impl Cluster {
    /// A client of the API server of a control plane that runs.
    pub(crate) async fn api(&self) -> Result<Api> {
        let node = self.running_control_plane()?.name.clone();
        let paths = [SUPER_ADMIN_CONF, ADMIN_CONF, API_MANIFEST];
        let files = Running::new(&self.engine, &node).files(&paths).await?;
        let identity = files.required_text(SUPER_ADMIN_CONF).or(files.required_text(ADMIN_CONF))?;
        let pod = yaml::parse(&files.required_text(API_MANIFEST)?)?;
        let address = match pod["metadata"]["annotations"][ADVERTISED].text().parse::<SocketAddr>()
        {
            Ok(address) => (address.ip().to_string(), address.port()),
            Err(_) => ("localhost".into(), API_PORT),
        };
        Api::new(Server { engine: self.engine.clone(), node, address, is_new: false }, &identity)
    }

    /// Its kubeconfig entries: for the nodes' network if `internal`, else for the user's machine.
    pub async fn kubeconfig(&self, internal: bool) -> Result<Entry> {
        let endpoint =
            self.nodes_with(NodeRole::ControlPlane).next().and(self.endpoint()).ok_or_else(
                || {
                    Error::new(format!(
                        "could not locate any control plane nodes for cluster named '{}'",
                        self.name
                    ))
                },
            )?;
        let source = self.running_control_plane()?;
        let server = async {
            if internal {
                Ok(None)
            } else {
                published_api(&self.engine, endpoint).await.map(|api| Some(url(api)))
            }
        };
        let read = self.engine.command(&source.name, ["cat", ADMIN_CONF]).run();
        let (admin_conf, server) = tokio::try_join!(read, server)?;
        Journal::adopt(&self.name);
        Entry::from_admin_conf(&self.name, &String::from_utf8_lossy(&admin_conf), server.as_deref())
    }
}

/// The address at which `node` publishes the API.
pub(crate) async fn published_api(engine: &Engine, node: &Node) -> Result<SocketAddr> {
    let ports = PublishedPort::of(&node.name, &engine.inspect(&node.name).await?);
    node.api_among(&ports).ok_or_else(|| {
        Error::new(format!("{} does not publish the API", node.name))
            .with_hint("check that it is running")
    })
}

impl Node {
    /// An entry of `extraPortMappings` can lead to the API too, at an address that its certificate lacks.
    pub(super) fn api_among(&self, ports: &[PublishedPort]) -> Option<SocketAddr> {
        let meant: Option<SocketAddr> = self.labels.get(labels::API).and_then(|it| it.parse().ok());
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

pub(super) fn url(api: SocketAddr) -> String {
    format!("https://{api}")
}

/// The URL for a new cluster's kubeconfig, with a warning if it leads nowhere from here.
pub(crate) async fn announce_api(engine: &Engine, api: SocketAddr) -> Result<String> {
    if engine.info().await?.location == Location::Remote
        && let Some(tunnel) = tunnel_command(api)
    {
        engine.reporter().warn(
            format!("the engine is on another machine, and the kubeconfig's {api} is an address there"),
            format!("keep `{tunnel}` running, with that machine as HOST, or set networking.apiServerAddress"),
        );
    }
    Ok(url(api))
}

/// `None` for an address that means the same on every machine.
fn tunnel_command(api: SocketAddr) -> Option<String> {
    let loopback = match api.ip() {
        ip if ip.is_loopback() => ip,
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        _ => return None,
    };
    let end = SocketAddr::new(loopback, api.port());
    // Quoted, or a shell would take the brackets of IPv6 for a pattern.
    Some(format!("ssh -N -L '{end}:{end}' HOST"))
}

#[cfg(test)]
mod tests {
    use rekind_plugin_api::message::{Container, ContainerDetails};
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
            let node = Node::from(Container { labels, ..Container::default() });
            assert_eq!(node.api_among(&ports).unwrap().port(), expected, "{label}");
        }
    }

    #[test]
    fn only_addresses_that_mean_this_machine_need_a_tunnel() {
        let tunnel = |api: &str| super::tunnel_command(api.parse().unwrap());
        for api in ["127.0.0.1:7", "0.0.0.0:7"] {
            assert_eq!(tunnel(api).unwrap(), "ssh -N -L '127.0.0.1:7:127.0.0.1:7' HOST");
        }
        for api in ["[::1]:7", "[::]:7"] {
            assert_eq!(tunnel(api).unwrap(), "ssh -N -L '[::1]:7:[::1]:7' HOST");
        }
        assert_eq!(tunnel("192.0.2.7:7"), None);
    }
}
