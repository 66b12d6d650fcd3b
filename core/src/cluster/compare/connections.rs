//! Whether clusters that are connected have routes to each other, and no others do.

use std::collections::BTreeSet;

use super::network::own_members;
use super::{Differences, Impact, Repair, Stage};
use crate::cluster::observe::Observed;
use crate::plan::connections;

/// It covers both ends, since a node that is added at one must be known at the other.
pub(super) fn compare(observed: &Observed, found: &mut Differences) {
    // The neighbours are looked at only together with the API.
    if observed.api.is_err() {
        return;
    }
    let names_us = |other: &Observed| {
        other.recorded.as_ref().map(|it| it.connections.contains(observed.cluster.name())).ok()
    };
    for other in observed.neighbours.iter().filter(|it| names_us(it) == Some(true)) {
        for (from, to) in [(observed, other), (other, observed)] {
            if let Some(lines) = lines_to(to) {
                compare_nodes(from, to.cluster.name(), &lines, found);
            }
        }
    }
    // One that is stopped cannot tell, and keeps its routes.
    let kept = observed.neighbours.iter().filter(|it| names_us(it) != Some(false));
    let kept = BTreeSet::from_iter(kept.map(|it| it.cluster.name()));
    let routed =
        BTreeSet::from_iter(own_members(observed).flat_map(|(_, it)| connections::clusters_in(it)));
    for cluster in routed.difference(&kept) {
        compare_nodes(observed, cluster, "", found);
    }
}

/// `None` unless its API says which node has which pods.
fn lines_to(observed: &Observed) -> Option<String> {
    let config = observed.recorded.as_ref().ok().filter(|_| observed.api.is_ok())?;
    let (gateway, status) = observed.control_planes().next()?;
    let [_, services] = connections::subnets_of(status).ok()?;
    let (nodes, gateway) = (observed.peers(config).peers, observed.node(gateway)?.addresses());
    Some(connections::lines(config.name(), &nodes, &services, &gateway))
}

fn compare_nodes(observed: &Observed, cluster: &str, lines: &str, found: &mut Differences) {
    for (node, status) in own_members(observed) {
        let Some(update) = connections::update(status, cluster, lines) else { continue };
        // A node's updates are each made of its files as they were, so only one holds.
        if found.0.iter().any(|it| it.stage == Stage::Network && it.container == node) {
            continue;
        }
        let (fault, impact) = match lines {
            "" => ("still has routes to", Impact::Latent),
            _ => ("lacks routes to", Impact::Service),
        };
        let description = format!("{node} {fault} cluster {cluster:?}");
        found.add(Stage::Network, node, description, Repair::UpdateNetwork(update)).impact = impact;
    }
}
