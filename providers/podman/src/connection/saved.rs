//! The connections of `podman system connection`. They are read from Podman's files, since a remote
//! client is often installed under another name, or is only a shell's alias.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use crate::containers_conf;
use crate::environment::Environment;

/// Podman 5 keeps these in a JSON file of their own, and Podman 4 in containers.conf.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Saved {
    pub default: Option<String>,
    pub connections: BTreeMap<String, Destination>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Destination {
    #[serde(alias = "URI")]
    pub uri: String,
    #[serde(alias = "Identity")]
    pub identity: Option<String>,
    #[serde(alias = "IsMachine")]
    pub is_machine: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    connection: Saved,
}

impl Saved {
    /// A file that cannot be read is Podman's to complain of.
    pub(super) fn read(environment: &Environment) -> Self {
        let engine = |key| containers_conf::values(environment, "engine", key);
        let tables = engine("service_destinations").filter_map(|it| it.try_into().ok());
        let mut connections: BTreeMap<_, _> = tables.flat_map(BTreeMap::into_iter).collect();
        let active = engine("active_service").filter_map(|it| it.try_into().ok()).last();

        let usual =
            || Some(environment.config.as_ref()?.join("containers/podman-connections.json"));
        let path = environment.path("PODMAN_CONNECTIONS_CONF").or_else(usual);
        let file = path.and_then(|path| serde_json::from_slice::<File>(&fs::read(path).ok()?).ok());
        let own = file.map(|it| it.connection).unwrap_or_default();
        connections.extend(own.connections);
        Self { default: own.default.or(active).filter(|name| !name.is_empty()), connections }
    }
}
