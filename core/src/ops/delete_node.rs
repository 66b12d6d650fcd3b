//! `delete node`.

use kube::ResourceExt;

use super::repair::{Repairs, members};
use crate::cluster::compare::{Difference, Stage};
use crate::cluster::observe::{Depth, Observed, observe};
use crate::cluster::{Cluster, Forwards};
use crate::kubernetes::objects::NodeExt;
use crate::model::NodeContainer;
use crate::model::paths::DATA_LOST;
use crate::{Error, ErrorKind, Result};

/// Drains a node, takes it out of etcd and the load balancer, and removes it. Returns its name in
/// full. It also finishes with one whose container is gone.
///
/// It refuses a node that has the only copy of a volume or a pod. With `force` those are deleted,
/// and no pod is evicted first.
pub async fn delete_node(cluster: &Cluster, name: &str, force: bool) -> Result<String> {
    let mut repairs = Repairs::lock(cluster).await?;
    let observed = observe(cluster, Depth::Api).await?;
    let name = find(&observed, name)?;
    let other_control_planes = observed
        .members()
        .filter(|it| it.container.is_control_plane() && it.name() != name)
        .count();
    let is_control_plane = observed.node(&name).is_some_and(|it| it.container.is_control_plane());
    if is_control_plane && other_control_planes == 0 {
        let message = format!("{name} is the only control plane, and the cluster would be lost");
        return Err(Error::of(ErrorKind::WouldLoseData, message).with_hint(
            "first run `rekind create node --role control-plane`, or delete the cluster",
        ));
    }
    observed.check_running(|other| other != name && observed.is_recorded(other))?;
    observed.desired()?;

    // Of two control planes, each is needed for etcd to agree that it goes. Or else it is removed
    // first, and the other carries on alone.
    let is_needed = is_control_plane && other_control_planes == 1;
    let is_intact =
        observed.control_planes().any(|(it, status)| it != name && !status.has(DATA_LOST));
    let observed = if is_needed && force && is_intact && observed.api.is_err() {
        cluster.engine().remove(&name).await?;
        observe(cluster, Depth::Api).await?
    } else {
        observed
    };
    // Another node that is gone may be the next to be deleted.
    let is_due = |it: &Difference| !it.is_missing_node();
    let comes_first = |it: &Difference| {
        is_due(it) && (it.container != name || is_needed && it.stage < Stage::Members)
    };
    let observed = repairs.repair(observed, Depth::Api, comes_first).await?;

    members::give_up(&observed, &name, force).await?;
    repairs.expected = true;
    repairs.observe_and_repair(Depth::Api, is_due).await?;
    Forwards::renew(cluster).await.map(|()| name)
}

/// The name of its container, which may be gone.
fn find(observed: &Observed, name: &str) -> Result<String> {
    let cluster = &observed.cluster;
    let registered = observed
        .api
        .iter()
        .flat_map(|api| &api.nodes)
        .filter_map(|it| it.container_in(cluster.name()));
    let mut gone = observed.missing().map(|node| &*node.name).chain(registered);
    let is_meant = |container: &&str| {
        *container == name
            || *container == format!("{}-{name}", cluster.name())
            || observed.registration(container).is_some_and(|it| it.name_any() == name)
    };
    cluster
        .node(name)
        .map(NodeContainer::name)
        .or_else(|error| gone.find(is_meant).ok_or(error))
        .map(Into::into)
}
