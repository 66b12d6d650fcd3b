//! `cluster.json`: a cluster's config, as its nodes and its snapshots keep it.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;
use rekind_plugin_api::message::Mount;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::paths::RECORD;
use crate::model::{Config, NodeFile, Resources, Settings};
use crate::{Error, ErrorKind, Result};

const FORMAT: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u64,
    /// kind's document.
    pub cluster: Value,
    /// What that has no place for, about each of its nodes in order.
    nodes: Vec<(String, StoredResources)>,
    settings: StoredSettings,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub revision: u64,
    /// By node, the image that it was upgraded to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    upgrades: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    connections: BTreeSet<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredResources {
    cpu_millis: Option<u64>,
    memory_bytes: Option<u64>,
    devices: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredSettings {
    prefer_v1beta4: bool,
    load_balancer_image: Option<String>,
    user_namespaces: bool,
    cloud_provider: bool,
    resources: StoredResources,
    subnet: Option<Ipv4Net>,
    registry_port: Option<u16>,
    registry_caches: Vec<String>,
    registry_image: Option<String>,
    ca_certificates: Vec<String>,
    keeps_load_balancer: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_no_layer_store: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    engine_images: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    metrics: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ingress_ports: Vec<u16>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mounts: Vec<Mount>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Record {
    pub(crate) fn of(config: &Config) -> Self {
        let nodes = config.nodes.iter().map(|it| (it.name.clone(), it.resources.clone().into()));
        Self {
            format: FORMAT,
            cluster: config.to_v1alpha4(),
            nodes: nodes.collect(),
            settings: config.settings.clone().into(),
            revision: config.revision,
            upgrades: (config.nodes.iter())
                .filter_map(|it| Some((it.name.clone(), it.upgraded_to.clone()?)))
                .collect(),
            connections: config.connections.clone(),
        }
    }

    /// A parser's error is not shown, since it could quote a registry's password.
    pub(crate) fn parse(json: &str) -> Result<Self> {
        let record: Option<Self> = serde_json::from_str(json).ok();
        record.filter(|record| record.format == FORMAT).ok_or_else(|| {
            Error::of(
                ErrorKind::Damaged,
                "the cluster's record is damaged, or is of a later rekind",
            )
            .with_hint("use the rekind that made the cluster, or a later one")
        })
    }

    pub(crate) fn to_file(&self) -> NodeFile {
        NodeFile::secret(RECORD, json!(self).to_string())
    }

    pub(crate) fn node_names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|(name, _)| &**name)
    }

    /// Adds what kind's document has no place for to the config that was read from it.
    pub(crate) fn complete(self, mut config: Config) -> Config {
        for (node, (name, resources)) in config.nodes.iter_mut().zip(self.nodes) {
            node.upgraded_to = self.upgrades.get(&name).cloned();
            (node.name, node.resources) = (name, resources.into());
        }
        let Self { settings, revision, connections, .. } = self;
        Config { settings: settings.into(), revision, connections, ..config }
    }
}

impl From<Resources> for StoredResources {
    fn from(Resources { cpu_millis, memory_bytes, devices }: Resources) -> Self {
        Self { cpu_millis, memory_bytes, devices }
    }
}

impl From<StoredResources> for Resources {
    fn from(StoredResources { cpu_millis, memory_bytes, devices }: StoredResources) -> Self {
        Self { cpu_millis, memory_bytes, devices }
    }
}

impl From<Settings> for StoredSettings {
    fn from(settings: Settings) -> Self {
        Self {
            prefer_v1beta4: settings.prefer_v1beta4,
            load_balancer_image: settings.load_balancer_image,
            user_namespaces: settings.user_namespaces,
            cloud_provider: settings.cloud_provider,
            subnet: settings.subnet,
            registry_port: settings.registry_port,
            registry_caches: settings.registry_caches,
            registry_image: settings.registry_image,
            ca_certificates: settings.ca_certificates,
            keeps_load_balancer: settings.keeps_load_balancer,
            has_no_layer_store: settings.has_no_layer_store,
            engine_images: settings.engine_images,
            metrics: settings.metrics,
            ingress_ports: settings.ingress_ports,
            mounts: settings.mounts,
            resources: settings.resources.into(),
        }
    }
}

impl From<StoredSettings> for Settings {
    fn from(settings: StoredSettings) -> Self {
        Self {
            prefer_v1beta4: settings.prefer_v1beta4,
            load_balancer_image: settings.load_balancer_image,
            user_namespaces: settings.user_namespaces,
            cloud_provider: settings.cloud_provider,
            subnet: settings.subnet,
            registry_port: settings.registry_port,
            registry_caches: settings.registry_caches,
            registry_image: settings.registry_image,
            ca_certificates: settings.ca_certificates,
            keeps_load_balancer: settings.keeps_load_balancer,
            has_no_layer_store: settings.has_no_layer_store,
            engine_images: settings.engine_images,
            metrics: settings.metrics,
            ingress_ports: settings.ingress_ports,
            mounts: settings.mounts,
            resources: settings.resources.into(),
            ..Self::default()
        }
    }
}
