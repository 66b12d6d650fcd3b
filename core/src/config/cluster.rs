//! The top level of the `Cluster` document.

use super::field::Field;
use super::findings::shown;
use super::ports::HostPorts;
use super::{API_VERSION, Config, Overrides, Settings};
use super::{mounts, names, networking, nodes, patches, schema, settings, subnets};
use crate::Result;
use crate::model::addresses;

const DEFAULT_NAME: &str = "kind";

/// Refuses a document of another schema, about whose other fields there is nothing to say.
pub(super) fn check_header(document: &Field) -> Result<()> {
    let (api_version, kind) = (document.get("apiVersion"), document.get("kind"));
    let mut hint = format!("a config starts with `kind: Cluster` and `apiVersion: {API_VERSION}`");
    match (api_version.text().unwrap_or_default(), kind.text().unwrap_or_default()) {
        (API_VERSION, "Cluster") => {}
        (API_VERSION, "") => kind.fault(format!(
            "unknown kind for apiVersion: {API_VERSION}: {}",
            absence(document, "kind")
        )),
        (API_VERSION, other) => {
            kind.fault(format!("unknown kind {} for apiVersion: {API_VERSION}", shown(other)));
        }
        ("", _) => {
            api_version.fault(format!("unknown apiVersion: {}", absence(document, "apiVersion")))
        }
        (other, _) => {
            if other.starts_with(settings::GROUP) {
                hint = "put the Cluster document first, where kind looks for it".into();
            }
            api_version.fault(format!("unknown apiVersion: {}", shown(other)));
        }
    }
    document.findings().verdict().map_err(|error| error.with_hint(hint))
}

/// Says that a header field is missing, and what stands in its place.
fn absence(document: &Field, name: &str) -> String {
    let keys: Vec<_> = document.entries().into_iter().map(|(key, _)| key).collect();
    match schema::closest(name, &keys).filter(|key| *key != name) {
        Some(key) => format!("none is given; is \"{}\" misspelt?", shown(key)),
        None => "none is given".into(),
    }
}

pub(super) fn read<'a>(
    document: &Field<'a>,
    settings: Settings,
    shape: &settings::Shape,
    overrides: &'a Overrides,
) -> Config {
    #[rustfmt::skip]
    let [
        _, _, name, nodes, network, feature_gates, runtime_config,
        kubeadm_merge, kubeadm_json, containerd_merge, containerd_json,
    ] = document.fields(schema::CLUSTER);
    let name_field = name.overridden_by(overrides.name.as_deref());
    let name = name_field.text().unwrap_or(DEFAULT_NAME);
    let mut host_ports = HostPorts::default();
    let networking = networking::read(&network, &mut host_ports);
    let mut nodes =
        nodes::read(&nodes, name, networking.family, (shape, overrides), &mut host_ports);
    nodes::give_resources(&mut nodes, name, &settings.resources, shape, document.findings());
    mounts::give(&mut nodes, &settings.mounts, &Field::absent(document.findings()));
    let config = Config {
        name: name.into(),
        nodes,
        networking,
        feature_gates: (feature_gates.entries().into_iter())
            .map(|(gate, value)| (gate.into(), value.boolean().unwrap_or_default()))
            .collect(),
        runtime_config: (runtime_config.entries().into_iter())
            .map(|(api, value)| (api.into(), value.text().unwrap_or_default().into()))
            .collect(),
        kubeadm_patches: patches::kubeadm(&kubeadm_merge, &kubeadm_json),
        containerd_patches: patches::containerd(&containerd_merge, &containerd_json),
        settings,
        revision: 0,
        connections: Default::default(),
    };
    names::check_cluster_name(&name_field, &config);
    subnets::check_sizes(&network, &config);
    subnets::check_free(&network, &config);
    check_node_subnet(&Field::absent(document.findings()), &config);
    config
}

fn check_node_subnet(field: &Field, config: &Config) {
    let Some(nodes) = config.settings.subnet.map(ipnet::IpNet::V4) else { return };
    for other in config.networking.subnets().filter(|other| addresses::overlap(other, &nodes)) {
        field.fault(format!(
            "the subnet {nodes} overlaps {other}, which pods or Services have; choose another"
        ));
    }
}
