//! Taking a node out of a cluster, and putting one back.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tokio::time::{sleep, timeout};

use super::etcd;
use crate::cluster::observe::{Membership, Observed};
use crate::kubernetes::local_data::{LocalData, Workloads, describe_volume};
use crate::kubernetes::objects::NodeExt;
use crate::kubernetes::{drain, nodes, wait_for};
use crate::model::paths::{LEAVING, ROUTES};
use crate::model::{NodeFile, NodeStatus};
use crate::node::NodeShell;
use crate::ops::provision::{Provision, join};
use crate::{Error, ErrorKind, Result, Step};

const REGISTRATION_LIMIT: Duration = Duration::from_secs(60);

/// Brings a node to where it is no member any more. Repairs do the rest.
pub(crate) async fn give_up(observed: &Observed, name: &str, force: bool) -> Result<()> {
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
                .step(
                    Step::Other(format!("Draining {name}")),
                    drain::drain(api, registration, |_| false),
                )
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

/// Removes a node that is no member from etcd, the API and the engine.
///
/// The container goes last, since it is what tells the next command that the rest must go.
pub(crate) async fn take_out(observed: &Observed, name: &str) -> Result<()> {
    let Some(node) = observed.node(name) else { return Ok(()) };
    let (cluster, api) = (&observed.cluster, &observed.api()?.client);
    let step = |doing: &str| Step::Other(format!("{doing} {name}"));
    if node.status().is_some() {
        halt(cluster.shell(name), node.container.is_control_plane()).await?;
    }
    if node.container.is_control_plane() {
        let addresses = node.addresses();
        let removal = etcd::remove_members(observed, |member| member.is_at(&addresses));
        cluster.reporter().step(step("Taking out of etcd"), removal).await?;
    }
    let remove = async {
        // One that was being made anew leaves its Node for the next attempt.
        let is_wanted = observed.desired()?.nodes.iter().any(|it| it.name == name);
        if !is_wanted {
            observed.local_data(name).delete_volumes(api).await?;
            // Its kubelet may have registered since the Nodes were listed.
            let own = node.status().map_or(name.into(), NodeStatus::node_name);
            nodes::delete(api, &observed.registration(name).map_or(own, Node::name_any)).await?;
        }
        cluster.engine().remove(name).await
    };
    cluster.reporter().step(step("Removing"), remove).await
}

/// Ends whatever would make it a member again. Its etcd runs on, since the quorum may need it.
async fn halt(node: NodeShell<'_>, is_control_plane: bool) -> Result<()> {
    node.try_to(&["pkill", "-KILL", "-x", "bring-up|kubeadm"]).await?;
    node.try_to(&["systemctl", "stop", "kubelet"]).await?;
    if is_control_plane {
        // Asked to end, the API server leaves the Service `kubernetes`, and its clients their leases.
        node.try_to(&["pkill", "-x", "kube-apiserver|kube-controller|kube-scheduler"]).await?;
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Makes a node anew whose container is gone. Its Node stays, with the user's labels and its pods.
pub(super) async fn recreate(
    provision: &Provision<'_>,
    observed: &Observed,
    name: &str,
) -> Result<()> {
    let desired = observed.desired()?;
    let Some(node) = desired.nodes.iter().find(|node| node.name == name) else { return Ok(()) };
    if let Err(error) = join::add_node(provision, observed, &desired, node, false).await {
        let hint =
            format!("to do without it, run `rekind delete node {name} --name {}`", desired.name());
        return Err(provision
            .explain(error.with_hint(hint), false)
            .await
            .context(format!("cannot recreate {name}")));
    }
    let message = format!("{name} is recreated, without the images that were loaded into it");
    observed.cluster.reporter().warn(message, "if its pods need them, run `rekind load` again");
    Ok(())
}

/// A kubelet registers its node only as it starts.
pub(super) async fn register(observed: &Observed, name: &str) -> Result<()> {
    let (api, node) = (observed.api()?, observed.status_of(name)?.node_name());
    observed.cluster.shell(name).restart_kubelet().await?;
    let needs_subnet = observed.status_of(name)?.has(ROUTES);
    let all = api.client.all();
    let registered =
        wait_for(&all, &node, |it: &Node| !needs_subnet || !it.pod_subnets().is_empty());
    timeout(REGISTRATION_LIMIT, registered).await.map_err(|_| {
        Error::of(ErrorKind::TimedOut, format!("the kubelet of {name} does not register its node"))
    })??;
    Ok(())
}
