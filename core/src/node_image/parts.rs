//! A directory that stands in for registries. `docs/guides/node-images.md` describes its layout.

use std::path::{Path, PathBuf};

use super::builder::Transfer;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

/// Where a published node image has each program that is not Debian's or Kubernetes'.
const INSTALLED: [(&str, &[&str]); 3] = [
    ("/opt/cni/bin", &["host-local", "loopback", "portmap", "ptp"]),
    ("/usr/local/sbin", &["runc"]),
    (
        "/usr/local/bin",
        &[
            "containerd",
            "containerd-fuse-overlayfs-grpc",
            "containerd-shim-runc-v2",
            "crictl",
            "ctr",
        ],
    ),
];
/// Programs that are made into images.
const PACKED: [&str; 3] = ["coredns", "etcd", "pause"];

#[derive(Debug, Default)]
pub(super) struct Parts {
    /// A tarball of the base system.
    pub root: Option<PathBuf>,
    pub archives: Vec<PathBuf>,
    /// The programs among `transfers` that can be made into images.
    pub programs: Vec<String>,
    pub transfers: Vec<Transfer>,
}

impl Parts {
    /// Anything unknown is refused, since a misspelt part would be missed only in a cluster.
    pub(super) fn read(directory: &Path) -> Result<Self> {
        let mut parts = Self::default();
        for (name, path) in list(directory)? {
            match name.as_str() {
                "rootfs.tar" | "rootfs.tar.gz" if parts.root.is_none() => parts.root = Some(path),
                "bin" => list(&path)?.iter().try_for_each(|(name, path)| parts.add(name, path))?,
                "images" => parts.archives.extend(list(&path)?.into_iter().map(|(_, path)| path)),
                "files" => parts.transfers.push(Transfer::tree(&path, "/")),
                "kube-proxy" => parts.transfers.push(Transfer::tree_to_pack(&path, &name)),
                _ => {
                    return Err(Error::of(
                        ErrorKind::InvalidInput,
                        format!("{} is not a part of a node", path.display()),
                    )
                    .with_hint(
                        "the parts are one rootfs.tar[.gz], bin, images, files and kube-proxy",
                    ));
                }
            }
        }
        Ok(parts)
    }

    fn add(&mut self, name: &str, path: &Path) -> Result<()> {
        if let Some((directory, _)) = INSTALLED.iter().find(|(_, names)| names.contains(&name)) {
            self.transfers.push(Transfer::program(path, directory, name));
        } else if PACKED.contains(&name) {
            self.transfers.push(Transfer::to_pack(path, name));
            self.programs.push(name.into());
        } else {
            return Err(Error::of(
                ErrorKind::InvalidInput,
                format!("{} has no usual place in a node", path.display()),
            )
            .with_hint("put it under files, at the path that it should have"));
        }
        Ok(())
    }
}

/// The entries that are not hidden, sorted by name.
fn list(directory: &Path) -> Result<Vec<(String, PathBuf)>> {
    let read = || std::fs::read_dir(directory)?.collect::<std::io::Result<Vec<_>>>();
    let entries = read().context(format!("cannot read {}", directory.display()))?;
    let named = entries.iter().map(|e| (e.file_name().to_string_lossy().into_owned(), e.path()));
    let mut named: Vec<_> = named.filter(|(name, _)| !name.starts_with('.')).collect();
    named.sort();
    Ok(named)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[&str]) -> Result<Parts> {
        let directory = tempfile::tempdir().unwrap();
        for path in files.iter().map(|file| directory.path().join(file)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        Parts::read(directory.path())
    }

    #[test]
    fn each_part_has_its_place() {
        let parts =
            read(&["rootfs.tar.gz", "bin/ptp", "bin/etcd", "images/a.tar", ".DS_Store"]).unwrap();
        assert!(parts.root.is_some());
        assert_eq!((parts.archives.len(), parts.transfers.len()), (1, 2));
        assert_eq!(parts.programs, ["etcd"]);
    }

    #[test]
    fn strangers_are_refused_by_name() {
        for files in [&["rootfs.tgz"][..], &["bin/bridge"], &["rootfs.tar", "rootfs.tar.gz"]] {
            let culprit = files.last().unwrap().rsplit('/').next().unwrap();
            assert!(read(files).unwrap_err().to_string().contains(culprit));
        }
    }
}
