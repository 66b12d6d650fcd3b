//! Fields that kubeadm passes over, with a warning that only its own log shows.
//!
//! This is no schema. It knows the top level, where a slip of indentation or a field from a retired
//! version lands.

use serde_json::{Map, Value};

use crate::plan::kubeadm::{ApiVersion, Kind};

/// The fields that `patch` sets but a `kind` of version `api` does not have, each with a hint.
pub(super) fn unknown(
    patch: &Map<String, Value>,
    kind: Kind,
    api: ApiVersion,
) -> Vec<(String, String)> {
    let Some(known) = top_level(kind, api) else { return Vec::new() };
    let is_unknown = |key: &&String| *key != "metadata" && !known.contains(&key.as_str());
    let hint = format!("check its spelling and indentation; there are {}", known.join(", "));
    patch.keys().filter(is_unknown).map(|key| (key.clone(), hint.clone())).collect()
}

/// None for the documents that are not kubeadm's own, which gain fields with every release.
fn top_level(kind: Kind, api: ApiVersion) -> Option<Vec<&'static str>> {
    let always = match kind {
        Kind::Cluster => {
            "apiServer certificatesDir clusterName controlPlaneEndpoint controllerManager dns etcd \
             featureGates imageRepository kubernetesVersion networking scheduler"
        }
        Kind::Init => "bootstrapTokens certificateKey localAPIEndpoint nodeRegistration",
        Kind::Join => "caCertPath controlPlane discovery nodeRegistration",
        Kind::Kubelet | Kind::Proxy => return None,
    };
    let by_version = match (kind, api) {
        (Kind::Cluster, ApiVersion::V1beta2) => "useHyperKubeImage",
        (Kind::Cluster, ApiVersion::V1beta4) => {
            "caCertificateValidityPeriod certificateValidityPeriod encryptionAlgorithm proxy"
        }
        (Kind::Init | Kind::Join, ApiVersion::V1beta3) => "patches skipPhases",
        (Kind::Init | Kind::Join, ApiVersion::V1beta4) => "dryRun patches skipPhases timeouts",
        _ => "",
    };
    Some(always.split_whitespace().chain(by_version.split_whitespace()).collect())
}
