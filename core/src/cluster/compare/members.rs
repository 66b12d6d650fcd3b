//! Whether the containers and the Nodes are the nodes that were asked for.

use kube::ResourceExt;

use super::{Differences, Impact, Repair, Stage};
use crate::ErrorKind;
use crate::cluster::observe::{Membership, Observed};
use crate::kubernetes::local_data::describe_volume;
use crate::kubernetes::objects::NodeExt;
use crate::kubernetes::{drain, nodes};
use crate::model::paths::KUBEADM_CONF;
use crate::model::{API_PORT, Config};

/// What is half made or half removed goes before anything is made.
pub(super) fn compare(observed: &Observed, desired: &Config, found: &mut Differences) {
    let Ok(api) = &observed.api else { return };
    for node in &observed.nodes {
        let name = node.name();
        let (fault, repair) = match (observed.membership(node), observed.registration(name)) {
            (Membership::Joining, _) => ("never finished joining", Repair::TakeOut),
            (Membership::Leaving, _) => ("was never deleted to the end", Repair::TakeOut),
            (_, Some(it)) if drain::is_under_way(it) => {
                ("is left cordoned by a drain", Repair::Uncordon(it.name_any()))
            }
            _ => continue,
        };
        found.add(Stage::Members, name, format!("{name} {fault}"), repair);
    }
    for node in &api.nodes {
        let is_unknown =
            |name: &&str| observed.node(name).is_none() && observed.recorded_node(name).is_none();
        if let Some(container) = node.container_in(desired.name()).filter(is_unknown) {
            let description = format!("the Node {} has no container", node.name_any());
            found.add(Stage::Members, container, description, Repair::DeleteNode(node.name_any()));
        }
    }
    let old_endpoint = format!("{}:{API_PORT}", desired.first_control_plane_name());
    if observed.load_balancer.is_some()
        && observed.running_members().any(|(_, it)| it.text(KUBEADM_CONF).contains(&old_endpoint))
    {
        let description = "the nodes do not use the API's load balancer".into();
        found.add(Stage::Members, "", description, Repair::Repoint).impact = Impact::Latent;
    }
    for (name, _) in
        observed.running_members().filter(|(name, _)| observed.registration(name).is_none())
    {
        found.add(Stage::Members, name, format!("{name} has no Node"), Repair::Register).impact =
            Impact::Service;
    }
    compare_missing(observed, desired, found);
    compare_deleted(observed, desired, found);
}

fn compare_missing(observed: &Observed, desired: &Config, found: &mut Differences) {
    for name in desired.nodes.iter().map(|node| &node.name).filter(|it| observed.node(it).is_none())
    {
        let lost = Vec::from_iter(observed.local_data(name).volumes.iter().map(describe_volume));
        let mut description = format!("the container of {name} is gone");
        let mut repair = Repair::Recreate;
        // A new node would give their pods empty directories, as if nothing had happened.
        if !lost.is_empty() {
            description += &format!(", and with it {}", lost.join(" and "));
            let hint = format!(
                "to give that up, run `rekind delete node {name} --name {}`",
                desired.name()
            );
            repair = Repair::Manual(ErrorKind::WouldLoseData, hint);
        }
        found.add(Stage::Members, name, description, repair);
    }
}

/// What must follow from a node's deletion, while records still tell of it.
fn compare_deleted(observed: &Observed, desired: &Config, found: &mut Differences) {
    let had_workers = observed.recorded.as_ref().is_ok_and(Config::has_workers);
    let has_workers =
        desired.has_workers() || observed.members().any(|it| !it.container.is_control_plane());
    let mut nodes = observed.api.iter().flat_map(|api| &api.nodes);
    if had_workers && !has_workers && nodes.any(nodes::refuses_workloads) {
        let description = "no node is schedulable, since the last worker is gone".into();
        found.add(Stage::Members, "", description, Repair::UntaintControlPlanes);
    }
    for helper in observed.helpers.iter().map(|it| &it.container) {
        if let Some((forward, node)) = helper.port_forward()
            && observed.node(node).is_none()
            && desired.nodes.iter().all(|it| it.name != node)
        {
            let description = format!("the port {forward} forwards to {node}, which is deleted");
            found.add(Stage::Members, helper.name(), description, Repair::RemovePort(forward));
        }
    }
}
