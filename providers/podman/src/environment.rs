//! The user's environment, as a value that tests can make.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::process::Command;

use etcetera::BaseStrategy;
use rekind_plugin_api::{Error, ErrorKind, Result};

#[derive(Clone, Default)]
pub(crate) struct Environment {
    variables: BTreeMap<String, String>,
    pub home: Option<PathBuf>,
    /// XDG's directory for settings, which Podman uses on macOS too, or else `%APPDATA%`.
    pub config: Option<PathBuf>,
}

impl Environment {
    pub(crate) fn current() -> Self {
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let base = etcetera::choose_base_strategy().ok();
        Self {
            home: base.as_ref().map(|it| it.home_dir().into()),
            config: base.as_ref().map(BaseStrategy::config_dir),
            ..variables.collect()
        }
    }

    /// A variable that is set and not empty.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from)
    }

    /// Whether a `podman` started from here would act unlike a service that systemd started.
    #[cfg(unix)]
    pub(crate) fn configures_podman(&self) -> bool {
        const NAMES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "STORAGE_DRIVER", "STORAGE_OPTS"];
        self.variables.keys().any(|name| {
            name.starts_with("CONTAINERS_") || NAMES.iter().any(|n| n.eq_ignore_ascii_case(name))
        })
    }

    /// A command for a program on the `PATH`.
    pub(crate) fn command(&self, program: &str) -> Result<Command> {
        let file = format!("{program}{}", env::consts::EXE_SUFFIX);
        env::split_paths(self.get("PATH").unwrap_or_default())
            .map(|directory| directory.join(&file))
            .find(|path| path.is_absolute() && path.is_file())
            .map(Command::new)
            .ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, format!("{program} is not on the PATH"))
            })
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        let set = variables.filter(|(_, value): &(String, String)| !value.is_empty());
        // Windows ignores the case of names, and spells one of them `Path`.
        let spell = |name: String| if cfg!(windows) { name.to_uppercase() } else { name };
        Self {
            variables: set.map(|(name, value)| (spell(name), value)).collect(),
            ..Self::default()
        }
    }
}
