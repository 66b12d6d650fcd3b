//! The documents that kubeadm reads: kind's, value for value, with the user's patches on top.
//!
//! Everything here is a pure function. [`review`] looks at a whole cluster and does all the
//! reporting; [`documents`] serves one node and is silent.

mod api;
pub(crate) mod args;
mod fields;
mod generate;
mod keep;
mod labels;
mod merge;
mod patch;
mod read;
mod review;
#[cfg(test)]
mod tests;
mod translate;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use api::Kind;
use patch::{Fit, Patch};
use serde_json::Value;

use crate::model::{Config, KubernetesVersion, NodeConfig};
use crate::util::yaml;
use crate::{Error, Result};

pub(crate) use api::ApiVersion;
pub(crate) use labels::labels_for_api;
pub(crate) use patch::{check_json_patch, check_merge_patch};
pub(crate) use review::{check_can_join, check_upgrade, review};

/// What a node's documents need that the config does not say.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NodeFacts<'a> {
    pub version: &'a KubernetesVersion,
    /// All that the container has. The cluster's family chooses among them.
    pub addresses: &'a [IpAddr],
    pub provider: &'a str,
    pub rootless: bool,
}

/// One node's kubeadm configuration.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Documents {
    pub api: ApiVersion,
    pub cluster: Value,
    pub init: Value,
    pub join: Value,
    pub kubelet: Value,
    /// None when the cluster has no kube-proxy.
    pub proxy: Option<Value>,
}

/// The documents of `node`, with the cluster's patches applied and then its own.
pub(crate) fn documents(
    config: &Config,
    node: &NodeConfig,
    facts: &NodeFacts,
) -> Result<Documents> {
    let mut documents = generate::documents(config, node, facts)?;
    let (shared, own) = (Patch::of_cluster(config)?, Patch::of_node(config, node)?);
    documents.patch(&Vec::from_iter(shared.iter().chain(&own)))?;
    Ok(documents)
}

/// The documents of the node at `index` before there is an engine or a container. The addresses
/// are from the ranges kept for documentation.
pub(crate) fn preview(
    config: &Config,
    index: usize,
    version: &KubernetesVersion,
) -> Result<Documents> {
    let addresses = placeholder_addresses(index);
    documents(config, &config.nodes[index], &NodeFacts::placeholder(version, &addresses, false))
}

fn placeholder_addresses(index: usize) -> [IpAddr; 2] {
    let host = (index % 253) as u8 + 2;
    [
        Ipv4Addr::new(192, 0, 2, host).into(),
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()).into(),
    ]
}

impl<'a> NodeFacts<'a> {
    fn placeholder(
        version: &'a KubernetesVersion,
        addresses: &'a [IpAddr],
        rootless: bool,
    ) -> Self {
        Self { version, addresses, provider: "provider", rootless }
    }
}

impl Documents {
    /// The documents in the order of kind's `/kind/kubeadm.conf`.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Value> {
        [&self.cluster, &self.init, &self.join, &self.kubelet].into_iter().chain(&self.proxy)
    }

    /// All of them as one YAML stream.
    pub(crate) fn to_yaml(&self) -> Result<String> {
        Ok(self.iter().map(yaml::to_string).collect::<Result<Vec<_>>>()?.join("---\n"))
    }

    fn get_mut(&mut self, kind: Kind) -> Option<&mut Value> {
        match kind {
            Kind::Cluster => Some(&mut self.cluster),
            Kind::Init => Some(&mut self.init),
            Kind::Join => Some(&mut self.join),
            Kind::Kubelet => Some(&mut self.kubelet),
            Kind::Proxy => self.proxy.as_mut(),
        }
    }

    /// Applies `patches`, and returns why any that needed translating could not be. Those are left
    /// out, as kind leaves them out, so that a config that works there works here.
    fn patch(&mut self, patches: &[&Patch]) -> Result<Vec<Error>> {
        let api = self.api;
        let mut left_out = Vec::new();
        // kind once patched with kustomize, which needed this name. Patches still repeat it.
        let metadata = serde_json::json!({"name": "config"});
        for kind in Kind::ALL {
            let Some(document) = self.get_mut(kind) else { continue };
            let generated = document.clone();
            document["metadata"] = metadata.clone();
            let mut applied = Vec::new();
            for &patch in patches.iter().filter(|patch| patch.kind == kind.name()) {
                match patch.fit(api, patches) {
                    Fit::AsWritten => patch.apply(document, api)?,
                    Fit::Translated => left_out.extend(patch.apply(document, api).err()),
                    Fit::Twinned | Fit::OtherVersion => continue,
                }
                applied.push(patch);
            }
            keep::restore(document, &generated, &applied, api);
            if let Some(fields) = document.as_object_mut() {
                fields.retain(|key, value| key != "metadata" || *value != metadata);
            }
        }
        if api == ApiVersion::V1beta4 {
            translate::relocate(self);
        }
        Ok(left_out)
    }
}
