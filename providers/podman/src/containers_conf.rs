//! What containers.conf says that Podman's API does not tell of.

use std::fs;
use std::path::{Path, PathBuf};

use rekind_plugin_api::message::Proxies;
use toml::{Table, Value};

use crate::environment::Environment;

/// The proxy of every container. The host can then keep a cluster's own traffic away from it.
pub(crate) fn proxies(environment: &Environment) -> Proxies {
    let mut variables = Vec::new();
    for entries in values(environment, "containers", "env").filter_map(|it| it.as_array().cloned())
    {
        if !entries.iter().any(|entry| entry.get("append") == Some(&Value::Boolean(true))) {
            variables.clear();
        }
        variables.extend(entries);
    }
    let find = |wanted: &str| {
        let mut pairs = variables.iter().filter_map(|entry| entry.as_str()?.split_once('='));
        let (_, value) = pairs.rfind(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        (!value.is_empty()).then(|| value.to_owned())
    };
    Proxies { http: find("HTTP_PROXY"), https: find("HTTPS_PROXY"), bypass: find("NO_PROXY") }
}

/// A setting's value in each file that has it. A file that cannot be read is Podman's to complain of.
pub(crate) fn values(
    environment: &Environment,
    table: &str,
    key: &str,
) -> impl Iterator<Item = Value> {
    files(environment).into_iter().filter_map(move |path| {
        let file: Table = fs::read_to_string(path).ok()?.parse().ok()?;
        file.get(table)?.get(key).cloned()
    })
}

/// In the order of containers.conf(5), where the later wins.
fn files(environment: &Environment) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(environment.path("CONTAINERS_CONF"));
    if files.is_empty() {
        files.push("/usr/share/containers/containers.conf".into());
        for directory in [PathBuf::from("/etc")].into_iter().chain(environment.config.clone()) {
            files.push(directory.join("containers/containers.conf"));
            files.extend(drop_ins(&directory.join("containers/containers.conf.d")));
        }
    }
    files.extend(environment.path("CONTAINERS_CONF_OVERRIDE"));
    files
}

/// The `.conf` files of a directory, sorted.
pub(crate) fn drop_ins(directory: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = all.filter(|it| it.extension() == Some("conf".as_ref())).collect();
    files.sort();
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_file_replaces_the_variables_unless_it_appends() {
        let directory = tempfile::tempdir().unwrap();
        let after = |later: &str| {
            let first = "containers.env = ['https_proxy=http://first', 'TERM=xterm']";
            let files = [("CONTAINERS_CONF", first), ("CONTAINERS_CONF_OVERRIDE", later)];
            let environment = files.map(|(variable, text)| {
                let path = directory.path().join(variable);
                fs::write(&path, text).unwrap();
                (variable, path.display().to_string())
            });
            let Proxies { https, bypass, .. } = proxies(&Environment::from_iter(environment));
            [https, bypass].map(Option::unwrap_or_default)
        };
        assert_eq!(after("not TOML"), ["http://first", ""]);
        assert_eq!(after("containers.env = ['NO_PROXY=a']"), ["", "a"]);
        assert_eq!(after("containers.env = ['NO_PROXY=a', {append=true}]"), ["http://first", "a"]);
    }
}
