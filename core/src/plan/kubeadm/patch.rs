//! A user's patch: what it is aimed at, and what it does there.

use serde_json::{Map, Value};

use super::fields::{Fields, is_index};
use super::merge::merge;
use super::{ApiVersion, Kind, args, read, translate};
use crate::model::{Config, KubeadmPatches, NodeConfig, TargetedPatch};
use crate::util::error::Context;
use crate::util::json::Json;
use crate::util::rfc6902::Operations;
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(super) struct Patch {
    /// Where the config has it: `nodes[1].kubeadmConfigPatches[0]`.
    pub origin: String,
    /// As written, so perhaps empty or misspelt.
    pub kind: String,
    /// None fits every version.
    pub api_version: Option<String>,
    pub body: Body,
    pub fields: Fields,
    pub repeated_keys: Vec<String>,
}

#[derive(Debug)]
pub(super) enum Body {
    Merge(Map<String, Value>),
    Json(Operations),
}

/// What a node does with a patch, by the version that the patch is pinned to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    AsWritten,
    /// It is for v1beta3, and is applied to v1beta4.
    Translated,
    /// It is skipped, and another says the same for this node's version.
    Twinned,
    /// It is skipped.
    OtherVersion,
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

    /// On a node that reads `api` and gets `all` these patches.
    pub(super) fn fit(&self, api: ApiVersion, all: &[&Self]) -> Fit {
        let has_twin = |api| {
            all.iter().any(|other| {
                (other.kind == self.kind && other.api_version.is_some() && other.admits(api))
                    && other.fields.overlap(&self.fields)
            })
        };
        match api {
            _ if self.admits(api) => Fit::AsWritten,
            _ if has_twin(api) => Fit::Twinned,
            ApiVersion::V1beta4 if self.admits(ApiVersion::V1beta3) => Fit::Translated,
            ApiVersion::V1beta4 if has_twin(ApiVersion::V1beta3) => Fit::Twinned,
            _ => Fit::OtherVersion,
        }
    }

    /// Whether it is pinned to `api`, or to no version.
    pub(super) fn admits(&self, api: ApiVersion) -> bool {
        let fits = |kind: Kind| self.api_version.iter().all(|pin| *pin == kind.api_version(api));
        Kind::named(&self.kind).is_some_and(fits)
    }

    pub(super) fn apply(&self, document: &mut Value, api: ApiVersion) -> Result<()> {
        let result = if api == ApiVersion::V1beta4 && self.takes_flags_for_maps() {
            translate::with_flags_as_maps(document, |view| self.change(view, ApiVersion::V1beta3))
        } else {
            self.change(document, api)
        };
        result.map_err(|error| {
            let flags = if api == ApiVersion::V1beta4 { "lists" } else { "maps" };
            error.context(format!("{} cannot be applied to {}", self.origin, self.kind)).with_hint(
                format!(
                    "the node reads kubeadm {api}, where extraArgs are {flags}; \
                     `rekind export config` without this patch shows what is there"
                ),
            )
        })
    }

    /// With no pin to tell by, a path that leads to a flag by its name tells.
    fn takes_flags_for_maps(&self) -> bool {
        let by_name = |keys: &[String]| args::is_key(&keys[0]) && !is_index(&keys[1]);
        match (&self.body, &self.api_version) {
            (_, Some(_)) => !self.admits(ApiVersion::V1beta4),
            (Body::Json(list), None) => list.paths().any(|path| path.windows(2).any(by_name)),
            (Body::Merge(_), None) => false,
        }
    }

    fn change(&self, document: &mut Value, api: ApiVersion) -> Result<()> {
        match &self.body {
            Body::Merge(changes) => merge(document, changes, api),
            Body::Json(operations) => operations.apply(document)?,
        }
        Ok(())
    }
}

fn merge_patches(text: &str, origin: &str) -> Result<Vec<Patch>> {
    let patch = |document: read::Document| {
        let Value::Object(mut changes) = document.value else {
            return Err(Error::of(ErrorKind::InvalidInput, "a merge patch must be a map")
                .with_hint(
                    "start it with a line such as `kind: ClusterConfiguration`; \
                 a list of operations belongs under kubeadmConfigPatchesJSON6902",
                ));
        };
        Ok(Patch {
            origin: origin.into(),
            kind: take_header(&mut changes, "kind").unwrap_or_default(),
            api_version: take_header(&mut changes, "apiVersion"),
            fields: Fields::of_merge(&changes),
            body: Body::Merge(changes),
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
    let operations = Operations::new(&document.value)?;
    let values = document.value.items().iter().map(|operation| &operation["value"]);
    Ok(Patch {
        origin: origin.into(),
        kind: patch.kind.clone(),
        api_version,
        fields: Fields::of_operations(operations.paths().zip(values)),
        body: Body::Json(operations),
        repeated_keys: document.repeated_keys,
    })
}
