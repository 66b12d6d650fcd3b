//! `create node`.

use std::pin::pin;

use super::claim::CreateOptions;
use super::provision::join;
use super::repair::{Repairs, endpoint, members};
use crate::cluster::observe::{Depth, Observed, observe};
use crate::cluster::{Cluster, Forwards};
use crate::config::{self, Overrides};
use crate::kubernetes::{Readiness, readiness};
use crate::model::{NodeRole, Role};
use crate::plan;
use crate::util::error::unless_interrupted;
use crate::{Error, ErrorKind, Result};

/// Adds a worker or a control plane, and returns its name and the wait for it. What an earlier
/// command has left unfinished is repaired first.
///
/// Of `overrides`, the image, Kubernetes version, CPUs, memory and devices count. With its second
/// control plane a cluster gets a load balancer, and the kubeconfig that one's port.
pub async fn create_node(
    cluster: &Cluster,
    role: NodeRole,
    overrides: &Overrides,
    options: &CreateOptions,
    interrupted: impl Future<Output = ()>,
) -> Result<(String, Readiness)> {
    let role = match role {
        NodeRole::ControlPlane => Role::ControlPlane,
        NodeRole::Worker => Role::Worker,
        _ => {
            return Err(Error::of(
                ErrorKind::InvalidInput,
                "only a worker or a control plane can be added",
            ));
        }
    };
    let mut interrupted = pin!(interrupted);
    let prepare = async {
        let mut repairs = Repairs::lock(cluster).await?;
        let observed = observe(cluster, Depth::Api).await?;
        observed.check_running(|name| observed.is_recorded(name))?;
        observed.desired()?;
        let mut observed = repairs.repair(observed, Depth::Api, |_| true).await?;
        repairs.expected = true;
        let node = config::added_node(&observed.desired()?, role, overrides, |name| {
            observed.node(name).is_some()
        })?;
        plan::check_new_name(&observed.desired()?, &node)?;
        if role == Role::ControlPlane {
            observed = behind_load_balancer(&mut repairs, observed, options).await?;
        }
        Ok((repairs, observed, node))
    };
    let (mut repairs, observed, node) = unless_interrupted(&mut interrupted, prepare).await?;

    let mut whole = observed.desired()?;
    whole.nodes.push(node.clone());
    let joined = repairs.provision(async |provision| {
        let join = join::add_node(provision, &observed, &whole, &node, !options.skip_checks);
        match unless_interrupted(&mut interrupted, join).await {
            Err(error) => Err(provision.explain(error, options.retain).await),
            joined => joined,
        }
    });
    let joined = match joined.await {
        Ok(joined) => joined,
        Err(error) if options.retain => return Err(error),
        Err(error) => {
            withdraw(cluster, &node.name).await;
            return Err(error);
        }
    };

    // It is a member now, so this is seen through even if the user interrupts.
    let observed = repairs.observe_and_repair(Depth::Api, |_| true).await?;
    Forwards::renew(cluster).await?;
    let api = observed.api()?.client.clone();
    if whole.networking.default_cni {
        unless_interrupted(interrupted, readiness::await_ready(&api, &joined.boot, joined.grace))
            .await?;
    }
    Ok((
        node.name,
        Readiness::new(api, cluster.reporter(), Some(&whole), vec![joined.boot]).after_grace(),
    ))
}

/// Once the load balancer's container is there, any repair configures it and leads the nodes to it.
async fn behind_load_balancer(
    repairs: &mut Repairs,
    mut observed: Observed,
    options: &CreateOptions,
) -> Result<Observed> {
    if observed.control_planes().count() > 1 {
        return Ok(observed);
    }
    options.kubeconfigs.check_writable()?;
    if observed.load_balancer.is_none() {
        repairs
            .provision(async |provision| join::add_load_balancer(provision, &observed).await)
            .await?;
        observed = repairs.observe_and_repair(Depth::Api, |_| true).await?;
    }
    endpoint::lead_user_to_load_balancer(&observed.cluster, &options.kubeconfigs).await?;
    Ok(observed)
}

/// Undoes a join that has failed.
async fn withdraw(cluster: &Cluster, name: &str) {
    let undo = async {
        let observed = observe(cluster, Depth::Api).await?;
        if observed.node(name).is_some() && observed.recorded_node(name).is_none() {
            members::take_out(&observed, name).await?;
            cluster.reporter().note(format!("Deleted nodes: {name}"));
        }
        Ok::<_, Error>(())
    };
    if let Err(fault) = undo.await {
        cluster.reporter().warn(format!("cannot clean up: {fault}"), cluster.start_hint());
    }
}
