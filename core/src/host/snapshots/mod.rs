//! Snapshots: a private directory each, with a manifest and an archive for each container.

mod draft;
mod export;
pub(crate) mod mount;
pub(crate) mod parked;

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use flate2::CrcWriter;
use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::draft::{Draft, ROOM, private_file};
use super::dirs;
use crate::model::stored::{LOADED_IMAGES, Manifest, damaged_snapshot};
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 16 << 20;
const BUFFER_BYTES: usize = 1 << 20;

/// A cluster's state, kept on this machine. It holds the cluster's keys.
pub struct Snapshot {
    name: String,
    directory: PathBuf,
    pub(crate) manifest: Manifest,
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

pub(crate) fn root() -> Result<PathBuf> {
    directory_in_data("snapshots")
}

fn directory_in_data(name: &str) -> Result<PathBuf> {
    let directory = dirs::data_directory().map(|data| data.join(name));
    directory.ok_or_else(|| Error::new("there is no home directory").with_hint("set HOME"))
}

fn is_name(name: &str) -> bool {
    dirs::is_plain(name)
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 100
}

fn directory(name: &str) -> Result<PathBuf> {
    Ok(root()?.join(checked(name)?))
}

fn checked(name: &str) -> Result<&str> {
    if !is_name(name) {
        return Err(Error::of(
            ErrorKind::InvalidInput,
            format!("{name:?} is no name for a snapshot"),
        )
        .with_hint("use at most 100 letters, digits and - _ . with a letter or digit first"));
    }
    Ok(name)
}

fn names() -> Result<Vec<String>> {
    names_in(root()?)
}

fn names_in(root: PathBuf) -> Result<Vec<String>> {
    let entries = match fs::read_dir(&root) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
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
    let own = snapshots.chain(parked::all()).filter(|snapshot| snapshot.provider() == provider);
    own.flat_map(|it| it.manifest.containers.into_values())
        .flat_map(|saved| saved.addresses)
        .collect()
}

impl Snapshot {
    /// Reads its manifest.
    pub fn open(name: &str) -> Result<Self> {
        let directory = directory(name)?;
        if !directory.exists() {
            return Err(Error::of(
                ErrorKind::NotFound,
                format!("there is no snapshot named {name:?}"),
            )
            .with_hint("`rekind get snapshots` lists them"));
        }
        Ok(Self {
            manifest: read_manifest(name, &directory.join(MANIFEST))?,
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
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => {
                removed.map(|()| true).context(format!("cannot remove {}", directory.display()))
            }
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the cluster that it was taken of.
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
            containers: containers.into_keys().filter(|name| name != LOADED_IMAGES).collect(),
            created: Some(created),
            age_seconds: age,
            cluster,
            provider,
            version,
            ..SnapshotSummary::default()
        }
    }

    pub(crate) fn archive(&self, container: &str) -> PathBuf {
        self.directory.join(self.file_name(container))
    }

    pub(crate) fn file_name(&self, container: &str) -> String {
        self.manifest.format.file_name(container)
    }

    /// While the result is held, the snapshot is not replaced.
    pub(crate) fn pin(&self) -> Result<File> {
        let pinned = File::open(self.directory.join(MANIFEST));
        let pinned = pinned.and_then(|file| file.lock_shared().map(|()| file));
        pinned.context(format!("cannot open snapshot {:?}", self.name))
    }

    pub(crate) fn mismatch(&self, container: &str) -> Error {
        self.damaged(format!("{} does not match its checksum", self.file_name(container)))
    }

    pub(crate) fn unreadable(&self, container: &str, error: &io::Error) -> Error {
        self.damaged(format!("{}: {error}", self.file_name(container)))
    }

    pub(crate) fn damaged(&self, how: impl std::fmt::Display) -> Error {
        damaged_snapshot(&self.name, how)
    }
}

/// Returns the length and the CRC-32, which finds damage at the speed of the disk.
pub(crate) fn copy_archive(from: impl Read, to: impl Write) -> io::Result<(u64, u32)> {
    let mut to = CrcWriter::new(to);
    let bytes = io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to)?;
    Ok((bytes, to.crc().sum()))
}

fn read_manifest(name: &str, path: &Path) -> Result<Manifest> {
    let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_MANIFEST_BYTES);
    parse_manifest(name, &is_small.then(|| fs::read(path).ok()).flatten().unwrap_or_default())
}

/// Its containers' names are safe as those of files.
fn parse_manifest(name: &str, json: &[u8]) -> Result<Manifest> {
    let manifest = Manifest::parse(name, json)?;
    let unreadable = || damaged_snapshot(name, format!("{MANIFEST} cannot be read"));
    manifest.containers.keys().all(|it| is_name(it)).then_some(manifest).ok_or_else(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_lead_out_of_the_directory() {
        for name in ["", ".", "..", "../a", "a/b", "/a", ".hidden"] {
            assert!(directory(name).is_err(), "{name}");
        }
    }
}
