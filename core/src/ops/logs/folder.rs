//! Where an export goes. Every file is written through here, for the user alone and with no
//! credential in it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::host::dirs::private_directory;
use crate::host::download::background::decompressed;
use crate::util::secrets::Secrets;

/// Of a rotated log, which the kubelet keeps to 10 MiB.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub(super) struct Folder {
    path: PathBuf,
    secrets: Arc<Secrets>,
}

impl Folder {
    /// A directory that is there keeps its mode, since it may be everyone's, as `/tmp` is.
    pub(super) fn open(path: &Path, secrets: Secrets) -> io::Result<Self> {
        private_directory(path).map(|()| Self { path: path.into(), secrets: secrets.into() })
    }

    pub(super) fn folder(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        self.at(name.as_ref(), |path| {
            private_directory(path)?;
            restrict(path, 0o700)?;
            Ok(Self { path: path.into(), secrets: self.secrets.clone() })
        })
    }

    pub(super) fn write(&self, name: impl AsRef<Path>, contents: impl Read) -> io::Result<()> {
        self.at(name.as_ref(), |path| {
            let file = create(path)?;
            if path.extension().is_none_or(|extension| extension != "gz") {
                return self.secrets.copy(contents, file);
            }
            let mut gzip = GzEncoder::new(file, Compression::fast());
            self.secrets.copy(decompressed(contents)?.take(MAX_UNPACKED_BYTES), &mut gzip)?;
            gzip.try_finish()
        })
    }

    pub(super) fn write_json(&self, name: &str, mut document: Value) -> io::Result<()> {
        self.secrets.redact_document(&mut document);
        let text = format!("{document:#}\n");
        self.at(name.as_ref(), |path| io::Write::write_all(&mut create(path)?, text.as_bytes()))
    }

    /// A file that nobody else can open, and that is gone once it is closed.
    pub(super) fn nameless_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.path)
    }

    /// Acts on `name`, unless it leads out by its spelling or through a link that is there.
    fn at<T>(&self, name: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let mut path = self.path.clone();
        let mut components = name.components().filter(|component| *component != Component::CurDir);
        let stays_inside = components.all(|component| {
            path.push(component);
            matches!(component, Component::Normal(_))
                && path.starts_with(&self.path)
                && !path.is_symlink()
        });
        let outcome = match stays_inside {
            true => act(&path),
            false => Err(io::Error::other("it leads out of the directory")),
        };
        outcome.map_err(|error| io::Error::new(error.kind(), format!("{name:?}: {error}")))
    }
}

fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), private_directory)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create(true).truncate(true).open(path)?;
    restrict(path, 0o600).map(|()| file)
}

/// For what an earlier export has left.
#[cfg(unix)]
fn restrict(path: &Path, mode: u32) -> io::Result<()> {
    match std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)) {
        // Some file systems have no modes.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    }
}

#[cfg(not(unix))]
fn restrict(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotated_log_loses_its_credentials_and_stays_gzipped() {
        let root = tempfile::tempdir().unwrap();
        let rotated = flate2::read::GzEncoder::new(&b"token=a\n"[..], Compression::fast());
        Folder::open(root.path(), Secrets::default()).unwrap().write("0.gz", rotated).unwrap();
        let copy = flate2::read::GzDecoder::new(File::open(root.path().join("0.gz")).unwrap());
        assert_eq!(io::read_to_string(copy).unwrap(), "token=REDACTED\n");
    }
}
