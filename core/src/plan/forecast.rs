//! What a node's patches say, as far as it must be known before the node exists.

use serde_json::Value;

use super::{kubernetes_name, pki_directory};
use crate::model::{Config, DEFAULT_IMAGE, NodeConfig, Role, version_in_tag};
use crate::plan::kubeadm::{self, Documents};

const ETCD_DIRECTORY: &str = "/var/lib/etcd";

/// The node is taken to run the Kubernetes of its image's tag. A patch that does not apply to that
/// counts for nothing here, and is reported once the node's version is certain.
pub(crate) struct Forecast {
    /// Its name in Kubernetes.
    pub name: String,
    pub pki_directory: String,
    /// Where it keeps etcd's data, if it has a member.
    pub etcd_directory: Option<String>,
    pub has_external_etcd: bool,
}

impl Forecast {
    pub(crate) fn of(config: &Config, node: &NodeConfig) -> Self {
        // The first control plane's patches configure the cluster.
        let first = config.control_planes().next().and_then(|first| preview(config, first));
        let cluster = first.map_or(Value::Null, |documents| documents.cluster);
        let is_first = node.name == config.first_control_plane_name();
        let own = preview(config, node).map(|it| if is_first { it.init } else { it.join });
        let has_external_etcd = !cluster["etcd"]["external"].is_null();
        let data = cluster["etcd"]["local"]["dataDir"].as_str().filter(|path| !path.is_empty());
        Self {
            name: kubernetes_name(&own.unwrap_or_default()["nodeRegistration"], node),
            pki_directory: pki_directory(&cluster).into(),
            etcd_directory: (node.role == Role::ControlPlane && !has_external_etcd)
                .then(|| data.unwrap_or(ETCD_DIRECTORY).into()),
            has_external_etcd,
        }
    }
}

fn preview(config: &Config, node: &NodeConfig) -> Option<Documents> {
    let index = config.nodes.iter().position(|other| other.name == node.name)?;
    let version = version_in_tag(&node.image).or_else(|| version_in_tag(DEFAULT_IMAGE))?;
    kubeadm::preview(config, index, &version).ok()
}
