//! The environment of a rekind that runs later or longer than this one, and so in another directory.

use std::env;
use std::ffi::{OsStr, OsString};

/// The variables that rekind or an engine reads paths from.
const PATH_VARIABLES: [&str; 18] = [
    "CNI_PATH",
    "CONTAINER_SSHKEY",
    "CONTAINERS_CONF",
    "CONTAINERS_CONF_OVERRIDE",
    "CONTAINERS_REGISTRIES_CONF",
    "CONTAINERS_STORAGE_CONF",
    "DOCKER_CERT_PATH",
    "DOCKER_CONFIG",
    "KUBECONFIG",
    "LIMA_HOME",
    "NERDCTL_TOML",
    "NETCONFPATH",
    "PATH",
    "REGISTRY_AUTH_FILE",
    "REKIND_GATEWAY_API_DIR",
    "REKIND_KUBERNETES_KUBECONFIG",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// The value with its paths made absolute, if the variable is one of those.
pub(super) fn with_absolute_paths(name: &OsStr, value: &OsStr) -> Option<OsString> {
    PATH_VARIABLES.contains(&name.to_str()?).then_some(())?;
    env::join_paths(env::split_paths(value).filter_map(|path| std::path::absolute(path).ok())).ok()
}
