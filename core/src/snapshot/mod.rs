//! Snapshots: a private directory each, with a manifest and an archive for each container.

mod contents;
mod inbox;
mod save;
mod transfer;

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use jiff::Timestamp;
use rekind_plugin_api::message::Port;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::inbox::Inbox;
use crate::config::{Config, Record};
use crate::error::Context;
use crate::{Error, Forward, Result, digest, host};

const FORMAT: u64 = 1;
const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// A cluster's state, kept on this machine. It holds the cluster's keys.
pub struct Snapshot {
    name: String,
    directory: PathBuf,
    manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    cluster: String,
    provider: String,
    version: String,
    /// In RFC 3339.
    created: String,
    record: Record,
    network: String,
    subnet: Option<Ipv4Net>,
    /// The ID of each node image, by name.
    images: BTreeMap<String, String>,
    /// By name, which is also that of the archive.
    containers: BTreeMap<String, Saved>,
    /// Added ports, each with its node.
    forwards: Vec<(String, String)>,
    /// Those of each added port's proxy. With others it might take a load balancer's.
    #[serde(default)]
    forward_addresses: BTreeMap<String, Vec<IpAddr>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    addresses: Vec<IpAddr>,
    /// Those that it published.
    #[serde(default)]
    ports: Vec<Port>,
    bytes: u64,
    crc32: u32,
}

/// What a listing says of a snapshot.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SnapshotSummary {
    /// Its name.
    pub name: String,
    /// Where it is.
    pub path: String,
    /// Why it cannot be read, in which case the rest is empty. Its archives are not checked.
    pub fault: Option<String>,
    /// The cluster that it brings back.
    pub cluster: String,
    /// The provider that it was made on.
    pub provider: String,
    /// Of Kubernetes.
    pub version: String,
    /// The containers that it has files of.
    pub containers: Vec<String>,
    /// Its size.
    pub bytes: u64,
    /// When it was made, in RFC 3339.
    pub created: Option<String>,
    /// The time since then.
    pub age_seconds: Option<i64>,
}

fn root() -> Result<PathBuf> {
    let directory = host::data_directory().map(|data| data.join("snapshots"));
    directory.ok_or_else(|| {
        Error::new("there is no home directory").with_hint("set HOME or XDG_DATA_HOME")
    })
}

fn is_name(name: &str) -> bool {
    host::is_plain(name)
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 100
}

fn directory(name: &str) -> Result<PathBuf> {
    if !is_name(name) {
        return Err(Error::new(format!("{name:?} is no name for a snapshot"))
            .with_hint("use at most 100 letters, digits and - _ . with a letter or digit first"));
    }
    Ok(root()?.join(name))
}

fn names() -> Result<Vec<String>> {
    let root = root()?;
    let entries = match fs::read_dir(&root) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.context(format!("cannot read {}", root.display()))?,
    };
    let mut names: Vec<_> =
        entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| is_name(name));
    names.sort();
    Ok(names)
}

/// No new container is given these, so that the snapshots can be restored.
pub(crate) fn reserved_addresses(provider: &str) -> Vec<IpAddr> {
    let snapshots = names().into_iter().flatten().filter_map(|name| Snapshot::open(&name).ok());
    let own = snapshots.filter(|snapshot| snapshot.provider() == provider);
    own.flat_map(|it| it.manifest.containers.into_values())
        .flat_map(|saved| saved.addresses)
        .collect()
}

fn damaged(name: &str, how: impl std::fmt::Display) -> Error {
    Error::new(format!("snapshot {name:?} is damaged: {how}"))
        .with_hint(format!("use another, and remove this one with `rekind delete snapshot {name}`"))
}

impl Manifest {
    fn to_json(&self) -> String {
        let mut contents = json!(self);
        contents.sort_all_objects();
        json!({ "format": FORMAT, "sha256": digest::sha256(contents.to_string()), "contents": contents }).to_string()
    }

    fn read(name: &str, path: &Path) -> Result<Self> {
        let unreadable = || damaged(name, format!("{MANIFEST} cannot be read"));
        let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_MANIFEST_BYTES);
        let bytes = is_small.then(|| fs::read(path).ok()).flatten().ok_or_else(unreadable)?;
        let envelope: Value = serde_json::from_slice(&bytes).map_err(|_| unreadable())?;
        let format = envelope["format"].as_u64().ok_or_else(unreadable)?;
        if format != FORMAT {
            return Err(Error::new(format!(
                "snapshot {name:?} has format {format}, and this rekind reads {FORMAT}"
            ))
            .with_hint("use the rekind that made it, or a later one"));
        }
        let mut contents = envelope["contents"].clone();
        contents.sort_all_objects();
        if envelope["sha256"] != digest::sha256(contents.to_string()) {
            return Err(damaged(name, format!("{MANIFEST} does not match its checksum")));
        }
        let manifest: Option<Self> = serde_json::from_value(contents).ok();
        manifest.filter(|it| it.containers.keys().all(|name| is_name(name))).ok_or_else(unreadable)
    }
}

impl Snapshot {
    /// Reads its manifest.
    pub fn open(name: &str) -> Result<Self> {
        let directory = directory(name)?;
        if !directory.exists() {
            return Err(Error::new(format!("there is no snapshot named {name:?}"))
                .with_hint("`rekind get snapshots` lists them"));
        }
        Ok(Self {
            manifest: Manifest::read(name, &directory.join(MANIFEST))?,
            name: name.into(),
            directory,
        })
    }

    /// All of the user's, sorted by name.
    pub fn list() -> Result<Vec<SnapshotSummary>> {
        let summarize = |name: String| {
            let path = directory(&name).unwrap_or_default().display().to_string();
            let known = Self::open(&name).map(Self::summary);
            let faulty = |error: Error| SnapshotSummary {
                fault: Some(error.to_string()),
                ..Default::default()
            };
            SnapshotSummary { name, path, ..known.unwrap_or_else(faulty) }
        };
        Ok(names()?.into_iter().map(summarize).collect())
    }

    /// Removes one, whatever state it is in. Says whether there was one.
    pub fn delete(name: &str) -> Result<bool> {
        let directory = directory(name)?;
        match fs::remove_dir_all(&directory) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            removed => {
                removed.map(|()| true).context(format!("cannot remove {}", directory.display()))
            }
        }
    }

    /// The name of the cluster that it brings back.
    pub fn cluster(&self) -> &str {
        &self.manifest.cluster
    }

    /// The provider that it was made on, and must be restored on.
    pub fn provider(&self) -> &str {
        &self.manifest.provider
    }

    fn summary(self) -> SnapshotSummary {
        let Manifest { cluster, provider, version, created, containers, .. } = self.manifest;
        let age = created.parse().ok().map(|then| Timestamp::now().duration_since(then).as_secs());
        SnapshotSummary {
            bytes: containers.values().fold(0, |sum, saved| saved.bytes.saturating_add(sum)),
            containers: containers.into_keys().collect(),
            created: Some(created),
            age_seconds: age,
            cluster,
            provider,
            version,
            ..SnapshotSummary::default()
        }
    }

    pub(crate) fn config(&self) -> Result<Config> {
        self.manifest.record.clone().into_config()
    }

    pub(crate) fn network(&self) -> &str {
        &self.manifest.network
    }

    pub(crate) fn subnet(&self) -> Option<Ipv4Net> {
        self.manifest.subnet
    }

    pub(crate) fn image_id(&self, image: &str) -> Option<&str> {
        self.manifest.images.get(image).map(String::as_str)
    }

    pub(crate) fn addresses_of(&self, container: &str) -> &[IpAddr] {
        self.manifest.containers.get(container).map_or(&[], |saved| &saved.addresses)
    }

    pub(crate) fn ports_of(&self, container: &str) -> &[Port] {
        self.manifest.containers.get(container).map_or(&[], |saved| &saved.ports)
    }

    pub(crate) fn forward_addresses(&self, forward: &Forward) -> &[IpAddr] {
        self.manifest.forward_addresses.get(&forward.to_string()).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn forwards(&self) -> impl Iterator<Item = (Forward, &str)> {
        self.manifest
            .forwards
            .iter()
            .filter_map(|(forward, node)| Some((forward.parse().ok()?, &**node)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.1 wrote it. It must open for ever.
    const FORMAT_1: &str = include_str!("format-1.json");

    fn read(text: &str) -> Result<Manifest> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        Manifest::read("a", file.path())
    }

    #[test]
    fn format_1_opens_whole() {
        let manifest = read(FORMAT_1).unwrap();
        let config = read(&manifest.to_json()).unwrap().record.into_config().unwrap();
        assert_eq!(config.name(), manifest.cluster);
        assert!(config.nodes.iter().all(|node| manifest.containers.contains_key(&node.name)));
        assert_eq!(config.settings.registry_port, Some(5001));
    }

    #[test]
    fn a_manifest_that_is_changed_cut_or_newer_is_refused() {
        let refusal = |text: &str| read(text).err().unwrap().to_string();
        assert!(refusal(&FORMAT_1.replace("podman", "docker")).contains("checksum"));
        assert!(refusal(&FORMAT_1[..FORMAT_1.len() / 2]).contains("damaged"));
        assert!(refusal(r#"{"format": 2}"#).contains("format 2"));
        assert!(refusal("[]").contains("damaged"));
    }

    #[test]
    fn a_name_cannot_lead_out_of_the_directory() {
        for name in ["", ".", "..", "../a", "a/b", "/a", ".hidden"] {
            assert!(directory(name).is_err(), "{name}");
        }
    }
}
