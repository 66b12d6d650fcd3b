//! The `nodes` list.

use std::collections::BTreeMap;

use super::field::Field;
use super::keywords::Keyword;
use super::ports::HostPorts;
use super::{DEFAULT_IMAGE, IpFamily, NodeConfig, Overrides, Role};
use super::{mounts, names, patches, ports, schema};

pub(super) fn read<'a>(
    list: &Field<'a>,
    cluster: &str,
    family: IpFamily,
    overrides: &'a Overrides,
    host_ports: &mut HostPorts,
) -> Vec<NodeConfig> {
    let blank = Field::absent(list.findings());
    let forced_image = names::image(&blank.clone().overridden_by(overrides.image.as_deref()));
    let mut items = list.items();
    if items.is_empty() {
        items.push(blank);
    }

    let (mut control_planes, mut workers) = (0, 0);
    let mut nodes = Vec::new();
    for (index, item) in items.into_iter().enumerate() {
        let [role, image, node_labels, mounts, ports, merge, json] =
            item.in_node(index).fields(schema::NODE);
        let role = role.keyword("not a valid node role").unwrap_or(Role::ControlPlane);
        let count = if role == Role::Worker { &mut workers } else { &mut control_planes };
        *count += 1;
        let image = match forced_image {
            Some(forced) => {
                image.check_is_text();
                forced
            }
            None => names::image(&image).unwrap_or(DEFAULT_IMAGE),
        };
        nodes.push(NodeConfig {
            name: node_name(cluster, role, *count),
            role,
            image: image.into(),
            labels: labels(&node_labels),
            mounts: mounts::read(&mounts),
            ports: ports::read(&ports, index, family, host_ports),
            kubeadm_patches: patches::kubeadm(&merge, &json),
        });
    }
    if control_planes == 0 {
        list.fault("must have at least one control-plane node");
    }
    nodes
}

/// The first of each role has no number.
fn node_name(cluster: &str, role: Role, number: usize) -> String {
    match number {
        1 => format!("{cluster}-{}", role.word()),
        _ => format!("{cluster}-{}{number}", role.word()),
    }
}

fn labels(map: &Field) -> BTreeMap<String, String> {
    let labels = map.entries().into_iter().map(|(key, field)| {
        let value = field.text().unwrap_or_default();
        names::check_label(&field, key, value);
        (key.into(), value.into())
    });
    labels.collect()
}
