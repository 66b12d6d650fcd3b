//! Giving nodes back the addresses that their certificates, etcd and their peers know them by.
//!
//! They were made on a network that gave no fixed addresses. It may give them now: Docker's does
//! once the daemon has restarted, which is just when addresses change hands.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use rekind_plugin_api::message::capability;

use super::containers::{GRACE_SECONDS, quiesce};
use crate::Result;
use crate::cluster::observe::Observed;
use crate::model::addresses;

pub(super) async fn restore(observed: &Observed, nodes: &[&str]) -> Result<()> {
    let (cluster, engine) = (&observed.cluster, observed.cluster.engine());
    let name = cluster.network().await?;
    let network = engine.ensure_network(&name, None).await?;
    let mut places = Vec::new();
    for node in nodes {
        places.push((*node, addresses::attachment(&name, &observed.status_of(node)?.node_ips())));
    }
    let wanted = BTreeSet::from_iter(places.iter().flat_map(|(_, place)| addresses::of(place)));

    // The cluster's own proxies and registry are known by name, and can make way.
    let balancers = observed.load_balancer.iter().map(|it| (it.container.name(), &it.details));
    let helpers = observed.helpers.iter().map(|it| (it.container.name(), &it.details));
    let in_the_way = Vec::from_iter(
        balancers
            .chain(helpers)
            .filter(|(_, it)| addresses::held(it).iter().any(|it| wanted.contains(it))),
    );
    let moving = nodes.iter().filter_map(|node| Some(&observed.node(node)?.details));
    let freed = BTreeSet::from_iter(
        moving.chain(in_the_way.iter().map(|it| it.1)).flat_map(addresses::held),
    );
    let is_blocked =
        network.used_addresses.iter().any(|it| wanted.contains(it) && !freed.contains(it));
    if is_blocked || !network.fixed_addresses || !engine.can(capability::CONNECT) {
        let recover = async |node: &&str| {
            cluster.shell(node).recover_address(observed.status_of(node)?).await
        };
        return try_join_all(nodes.iter().map(recover)).await.map(drop);
    }
    let mut taken = engine.reserved_addresses().await?;
    taken.extend(network.used_addresses.iter().chain(&wanted));
    let aside =
        addresses::allocate(&name, &addresses::subnets(&network), &taken, in_the_way.len())?;
    places.extend(in_the_way.iter().map(|it| it.0).zip(aside));

    // All stop before any starts, since they may have each other's.
    try_join_all(places.iter().map(async |(container, _)| {
        if let Some(node) = observed.node(container) {
            quiesce(cluster, &node.container).await?;
        }
        engine.stop(container, GRACE_SECONDS).await
    }))
    .await?;
    for (container, place) in places {
        engine.connect(container, place).await?;
        engine.start(container).await?;
    }
    Ok(())
}
