//! kind's `v1alpha4` cluster configuration.
//!
//! One walk over the document reads, defaults and validates it. A faulty field is noted and
//! replaced by its default, so that the walk goes on and every fault is reported at once.

mod authorities;
mod cluster;
mod export;
mod field;
mod findings;
mod growth;
mod keywords;
mod model;
mod mounts;
mod names;
mod networking;
mod nodes;
mod patches;
mod ports;
mod record;
mod releases;
mod resources;
mod schema;
mod settings;
mod source;
mod subnets;

use std::path::Path;

pub use model::Config;
pub(crate) use model::*;
pub(crate) use mounts::components;
pub(crate) use record::Record;

use self::field::Field;
use self::findings::Findings;
use crate::{Reporter, Result};

/// The image of a node for which none is named.
pub const DEFAULT_IMAGE: &str =
    "kindest/node:v1.37.0@sha256:a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5";

const API_VERSION: &str = "kind.x-k8s.io/v1alpha4";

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
    /// As `registryImage`.
    pub registry_image: Option<String>,
    /// Added to `caCertificates`.
    pub ca_certificates: Vec<String>,
    /// As `fromSnapshot`.
    pub from_snapshot: Option<String>,
}

impl Config {
    /// Reads the file at `path`, or standard input if that is `-`. With no path, or an empty one,
    /// every field has its default.
    pub fn load(path: Option<&Path>, overrides: &Overrides, reporter: &Reporter) -> Result<Self> {
        match path.filter(|path| !path.as_os_str().is_empty()) {
            Some(path) => {
                let (bytes, origin) = source::read(path)?;
                Self::parse(&bytes, &origin, overrides, reporter)
            }
            None => {
                let blank = format!("{{kind: Cluster, apiVersion: {API_VERSION}}}");
                Self::parse(blank.as_bytes(), "", overrides, reporter)
            }
        }
    }

    /// Reads a file's content. `origin` is what messages call the file.
    pub fn parse(
        bytes: &[u8],
        origin: &str,
        overrides: &Overrides,
        reporter: &Reporter,
    ) -> Result<Self> {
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
}

#[cfg(test)]
mod tests;
