//! Which files count, by `kubectl`'s rules.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

const IN_HOME: &str = ".kube/config";

pub(super) fn candidates(
    flag: Option<&Path>,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Vec<PathBuf> {
    let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
    if let Some(path) = flag.filter(|path| !path.as_os_str().is_empty()) {
        return vec![path.into()];
    }
    let mut paths = Vec::new();
    for path in env::split_paths(&variable("KUBECONFIG").unwrap_or_default()) {
        if !path.as_os_str().is_empty() && !paths.contains(&path) {
            paths.push(path);
        }
    }
    if paths.is_empty() {
        let home = if cfg!(windows) { windows_home(variable) } else { variable("HOME") };
        paths.extend(home.map(|home| Path::new(&home).join(IN_HOME)));
    }
    paths
}

/// The first file that exists, or else the last.
pub(super) fn target(candidates: &[PathBuf]) -> Result<PathBuf> {
    candidates.iter().find(|path| path.is_file()).or(candidates.last()).cloned().ok_or_else(|| {
        Error::new("there is no home directory for the kubeconfig")
            .with_hint("set HOME or KUBECONFIG, or pass --kubeconfig")
    })
}

/// Windows has three candidates. One with a kubeconfig wins; failing that the order differs.
pub(super) fn windows_home(variable: impl Fn(&str) -> Option<OsString>) -> Option<OsString> {
    let (home, profile) = (variable("HOME"), variable("USERPROFILE"));
    let drive = variable("HOMEDRIVE").zip(variable("HOMEPATH"));
    let drive = drive.map(|(drive, path)| [drive, path].into_iter().collect());
    let first = |order: [&Option<OsString>; 3], test: fn(&Path) -> bool| {
        order.into_iter().flatten().find(|home| test(Path::new(home))).cloned()
    };
    let writable = |home: &Path| {
        home.metadata().is_ok_and(|home| home.is_dir() && !home.permissions().readonly())
    };
    first([&home, &drive, &profile], |home| home.join(IN_HOME).exists())
        .or_else(|| first([&home, &profile, &drive], writable))
        .or_else(|| first([&home, &profile, &drive], Path::exists))
        .or_else(|| first([&home, &profile, &drive], |_| true))
}
