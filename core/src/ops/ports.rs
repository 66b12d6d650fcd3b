//! `create port` and `delete port`.

use super::repair::Repairs;
use crate::cluster::compare::compare;
use crate::cluster::observe::{Depth, Observed, observe};
use crate::cluster::{Cluster, Forwards};
use crate::envoy::publish_port;
use crate::host::ports::HostPorts;
use crate::model::PortForward;
use crate::{Error, ErrorKind, Result};

/// Publishes ports of `node`, or else of the first control plane. If they are published so
/// already, it sees to it that they forward.
pub async fn create_port(
    cluster: &Cluster,
    forward: &PortForward,
    node: Option<&str>,
) -> Result<()> {
    let mut repairs = Repairs::lock(cluster).await?;
    let observed = observe(cluster, Depth::Containers).await?;
    let (cluster, engine) = (observed.cluster.clone(), cluster.engine());
    let node =
        node.map_or_else(|| cluster.running_control_plane(), |name| cluster.node(name))?.name();
    observed.status_of(node)?;

    let Some((proxy, other, target)) = overlapping(&observed, forward).next() else {
        HostPorts::new(engine.info().await?.location).check_all(forward)?;
        repairs.provision(async |_| publish_port(&cluster, forward, node).await).await?;
        return Forwards::renew(&cluster).await;
    };
    if (&other, target) != (forward, node) {
        return Err(Error::of(ErrorKind::AlreadyExists, format!("{other} is published already"))
            .with_hint(format!("choose other host ports, or run `rekind delete port {other}`")));
    }
    let proxy = proxy.to_owned();
    let observed = repairs.repair(observed, Depth::Containers, |it| it.container == proxy).await?;
    let left = compare(&observed).into_iter().find(|it| it.container == proxy);
    left.map_or(Ok(()), |it| Err(Error::new(it.description)))?;
    Forwards::renew(&cluster).await
}

/// Removes the mappings that have any of these host ports, whole, and returns them.
pub async fn delete_port(cluster: &Cluster, ports: &PortForward) -> Result<Vec<PortForward>> {
    let _lock = Repairs::lock(cluster).await?;
    let observed = observe(cluster, Depth::Containers).await?;
    let mut removed = Vec::new();
    for (proxy, forward, _) in overlapping(&observed, ports) {
        cluster.engine().remove(proxy).await?;
        removed.push(forward);
    }
    if removed.is_empty() {
        let message =
            format!("no added port is {}/{}", ports.host.start(), ports.protocol.as_str());
        return Err(Error::of(ErrorKind::NotFound, message).with_hint(
            "see `rekind get ports`; those of extraPortMappings go only with their node",
        ));
    }
    Forwards::renew(cluster).await.map(|()| removed)
}

/// Each proxy that has any of these host ports, with its mapping and its node.
fn overlapping<'a>(
    observed: &'a Observed,
    ports: &'a PortForward,
) -> impl Iterator<Item = (&'a str, PortForward, &'a str)> {
    observed.helpers.iter().filter_map(|helper| {
        let (forward, node) = helper.container.port_forward()?;
        forward.overlaps(ports).then(|| (helper.container.name(), forward, node))
    })
}
