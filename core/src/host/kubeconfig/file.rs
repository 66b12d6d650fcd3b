//! Reading a kubeconfig, and replacing it in one step.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf, is_separator};

use tempfile::NamedTempFile;

use super::document::Document;
use crate::{Error, Result};

const MAX_BYTES: u64 = 64 << 20;
const MAX_LINKS: usize = 40;
const ELSEWHERE: &str = "or name another file with --kubeconfig or KUBECONFIG";

/// Scripts name it to say that they want no kubeconfig. It must never be replaced.
pub(super) fn is_null_device(path: &Path) -> bool {
    fs::canonicalize(path).is_ok_and(|path| path == Path::new("/dev/null"))
}

/// A missing file is an empty one.
pub(super) fn read(path: &Path) -> Result<Document> {
    let document = match fs::metadata(path) {
        _ if path.to_string_lossy().ends_with(is_separator) => {
            Err(Error::of(crate::ErrorKind::InvalidInput, "it is a directory"))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Document::default()),
        Err(error) => Err(error.into()),
        Ok(file) if !file.is_file() => {
            Err(Error::of(crate::ErrorKind::InvalidInput, "it is not a regular file"))
        }
        Ok(file) if file.len() > MAX_BYTES => {
            Err(Error::of(crate::ErrorKind::InvalidInput, "it is larger than 64 MiB"))
        }
        Ok(_) => fs::read(path).map_err(Error::from).and_then(|bytes| Document::parse(&bytes)),
    };
    document.map_err(|error| {
        error
            .context(format_args!("failed to read the kubeconfig {}", path.display()))
            .with_hint(format!("repair it, {ELSEWHERE}"))
    })
}

pub(super) fn create_parent(path: &Path) -> Result<()> {
    fs::create_dir_all(parent(path)).map_err(|error| unwritable(path, error))
}

pub(super) fn check_writable(path: &Path) -> Result<()> {
    let check = || {
        // The lock goes beside the path, and the file where the path leads.
        probe_directory(path)?;
        let target = follow_links(path);
        if open_existing(&target)?.is_none() && target != path {
            probe_directory(&target)?;
        }
        Ok(())
    };
    check().map_err(|error| unwritable(path, error))
}

pub(super) fn write(path: &Path, document: &Document) -> Result<()> {
    let text = document.to_yaml()?;
    replace(&follow_links(path), text.as_bytes()).map_err(|error| unwritable(path, error))
}

pub(super) fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::new(format!("cannot write {}: {error}", path.display()))
        .with_hint(format!("make the kubeconfig and its directory writable, {ELSEWHERE}"))
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // A rename would get past a file that its owner has made read-only.
    let existing = open_existing(path)?;
    let renamed = stage(path, existing.as_ref(), content)
        .and_then(|staged| staged.persist(path).map(drop).map_err(|failure| failure.error));
    let pinned = |error: &io::Error| {
        use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
        matches!(error.kind(), ResourceBusy | PermissionDenied | ReadOnlyFilesystem)
    };
    match (renamed, existing) {
        // A file that is a mount point, as in a dev container, can only be rewritten in place.
        (Err(error), Some(mut file)) if pinned(&error) => {
            file.write_all(content)?;
            file.set_len(content.len() as u64)
        }
        (renamed, _) => renamed,
    }
}

/// The new content in a file of mode 0600 beside the old.
fn stage(path: &Path, existing: Option<&File>, content: &[u8]) -> io::Result<NamedTempFile> {
    fs::create_dir_all(parent(path))?;
    let mut staged = NamedTempFile::with_prefix_in(staged_prefix(path), parent(path))?;
    if let Some(existing) = existing {
        keep_owner(existing, staged.as_file())?;
    }
    staged.write_all(content)?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

fn staged_prefix(path: &Path) -> String {
    format!(".{}.rekind-", path.file_name().unwrap_or_default().display())
}

/// Only for the holder of the lock.
pub(super) fn remove_staged(path: &Path) {
    let path = follow_links(path);
    for entry in fs::read_dir(parent(&path)).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&staged_prefix(&path)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Under `sudo` the user's file must not become root's.
#[cfg(unix)]
fn keep_owner(old: &File, new: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};
    let old = old.metadata()?;
    if old.uid() == new.metadata()?.uid() {
        return Ok(());
    }
    fchown(new, Some(old.uid()), Some(old.gid()))
}

#[cfg(not(unix))]
fn keep_owner(_old: &File, _new: &File) -> io::Result<()> {
    Ok(())
}

fn open_existing(path: &Path) -> io::Result<Option<File>> {
    match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

/// Tries the nearest directory above `path` that exists.
fn probe_directory(path: &Path) -> io::Result<()> {
    let existing = parent(path).ancestors().find(|directory| directory.exists());
    tempfile::tempfile_in(existing.unwrap_or(Path::new("."))).map(drop)
}

/// Unlike `canonicalize`, this follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(parent(link).join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.into()), next).take(MAX_LINKS).last().unwrap_or_default()
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
