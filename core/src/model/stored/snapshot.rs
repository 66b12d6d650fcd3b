//! A snapshot's `manifest.json`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::Ipv4Net;
use rekind_plugin_api::message::Port;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Record;
use crate::model::PortForward;
use crate::util::digest;
use crate::{Error, ErrorKind, Result};

/// Among the containers, whose names all have a dash, this is the archive of the `loaded_images`.
pub(crate) const LOADED_IMAGES: &str = "images";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum SnapshotFormat {
    /// Its archives have all that the nodes had unpacked.
    Plain = 1,
    /// They lack what the layer store gives again.
    #[default]
    Gzipped = 2,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    #[serde(skip)]
    pub format: SnapshotFormat,
    pub cluster: String,
    pub provider: String,
    pub version: String,
    /// In RFC 3339.
    pub created: String,
    pub record: Record,
    pub network: String,
    pub subnet: Option<Ipv4Net>,
    /// The ID of each node image, by name.
    pub images: BTreeMap<String, String>,
    /// By name, which is also that of the archive.
    pub containers: BTreeMap<String, SavedContainer>,
    /// The manifests or indexes of the loaded images that the nodes' archives have only links to.
    #[serde(default)]
    pub loaded_images: Vec<String>,
    /// Added ports, each with its node.
    pub forwards: Vec<(String, String)>,
    /// Those of each added port's proxy. With others it might take a load balancer's.
    #[serde(default)]
    pub forward_addresses: BTreeMap<String, Vec<IpAddr>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedContainer {
    pub addresses: Vec<IpAddr>,
    /// Those that it published.
    #[serde(default)]
    pub ports: Vec<Port>,
    /// Whether it mounted the layer store.
    #[serde(default)]
    pub shares_layers: bool,
    /// Whether it had a volume for state that its config mounts from the host. A restore gives it one anyway.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_detached: bool,
    /// The label of a container that is being replaced, which the next one gets.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub creation: String,
    /// Of its archive, as that is stored.
    pub bytes: u64,
    pub crc32: u32,
}

pub(crate) fn damaged_snapshot(name: &str, how: impl std::fmt::Display) -> Error {
    Error::of(ErrorKind::Damaged, format!("snapshot {name:?} is damaged: {how}"))
        .with_hint(format!("use another, and remove this one with `rekind delete snapshot {name}`"))
}

impl SnapshotFormat {
    pub(crate) fn file_name(self, container: &str) -> String {
        match self {
            Self::Plain => format!("{container}.tar"),
            Self::Gzipped => format!("{container}.tar.gz"),
        }
    }
}

impl Manifest {
    pub(crate) fn to_json(&self) -> String {
        let mut contents = json!(self);
        contents.sort_all_objects();
        let sha256 = digest::sha256(contents.to_string());
        json!({ "format": self.format as u64, "sha256": sha256, "contents": contents }).to_string()
    }

    /// `name` is the snapshot's.
    pub(crate) fn parse(name: &str, json: &[u8]) -> Result<Self> {
        let unreadable = || damaged_snapshot(name, "manifest.json cannot be read");
        let envelope: Value = serde_json::from_slice(json).map_err(|_| unreadable())?;
        let format = match envelope["format"].as_u64().ok_or_else(unreadable)? {
            1 => SnapshotFormat::Plain,
            2 => SnapshotFormat::Gzipped,
            other => {
                let message =
                    format!("snapshot {name:?} has format {other}, and this rekind reads 1 and 2");
                return Err(Error::of(ErrorKind::Unsupported, message)
                    .with_hint("use the rekind that made it, or a later one"));
            }
        };
        let mut contents = envelope["contents"].clone();
        contents.sort_all_objects();
        if envelope["sha256"] != digest::sha256(contents.to_string()) {
            return Err(damaged_snapshot(name, "manifest.json does not match its checksum"));
        }
        Ok(Self { format, ..serde_json::from_value(contents).map_err(|_| unreadable())? })
    }

    /// The added ports, each with its node and the addresses of its proxy.
    pub(crate) fn port_forwards(&self) -> impl Iterator<Item = (PortForward, &str, &[IpAddr])> {
        self.forwards.iter().filter_map(|(forward, node)| {
            let addresses = self.forward_addresses.get(forward).map_or(&[][..], Vec::as_slice);
            Some((forward.parse().ok()?, &**node, addresses))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.1 wrote it. It must open for ever.
    const FORMAT_1: &str = include_str!("snapshot-1.json");

    fn read(text: &str) -> Result<Manifest> {
        Manifest::parse("a", text.as_bytes())
    }

    #[test]
    fn format_1_opens_whole_and_its_record_is_written_as_it_was() {
        let manifest = read(&read(FORMAT_1).unwrap().to_json()).unwrap();
        let config = crate::config::from_record(manifest.record).unwrap();
        assert_eq!((config.name(), manifest.format), (&*manifest.cluster, SnapshotFormat::Plain));
        assert!(config.nodes.iter().all(|node| manifest.containers.contains_key(&node.name)));
        let stored: Value = serde_json::from_str(FORMAT_1).unwrap();
        assert_eq!(json!(Record::of(&config)), stored["contents"]["record"]);
    }

    #[test]
    fn a_manifest_that_is_changed_cut_or_newer_is_refused() {
        let refusal = |text: &str| read(text).err().unwrap();
        assert!(refusal(&FORMAT_1.replace("podman", "docker")).to_string().contains("checksum"));
        assert_eq!(refusal(&FORMAT_1[..FORMAT_1.len() / 2]).kind(), ErrorKind::Damaged);
        assert!(refusal(r#"{"format": 3}"#).to_string().contains("format 3"));
        assert_eq!(refusal("[]").kind(), ErrorKind::Damaged);
    }
}
