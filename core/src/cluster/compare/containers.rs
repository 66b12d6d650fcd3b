//! Whether the containers run, and the services in them.

use rekind_plugin_api::message::{Container, ContainerDetails, State, capability};

use super::{Differences, Impact, Repair, Stage};
use crate::ErrorKind;
use crate::cluster::observe::{Observed, ObservedNode};
use crate::model::paths::DELIVERED;
use crate::model::{addresses, labels};

/// What commands freeze for a while.
const FREEZABLE: [&str; 4] = ["containerd", "kubelet", "kube-controller-manager", "kube-scheduler"];

pub(super) fn compare(observed: &Observed, found: &mut Differences) {
    let cluster = &observed.cluster;
    if !observed.members().any(|node| node.container.is_control_plane()) {
        let hint = format!(
            "its objects went with it: run `rekind delete cluster --name {}`, and restore a snapshot or make it anew",
            cluster.name()
        );
        let description = format!("cluster {:?} has no control plane left", cluster.name());
        found.add(Stage::Containers, "", description, Repair::Manual(ErrorKind::Damaged, hint));
    }
    let can_connect = cluster.engine().can(capability::CONNECT);
    let mut check = |container: &Container, details: &ContainerDetails, impact| {
        if let Some((fault, repair)) =
            network(container, details, can_connect).or_else(|| power(container, details))
        {
            found
                .add(
                    Stage::Containers,
                    &container.name,
                    format!("{} {fault}", container.name),
                    repair,
                )
                .impact = impact;
        }
    };
    observed
        .load_balancer
        .iter()
        .for_each(|it| check(&it.container.0, &it.details, Impact::Outage));
    observed.nodes.iter().for_each(|it| check(&it.container.0, &it.details, Impact::Outage));
    observed.helpers.iter().for_each(|it| check(&it.container.0, &it.details, Impact::Service));

    for node in observed.nodes.iter().filter(|it| it.details.state == State::Running) {
        if let Some((description, repair)) = inside(node) {
            found.add(Stage::Containers, node.name(), description, repair);
        }
    }
    for (name, status) in observed.running_members() {
        let is_control_plane = observed.control_planes().any(|(other, _)| other == name);
        let description = match (FREEZABLE.iter().find(|it| status.is_frozen(it)), &observed.api) {
            (Some(program), _) => format!("{program} is frozen on {name}"),
            _ if !status.unit_runs("kubelet") => format!("the kubelet of {name} is not running"),
            (_, Err(error)) if is_control_plane => error.to_string(),
            _ => continue,
        };
        found.add(Stage::Kubelets, name, description, Repair::Revive);
    }
}

fn power(listed: &Container, details: &ContainerDetails) -> Option<(String, Repair)> {
    match details.state {
        State::Running if listed.state == State::Running => None,
        State::Running => Some(("has just started".into(), Repair::LookAgain)),
        State::Paused => Some(("is paused".into(), Repair::Start)),
        _ => Some(("is not running".into(), Repair::Start)),
    }
}

fn network(
    listed: &Container,
    details: &ContainerDetails,
    can_connect: bool,
) -> Option<(String, Repair)> {
    let network = listed.labels.get(labels::NETWORK)?;
    let fixed = labels::addresses(&listed.labels);
    let fault = match (details.networks.iter().find(|it| it.network == *network), details.state) {
        (Some(place), State::Running) => {
            let held = addresses::of(place);
            // One that is just starting or stopping has none.
            let lacking = fixed.iter().find(|it| !held.is_empty() && !held.contains(it))?;
            format!("is on network {network:?} without its address {lacking}")
        }
        // Without that capability, an engine need not say what network a stopped container has.
        (None, _) if can_connect => format!("is disconnected from network {network:?}"),
        _ => return None,
    };
    let repair = match can_connect {
        true => Repair::Reconnect(addresses::attachment(network, &fixed)),
        false => Repair::Manual(
            ErrorKind::Unsupported,
            "give it back with the engine's own commands".into(),
        ),
    };
    Some((fault, repair))
}

fn inside(node: &ObservedNode) -> Option<(String, Repair)> {
    let name = node.name();
    match node.inside.as_ref()? {
        Err(error) => Some((format!("{name} does not answer: {error}"), Repair::LookAgain)),
        Ok(status) if node.container.is_volatile() && !status.has(DELIVERED) => {
            Some((format!("{name} has been started anew, without its files"), Repair::Discard))
        }
        Ok(status) if status.is_shutting_down() => {
            Some((format!("{name} is shutting down"), Repair::Restart))
        }
        Ok(status) if node.container.is_ours() && status.hostname() != name => {
            let own = status.hostname();
            let hint = format!("rename the container to {own}, or remove it if it is only a copy");
            Some((
                format!("the container {name} is the node {own}"),
                Repair::Manual(ErrorKind::Damaged, hint),
            ))
        }
        // A fixed address is compared with the engine's account, and kind's entrypoint adopts a new one.
        Ok(status) if node.container.is_ours() && node.container.addresses().is_empty() => {
            let lost = status.lost_address().filter(|_| !node.addresses().is_empty())?;
            Some((format!("{name} has lost its address {lost}"), Repair::RestoreAddress))
        }
        Ok(_) => None,
    }
}
