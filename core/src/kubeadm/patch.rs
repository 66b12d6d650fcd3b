//! A user's patch: what it is aimed at, and what it does there.

use serde_json::{Map, Value};

use super::merge::merge;
use super::{Api, Kind, read};
use crate::config::{Config, KubeadmPatches, NodeConfig, TargetedPatch};
use crate::error::Context;
use crate::rfc6902::Operations;
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Patch {
    /// Where the config has it: `nodes[1].kubeadmConfigPatches[0]`.
    pub origin: String,
    /// As written, so perhaps empty or misspelt.
    pub kind: String,
    /// None fits every version.
    pub api_version: Option<String>,
    pub body: Body,
    pub repeated_keys: Vec<String>,
}

#[derive(Debug)]
pub(super) enum Body {
    Merge(Map<String, Value>),
    Json(Operations),
}

/// Checks the syntax of an entry of `kubeadmConfigPatches`.
pub(crate) fn check_merge_patch(text: &str) -> Result<()> {
    merge_patches(text, "").map(drop)
}

/// Checks the syntax of the `patch` in an entry of `kubeadmConfigPatchesJSON6902`.
pub(crate) fn check_json_patch(text: &str) -> Result<()> {
    json_patch(&TargetedPatch { patch: text.into(), ..TargetedPatch::default() }, "").map(drop)
}

impl Patch {
    pub(super) fn of_cluster(config: &Config) -> Result<Vec<Self>> {
        Self::all(&config.kubeadm_patches, "")
    }

    pub(super) fn of_node(config: &Config, node: &NodeConfig) -> Result<Vec<Self>> {
        let index = config.nodes.iter().take_while(|other| other.name != node.name).count();
        Self::all(&node.kubeadm_patches, &format!("nodes[{index}]."))
    }

    /// In the order in which they apply.
    fn all(patches: &KubeadmPatches, owner: &str) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (index, text) in patches.merge.iter().enumerate() {
            let origin = format!("{owner}kubeadmConfigPatches[{index}]");
            all.extend(merge_patches(text, &origin).context(&origin)?);
        }
        for (index, patch) in patches.json.iter().enumerate() {
            let origin = format!("{owner}kubeadmConfigPatchesJSON6902[{index}]");
            all.push(json_patch(patch, &origin).context(&origin)?);
        }
        Ok(all)
    }

    /// The document that this patch is for, on a node that reads `api`.
    pub(super) fn target(&self, api: Api) -> Option<Kind> {
        let fits = |kind: &Kind| self.api_version.iter().all(|pin| *pin == kind.api_version(api));
        Kind::named(&self.kind).filter(fits)
    }

    /// Whether it changes the top-level `field` or anything in it.
    pub(super) fn touches(&self, field: &str) -> bool {
        match &self.body {
            Body::Merge(fields) => fields.contains_key(field),
            Body::Json(operations) => {
                operations.paths().any(|path| path.first().is_some_and(|first| first == field))
            }
        }
    }

    pub(super) fn apply(&self, document: &mut Value, api: Api) -> Result<()> {
        match &self.body {
            Body::Merge(fields) => {
                merge(document, fields, api);
                Ok(())
            }
            Body::Json(operations) => operations.apply(document).map_err(|error| {
                let flags = if api == Api::V1beta4 { "lists" } else { "maps" };
                error
                    .context(format!("{} cannot be applied to {}", self.origin, self.kind))
                    .with_hint(format!(
                        "the node reads kubeadm {api}, where extraArgs are {flags}; \
                         `rekind export config` without this patch shows what is there"
                    ))
            }),
        }
    }
}

fn merge_patches(text: &str, origin: &str) -> Result<Vec<Patch>> {
    let patch = |document: read::Document| {
        let Value::Object(mut fields) = document.value else {
            return Err(Error::new("a merge patch must be a map").with_hint(
                "start it with a line such as `kind: ClusterConfiguration`; \
                 a list of operations belongs under kubeadmConfigPatchesJSON6902",
            ));
        };
        Ok(Patch {
            origin: origin.into(),
            kind: take_header(&mut fields, "kind").unwrap_or_default(),
            api_version: take_header(&mut fields, "apiVersion"),
            body: Body::Merge(fields),
            repeated_keys: document.repeated_keys,
        })
    };
    read::documents(text)?.into_iter().map(patch).collect()
}

/// Go's JSON decoder ignores the case of these two keys, and therefore so does kind.
fn take_header(fields: &mut Map<String, Value>, name: &str) -> Option<String> {
    let key = fields.keys().rfind(|key| key.eq_ignore_ascii_case(name))?.clone();
    match fields.remove(&key)? {
        Value::Null => None,
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    }
}

fn json_patch(patch: &TargetedPatch, origin: &str) -> Result<Patch> {
    let document = read::documents(&patch.patch)?.into_iter().next().unwrap_or_default();
    let api_version = match (patch.group.as_str(), patch.version.as_str()) {
        ("", "") => None,
        ("", version) => Some(version.into()),
        (group, version) => Some(format!("{group}/{version}")),
    };
    Ok(Patch {
        origin: origin.into(),
        kind: patch.kind.clone(),
        api_version,
        body: Body::Json(Operations::new(&document.value)?),
        repeated_keys: document.repeated_keys,
    })
}
