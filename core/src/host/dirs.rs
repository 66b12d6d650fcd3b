//! rekind's directories on the user's machine.

use std::path::{Path, PathBuf};
use std::{fs, io};

#[cfg(test)]
thread_local! {
    /// Each test has a thread, and so a home, of its own.
    static HOME: tempfile::TempDir = tempfile::tempdir().unwrap();
}

#[cfg(test)]
pub(crate) fn base(_: &str, below_home: &str) -> Option<PathBuf> {
    Some(HOME.with(|home| home.path().join(below_home)))
}

#[cfg(not(test))]
fn base(xdg_variable: &str, below_home: &str) -> Option<PathBuf> {
    let given =
        crate::util::env::variable(if cfg!(windows) { "LOCALAPPDATA" } else { xdg_variable });
    let given = given.map(PathBuf::from).filter(|path| path.is_absolute());
    given.or_else(|| Some(std::env::home_dir()?.join(below_home)))
}

fn directory(xdg_variable: &str, below_home: &str) -> Option<PathBuf> {
    Some(base(xdg_variable, below_home)?.join("rekind"))
}

/// Where systemd finds the user's units.
pub(crate) fn unit_directory() -> Option<PathBuf> {
    Some(base("XDG_CONFIG_HOME", ".config")?.join("systemd/user"))
}

/// For locks that are about no one cluster.
pub(crate) fn runtime_directory() -> Option<PathBuf> {
    base("XDG_RUNTIME_DIR", "")
}

/// For downloads.
pub(crate) fn cache_directory() -> Option<PathBuf> {
    directory("XDG_CACHE_HOME", ".cache")
}

/// For what the user has asked to keep.
pub(crate) fn data_directory() -> Option<PathBuf> {
    directory("XDG_DATA_HOME", ".local/share")
}

/// For files about clusters.
pub(crate) fn state_directory() -> Option<PathBuf> {
    directory("XDG_STATE_HOME", ".local/state")
}

/// A file about a cluster, which outlasts a reboot and can be deleted. A label can hold any name,
/// but one that is not plain was not made by rekind.
pub(crate) fn cluster_file(cluster: &str, extension: &str) -> Option<PathBuf> {
    let directory = state_directory().filter(|_| is_plain(cluster))?;
    Some(directory.join(format!("{cluster}.{extension}")))
}

/// Whether a name can be part of a file's name as it is.
pub(crate) fn is_plain(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// Makes whatever is missing of a path, for the user alone.
pub(crate) fn private_directory(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
