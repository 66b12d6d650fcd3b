//! Container labels. They are stored with users' clusters, so their meaning never changes.

/// The cluster's name. kind finds clusters by it too.
pub(crate) const CLUSTER: &str = "io.x-k8s.kind.cluster";
pub(crate) const ROLE: &str = "io.x-k8s.kind.role";

pub(crate) const CONTROL_PLANE: &str = "control-plane";
pub(crate) const WORKER: &str = "worker";
pub(crate) const LOAD_BALANCER: &str = "external-load-balancer";
