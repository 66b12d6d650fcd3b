//! rekind's directories on the user's machine.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The user's directories, which all programs share.
struct Bases {
    config: PathBuf,
    cache: PathBuf,
    data: PathBuf,
    state: PathBuf,
    runtime: PathBuf,
}

impl Bases {
    /// XDG's, on macOS too. On Windows they are all `%LOCALAPPDATA%`.
    #[cfg(not(test))]
    fn find() -> Option<Self> {
        use etcetera::base_strategy::{BaseStrategy, Xdg};

        let local = crate::util::env::variable("LOCALAPPDATA").map(PathBuf::from);
        if let Some(local) = local.filter(|path| cfg!(windows) && path.is_absolute()) {
            let [config, cache, data, state, runtime] = [(); 5].map(|()| local.clone());
            return Some(Self { config, cache, data, state, runtime });
        }
        let xdg = Xdg::new().ok()?;
        Some(Self {
            config: xdg.config_dir(),
            cache: xdg.cache_dir(),
            data: xdg.data_dir(),
            state: xdg.state_dir()?,
            runtime: xdg.runtime_dir().unwrap_or_else(|| xdg.home_dir().into()),
        })
    }

    #[cfg(test)]
    fn find() -> Option<Self> {
        let [config, cache, data, state, runtime] =
            [".config", ".cache", ".local/share", ".local/state", ""]
                .map(|it| test_home().join(it));
        Some(Self { config, cache, data, state, runtime })
    }
}

#[cfg(test)]
thread_local! {
    /// Each test has a thread, and so a home, of its own.
    static HOME: tempfile::TempDir = new_home();
}

#[cfg(test)]
fn new_home() -> tempfile::TempDir {
    tempfile::tempdir().unwrap()
}

#[cfg(test)]
pub(crate) fn test_home() -> PathBuf {
    HOME.with(|home| home.path().into())
}

/// Where systemd finds the user's units.
pub(crate) fn unit_directory() -> Option<PathBuf> {
    Some(Bases::find()?.config.join("systemd/user"))
}

/// For locks that are about no one cluster.
pub(crate) fn runtime_directory() -> Option<PathBuf> {
    Some(Bases::find()?.runtime)
}

/// For downloads.
pub(crate) fn cache_directory() -> Option<PathBuf> {
    Some(Bases::find()?.cache.join("rekind"))
}

/// For what the user has asked to keep.
pub(crate) fn data_directory() -> Option<PathBuf> {
    Some(Bases::find()?.data.join("rekind"))
}

/// For files about clusters.
pub(crate) fn state_directory() -> Option<PathBuf> {
    Some(Bases::find()?.state.join("rekind"))
}

/// A file about a cluster, which outlasts a reboot and can be deleted. A label can hold any name,
/// but one that is not plain was not made by rekind.
pub(crate) fn cluster_file(cluster: &str, extension: &str) -> Option<PathBuf> {
    let directory = state_directory().filter(|_| is_plain(cluster))?;
    Some(directory.join(format!("{cluster}.{extension}")))
}

/// The clusters that have such a file.
pub(crate) fn clusters_with(extension: &'static str) -> impl Iterator<Item = String> {
    let files = state_directory().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let paths = files.map(|file| file.path());
    let own = paths.filter(move |it| it.extension() == Some(extension.as_ref()));
    own.filter_map(|path| Some(path.file_stem()?.to_str()?.into()))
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
