//! A snapshot that is being written. It appears under its name whole, or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::task::spawn_blocking;

use super::{MANIFEST, checked};
use crate::host::dirs;
use crate::util::random::random_word;
use crate::{Error, ErrorKind, Result};

/// Not XDG_DATA_HOME: rootless Podman would look for its containers there too, and find none.
pub(crate) const ROOM: &str = "make room there, as with `rekind delete snapshot`, or replace that directory by a link to another disk";
const PARTIAL: &str = ".partial-";
const LOCK: &str = "lock";

/// It is removed on drop, and after a kill by the next one.
pub(crate) struct Draft {
    root: PathBuf,
    name: String,
    replaces: bool,
    lock: File,
    partial: TempDir,
}

pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

impl Draft {
    /// A snapshot that it `replaces` stays as it is until this one is whole.
    pub(crate) fn begin(root: PathBuf, name: &str, replaces: bool) -> Result<Self> {
        if root.join(checked(name)?).exists() && !replaces {
            return Err(taken(name));
        }
        let (partial, lock) = locked_directory(&root).map_err(|error| unwritable(&root, error))?;
        Ok(Self { root, name: name.into(), replaces, lock, partial })
    }

    /// Where its archives go.
    pub(crate) fn path(&self) -> &Path {
        self.partial.path()
    }

    /// Gives it its manifest and its name, and returns where it is.
    pub(crate) async fn finish(self, manifest: &[u8]) -> Result<PathBuf> {
        let Self { root, name, replaces, lock, partial } = self;
        let target = root.join(&name);
        if target.exists() && !replaces {
            return Err(taken(&name));
        }
        // A restore may be reading the one that is there.
        if let Ok(pinned) = File::open(target.join(MANIFEST)) {
            drop(spawn_blocking(move || pinned.lock()).await);
        }
        // If this is killed between the two moves, the old one is still listed.
        let aside = root.join(format!("replaced-{}", random_word(8)?));
        let finish = || {
            private_file(&partial.path().join(MANIFEST))?.write_all(manifest)?;
            drop(lock);
            fs::remove_file(partial.path().join(LOCK))?;
            if !target.exists() {
                return fs::rename(partial.path(), &target);
            }
            fs::rename(&target, &aside)?;
            fs::rename(partial.path(), &target)?;
            fs::remove_dir_all(&aside)
        };
        finish().map_err(|error| unwritable(&root, error)).map(|()| target)
    }
}

fn taken(name: &str) -> Error {
    Error::of(ErrorKind::AlreadyExists, format!("there is a snapshot named {name:?} already"))
        .with_hint("choose another name, or give --force to replace it")
}

pub(super) fn unwritable(directory: &Path, error: io::Error) -> Error {
    Error::from(error).context(format!("cannot write in {}", directory.display())).with_hint(ROOM)
}

/// Those of runs that were killed are removed.
fn locked_directory(root: &Path) -> io::Result<(TempDir, File)> {
    dirs::private_directory(root)?;
    for entry in fs::read_dir(root)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(PARTIAL)
            && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            fs::remove_dir_all(entry.path())?;
        }
    }
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let partial = builder.prefix(PARTIAL).tempdir_in(root)?;
    let lock = File::create(partial.path().join(LOCK))?;
    lock.lock().map(|()| (partial, lock))
}
