//! The user's environment.

use std::path::PathBuf;

/// One of the user's environment variables. An empty one is unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// For what should outlast a reboot. All that is in it can be deleted.
pub(crate) fn state_directory() -> Option<PathBuf> {
    let given = variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_STATE_HOME" });
    let given = given.map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("rekind"))
}
