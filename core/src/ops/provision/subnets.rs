//! `--free-subnets`: pod and Service subnets that no other cluster has.

use ipnet::IpNet;

use crate::engine::Engine;
use crate::host::lock::{self, Reservation};
use crate::model::{Config, addresses, labels};
use crate::plan::connections::{MOST_CLUSTERS, numbered_subnets};
use crate::{Error, Result};

/// The reservation keeps them from other creates until the containers' labels have them. The
/// defaults are never chosen, since any cluster that kind has made may have those.
pub(crate) async fn with_free_subnets(
    engine: &Engine,
    config: &Config,
) -> Result<(Config, Option<Reservation>)> {
    if !config.settings.free_subnets {
        return Ok((config.clone(), None));
    }
    for number in 1..=MOST_CLUSTERS {
        // First, or a create that ends meanwhile would be in neither.
        let Some(reservation) = lock::reserve(&format!("subnets-{number}")).await else { continue };
        let networking = numbered_subnets(&config.networking, number);
        let mut taken = in_use(engine).await?;
        taken.extend(config.settings.subnet.map(IpNet::V4));
        if !networking.subnets().any(|own| taken.iter().any(|it| addresses::overlap(own, it))) {
            let [pods, services] =
                [&networking.pod_subnets, &networking.service_subnets].map(addresses::joined);
            engine.reporter().note(format!("Pods get {pods}, and Services {services}"));
            return Ok((Config { networking, ..config.clone() }, Some(reservation)));
        }
    }
    Err(Error::new(format!("all {MOST_CLUSTERS} of the free subnets are taken"))
        .with_hint("set networking.podSubnet and networking.serviceSubnet instead"))
}

async fn in_use(engine: &Engine) -> Result<Vec<IpNet>> {
    let nodes = engine.containers(labels::SUBNETS, None).await?;
    let lists = nodes.iter().filter_map(|node| node.labels.get(labels::SUBNETS));
    Ok(lists.flat_map(|list| list.split(',')).filter_map(|it| it.parse().ok()).collect())
}
