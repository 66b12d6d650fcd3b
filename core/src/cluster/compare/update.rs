//! What is left to do of an update.

use super::{Differences, Impact, Repair, Stage};
use crate::cluster::observe::Observed;
use crate::plan::changes::changes;
use crate::plan::release;

pub(super) fn compare_parked(observed: &Observed, found: &mut Differences) {
    for node in observed.parked.iter().flat_map(|it| it.manifest.containers.keys()) {
        let description = format!("the container of {node} was never replaced to the end");
        found.add(Stage::Replacement, node, description, Repair::Unpark);
    }
}

pub(super) fn compare(observed: &Observed, found: &mut Differences) {
    let mut add = |container: &str, description, repair| {
        found.add(Stage::Update, container, description, repair).impact = Impact::Latent;
    };
    if let Some((current, wanted)) = observed.current().ok().zip(observed.wanted.as_ref()) {
        for change in changes(&current, wanted) {
            add(
                "",
                format!("an update has yet to {}", change.description),
                Repair::Change(change.into()),
            );
        }
        add("", "an update has not ended".into(), Repair::EndUpdate);
    }
    for source in observed.helpers.iter().filter(|it| it.container.kind() == release::PURPOSE) {
        let name = source.container.name();
        add(name, format!("{name} is left of an upgrade"), Repair::RemoveRelease);
    }
}
