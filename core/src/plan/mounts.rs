//! What a node's mounts from the host mean for the files that are written in it.
//!
//! A mount over a file that rekind writes is made elsewhere, and the boot script gives the node a
//! copy. Only a directory that is mounted in order to hold the node's state is written through.

use std::collections::BTreeMap;

use rekind_plugin_api::message::{ContainerSpec, Mount};

use super::forecast::Forecast;
use super::{CA_BUNDLE, CA_CERTIFICATES, SERVING_CERTIFICATE, SHARED_KEYS};
use crate::model::paths::{CNI_CONFIG, HOST_FILES, KUBEADM_CONF, clean, components, covers};
use crate::model::{Config, NodeConfig};
use crate::plan::boot::{boot_files, keeper_files};
use crate::{Error, Result};

/// No two nodes can share one of these.
const OWN_STATE: [&str; 4] = ["/var", "/var/lib", "/var/lib/kubelet", "/var/lib/containerd"];
/// Where the stock image's provisioner keeps persistent volumes.
const VOLUMES: &str = "/var/local-path-provisioner";
const SCRATCH: &str = "/run/rekind";

/// What is written in every node, beside the scripts that are delivered.
const WRITTEN: [&str; 20] = [
    "/etc/.updated",
    "/etc/alternatives",
    "/etc/containerd/config.toml",
    "/etc/containerd/mirrors.d",
    "/etc/hosts",
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/manifests/etcd.yaml",
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/manifests/kube-controller-manager.yaml",
    "/etc/kubernetes/manifests/kube-scheduler.yaml",
    "/etc/kubernetes/scheduler.conf",
    "/etc/kubernetes/super-admin.conf",
    "/etc/resolv.conf",
    "/etc/systemd/system/multi-user.target.wants/containerd-fuse-overlayfs.service",
    KUBEADM_CONF,
    "/kind/product_name",
    "/kind/product_uuid",
    "/var/lib/kubelet/pki/kubelet-client-current.pem",
];

/// What is made anew whatever it held, each with the way to have a say in it.
const GENERATED: [(&str, &str); 6] = [
    (KUBEADM_CONF, "put its settings in kubeadmConfigPatches"),
    ("/kind/rekind", "mount it somewhere else"),
    (SCRATCH, "mount it somewhere else"),
    ("/var/lib/rekind", "mount it somewhere else"),
    ("/var/lib/kubelet/config.yaml", "put its settings in a patch of kind KubeletConfiguration"),
    ("/var/lib/kubelet/kubeadm-flags.env", "put its flags in a patch of kubeletExtraArgs"),
];

/// The mount that a path of a node is on.
pub(crate) fn holding<'a>(node: &'a NodeConfig, path: &str) -> Option<&'a Mount> {
    let covering = node.mounts.iter().filter(|mount| covers(&mount.target, path));
    covering.max_by_key(|mount| components(&mount.target).len())
}

fn own_state(forecast: &Forecast) -> Vec<String> {
    OWN_STATE.into_iter().chain(forecast.etcd_directory.as_deref()).map(clean).collect()
}

/// Whether a mount holds state that is this node's alone.
pub(crate) fn holds_own_state(mount: &Mount, forecast: &Forecast) -> bool {
    own_state(forecast).iter().any(|directory| covers(&mount.target, directory))
}

/// The directories of a node's state that are on the host, but for those that are part of another.
pub(crate) fn state_on_host(node: &NodeConfig, forecast: &Forecast) -> Vec<String> {
    let state = [own_state(forecast), vec![VOLUMES.into()]].concat();
    let stands_alone = |directory: &&String| {
        let target = holding(node, directory).map(|mount| clean(&mount.target));
        target.is_some_and(|target| target == **directory || !state.contains(&target))
    };
    state.iter().filter(stands_alone).cloned().collect()
}

/// Refuses the mounts that no node could work with.
pub(crate) fn check(config: &Config) -> Result<()> {
    let mut faults = Vec::new();
    let mut owners = BTreeMap::new();
    for node in config.nodes.iter().filter(|node| !node.mounts.is_empty()) {
        let mut refuse = |mount: &Mount, why: &str, hint: &str| {
            let Mount { source, target, .. } = mount;
            let message = format!("{} cannot mount {source} at {target}: {why}", node.name);
            faults.push(Error::new(message).with_hint(hint));
        };
        for mount in &node.mounts {
            if let Some((_, hint)) = GENERATED.iter().find(|(path, _)| covers(path, &mount.target))
            {
                refuse(mount, "what is there is written anew for each node", hint);
            }
        }
        let state = state_on_host(node, &Forecast::of(config, node));
        for directory in state.iter().filter(|directory| *directory != VOLUMES) {
            let Some(mount) = holding(node, directory) else { continue };
            let below = directory.strip_prefix(&clean(&mount.target)).unwrap_or_default();
            if mount.read_only {
                refuse(mount, &format!("the node must write in {directory}"), "leave out readOnly");
            } else if let Some(other) = owners.insert(clean(&(mount.source.clone() + below)), node)
            {
                let why = format!("{} keeps its own state there", other.name);
                refuse(mount, &why, "give each node a directory of its own");
            }
        }
    }
    Error::gather(faults)
}

/// Moves the mounts of `spec` out of the way of what is written in the node.
pub(super) fn put_aside(spec: &mut ContainerSpec, config: &Config, forecast: &Forecast) {
    let written = written(config, forecast);
    for mount in &mut spec.mounts {
        if covers(&mount.target, SCRATCH) {
            spec.tmpfs.push(SCRATCH.into());
        } else if covers_any(mount, &written) && !holds_own_state(mount, forecast) {
            mount.target = format!("{HOST_FILES}{}", clean(&mount.target));
            spec.env.insert("REKIND_WRITES".into(), written.join(":"));
        }
    }
}

fn covers_any(mount: &Mount, paths: &[String]) -> bool {
    paths.iter().any(|path| covers(&mount.target, path))
}

/// The mounts that a node has been built on, and that therefore cannot come or go later.
pub(crate) fn foundations<'a>(config: &Config, node: &'a NodeConfig) -> Vec<&'a Mount> {
    let forecast = Forecast::of(config, node);
    let paths = [written(config, &forecast), own_state(&forecast), vec![VOLUMES.into()]].concat();
    let is_in_containerd = |mount: &Mount| covers("/var/lib/containerd", &mount.target);
    node.mounts.iter().filter(|it| covers_any(it, &paths) || is_in_containerd(it)).collect()
}

fn written(config: &Config, forecast: &Forecast) -> Vec<String> {
    let mut paths = Vec::from(WRITTEN.map(String::from));
    paths.extend(boot_files().into_iter().chain(keeper_files()).map(|file| file.path));
    paths.extend(SHARED_KEYS.map(|key| clean(&format!("{}/{key}", forecast.pki_directory))));
    paths.extend(SERVING_CERTIFICATE.map(String::from));
    if config.networking.default_cni {
        paths.push(CNI_CONFIG.into());
    }
    if !config.settings.ca_certificates.is_empty() {
        paths.push(CA_BUNDLE.into());
        let count = config.settings.ca_certificates.len();
        paths.extend((0..count).map(|index| format!("{CA_CERTIFICATES}-{index}.crt")));
    }
    if config.settings.user_namespaces {
        paths.extend(["/etc/passwd", "/usr/local/bin/getsubids"].map(String::from));
    }
    paths
}
