//! Whether traffic finds its way: to the API, between pods, and from the host's ports.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Differences, Impact, Repair, Stage};
use crate::cluster::observe::Observed;
use crate::model::paths::HOSTS;
use crate::model::{Config, NodeStatus, addresses};
use crate::plan::peers::{self, Faults};
use crate::plan::{load_balancer, of_family, partition, registry};

pub(super) fn compare_links(observed: &Observed, found: &mut Differences) {
    let addresses = |name: &str| match observed.node(name) {
        Some(node) => node.addresses(),
        None => observed.load_balancer.iter().flat_map(|it| addresses::held(&it.details)).collect(),
    };
    for (node, status) in observed.nodes.iter().filter_map(|it| Some((it, it.status()?))) {
        let others = observed.failures.cut_from(&observed.cluster, &node.container);
        let wanted = BTreeSet::from_iter(others.flat_map(|it| addresses(it.name())));
        let cut = partition::unreachable(status);
        let (fault, impact) = match cut.is_subset(&wanted) {
            true => ("reaches nodes that it is to be cut off from", Impact::Latent),
            false => ("is cut off from other nodes", Impact::Outage),
        };
        if cut != wanted {
            let (name, repair) = (node.name(), Repair::Partition(partition::batch(&cut, &wanted)));
            found.add(Stage::Links, name, format!("{name} {fault}"), repair).impact = impact;
        }
    }
}

pub(super) fn compare_endpoint(observed: &Observed, desired: &Config, found: &mut Differences) {
    let Some(name) = desired.load_balancer_name() else { return };
    let Some(balancer) = &observed.load_balancer else {
        found.add(
            Stage::Endpoint,
            &name,
            format!("the container of {name} is gone"),
            Repair::CreateLoadBalancer,
        );
        return;
    };
    let family = desired.networking.family;
    let control_planes = observed.members().filter(|it| it.container.is_control_plane());
    let hosts = BTreeSet::from_iter(control_planes.map(|it| it.backend(family)));
    match &balancer.inside {
        Some(Ok(backends)) if load_balancer::hosts_in(backends) != hosts => {
            let repair =
                Repair::ConfigureLoadBalancer(load_balancer::files_for(desired, hosts.into_iter()));
            found.add(
                Stage::Endpoint,
                &name,
                format!("{name} does not forward to the control planes"),
                repair,
            );
        }
        Some(Err(error)) => {
            found.add(
                Stage::Endpoint,
                &name,
                format!("{name} does not answer: {error}"),
                Repair::LookAgain,
            );
        }
        _ => {}
    }
    let (peers, addresses) =
        (observed.peers(desired), of_family(family, &balancer.container.addresses()));
    for (node, status) in own_members(observed) {
        if peers::addresses_in(status.text(HOSTS), &name) != addresses {
            let description = format!("{node} does not know the address of {name}");
            found.add(
                Stage::Endpoint,
                node,
                description,
                Repair::UpdateNetwork(peers.names_for(status)),
            );
        }
    }
}

pub(super) fn compare(observed: &Observed, desired: &Config, found: &mut Differences) {
    let peers = observed.peers(desired);
    // The pod subnets are in the API.
    for (node, status) in own_members(observed).filter(|_| observed.api.is_ok()) {
        let Some((Faults { outages, stale }, update)) = peers.check(node, status) else { continue };
        let (faults, impact) =
            if outages.is_empty() { (stale, Impact::Latent) } else { (outages, Impact::Outage) };
        let description = format!("{node}: {}", faults.join(", and "));
        found.add(Stage::Network, node, description, Repair::UpdateNetwork(update)).impact = impact;
    }
    for helper in &observed.helpers {
        let Some((forward, node)) = helper.container.port_forward() else { continue };
        let Some((backends, target)) = helper.inside.as_ref().zip(observed.node(node)) else {
            continue;
        };
        let is_target =
            |it: &IpAddr| backends.as_ref().is_ok_and(|text| text.contains(&format!("\"{it}\"")));
        if target.status().is_some() && !target.addresses().iter().any(is_target) {
            let description = format!("the port {forward} does not forward to {node}");
            let repair = Repair::ForwardPort(forward, node.into());
            found.add(Stage::Network, helper.container.name(), description, repair).impact =
                Impact::Service;
        }
    }
    let has_registry =
        observed.helpers.iter().any(|it| it.container.purpose() == registry::PURPOSE);
    if desired.registry_port().is_some() && !has_registry {
        let name = registry::name(desired);
        let description =
            format!("the container of {name} is gone, with the images that were pushed to it");
        found.add(Stage::Network, &name, description, Repair::CreateRegistry).impact =
            Impact::Service;
    }
}

/// Those that have rekind's scripts.
pub(super) fn own_members(observed: &Observed) -> impl Iterator<Item = (&str, &NodeStatus)> {
    observed
        .members()
        .filter(|it| it.container.is_ours())
        .filter_map(|it| Some((it.name(), it.status()?)))
}
