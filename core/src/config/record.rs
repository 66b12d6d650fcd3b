//! A cluster's config as its nodes and its snapshots keep it. It is a stored format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Config, Overrides, Resources, Settings};
use crate::{Error, Reporter, Result};

const FORMAT: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u64,
    /// kind's document.
    cluster: Value,
    /// What that has no place for, about each of its nodes in order.
    nodes: Vec<(String, Resources)>,
    settings: Settings,
}

impl Config {
    pub(crate) fn to_record(&self) -> Record {
        let nodes = self.nodes.iter().map(|node| (node.name.clone(), node.resources.clone()));
        let (cluster, settings) = (self.to_v1alpha4(), self.settings.clone());
        Record { format: FORMAT, cluster, nodes: nodes.collect(), settings }
    }
}

impl Record {
    /// A parser's error is not shown, since it could quote a registry's password.
    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        let record: Option<Self> = serde_json::from_slice(json).ok();
        record.filter(|record| record.format == FORMAT).ok_or_else(|| {
            Error::new("the cluster's record is damaged, or is of a later rekind")
                .with_hint("use the rekind that made the cluster, or a later one")
        })
    }

    pub(crate) fn into_config(self) -> Result<Config> {
        let text = self.cluster.to_string();
        let (overrides, silent) = (Overrides::default(), Reporter::default());
        let mut config =
            Config::parse(text.as_bytes(), "the cluster's record", &overrides, &silent)?;
        for (node, (name, resources)) in config.nodes.iter_mut().zip(self.nodes) {
            (node.name, node.resources) = (name, resources);
        }
        Ok(Config { settings: self.settings, ..config })
    }
}
