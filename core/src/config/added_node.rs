//! The config of a node that is added to a cluster.

use super::field::Field;
use super::findings::Findings;
use super::nodes::node_name;
use super::settings::listed;
use super::{Config, NodeConfig, Overrides, Role, names, releases, resources};
use crate::plan::Forecast;
use crate::plan::mounts::holds_own_state;
use crate::{Reporter, Result};

/// A node like the last of its role, with the first name that is not `taken`. Labels, ports
/// and patches single a node out, so it has none. Nor does it mount the other's state.
pub(crate) fn added_node(
    config: &Config,
    role: Role,
    overrides: &Overrides,
    taken: impl Fn(&str) -> bool,
) -> Result<NodeConfig> {
    let silent = Reporter::default();
    let findings = Findings::new("", &silent);
    let blank = Field::absent(&findings);
    let given = |text| blank.clone().overridden_by(Option::as_deref(text));
    let sibling = config.nodes.iter().rfind(|node| node.role == role);
    let model = sibling.or(config.nodes.first());
    let image = names::image(&given(&overrides.image))
        .or(releases::image(&given(&overrides.kubernetes_version)))
        .or(model.map(NodeConfig::release));
    let devices = listed(&blank, &overrides.devices);
    let own = resources::read(&given(&overrides.cpus), &given(&overrides.memory), &devices);
    let name = (1..).map(|number| node_name(&config.name, role, number)).find(|it| !taken(it));
    let mounts = sibling.map(|sibling| {
        let forecast = Forecast::of(config, sibling);
        sibling.mounts.iter().filter(|it| !holds_own_state(it, &forecast)).cloned().collect()
    });
    let node = NodeConfig {
        mounts: mounts.unwrap_or_else(|| config.settings.mounts.clone()),
        resources: own.over(&config.settings.resources),
        ..NodeConfig::plain(name.unwrap_or_default(), role, image.unwrap_or_default())
    };
    resources::check(&blank, &node);
    let nodes = [&config.nodes[..], std::slice::from_ref(&node)].concat();
    names::check_cluster_name(&blank, &Config { nodes, ..config.clone() });
    findings.verdict().map(|()| node).map_err(|error| error.with_hint("correct that flag"))
}
