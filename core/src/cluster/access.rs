//! How the user reaches a cluster's API.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rekind_plugin_api::message::{Location, Protocol};

use super::{Cluster, Journal, NodeRole};
use crate::kubeconfig::Entry;
use crate::plan::API_PORT;
use crate::{Engine, Error, PublishedPort, Result};

pub(crate) const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";

impl Cluster {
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
                published_api(&self.engine, &endpoint.name).await.map(|api| Some(url(api)))
            }
        };
        let read = self.engine.command(&source.name, ["cat", ADMIN_CONF]).run();
        let (admin_conf, server) = tokio::try_join!(read, server)?;
        Journal::adopt(&self.name);
        Entry::from_admin_conf(&self.name, &String::from_utf8_lossy(&admin_conf), server.as_deref())
    }
}

/// The address at which `container` publishes the API.
pub(crate) async fn published_api(engine: &Engine, container: &str) -> Result<SocketAddr> {
    let ports = engine.inspect(container).await?.ports;
    let api =
        ports.iter().find(|port| port.container_port == API_PORT && port.protocol == Protocol::Tcp);
    let api = api.ok_or_else(|| {
        Error::new(format!("{container} does not publish the API"))
            .with_hint("check that it is running")
    })?;
    let address = api.host_address.unwrap_or(Ipv4Addr::LOCALHOST.into());
    Ok(SocketAddr::new(address, api.host_port))
}

pub(super) fn url_if_api(port: &PublishedPort) -> Option<String> {
    let address = port.listen_address.unwrap_or(Ipv4Addr::LOCALHOST.into());
    (port.container_port == API_PORT).then(|| url(SocketAddr::new(address, port.host_port)))
}

fn url(api: SocketAddr) -> String {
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
