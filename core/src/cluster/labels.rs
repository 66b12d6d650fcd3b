//! Container labels. They are stored with users' clusters, so their meaning never changes.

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
/// Tells one run of `create cluster` from another, so that each cleans up only after itself.
pub(crate) const CREATION: &str = "dev.rekind.creation";
