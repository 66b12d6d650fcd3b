//! `connect clusters` and `disconnect clusters`.

use futures_util::future::try_join_all;

use super::repair::{Repairs, changes};
use crate::cluster::Cluster;
use crate::cluster::compare::{Difference, Repair, compare};
use crate::cluster::observe::{Depth, Observed, observe};
use crate::model::addresses;
use crate::plan::connections::subnets_of;
use crate::{Error, ErrorKind, Result};

/// Routes the subnets of each cluster's pods and Services to each of the others.
pub async fn connect_clusters(clusters: &[Cluster]) -> Result<()> {
    let mut locks = lock_all(clusters).await?;
    let all = try_join_all(clusters.iter().map(|it| observe(it, Depth::Api))).await?;
    for observed in &all {
        observed.check_running(|_| true)?;
        observed.api()?;
        check(observed, &all).await?;
    }
    for observed in &all {
        let others = clusters.iter().map(Cluster::name).filter(|it| *it != observed.cluster.name());
        let mut config = observed.desired()?;
        if !config.networking.default_cni {
            observed.cluster.reporter().warn(
                format!("cluster {:?} has a pod network of your own", config.name()),
                "it must give pods addresses from their Node's podCIDR, and leave other clusters' subnets to the node's routes",
            );
        }
        config.connections.extend(others.map(String::from));
        config.revision += 1;
        changes::record(observed, &config).await?;
    }
    for repairs in &mut locks {
        reroute(repairs).await?;
    }
    Ok(())
}

/// Ends the routes between each two of these clusters.
pub async fn disconnect_clusters(clusters: &[Cluster]) -> Result<()> {
    let names = Vec::from_iter(clusters.iter().map(Cluster::name));
    for mut repairs in lock_all(clusters).await? {
        part(&mut repairs, &names).await?;
    }
    Ok(())
}

/// Has the `neighbours` of a cluster that is deleted forget it. One that cannot now does so at its next start.
pub(super) async fn part_from_deleted(
    cluster: &Cluster,
    neighbours: impl Iterator<Item = &String>,
) {
    for name in neighbours {
        let parted = async {
            let neighbour = Cluster::named(cluster.engine(), name).await?;
            part(&mut Repairs::lock(&neighbour).await?, &[cluster.name()]).await
        };
        parted.await.unwrap_or_else(|error| tracing::debug!("{name} keeps its routes: {error}"));
    }
}

async fn part(repairs: &mut Repairs, from: &[&str]) -> Result<()> {
    let observed = observe(repairs.cluster(), Depth::Containers).await?;
    let mut config = observed.desired()?;
    config.connections.retain(|name| !from.contains(&&**name));
    config.revision += 1;
    changes::record(&observed, &config).await?;
    reroute(repairs).await
}

async fn reroute(repairs: &mut Repairs) -> Result<()> {
    let is_routing = |it: &Difference| matches!(it.repair, Repair::UpdateNetwork(_));
    repairs.expected = true;
    let observed = repairs.observe_and_repair(Depth::Api, is_routing).await?;
    let left = compare(&observed).into_iter().find(is_routing);
    left.map_or(Ok(()), |it| {
        Err(Error::new(it.description).with_hint(observed.cluster.start_hint()))
    })
}

/// In the order of their names, so that two commands never wait for each other.
async fn lock_all(clusters: &[Cluster]) -> Result<Vec<Repairs>> {
    let mut sorted = Vec::from_iter(clusters);
    sorted.sort_by_key(|it| it.name());
    if let Some(twice) = sorted.windows(2).find(|pair| pair[0].name() == pair[1].name()) {
        let message = format!("cluster {:?} is named twice", twice[0].name());
        return Err(
            Error::of(ErrorKind::InvalidInput, message).with_hint("name different clusters")
        );
    }
    let mut locks = Vec::new();
    for cluster in sorted {
        locks.push(Repairs::lock(cluster).await?);
    }
    Ok(locks)
}

/// A cluster must share a network with `all` the others, and tell them and its neighbours apart.
async fn check(own: &Observed, all: &[Observed]) -> Result<()> {
    let place = async |it: &Observed| {
        Ok::<_, Error>(format!(
            "network {:?} of {}",
            it.cluster.network().await?,
            it.cluster.engine().name()
        ))
    };
    let (name, here) = (own.cluster.name(), place(own).await?);
    own.desired()?;
    for other in all {
        let there = place(other).await?;
        if there != here {
            let message =
                format!("cluster {name:?} is on {here}, and {:?} on {there}", other.cluster.name());
            let hint = match own.cluster.engine().own_network(name) {
                Some(_) => "use another provider: on this one, no two clusters share a network",
                None => "make them with the same --provider and the same --subnet",
            };
            return Err(Error::of(ErrorKind::Unsupported, message).with_hint(hint));
        }
    }
    let mut subnets = Vec::new();
    for observed in all.iter().chain(&own.neighbours) {
        // One that is stopped has no record to tell them by.
        let Some((_, status)) = observed.control_planes().next() else { continue };
        subnets.extend(
            subnets_of(status)?.concat().into_iter().map(|it| (observed.cluster.name(), it)),
        );
    }
    let mut pairs =
        subnets.iter().enumerate().flat_map(|(at, a)| subnets[at..].iter().map(move |b| (a, b)));
    match pairs.find(|(a, b)| a.0 != b.0 && addresses::overlap(&a.1, &b.1)) {
        None => Ok(()),
        Some(((one, subnet), (other, others))) => Err(Error::of(
            ErrorKind::InvalidInput,
            format!(
                "the subnet {subnet} of cluster {one:?} overlaps {others} of cluster {other:?}"
            ),
        )
        .with_hint("make one of them anew with `rekind create cluster --free-subnets`")),
    }
}
