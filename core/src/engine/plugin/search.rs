//! Where provider libraries are looked for.
//!
//! Loading runs code, so the working directory and the system's library path are never searched.

use std::collections::BTreeSet;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::host::dirs;

pub(super) const PLUGIN_PATH: &str = "REKIND_PLUGIN_PATH";
const STEM: &str = "rekind_provider_";
const MAX_NAME_BYTES: usize = 64;

#[derive(Debug, Clone)]
pub(super) struct SearchPath {
    /// The directories that the user named, which come first.
    pub explicit: Vec<PathBuf>,
    pub standard: Vec<PathBuf>,
}

pub(super) struct Found {
    pub path: PathBuf,
    /// Whether it is in a directory that the user named.
    pub explicit: bool,
}

impl SearchPath {
    pub(super) fn from_env() -> Result<Self> {
        let explicit = explicit(&std::env::var_os(PLUGIN_PATH).unwrap_or_default())?;
        Ok(Self { explicit, standard: standard() })
    }

    pub(super) fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.explicit.iter().chain(&self.standard)
    }

    /// The first library of that name. A broken link counts, so that it gets reported.
    pub(super) fn find(&self, name: &str) -> Option<Found> {
        let file = file_name(name);
        let paths = self.directories().map(|directory| directory.join(&file));
        let (index, path) = paths.enumerate().find(|(_, path)| path.symlink_metadata().is_ok())?;
        Some(Found { path, explicit: index < self.explicit.len() })
    }

    /// The names of all the providers that have a library here.
    pub(super) fn names(&self) -> BTreeSet<String> {
        let entries =
            self.directories().filter_map(|path| path.read_dir().ok()).flatten().flatten();
        entries
            .filter_map(|entry| Some(provider_name(entry.file_name().to_str()?)?.into()))
            .collect()
    }
}

pub(super) fn file_name(name: &str) -> String {
    format!("{DLL_PREFIX}{STEM}{name}{DLL_SUFFIX}")
}

fn provider_name(file: &str) -> Option<&str> {
    let name = file.strip_prefix(DLL_PREFIX)?.strip_prefix(STEM)?.strip_suffix(DLL_SUFFIX)?;
    is_name(name).then_some(name)
}

/// Whether a provider can be called this. Such a name cannot lead out of a directory.
pub(super) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

fn explicit(list: &OsStr) -> Result<Vec<PathBuf>> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    let check = |path: PathBuf| {
        if path.is_absolute() {
            return Ok(path);
        }
        let message =
            format!("{PLUGIN_PATH} has the entry {path:?}, which is not an absolute path");
        Err(Error::new(ErrorKind::Invalid, message)
            .with_hint("list only absolute directories, with no separator at either end"))
    };
    std::env::split_paths(list).map(check).collect()
}

fn standard() -> Vec<PathBuf> {
    let plugins = |base: &Path| base.join("rekind").join("plugins");
    let own = dirs::data_directory().filter(|path| path.is_absolute());
    let mut directories = Vec::from_iter(own.map(|path| path.join("plugins")));
    // Through a link in ~/bin, say, the libraries are still beside the real file.
    let program = std::env::current_exe().and_then(|path| path.canonicalize());
    if let Some(beside) = program.as_deref().ok().and_then(Path::parent) {
        directories.push(beside.into());
        directories.extend(beside.parent().map(|prefix| plugins(&prefix.join("lib"))));
    }
    if cfg!(unix) {
        directories.extend(["/usr/local/lib", "/usr/lib"].map(Path::new).map(plugins));
    }
    let mut seen = BTreeSet::new();
    directories.retain(|directory| seen.insert(directory.clone()));
    directories
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    #[test]
    fn only_absolute_entries_are_accepted() {
        assert_eq!(explicit("/a:/b".as_ref()).unwrap(), [Path::new("/a"), Path::new("/b")]);
        assert!(explicit("".as_ref()).unwrap().is_empty());
        for list in [".", "/a:b", "/a:", ":/a", "/a::/b"] {
            assert!(explicit(list.as_ref()).unwrap_err().message.contains(PLUGIN_PATH), "{list}");
        }
    }

    #[test]
    fn only_plain_names_are_providers() {
        assert_eq!(provider_name(&file_name("my_engine2")), Some("my_engine2"));
        for name in ["", "../x", "Acme", "a.b", "a-b", &"a".repeat(65)] {
            assert_eq!(provider_name(&file_name(name)), None, "{name}");
        }
    }
}
