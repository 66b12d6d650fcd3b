//! The facts about an engine and its machine that containers are planned from.

use std::collections::BTreeMap;

use ipnet::IpNet;
use rekind_plugin_api::message::{EngineInfo, Image};

use crate::{Error, Result};

/// What is known before any container exists.
pub(crate) struct Host<'a> {
    pub engine: &'a EngineInfo,
    pub network: &'a str,
    pub subnets: &'a [IpNet],
    /// By the config's name for each: the engine's name, and the image.
    pub images: &'a BTreeMap<String, (String, Image)>,
    /// Reads the user's environment.
    pub variable: &'a (dyn Fn(&str) -> Option<String> + Sync),
    pub creation: &'a str,
}

impl Host<'_> {
    pub(super) fn image(&self, name: &str) -> Result<&(String, Image)> {
        self.images.get(name).ok_or_else(|| Error::new(format!("image {name:?} was not ensured")))
    }
}
