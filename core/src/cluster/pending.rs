//! The config that an `update cluster` is bringing a cluster to. Any repair goes on with it.
//!
//! It is on the user's machine, since it can ask for the user's files and logins.

use serde::{Deserialize, Serialize};

use crate::config;
use crate::host::Note;
use crate::model::Config;
use crate::model::stored::Record;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PendingUpdate {
    record: Option<Record>,
    ports: Vec<String>,
    registry_logins: Vec<String>,
    /// Whether data may be lost by it.
    pub force: bool,
}

impl Note for PendingUpdate {
    const EXTENSION: &str = "update";
}

impl PendingUpdate {
    pub(crate) fn new(wanted: &Config, force: bool) -> Self {
        Self {
            record: Some(Record::of(wanted)),
            ports: wanted.settings.ports.iter().map(ToString::to_string).collect(),
            registry_logins: wanted.settings.registry_logins.clone(),
            force,
        }
    }

    pub(crate) fn wanted(self) -> Option<Config> {
        let mut config = config::from_record(self.record?).ok()?;
        config.settings.ports = self.ports.iter().filter_map(|it| it.parse().ok()).collect();
        config.settings.registry_logins = self.registry_logins;
        Some(config)
    }
}
