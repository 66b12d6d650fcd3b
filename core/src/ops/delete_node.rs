//! `delete node`.

use kube::ResourceExt;

use super::repair::Repairs;
use crate::cluster::Cluster;
use crate::cluster::compare::{Difference, Stage};
use crate::cluster::observe::{Depth, Membership, Observed, observe};
use crate::kubernetes::local_data::{LocalData, Workloads, describe_volume};
use crate::kubernetes::objects::NodeExt;
use crate::kubernetes::{drain, nodes};
use crate::model::paths::{DATA_LOST, LEAVING};
use crate::model::{NodeContainer, NodeFile};
use crate::{Error, ErrorKind, Result, Step};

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
    observed.check_running(|other| {
        other != name && (observed.recorded.is_err() || observed.recorded_node(other).is_some())
    })?;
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

    give_up(&observed, &name, force).await?;
    repairs.expected = true;
    repairs.observe_and_repair(Depth::Api, is_due).await.map(|_| name)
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

/// Brings a node to where it is no member any more. Repairs do the rest.
async fn give_up(observed: &Observed, name: &str, force: bool) -> Result<()> {
    let (cluster, api) = (&observed.cluster, &observed.api()?.client);
    let (node, registration) = (observed.node(name), observed.registration(name));
    let mut data = observed.local_data_among(&Workloads::list(api).await?, name);
    match node.map(|node| observed.membership(node)) {
        _ if force => {}
        Some(Membership::Member) => data.check_none(name)?,
        Some(_) => {}
        // What was on its own disk is lost already.
        None => LocalData { mounted_volumes: data.mounted_volumes.clone(), ..LocalData::default() }
            .check_none(name)?,
    }

    if let Some(node) = node.filter(|it| it.status().is_some() && it.container.is_ours()) {
        if let Some(registration) =
            registration.filter(|_| !force && observed.membership(node) == Membership::Member)
        {
            let drained = cluster
                .reporter()
                .step(Step::Other(format!("Draining {name}")), drain::drain(api, registration))
                .await;
            drained.map_err(|error| error.with_hint("see to those pods, or give --force"))?;
        }
        return cluster.shell(name).write(&[NodeFile::plain(LEAVING, "")]).await;
    }
    let remove = async {
        cluster.engine().remove(name).await?;
        data.delete_volumes(api).await?;
        match registration {
            Some(node) => nodes::delete(api, &node.name_any()).await,
            None => Ok(()),
        }
    };
    cluster.reporter().step(Step::Other(format!("Removing {name}")), remove).await?;
    for volume in data.volumes.drain(..).filter(|_| !force) {
        cluster.reporter().note(format!(
            "With its container had gone {}, which is now deleted",
            describe_volume(&volume)
        ));
    }
    Ok(())
}
