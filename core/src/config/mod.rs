//! kind's `v1alpha4` cluster configuration.
//!
//! One walk over the document reads, defaults and validates it. A faulty field is noted and
//! replaced by its default, so that the walk goes on and every fault is reported at once.

mod added_node;
mod ca_certificates;
mod cluster;
mod field;
mod file;
mod findings;
mod manifests;
mod mounts;
mod names;
mod networking;
mod nodes;
mod patches;
mod ports;
mod releases;
mod resources;
mod schema;
mod settings;
mod source;
mod subnets;
mod update;
mod without;

use std::path::Path;

use self::field::Field;
use self::findings::Findings;
use crate::model::stored::Record;
use crate::model::{Config, *};
use crate::{Reporter, Result};

pub(crate) use self::added_node::added_node;
pub use self::update::Update;

/// Values that win over the file's. An empty string counts as none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overrides {
    /// The cluster's name.
    pub name: Option<String>,
    /// The image of every node, even of one that names its own.
    pub image: Option<String>,
    /// `v1beta4`, to use that kubeadm API from Kubernetes 1.31.
    pub kubeadm_api_version: Option<String>,
    /// The image of the load balancer in front of several control planes.
    pub load_balancer_image: Option<String>,
    /// Switches on `userNamespaces`, whatever the Settings say.
    pub user_namespaces: bool,
    /// As `layerStore`.
    pub layer_store: Option<String>,
    /// Switches on `cloudProvider`.
    pub cloud_provider: bool,
    /// As `kubernetesVersion`, but for every node, even one that names its image.
    pub kubernetes_version: Option<String>,
    /// As `controlPlanes`.
    pub control_planes: Option<String>,
    /// As `workers`.
    pub workers: Option<String>,
    /// As `cpus`.
    pub cpus: Option<String>,
    /// As `memory`.
    pub memory: Option<String>,
    /// Added to `devices`.
    pub devices: Vec<String>,
    /// As `subnet`.
    pub subnet: Option<String>,
    /// Added to `ports`.
    pub ports: Vec<String>,
    /// As `registry`.
    pub registry: Option<String>,
    /// Added to `registryCaches`.
    pub registry_caches: Vec<String>,
    /// Added to `registryLogins`.
    pub registry_logins: Vec<String>,
    /// As `registryImage`.
    pub registry_image: Option<String>,
    /// Added to `caCertificates`.
    pub ca_certificates: Vec<String>,
    /// As `fromSnapshot`.
    pub from_snapshot: Option<String>,
    /// Added to `apply`.
    pub apply: Vec<String>,
    /// Switches on `engineImages`.
    pub engine_images: bool,
    /// Switches on `metrics`.
    pub metrics: bool,
    /// As `ingressPorts`.
    pub ingress_ports: Vec<String>,
    /// Added to `mounts`.
    pub mounts: Vec<String>,
    /// Switches on `freeSubnets`.
    pub free_subnets: bool,
    /// Whether a node for which no image is named gets an empty name, and not the default.
    pub(crate) has_no_default_image: bool,
}

/// Reads the file at `path`, or standard input if that is `-`. With no path, or an empty one,
/// every field has its default.
pub fn load(path: Option<&Path>, overrides: &Overrides, reporter: &Reporter) -> Result<Config> {
    match path.filter(|path| !path.as_os_str().is_empty()) {
        Some(path) => {
            let (bytes, origin) = source::read(path)?;
            parse(&bytes, &origin, overrides, reporter)
        }
        None => {
            let blank = format!("{{kind: Cluster, apiVersion: {API_VERSION}}}");
            parse(blank.as_bytes(), "", overrides, reporter)
        }
    }
}

/// Reads a file's content. `origin` is what messages call the file.
pub fn parse(
    bytes: &[u8],
    origin: &str,
    overrides: &Overrides,
    reporter: &Reporter,
) -> Result<Config> {
    let findings = Findings::new(origin, reporter);
    let documents = source::documents(bytes, &findings)?;
    let mut documents = documents.iter().map(|document| Field::root(document, &findings));
    let first = documents.next().unwrap_or_else(|| Field::absent(&findings));
    cluster::check_header(&first)?;
    let (settings, shape) = settings::read(documents, overrides, &findings);
    let config = cluster::read(&first, settings, &shape, overrides);
    let hint = "correct that; `rekind export config` checks a config without making anything";
    findings.verdict().map(|()| config).map_err(|error| error.with_hint(hint))
}

/// The config that a cluster or a snapshot has stored.
pub(crate) fn from_record(record: Record) -> Result<Config> {
    let (text, silent) = (record.cluster.to_string(), Reporter::default());
    let config = parse(text.as_bytes(), "the cluster's record", &Overrides::default(), &silent)?;
    Ok(record.complete(config))
}

/// Whether the names of a clone's containers are valid.
pub(crate) fn check_clone(config: &Config) -> Result<()> {
    let silent = Reporter::default();
    let findings = findings::Findings::new("", &silent);
    names::check_cluster_name(&field::Field::absent(&findings), config);
    findings.verdict().map_err(|error| error.with_hint("choose another --name"))
}

#[cfg(test)]
mod tests;
