//! The `nodes` list.

use std::collections::BTreeMap;

use super::field::Field;
use super::findings::Findings;
use super::ports::HostPorts;
use super::settings::Shape;
use super::{DEFAULT_IMAGE, IpFamily, NodeConfig, Overrides, Resources, Role};
use super::{mounts, names, patches, ports, resources, schema};
use crate::model::keywords::Keyword;

pub(super) fn read<'a>(
    list: &Field<'a>,
    cluster: &str,
    family: IpFamily,
    (shape, overrides): (&Shape, &'a Overrides),
    host_ports: &mut HostPorts,
) -> Vec<NodeConfig> {
    let blank = Field::absent(list.findings());
    let forced_image = names::image(&blank.clone().overridden_by(overrides.image.as_deref()));
    let release = shape
        .image
        .filter(|_| overrides.kubernetes_version.as_ref().is_some_and(|it| !it.is_empty()));
    if forced_image.is_some() && release.is_some() {
        blank.fault("--image and --kubernetes-version both name an image; give one of them");
    }
    let default_image = if overrides.has_no_default_image { "" } else { DEFAULT_IMAGE };
    let (forced_image, default_image) =
        (forced_image.or(release), shape.image.unwrap_or(default_image));
    let mut items = list.items();
    if items.is_empty() {
        items.push(blank.clone());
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
            None => names::image(&image).unwrap_or(default_image),
        };
        nodes.push(NodeConfig {
            name: node_name(cluster, role, *count),
            role,
            image: image.into(),
            upgraded_to: None,
            labels: labels(&node_labels),
            mounts: mounts::read(&mounts),
            ports: ports::read(&ports, index, family, host_ports),
            kubeadm_patches: patches::kubeadm(&merge, &json),
            resources: Resources::default(),
        });
    }
    // Those that are added have the image of the first, as a kubelet may not be newer than it.
    let image = nodes.first().map(|node| node.image.clone()).unwrap_or_default();
    for (role, listed, wanted) in [
        (Role::ControlPlane, control_planes, shape.control_planes),
        (Role::Worker, workers, shape.workers),
    ] {
        let Some(wanted) = wanted else { continue };
        if listed > wanted {
            list.fault(format!(
                "{listed} are {} nodes, and {wanted} are asked for; make the two agree",
                role.word()
            ));
        }
        nodes.extend(
            (listed + 1..=wanted)
                .map(|number| NodeConfig::plain(node_name(cluster, role, number), role, &image)),
        );
    }
    if nodes.iter().all(|node| node.role != Role::ControlPlane) {
        list.fault("must have at least one control-plane node");
    }
    nodes
}

pub(super) fn give_resources(
    nodes: &mut [NodeConfig],
    cluster: &str,
    general: &Resources,
    shape: &Shape,
    findings: &Findings,
) {
    let names = |name: &str, node: &NodeConfig| {
        node.name == name || node.name == format!("{cluster}-{name}")
    };
    for (_, field, _) in
        shape.resources.iter().filter(|(name, ..)| !nodes.iter().any(|it| names(name, it)))
    {
        field.fault("the cluster has no such node; nodes are named control-plane, worker, worker2 and so on");
    }
    for node in nodes {
        let own = shape.resources.iter().find(|(name, ..)| names(name, node));
        node.resources = own.map(|(.., own)| own.clone()).unwrap_or_default().over(general);
        resources::check(&Field::absent(findings), node);
    }
}

/// The first of each role has no number.
pub(super) fn node_name(cluster: &str, role: Role, number: usize) -> String {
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
