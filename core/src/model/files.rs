//! Files for a node, and the archives in which they travel.

use std::collections::BTreeMap;
use std::io::{self, Read};

use crate::util::error::Context;
use crate::{Error, Result};

/// tar reads whole records, and would wait for the rest of a short one.
const RECORD_BYTES: usize = 10 * 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NodeFile {
    /// Absolute.
    pub path: String,
    pub mode: u32,
    pub contents: Vec<u8>,
}

impl NodeFile {
    pub(crate) fn plain(path: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), mode: 0o644, contents: contents.into() }
    }

    pub(crate) fn secret(path: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        Self { mode: 0o600, ..Self::plain(path, contents) }
    }

    pub(crate) fn program(path: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        Self { mode: 0o755, ..Self::plain(path, contents) }
    }
}

/// A tar archive of `files`, in order, to be unpacked at the root.
pub(crate) fn archive(files: &[NodeFile]) -> Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.contents.len() as u64);
        header.set_mode(file.mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(1);
        builder
            .append_data(&mut header, file.path.trim_start_matches('/'), &*file.contents)
            .context(format!("cannot pack {}", file.path))?;
    }
    let mut bytes = builder.into_inner()?;
    bytes.resize(bytes.len().next_multiple_of(RECORD_BYTES), 0);
    Ok(bytes)
}

/// Files that were read from a node, by absolute path.
#[derive(Debug, Default)]
pub(crate) struct Files(BTreeMap<String, NodeFile>);

impl Files {
    /// The regular files that are `wanted`, of an archive that was made at a node's root.
    pub(crate) fn among(
        entries: tar::Entries<'_, impl Read>,
        wanted: fn(&str) -> bool,
    ) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        for entry in entries {
            let mut entry = entry?;
            let path = format!("/{}", String::from_utf8_lossy(&entry.path_bytes()));
            if entry.header().entry_type().is_file() && wanted(&path) {
                let mut file =
                    NodeFile { mode: entry.header().mode()?, ..NodeFile::plain(&path, []) };
                entry.read_to_end(&mut file.contents)?;
                files.insert(path, file);
            }
        }
        Ok(Self(files))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &NodeFile> {
        self.0.values()
    }

    pub(crate) fn get(&self, path: &str) -> Option<&NodeFile> {
        self.0.get(path)
    }

    pub(crate) fn text(&self, path: &str) -> Option<String> {
        self.get(path).map(|file| String::from_utf8_lossy(&file.contents).into_owned())
    }

    pub(crate) fn required_text(&self, path: &str) -> Result<String> {
        self.text(path).ok_or_else(|| Error::new(format!("the node has no {path}")))
    }
}

/// The regular files of an archive that was made at a node's root.
pub(crate) fn unpack(archive: &[u8]) -> Result<Files> {
    let files = Files::among(tar::Archive::new(archive).entries()?, |_| true);
    files.context("the node sent a broken archive")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_survive_an_archive() {
        let long = format!("/etc/{}/key", "d".repeat(150));
        let files = [NodeFile::program("/a/b", "x"), NodeFile::secret(long, [0, 255])];
        let bytes = archive(&files).unwrap();
        assert_eq!(bytes.len() % RECORD_BYTES, 0);
        assert_eq!(unpack(&bytes).unwrap().0.into_values().collect::<Vec<_>>(), files);
    }

    #[test]
    fn a_path_that_climbs_is_refused() {
        assert!(archive(&[NodeFile::plain("/etc/../x", "")]).is_err());
    }
}
