//! The ports of a cluster whose engine publishes none. A daemon on this machine listens in its stead.

use std::net::{Ipv4Addr, SocketAddr};

use futures_util::future::try_join_all;
use rekind_plugin_api::message::{Forward, capability};
use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::host::{Daemon, Note};
use crate::model::{HelperContainer, NodeContainer};
use crate::{Error, Result};

/// What the daemon is to listen on, and where each leads.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forwards(pub Vec<(SocketAddr, Forward)>);

impl Note for Forwards {
    const EXTENSION: &str = "forwards";
}

impl Forwards {
    /// Has the daemon serve the ports that the cluster's containers have now. It is started anew
    /// only if they have changed, since that ends its connections.
    pub(crate) async fn renew(cluster: &Cluster) -> Result<()> {
        if !cluster.engine().can(capability::FORWARD) {
            return Ok(());
        }
        let (wanted, daemon) = (Self::asked_of(cluster).await?, Daemon::forwarder(cluster.name()));
        if wanted != Self::of(cluster.name()) {
            daemon.dismiss().await;
            wanted.save(cluster.name())?;
        }
        cluster.start_daemon(&daemon).await
    }

    async fn asked_of(cluster: &Cluster) -> Result<Self> {
        let (cluster, helpers) = tokio::try_join!(cluster.refreshed(), cluster.helpers())?;
        let nodes = cluster.nodes().iter().map(NodeContainer::name);
        let of_each = nodes.chain(helpers.iter().map(HelperContainer::name)).map(async |name| {
            let ports = cluster.engine().inspect(name).await?.ports.into_iter();
            Ok::<_, Error>(Vec::from_iter(ports.map(|it| {
                let address = it.host_address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
                let target = Forward { container: name.into(), port: it.container_port };
                (SocketAddr::new(address, it.host_port), target)
            })))
        });
        Ok(Self(try_join_all(of_each).await?.concat()))
    }
}
