//! Telling the failures that were asked for, and what follows from them, from faults.

use super::Finding;
use crate::cluster::compare::{Difference, Repair};
use crate::cluster::observe::Observed;

/// Those that were asked for, unless there are none.
pub(super) fn finding(observed: &Observed) -> Option<Finding> {
    let (cluster, failures) = (&observed.cluster, &observed.failures);
    let failed = cluster.nodes().iter().filter_map(|it| Some((it, failures.of_node(cluster, it)?)));
    let (descriptions, remedies): (Vec<_>, Vec<_>) = failed
        .map(|(node, failure)| {
            let description =
                format!("{} is {} on request", node.name(), failure.replace(':', " from "));
            (description, failures.remedy(cluster, node))
        })
        .unzip();
    (!remedies.is_empty())
        .then(|| Finding::warning(descriptions.join("\n")).remedy(remedies.join("; ")))
}

/// Whether the API is down, and the control planes that are left alone are too few for a quorum.
pub(super) fn keep_api_down(observed: &Observed) -> bool {
    let control_planes = observed.nodes.iter().filter(|it| it.container.is_control_plane());
    let (failing, others): (Vec<_>, Vec<_>) =
        control_planes.partition(|it| observed.fails_on_request(it.name()));
    observed.api.is_err() && !failing.is_empty() && failing.len() >= others.len()
}

pub(super) fn explain(observed: &Observed, difference: &Difference) -> bool {
    let node = observed.node(&difference.container);
    match difference.repair {
        Repair::Start => node.is_some_and(|it| observed.failures.is_stopped(&it.container)),
        Repair::Revive | Repair::AwaitEtcd => keep_api_down(observed),
        _ => false,
    }
}
