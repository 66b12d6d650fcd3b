//! Ports that are published after a cluster is made. An engine cannot add one to a container, so
//! each mapping has a proxy.

use std::net::IpAddr;

use super::{Listener, Proxies, Proxy};
use crate::Result;
use crate::cluster::Cluster;
use crate::model::{PortForward, addresses};
use crate::plan::envoy;
use crate::plan::envoy::streams::{self, Clients};

/// Makes the proxy of a mapping, or completes it. A new one gets those of the `former` addresses
/// that are free. Returns once it listens.
pub(crate) async fn forward_port(
    cluster: &Cluster,
    forward: &PortForward,
    node: &str,
    former: &[IpAddr],
) -> Result<()> {
    let shell = cluster.shell(node);
    let (details, status) = tokio::try_join!(cluster.engine().inspect(node), shell.status())?;
    // Node ports are on the addresses of the kubelet's families.
    let wants_ipv6 = status.node_ips().first().is_some_and(|address| address.is_ipv6());
    let own = cluster.node(node)?.addresses().into_iter().chain(addresses::held(&details));
    let target = own
        .into_iter()
        .find(|it| it.is_ipv6() == wants_ipv6)
        .ok_or_else(|| cluster.stopped(node))?;
    let mut proxy = proxy(forward, node, target);
    proxy.former.addresses = former.into();
    Proxies::new(cluster, None, forward.address).apply(&proxy).await.map(drop)
}

/// As [`forward_port`] for a new mapping, of which nothing is left if it fails.
pub(crate) async fn publish_port(
    cluster: &Cluster,
    forward: &PortForward,
    node: &str,
) -> Result<()> {
    let outcome = forward_port(cluster, forward, node, &[]).await;
    if outcome.is_err() {
        let proxies = Proxies::new(cluster, None, forward.address);
        cluster.engine().remove(&proxies.container_name(&forward.purpose(node))).await?;
    }
    outcome
}

fn proxy(forward: &PortForward, node: &str, target: IpAddr) -> Proxy {
    let mut proxy = Proxy { purpose: forward.purpose(node), ..Proxy::default() };
    for (host, inside) in forward.pairs() {
        let name = host.to_string();
        let config = streams::listener(forward.protocol, &name, &Clients::default());
        let listener = Listener::new(host, forward.protocol, forward.protocol.as_str(), config);
        proxy.listeners.push(Listener { host: Some((forward.address, host).into()), ..listener });
        proxy
            .clusters
            .insert(name.clone(), envoy::cluster(&name, &[(target, inside).into()], None));
    }
    proxy
}
