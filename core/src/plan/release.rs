//! The container from which an upgrade takes a node image's Kubernetes.

use rekind_plugin_api::message::ContainerSpec;

use crate::model::{HelperContainer, Reference, Role};
use crate::util::digest;

pub(crate) const PURPOSE: &str = "release";
const OF_EVERY_NODE: [&str; 3] = ["kube-proxy", "coredns", "pause"];
const OF_CONTROL_PLANES: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];

/// `image` is the engine's name for it, and `id` its ID.
pub(crate) fn spec(cluster: &str, image: &str, id: &str, offline: bool) -> ContainerSpec {
    let name = format!("rekind-{PURPOSE}-{}", digest::short(format!("{cluster} {id}")));
    ContainerSpec {
        image: image.into(),
        command: vec!["sleep".into(), "infinity".into()],
        // Only containerd can read the images that are preloaded.
        system: true,
        tmpfs: vec!["/run".into()],
        restart: false,
        offline,
        ..HelperContainer::spec(&name, cluster, PURPOSE)
    }
}

/// Whether kubeadm would have a node of that role run the image.
pub(crate) fn is_needed(image: &str, role: Role) -> bool {
    let Some(repository) =
        image.parse::<Reference>().ok().filter(|it| it.tag().is_some()).map(|it| it.name())
    else {
        return false;
    };
    let program = repository.rsplit('/').next().unwrap_or_default();
    OF_EVERY_NODE.contains(&program)
        || role == Role::ControlPlane && OF_CONTROL_PLANES.contains(&program)
}
