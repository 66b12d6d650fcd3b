//! Container labels. They are stored with users' clusters, so their meaning never changes.

use std::collections::BTreeMap;
use std::net::IpAddr;

/// The cluster's name. kind finds clusters by it too.
pub(crate) const CLUSTER: &str = "io.x-k8s.kind.cluster";
pub(crate) const ROLE: &str = "io.x-k8s.kind.role";

pub(crate) const CONTROL_PLANE: &str = "control-plane";
pub(crate) const WORKER: &str = "worker";
pub(crate) const LOAD_BALANCER: &str = "external-load-balancer";

/// The version of the format of rekind's own labels. kind's containers lack it.
pub(crate) const FORMAT: &str = "dev.rekind.format";
pub(crate) const CURRENT_FORMAT: &str = "1";
/// The container's fixed addresses, joined by commas. They are its own even while it is stopped.
pub(crate) const ADDRESSES: &str = "dev.rekind.addresses";
/// Tells one run of `create cluster` or `create node` from another, so that each cleans up only after itself.
pub(crate) const CREATION: &str = "dev.rekind.creation";
/// The network that it is on.
pub(crate) const NETWORK: &str = "dev.rekind.network";
/// The ID of a node's image. Its name may come to mean another.
pub(crate) const IMAGE_ID: &str = "dev.rekind.image-id";
/// A node's name in Kubernetes, if a patch has given it one.
pub(crate) const NODE_NAME: &str = "dev.rekind.node-name";
/// Where the kubeconfig has the API, of all the places that lead to it. Port 0 is the engine's choice.
pub(crate) const API: &str = "dev.rekind.api";
/// The subnets of the cluster's pods and Services, joined by commas.
pub(crate) const SUBNETS: &str = "dev.rekind.subnets";
/// Envoy's image, if the cluster's config names one.
pub(crate) const LOAD_BALANCER_IMAGE: &str = "dev.rekind.load-balancer-image";
/// Present if a restored node has a volume for state that its config mounts from the host.
pub(crate) const DETACHED: &str = "dev.rekind.detached";
/// A directory of the host that a restored node mounts. It must exist, and is empty.
pub(crate) const SNAPSHOT_MOUNT: &str = "dev.rekind.inbox";
/// The volume of the layer store that a node mounts.
pub(crate) const LAYER_STORE: &str = "dev.rekind.layer-store";
/// The same, on the container that writes to it.
pub(crate) const LAYER_WRITER: &str = "dev.rekind.layer-writer";

/// The cluster of a helper container.
pub(crate) const SERVES: &str = "dev.rekind.serves";
/// What a helper is for: words joined by slashes, of which the first is its kind.
pub(crate) const PURPOSE: &str = "dev.rekind.purpose";
/// The scheme of each of a proxy's ports.
pub(crate) const SCHEMES: &str = "dev.rekind.schemes";
/// A digest of what cannot be changed in a proxy.
pub(crate) const SHAPE: &str = "dev.rekind.shape";
/// The host port of a cluster's registry. It is its own even while it is stopped.
pub(crate) const REGISTRY_PORT: &str = "dev.rekind.registry-port";
/// The upstream of a pull-through cache.
pub(crate) const CACHE: &str = "dev.rekind.cache";

pub(crate) fn addresses(labels: &BTreeMap<String, String>) -> Vec<IpAddr> {
    let addresses = labels.get(ADDRESSES).into_iter().flat_map(|list| list.split(','));
    addresses.filter_map(|address| address.parse().ok()).collect()
}
