//! A configuration written out again in kind's schema.

use serde_json::{Value, json};

use super::addresses::joined;
use super::keywords::Keyword;
use super::{Config, HostPort, KubeadmPatches, Networking, NodeConfig};

pub(crate) const API_VERSION: &str = "kind.x-k8s.io/v1alpha4";

impl Config {
    /// The `Cluster` document with every default filled in. kind and rekind both accept it.
    pub fn to_v1alpha4(&self) -> Value {
        without_empty(json!({
            "kind": "Cluster",
            "apiVersion": API_VERSION,
            "name": self.name,
            "nodes": Value::from_iter(self.nodes.iter().map(node)),
            "networking": networking(&self.networking),
            "featureGates": self.feature_gates,
            "runtimeConfig": self.runtime_config,
            "kubeadmConfigPatches": self.kubeadm_patches.merge,
            "kubeadmConfigPatchesJSON6902": json_patches(&self.kubeadm_patches),
            "containerdConfigPatches": self.containerd_patches.merge,
            "containerdConfigPatchesJSON6902": self.containerd_patches.json,
        }))
    }
}

fn node(node: &NodeConfig) -> Value {
    let mounts = node.mounts.iter().map(|mount| {
        json!({
            "hostPath": mount.source,
            "containerPath": mount.target,
            "readOnly": mount.read_only,
            "selinuxRelabel": mount.relabel,
            "propagation": mount.propagation.word(),
        })
    });
    let ports = node.ports.iter().map(|port| {
        json!({
            "containerPort": port.container_port,
            "hostPort": port_number(port.host_port),
            "listenAddress": port.listen_address,
            "protocol": port.protocol.word(),
        })
    });
    without_empty(json!({
        "role": node.role.word(),
        "image": node.image,
        "labels": node.labels,
        "extraMounts": Value::from_iter(mounts),
        "extraPortMappings": Value::from_iter(ports),
        "kubeadmConfigPatches": node.kubeadm_patches.merge,
        "kubeadmConfigPatchesJSON6902": json_patches(&node.kubeadm_patches),
    }))
}

fn networking(networking: &Networking) -> Value {
    let mut section = json!({
        "ipFamily": networking.family.word(),
        "apiServerAddress": networking.api_address,
        "apiServerPort": port_number(networking.api_port),
        "podSubnet": joined(&networking.pod_subnets),
        "serviceSubnet": joined(&networking.service_subnets),
        "kubeProxyMode": networking.proxy_mode.word(),
        "disableDefaultCNI": !networking.default_cni,
    });
    if let Some(domains) = &networking.dns_search {
        section["dnsSearch"] = json!(domains);
    }
    section
}

fn json_patches(patches: &KubeadmPatches) -> Value {
    (patches.json.iter())
        .map(|p| json!({"group": p.group, "version": p.version, "kind": p.kind, "patch": p.patch}))
        .collect()
}

fn port_number(port: HostPort) -> i32 {
    match port {
        HostPort::Free => 0,
        HostPort::Engine => -1,
        HostPort::Fixed(number) => number.into(),
    }
}

fn without_empty(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| *field != json!([]) && *field != json!({}));
    }
    value
}
