//! Which documents there are, and which version of them a node reads.

use std::fmt;

use crate::model::{KubernetesVersion, Settings};

/// The first Kubernetes whose kubeadm reads v1beta4.
pub(super) const V1BETA4_SINCE: u64 = 31;

/// A version of `kubeadm.k8s.io`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ApiVersion {
    V1beta2,
    V1beta3,
    V1beta4,
}

impl ApiVersion {
    pub(super) fn of(version: &KubernetesVersion, settings: &Settings) -> Self {
        match version.minor() {
            36.. => Self::V1beta4,
            V1BETA4_SINCE.. if settings.prefer_v1beta4 => Self::V1beta4,
            23.. => Self::V1beta3,
            _ => Self::V1beta2,
        }
    }
}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1beta2 => "v1beta2",
            Self::V1beta3 => "v1beta3",
            Self::V1beta4 => "v1beta4",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Cluster,
    Init,
    Join,
    Kubelet,
    Proxy,
}

impl Kind {
    pub(super) const ALL: [Self; 5] =
        [Self::Cluster, Self::Init, Self::Join, Self::Kubelet, Self::Proxy];

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cluster => "ClusterConfiguration",
            Self::Init => "InitConfiguration",
            Self::Join => "JoinConfiguration",
            Self::Kubelet => "KubeletConfiguration",
            Self::Proxy => "KubeProxyConfiguration",
        }
    }

    pub(super) fn api_version(self, api: ApiVersion) -> String {
        match self {
            Self::Cluster | Self::Init | Self::Join => format!("kubeadm.k8s.io/{api}"),
            Self::Kubelet => "kubelet.config.k8s.io/v1beta1".into(),
            Self::Proxy => "kubeproxy.config.k8s.io/v1alpha1".into(),
        }
    }

    /// The first control plane reads every document but Join; the other nodes read only that one.
    pub(super) fn is_read_by(self, first_node: bool) -> bool {
        (self == Self::Join) != first_node
    }
}
