//! containerd's config in a node, with the user's patches.
//!
//! Patches may hold registry passwords, so nothing here quotes a value or a line of one.

mod mounted;
mod names;
mod registries;
mod snapshotter;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::model::ContainerdPatches;
use crate::model::paths::CONTAINERD_CONFIG;
use crate::util::error::Context;
use crate::util::rfc6902::Operations;
use crate::{Error, ErrorKind, Reporter, Result};

pub(crate) use mounted::adopt;
pub(crate) use registries::DIRECTORY as MIRRORS;
pub(crate) use snapshotter::snapshotter;

/// Applies `patches` to an image's config. Returns the path and text of each file to write, and
/// none if there are no patches. Warnings are per call, so call it once for each image.
pub(crate) fn patch(
    config_toml: &str,
    containerd_major: u64,
    patches: &ContainerdPatches,
    reporter: &Reporter,
) -> Result<Vec<(String, String)>> {
    if *patches == ContainerdPatches::default() {
        return Ok(Vec::new());
    }
    let mut config = from_toml(config_toml).context(format!("the node's {CONTAINERD_CONFIG}"))?;
    let version = version_of(&config)?.ok_or_else(|| {
        Error::of(
            ErrorKind::Unsupported,
            format!("failed to detect containerd config version: {CONTAINERD_CONFIG} has none"),
        )
        .with_hint("patches need a node image whose containerd config has `version = 2` or later")
    })?;
    let reader = names::Reader { version, containerd_major };

    let origin = |index| format!("containerdConfigPatches[{index}]");
    let mut merges = Vec::new();
    for (index, text) in patches.merge.iter().enumerate() {
        merges.push(merge_patch(text).context(origin(index))?);
    }
    let has_twin = merges.iter().any(|(pinned, _)| *pinned == Some(version));
    for (index, (pinned, patch)) in merges.iter().enumerate() {
        match pinned.filter(|pinned| *pinned != version) {
            Some(pinned) => report_skipped(&origin(index), pinned, version, has_twin, reporter),
            None => {
                reader.check(&origin(index), names::in_merge_patch(patch), reporter);
                json_patch::merge(&mut config, patch);
            }
        }
    }
    for (index, text) in patches.json.iter().enumerate() {
        let origin = format!("containerdConfigPatchesJSON6902[{index}]");
        let operations = json_patch(text).context(&origin)?;
        reader.check(&origin, operations.paths().collect(), reporter);
        operations.apply(&mut config).map_err(|error| {
            error.context(&origin).with_hint(format!(
                "the node's config is version {version}; a path's parent must exist in it, and a \
                 plugin's dotted name is one segment"
            ))
        })?;
    }

    if let Some(url) = &patches.first_mirror {
        registries::put_first(&mut config, url);
    }
    let mut files = registries::modernize(&mut config, &reader, reporter)?;
    files.insert(0, (CONTAINERD_CONFIG.into(), to_toml(config)?));
    Ok(files)
}

/// What turns a node's config and its mirrors from the `former` patches into `patches`: each file's
/// path, and its text unless it is to go. `ours` are the URLs of the former's own mirrors.
///
/// The image's config is gone by now, so both are applied to what the node has. JSON patches need
/// not bear repeating, and have had their effect.
pub(crate) fn repatch(
    config_toml: &str,
    containerd_major: u64,
    [former, patches]: [&ContainerdPatches; 2],
    ours: &[String],
) -> Result<BTreeMap<String, Option<String>>> {
    let mut config = from_toml(config_toml).context(format!("the node's {CONTAINERD_CONFIG}"))?;
    registries::take_out(&mut config, ours);
    let base = to_toml(config)?;
    let files = |patches: &ContainerdPatches| {
        let patches = ContainerdPatches { json: Vec::new(), ..patches.clone() };
        let mut files = BTreeMap::from([(CONTAINERD_CONFIG.to_owned(), base.clone())]);
        files.extend(patch(&base, containerd_major, &patches, &Reporter::default())?);
        Ok::<_, Error>(files)
    };
    let (mut before, after) = (files(former)?, files(patches)?);
    before.insert(CONTAINERD_CONFIG.into(), config_toml.into());
    let gone = before.keys().filter(|it| !after.contains_key(*it)).map(|it| (it.clone(), None));
    let changed = after.iter().filter(|(path, text)| before.get(*path) != Some(text));
    Ok(gone.chain(changed.map(|(path, text)| (path.clone(), Some(text.clone())))).collect())
}

/// Checks the syntax of an entry of `containerdConfigPatches`.
pub(crate) fn check_merge_patch(text: &str) -> Result<()> {
    merge_patch(text).map(drop)
}

/// Checks the syntax of an entry of `containerdConfigPatchesJSON6902`.
pub(crate) fn check_json_patch(text: &str) -> Result<()> {
    json_patch(text).map(drop)
}

fn report_skipped(origin: &str, pinned: u64, version: u64, has_twin: bool, reporter: &Reporter) {
    let message = format!(
        "{origin}: the patch for config version {pinned} is skipped, since the node's containerd \
         config is version {version}"
    );
    if has_twin {
        reporter.quirk("idle-patch", format!("{message}, which has a patch of its own"));
    } else {
        reporter.warn(
            message,
            format!("write it for version {version}, with that version's plugin names"),
        );
    }
}

/// The version that a patch is for, if it names one, and the rest of it.
fn merge_patch(text: &str) -> Result<(Option<u64>, Value)> {
    let mut patch = from_toml(text)?;
    let version = version_of(&patch)?;
    if let Some(fields) = patch.as_object_mut() {
        fields.remove("version");
    }
    Ok((version, patch))
}

fn json_patch(text: &str) -> Result<Operations> {
    // Reading into a `Value` fails only on syntax, and those messages quote nothing.
    let list = serde_json::from_str(text).map_err(|error| {
        Error::of(ErrorKind::InvalidInput, format!("not JSON: {error}"))
            .with_hint("unlike kubeadm's, containerd's JSON 6902 patches cannot be written in YAML")
    })?;
    Operations::new(&list)
}

fn version_of(config: &Value) -> Result<Option<u64>> {
    let Some(version) = config.get("version") else { return Ok(None) };
    let version = version.as_u64().ok_or_else(|| {
        Error::of(ErrorKind::InvalidInput, "`version` is not a whole number")
            .with_hint("write `version = 2`, without quotes")
    })?;
    Ok(Some(version).filter(|version| *version != 0))
}

fn from_toml(text: &str) -> Result<Value> {
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        // A number out of range is the one fault whose message repeats the input, in backquotes.
        let what =
            error.message().split(" `").next().unwrap_or_default().trim_end_matches(", expected");
        Error::of(ErrorKind::InvalidInput, format!("not TOML: {what} on line {line}"))
            .with_hint(r#"quote every string, and every key with a dot or colon: [a."b.c"]"#)
    })?;
    serde_json::to_value(table).context("not a containerd config")
}

fn to_toml(mut config: Value) -> Result<String> {
    drop_nulls(&mut config);
    let table = toml::Table::deserialize(config).ok();
    table.and_then(|table| toml::to_string(&table).ok()).ok_or_else(|| {
        Error::of(
            ErrorKind::InvalidInput,
            "the patched containerd config cannot be written as TOML",
        )
        .with_hint("look for a null in a list, or a number that is too large")
    })
}

/// TOML has no null. A key that a JSON patch sets to one is left out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
