//! How the user reaches a cluster's API.

use std::net::{Ipv4Addr, SocketAddr};

use rekind_plugin_api::message::Protocol;

use super::{Cluster, NodeRole};
use crate::kubeconfig::Entry;
use crate::plan::API_PORT;
use crate::{Engine, Error, Result};

pub(crate) const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";

impl Cluster {
    /// Its kubeconfig entries: for the nodes' network if `internal`, else for the user's machine.
    pub async fn kubeconfig(&self, internal: bool) -> Result<Entry> {
        let control_planes = || self.nodes_with(NodeRole::ControlPlane);
        let first = control_planes().next().ok_or_else(|| {
            Error::new(format!(
                "could not locate any control plane nodes for cluster named '{}'",
                self.name
            ))
        })?;
        let source = control_planes().find(|node| node.running).ok_or_else(|| {
            Error::new(format!("no control plane of cluster {:?} is running", self.name))
                .with_hint(format!("start its containers with {}", self.engine.name()))
        })?;
        let endpoint = self.nodes_with(NodeRole::LoadBalancer).next().unwrap_or(first);
        let server = async {
            if internal {
                Ok(None)
            } else {
                published_api(&self.engine, &endpoint.name).await.map(Some)
            }
        };
        let read = self.engine.command(&source.name, ["cat", ADMIN_CONF]).run();
        let (admin_conf, server) = tokio::try_join!(read, server)?;
        Entry::from_admin_conf(&self.name, &String::from_utf8_lossy(&admin_conf), server.as_deref())
    }
}

/// The URL at which `container` publishes the API.
pub(crate) async fn published_api(engine: &Engine, container: &str) -> Result<String> {
    let ports = engine.inspect(container).await?.ports;
    let api =
        ports.iter().find(|port| port.container_port == API_PORT && port.protocol == Protocol::Tcp);
    let api = api.ok_or_else(|| {
        Error::new(format!("{container} does not publish the API"))
            .with_hint("check that it is running")
    })?;
    let address = api.host_address.unwrap_or(Ipv4Addr::LOCALHOST.into());
    Ok(format!("https://{}", SocketAddr::new(address, api.host_port)))
}
