use std::collections::VecDeque;

use serde_json::Value;

use super::from_toml;
use super::names::{CRI, CRI_IMAGES};
use crate::util::error::Context;
use crate::{Error, Result};

/// The snapshotter that pods' images are unpacked for, from `containerd config dump`.
///
/// The key has moved between config versions and may again, so it is searched for, and the
/// version plays no part.
pub(crate) fn snapshotter(config_dump: &str) -> Result<String> {
    let config = from_toml(config_dump).context("reading containerd's config")?;
    let plugins = &config["plugins"];
    let named = plugins.as_object().into_iter().flatten();
    let of_cri = named.filter(|(name, _)| name.split('.').any(|part| part == "cri"));
    let places = [&plugins[CRI_IMAGES], &plugins[CRI]].into_iter();
    let mut places = places.chain(of_cri.map(|(_, settings)| settings)).chain([&config]);
    places.find_map(shallowest).map(str::to_owned).ok_or_else(|| {
        Error::new("containerd's config names no snapshotter")
            .with_hint("check that `containerd config dump` in the node shows the CRI plugin")
    })
}

/// A runtime may have a snapshotter of its own, but that one lies deeper than the default.
fn shallowest(table: &Value) -> Option<&str> {
    let mut queue = VecDeque::from([table]);
    while let Some(table) = queue.pop_front() {
        match table["snapshotter"].as_str() {
            Some(name) if !name.is_empty() => return Some(name),
            _ => queue.extend(table.as_object().into_iter().flat_map(|table| table.values())),
        }
    }
    None
}
