//! What is fixed once a cluster is made.

use rekind_plugin_api::message::Mount;

use super::lacking;
use crate::model::Config;
use crate::plan::mounts;
use crate::{Error, ErrorKind, Result};

/// Fails, and names them all, if the two differ in that.
pub(crate) fn check_changeable(current: &Config, wanted: &Config) -> Result<()> {
    let (old, new) = (&current.networking, &wanted.networking);
    let (before, after) = (&current.settings, &wanted.settings);
    let fields = [
        ("networking.ipFamily", old.family != new.family),
        ("networking.apiServerAddress", old.api_address != new.api_address),
        ("networking.apiServerPort", old.api_port != new.api_port),
        ("networking.podSubnet", old.pod_subnets != new.pod_subnets),
        ("networking.serviceSubnet", old.service_subnets != new.service_subnets),
        ("networking.kubeProxyMode", old.proxy_mode != new.proxy_mode),
        ("networking.disableDefaultCNI", old.default_cni != new.default_cni),
        ("networking.dnsSearch", old.dns_search != new.dns_search),
        ("featureGates", current.feature_gates != wanted.feature_gates),
        ("runtimeConfig", current.runtime_config != wanted.runtime_config),
        ("kubeadmConfigPatches", current.kubeadm_patches != wanted.kubeadm_patches),
        ("containerdConfigPatches", current.containerd_patches != wanted.containerd_patches),
        ("kubeadmAPIVersion", before.prefer_v1beta4 != after.prefer_v1beta4),
        ("loadBalancerImage", before.load_balancer_image != after.load_balancer_image),
        ("userNamespaces", before.user_namespaces != after.user_namespaces),
        ("layerStore", before.has_no_layer_store != after.has_no_layer_store),
        ("subnet", before.subnet != after.subnet),
        ("fromSnapshot", after.from_snapshot.is_some()),
    ];
    let mut fixed = Vec::from_iter(fields.iter().filter(|it| it.1).map(|it| it.0.to_owned()));
    for (old, new) in current.nodes.iter().filter_map(|it| Some((it, wanted.node(&it.name)?))) {
        if old.kubeadm_patches != new.kubeadm_patches {
            fixed.push(format!("the kubeadmConfigPatches of {}", old.name));
        }
        let (before, after) = (mounts::foundations(current, old), mounts::foundations(wanted, new));
        let describe = |mount: &&Mount| {
            format!(
                "the mount at {} of {}, which covers the node's own files",
                mount.target, old.name
            )
        };
        fixed.extend(lacking(&before, &after).chain(lacking(&after, &before)).map(describe));
    }
    fixed.dedup();
    if fixed.is_empty() {
        return Ok(());
    }
    let message = format!("this cannot change in a cluster that exists: {}", fixed.join("; "));
    Err(Error::of(ErrorKind::InvalidInput, message)
        .with_hint("leave it as the cluster was made, or make the cluster anew"))
}
