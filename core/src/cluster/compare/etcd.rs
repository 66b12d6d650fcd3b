//! Whether etcd's members are the control planes that there are.

use super::{Differences, Impact, Repair, Stage};
use crate::ErrorKind;
use crate::cluster::observe::{Observed, ObservedNode};
use crate::kubernetes::etcd::{EtcdMember, FORCE_NEW_CLUSTER};
use crate::model::paths::{ETCD_MANIFEST, KUBEADM_CONF};
use crate::model::{NodeStatus, Role};
use crate::plan::Forecast;

pub(super) fn compare(observed: &Observed, found: &mut Differences) {
    let with_etcd = || observed.control_planes().filter(|(_, status)| status.has(ETCD_MANIFEST));
    for (name, status) in with_etcd() {
        let is_patched_in = status.text(KUBEADM_CONF).contains(FORCE_NEW_CLUSTER);
        if status.etcd_flag(FORCE_NEW_CLUSTER).is_some() && !is_patched_in {
            let description = format!("etcd on {name} would drop its peers at every start");
            found.add(Stage::Etcd, name, description, Repair::UnforceEtcd).impact = Impact::Latent;
        }
    }
    let Some((first, _)) = with_etcd().next().filter(|_| observed.wants_load_balancer()) else {
        return;
    };
    let Some(members) = &observed.etcd else {
        // Otherwise there is a quorum, whatever member a join that was cut short has added.
        let is_alone = observed.members().filter(|it| it.container.is_control_plane()).count() == 1;
        if is_alone || observed.missing().any(|node| node.role == Role::ControlPlane) {
            found.add(
                Stage::Etcd,
                first,
                format!("etcd on {first} does not answer"),
                Repair::AwaitEtcd,
            );
        }
        return;
    };

    let orphans: Vec<_> = members.iter().filter(|member| is_orphan(observed, member)).collect();
    let voters = members.iter().filter(|it| !it.is_learner).count();
    let surviving = voters - orphans.iter().filter(|it| !it.is_learner).count();
    if surviving * 2 > voters {
        for member in orphans {
            let description = format!("etcd's member {} has no node", member.peer_urls.join(","));
            found.add(Stage::Members, "", description, Repair::RemoveEtcdMember(member.id));
        }
        return;
    }
    let description =
        format!("etcd has no quorum: {surviving} of its {voters} members still have a node");
    let repair = match surviving {
        // All the data that is left is in that one.
        1 => Repair::ForceNewEtcdCluster,
        _ => Repair::Manual(
            ErrorKind::Damaged,
            format!(
                "with the engine's own command, remove every control plane but {first}, and {}",
                observed.cluster.start_hint()
            ),
        ),
    };
    found.add(Stage::Etcd, first, description, repair);
}

/// A member that the user has added elsewhere has a name of another kind.
fn is_orphan(observed: &Observed, member: &EtcdMember) -> bool {
    let is_its = |node: &ObservedNode| {
        node.container.is_control_plane()
            && (member.is_at(&node.addresses())
                || member.name == node.status().map_or(node.name().into(), NodeStatus::node_name))
    };
    let was_ours = observed.recorded.iter().any(|config| {
        member.name.is_empty()
            || member.name.starts_with(&config.first_control_plane_name())
            || observed.missing().any(|node| Forecast::of(config, node).name == member.name)
    });
    was_ours && !observed.nodes.iter().any(is_its)
}
