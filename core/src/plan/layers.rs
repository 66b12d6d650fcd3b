//! Which nodes mount the layer store, and the container that writes to it.

use rekind_plugin_api::message::{ContainerSpec, SharedVolume};

use crate::model::paths::{LAYER_STORE, covers};
use crate::model::{Config, NodeConfig, labels};

pub(crate) const VOLUME_PREFIX: &str = "rekind-layers-";
/// The seconds after which a writer exits whose command was killed.
pub(crate) const WRITER_LIFE: u64 = 2 * 60 * 60;
const CONTAINERD_ROOT: &str = "/var/lib/containerd";

/// The store serves the overlayfs snapshotter, in a directory of the node's own.
/// `snapshotter` is the one that the user has asked for.
pub(crate) fn suits(config: &Config, node: &NodeConfig, snapshotter: Option<&str>) -> bool {
    let is_in_the_way = |target: &str| {
        [CONTAINERD_ROOT, LAYER_STORE]
            .iter()
            .any(|ours| covers(target, ours) || covers(ours, target))
    };
    !config.settings.has_no_layer_store
        && !config.settings.user_namespaces
        && snapshotter.is_none_or(|name| name == "overlayfs")
        && !node.mounts.iter().any(|mount| is_in_the_way(&mount.target))
}

pub(crate) fn mount(spec: &mut ContainerSpec, volume: &str) {
    let (name, target) = (volume.into(), LAYER_STORE.into());
    spec.shared_volumes.push(SharedVolume { name, target, read_only: true });
    spec.labels.insert(labels::LAYER_STORE.into(), volume.into());
}

pub(crate) fn writer_name(volume: &str) -> String {
    format!("{volume}-writer")
}

/// `id` ends the names of the entries that it makes.
pub(crate) fn writer_spec(volume: &str, image: &str, id: &str) -> ContainerSpec {
    let (name, target) = (volume.into(), LAYER_STORE.into());
    ContainerSpec {
        name: writer_name(volume),
        image: image.into(),
        command: vec!["sleep".into(), WRITER_LIFE.to_string()],
        labels: [(labels::LAYER_WRITER.into(), volume.into())].into(),
        env: [("REKIND_WRITER".into(), id.into())].into(),
        // containerd mounts what it unpacks, and must do so as it would in a node.
        system: true,
        offline: true,
        tmpfs: vec!["/run".into()],
        shared_volumes: vec![SharedVolume { name, target, read_only: false }],
        ..ContainerSpec::default()
    }
}
