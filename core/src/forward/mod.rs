//! Ports that are published after a cluster is made. An engine cannot add one to a container, so
//! each mapping has a proxy.

mod mapping;

use std::net::IpAddr;

use futures_util::future::try_join_all;
use rekind_plugin_api::message::{ContainerDetails, Port};
use serde::Serialize;

pub use self::mapping::Forward;
use crate::cluster::Companion;
use crate::host_ports::HostPorts;
use crate::node::Running;
use crate::plan::addresses;
use crate::proxy::streams::{self, Clients};
use crate::proxy::{Door, Proxies, Proxy, envoy};
use crate::{Cluster, Error, Result};

const PURPOSE: &str = "port";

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

impl Forward {
    pub(crate) fn check_is_free(&self, ports: &HostPorts) -> Result<()> {
        self.host
            .clone()
            .try_for_each(|port| ports.check((self.address, port).into(), self.protocol))
    }

    /// The mapping and the node, which are both in its purpose.
    pub(crate) fn of(companion: &Companion) -> Option<(Self, &str)> {
        let (mapping, node) =
            companion.purpose().strip_prefix(PURPOSE)?.strip_prefix('/')?.rsplit_once('/')?;
        Some((mapping.parse().ok()?, node))
    }

    fn proxy(&self, node: &str, target: IpAddr) -> Proxy {
        let mut proxy = Proxy { purpose: format!("{PURPOSE}/{self}/{node}"), ..Proxy::default() };
        for (host, inside) in self.pairs() {
            let name = host.to_string();
            let listener = streams::listener(self.protocol, &name, &Clients::default());
            let door = Door::new(host, self.protocol, self.protocol.as_str(), listener);
            proxy.doors.push(Door { host: Some((self.address, host).into()), ..door });
            proxy
                .clusters
                .insert(name.clone(), envoy::cluster(&name, &[(target, inside).into()], None));
        }
        proxy
    }
}

impl Cluster {
    /// Publishes ports of `node`, or else of the first control plane.
    pub async fn create_port(&self, forward: &Forward, node: Option<&str>) -> Result<()> {
        let (_turn, cluster) = self.take_turn().await?;
        cluster.publish(forward, node, &[]).await
    }

    /// Its proxy gets those of the `former` addresses that are free.
    pub(crate) async fn publish(
        &self,
        forward: &Forward,
        node: Option<&str>,
        former: &[IpAddr],
    ) -> Result<()> {
        let engine = self.engine();
        let node = node.map_or_else(|| self.running_control_plane(), |name| self.node(name))?;
        let (info, companions, details) = tokio::try_join!(
            engine.info(),
            engine.companions(self.name()),
            engine.inspect(node.name())
        )?;
        let mut published = companions.iter().filter_map(Forward::of);
        if let Some((other, _)) = published.find(|(other, _)| other.overlaps(forward)) {
            return Err(Error::new(format!("{other} is published already")).with_hint(format!(
                "choose other host ports, or run `rekind delete port {other}`"
            )));
        }
        forward.check_is_free(&HostPorts::new(info.location))?;
        let own = addresses::held(&details);
        let wants_ipv6 =
            node.is_running() && Running::new(engine, node.name()).is_ipv6_only().await?;
        let target = own.into_iter().find(|address| address.is_ipv6() == wants_ipv6);
        let target = target.ok_or_else(|| self.stopped(node.name()))?;

        let (proxies, mut proxy) =
            (Proxies::new(self, None, forward.address), forward.proxy(node.name(), target));
        proxy.former.addresses = former.into();
        if let Err(error) = proxies.apply(&proxy).await {
            engine.remove(&proxies.container_name(&proxy.purpose)).await?;
            return Err(error);
        }
        Ok(())
    }

    /// Removes the mappings that have any of these host ports, whole, and returns them.
    pub async fn delete_port(&self, ports: &Forward) -> Result<Vec<Forward>> {
        let _turn = self.take_turn().await?;
        let removed = self.unpublish(|forward, _| forward.overlaps(ports)).await?;
        if removed.is_empty() {
            return Err(Error::new(format!(
                "no added port is {}/{}",
                ports.host.start(),
                ports.protocol.as_str()
            ))
            .with_hint(
                "see `rekind get ports`; those of extraPortMappings go only with their node",
            ));
        }
        Ok(removed)
    }

    pub(crate) async fn unpublish(
        &self,
        is_meant: impl Fn(&Forward, &str) -> bool,
    ) -> Result<Vec<Forward>> {
        let mut removed = Vec::new();
        for companion in self.engine().companions(self.name()).await? {
            if let Some((forward, _)) =
                Forward::of(&companion).filter(|(it, node)| is_meant(it, node))
            {
                self.engine().remove(companion.name()).await?;
                removed.push(forward);
            }
        }
        Ok(removed)
    }

    /// Those that were added, and those of its containers that run, sorted by host port.
    pub async fn ports(&self) -> Result<Vec<PublishedPort>> {
        let engine = self.engine();
        let inspected = try_join_all(self.nodes().iter().map(|node| engine.inspect(node.name())));
        let (inspected, companions) = tokio::try_join!(inspected, engine.companions(self.name()))?;
        let mut ports = Vec::new();
        for (node, details) in self.nodes().iter().zip(inspected) {
            ports.extend(PublishedPort::of(node.name(), &details));
        }
        for (forward, node) in companions.iter().filter_map(Forward::of) {
            ports.extend(forward.pairs().map(|(host_port, container_port)| PublishedPort {
                listen_address: Some(forward.address),
                host_port,
                protocol: forward.protocol.as_str(),
                node: node.into(),
                container_port,
                added: true,
            }));
        }
        ports.sort_by_key(|port| (port.host_port, port.protocol));
        Ok(ports)
    }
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
