//! Making one change of an update. Each can be repeated, and is recorded only once it has been made.

use futures_util::future::try_join_all;

use super::{members, replace, settings, upgrade};
use crate::cluster::PendingUpdate;
use crate::cluster::observe::Observed;
use crate::envoy::publish_port;
use crate::host::Note;
use crate::kubernetes::nodes;
use crate::model::Config;
use crate::model::stored::Record;
use crate::ops::provision::{Provision, join};
use crate::plan::changes::{Aspect, Change};
use crate::{Error, Result};

pub(super) async fn make(
    provision: &Provision<'_>,
    observed: &Observed,
    change: &Change,
) -> Result<()> {
    let made = async {
        // It may have been stopped since the update began.
        observed.check_running(|_| true)?;
        Box::pin(attempt(provision, observed, change)).await
    };
    made.await.map_err(|error| error.context(format!("cannot {}", change.description)))
}

async fn attempt(provision: &Provision<'_>, observed: &Observed, change: &Change) -> Result<()> {
    let (cluster, before, after) = (&observed.cluster, &observed.current()?, &change.after);
    let node =
        |name: &str| after.node(name).ok_or_else(|| Error::new(format!("{name} is unknown")));
    match &change.aspect {
        // What these leave is what tells that they have been made.
        Aspect::AddPort(forward) => {
            return publish_port(cluster, forward, cluster.running_control_plane()?.name()).await;
        }
        Aspect::RemovePort(forward) => {
            let proxies = observed.helpers.iter().map(|it| &it.container);
            let own = proxies.filter(|it| it.port_forward().is_some_and(|(it, _)| it == *forward));
            return cluster
                .engine()
                .remove_all(&Vec::from_iter(own.map(|it| it.name().into())))
                .await;
        }
        Aspect::AddLoadBalancer => {
            return Box::pin(join::add_load_balancer(provision, observed)).await;
        }
        Aspect::AddNode(name) => {
            return match Box::pin(join::add_node(provision, observed, after, node(name)?, false))
                .await
            {
                Err(error) => Err(provision.explain(error, false).await),
                Ok(_) => Ok(()),
            };
        }
        Aspect::RemoveNode(name) => {
            return members::give_up(observed, name, PendingUpdate::of(cluster.name()).force).await;
        }
        Aspect::Container(name) => {
            return Box::pin(replace::container(observed, after, node(name)?)).await;
        }

        Aspect::Upgrade(name) => {
            let version = Box::pin(upgrade::node(observed, after, node(name)?)).await?;
            record(observed, after).await?;
            return upgrade::await_kubelet(observed, name, &version).await;
        }
        Aspect::Labels(name) => {
            let former = before.node(name).map(|it| it.labels.clone()).unwrap_or_default();
            let own = observed.status_of(name)?.node_name();
            nodes::relabel(&observed.api()?.client, &own, &former, &node(name)?.labels).await?;
            settings::retune_kubelet(cluster.engine(), name, [before, after]).await?;
        }
        aspect => {
            let switch = |configs| Box::pin(settings::switch(provision, observed, aspect, configs));
            if let Err(error) = switch([before, after]).await {
                let undone = switch([after, before]).await;
                undone.unwrap_or_else(|fault| {
                    cluster.reporter().fault(&fault.context("cannot take it back"))
                });
                return Err(error);
            }
        }
    }
    record(observed, after).await
}

/// It holds as soon as one node has it, if its revision is the highest.
pub(crate) async fn record(observed: &Observed, config: &Config) -> Result<()> {
    let file = [Record::of(config).to_file()];
    let nodes = observed.running_members().map(|(name, _)| observed.cluster.shell(name));
    try_join_all(nodes.map(async |node| node.write(&file).await)).await.map(drop)
}
