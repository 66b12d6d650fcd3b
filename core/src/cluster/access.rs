//! How the user reaches a cluster's API.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rekind_plugin_api::message::Location;

use super::{Cluster, Forwards};
use crate::engine::Engine;
use crate::host::Journal;
use crate::host::kubeconfig::Entry;
use crate::model::paths::ADMIN_CONF;
use crate::model::{NodeContainer, NodeRole, PublishedPort};
use crate::{Error, ErrorKind, Result};

/// A cluster's kubeconfig entries: for the nodes' network if `internal`, else for the user's machine.
pub async fn kubeconfig(cluster: &Cluster, internal: bool) -> Result<Entry> {
    let (name, engine) = (cluster.name(), cluster.engine());
    let endpoint = cluster.nodes_with(NodeRole::ControlPlane).next().and(cluster.endpoint());
    let endpoint = endpoint.ok_or_else(|| {
        let message =
            format!("could not locate any control plane nodes for cluster named '{name}'");
        Error::of(ErrorKind::NotFound, message)
    })?;
    let read = engine.command(cluster.running_control_plane()?.name(), ["cat", ADMIN_CONF]).run();
    let server = async {
        if internal {
            return Ok(None);
        }
        Forwards::renew(cluster).await?;
        published_api(engine, endpoint).await.map(url).map(Some)
    };
    let (admin_conf, server) = tokio::try_join!(read, server)?;
    Journal::adopt(name);
    Entry::from_admin_conf(name, &String::from_utf8_lossy(&admin_conf), server.as_deref())
}

/// The address at which `node` publishes the API.
pub(crate) async fn published_api(engine: &Engine, node: &NodeContainer) -> Result<SocketAddr> {
    let ports = PublishedPort::of(node.name(), &engine.inspect(node.name()).await?);
    node.api_among(&ports).ok_or_else(|| {
        Error::new(format!("{} does not publish the API", node.name()))
            .with_hint("check that it is running")
    })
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
