//! The Gateway API's releases, each a bundle of CRDs.

use std::fs;
use std::path::{Path, PathBuf};

use k8s_openapi::Resource;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use super::{Channel, Options};
use crate::host::dirs;
use crate::host::download::Url;
use crate::util::digest;
use crate::util::error::Context;
use crate::util::json::Json;
use crate::util::yaml::Documents;
use crate::{Error, Result};

const RELEASES: &str = "https://github.com/kubernetes-sigs/gateway-api/releases/download";

/// Newest first, each with the [digests](Bundle::digest) of its standard and experimental CRDs.
const PINNED: [(&str, [&str; 2]); 3] = [
    (
        "v1.6.1",
        [
            "29c9458492a8a5edd68672c9d2dc46f28f95487356e4421aaa63a9fb7e05ac41",
            "6ee1a19563d90138eddc8fb503e329b66b67a41632f9e47d45662db7491ca3e8",
        ],
    ),
    (
        "v1.5.1",
        [
            "158c66970089cb33f14aa9196640796f3f2ada46f45ed855b5b54cd8612e1549",
            "2413afa80c73c8e4d874a917140acd6dad7ec3e0794a2d39ddc7d78f96e6354c",
        ],
    ),
    (
        "v1.4.1",
        [
            "62a81e901f895a2582df5de4f90bfe1eb6b5aef7b648b51c34e5e8ad06d8a3b1",
            "ac55b245359b981db5a89fe486606960632e3e98ed96328fe2b84aff4394c915",
        ],
    ),
];

/// A release's admission policy is left out: it would refuse the CRDs of users' other controllers.
#[derive(Default)]
pub(super) struct Bundle(pub Vec<Definition>);

pub(super) struct Definition {
    pub name: String,
    pub kind: String,
    /// As text, it takes a tenth of the memory.
    pub json: String,
}

pub(super) fn channel(options: &Options) -> &'static str {
    if options.channel == Channel::Experimental { "experimental" } else { "standard" }
}

/// Refuses options with which no bundle could ever be had.
pub(super) fn check(options: &Options) -> Result<()> {
    if let Some(directory) = &options.bundle_directory {
        let what = format!("cannot read {}", directory.display());
        return (fs::read_dir(directory).map(drop).context(what))
            .map_err(|error| error.with_hint("name a directory of the Gateway API's CRDs"));
    }
    options.bundle_mirror.as_deref().map(str::parse::<Url>).transpose()?;
    candidates(options).iter().try_for_each(|version| pinned(version, options).map(drop))
}

fn pinned(version: &str, options: &Options) -> Result<&'static str> {
    let found = PINNED.iter().find(|(known, _)| *known == version).ok_or_else(|| {
        let known = PINNED.map(|(version, _)| version).join(", ");
        Error::new(format!("Gateway API {version} is not a release that rekind has a digest of"))
            .with_hint(format!("use one of {known}, or give its CRDs with --gateway-api-dir"))
    })?;
    Ok(found.1[usize::from(options.channel == Channel::Experimental)])
}

/// The versions to try, in order. An empty one stands for a directory that is itself a bundle.
pub(super) fn candidates(options: &Options) -> Vec<String> {
    if let Some(version) = &options.bundle {
        return vec![format!("v{}", version.trim_start_matches('v'))];
    }
    let Some(directory) = &options.bundle_directory else {
        return PINNED.map(|(version, _)| version.into()).into();
    };
    let version = |path: PathBuf| path.file_name()?.to_str()?.strip_prefix('v')?.parse().ok();
    let mut versions: Vec<semver::Version> =
        entries(directory).into_iter().filter_map(version).collect();
    versions.sort();
    match versions.is_empty() {
        true => vec![String::new()],
        false => versions.iter().rev().map(|version| format!("v{version}")).collect(),
    }
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

impl Bundle {
    pub(super) async fn fetch(version: &str, options: &Options) -> Result<Self> {
        let file = format!("{}-install.yaml", channel(options));
        if let Some(directory) = &options.bundle_directory {
            return Self::read(&directory.join(version), &file, channel(options));
        }
        let expected = pinned(version, options)?;
        let cached =
            dirs::cache_directory().map(|it| it.join("gateway-api").join(version).join(&file));
        let text = cached.as_ref().and_then(|path| fs::read_to_string(path).ok());
        let bundle = text.and_then(|text| Self::parse(&text).ok());
        if let Some(bundle) = bundle.filter(|bundle| bundle.digest() == expected) {
            return Ok(bundle);
        }

        let releases: Url = options.bundle_mirror.as_deref().unwrap_or(RELEASES).parse()?;
        let url = releases.join(&format!("{version}/{file}"))?;
        let text = url.text().await?.ok_or_else(|| Error::new(format!("there is no {url}")))?;
        let bundle = Self::parse(&text).context(&url)?;
        if bundle.digest() != expected {
            let actual = bundle.digest();
            return Err(Error::new(format!("{url} has the digest {actual}, not {expected}")));
        }
        // A file that is cut short fails its digest, and is fetched again.
        if let Some(path) = cached {
            let _ = fs::create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| fs::write(&path, text));
        }
        Ok(bundle)
    }

    /// The release's own file, or else the YAML files of the channel's directory or of this one.
    fn read(directory: &Path, file: &str, channel: &str) -> Result<Self> {
        let mut paths = match (directory.join(file), directory.join(channel)) {
            (file, _) if file.exists() => vec![file],
            (_, channel) if channel.is_dir() => entries(&channel),
            _ => entries(directory),
        };
        paths.retain(|path| path.extension().is_some_and(|it| it == "yaml" || it == "yml"));
        let mut bundle = Self::default();
        for path in paths {
            let text = fs::read_to_string(&path).context(path.display())?;
            bundle.0.extend(Self::parse(&text).context(path.display())?.0);
        }
        match bundle.0.is_empty() {
            true => Err(Error::new(format!("{} has no CRDs", directory.display()))),
            false => Ok(bundle),
        }
    }

    /// A document at a time, for memory's sake.
    fn parse(text: &str) -> Result<Self> {
        let mut definitions = Vec::new();
        for document in text.split("\n---\n").flat_map(Documents::new) {
            let mut object: Value = document?.to_value();
            if object["kind"] == CustomResourceDefinition::KIND {
                object.sort_all_objects();
                definitions.push(Definition {
                    name: object["metadata"]["name"].text().into(),
                    kind: object["spec"]["names"]["kind"].text().into(),
                    json: object.to_string(),
                });
            }
        }
        definitions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self(definitions))
    }

    /// Of the CRDs as sorted JSON, a line each. So it is the same for a release's file as for the
    /// files in the project's source, whose comments differ.
    fn digest(&self) -> String {
        digest::sha256(self.0.iter().map(|it| format!("{}\n", it.json)).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CRD: &str = "kind: CustomResourceDefinition\nmetadata: {name: a}\n";

    #[test]
    fn a_digest_covers_the_crds_and_not_their_form() {
        let digest = |text: &str| Bundle::parse(text).unwrap().digest();
        let dressed =
            "# 2026\n---\n{metadata: {name: a}, kind: CustomResourceDefinition}\n---\nkind: Policy";
        assert_eq!(digest(CRD), digest(dressed));
        assert_ne!(digest(CRD), digest(&CRD.replace("a}", "b}")));
    }

    #[tokio::test]
    async fn a_directory_is_one_bundle_or_has_one_for_each_version() {
        let directory = tempfile::tempdir().unwrap();
        let options =
            Options { bundle_directory: Some(directory.path().into()), ..Options::default() };
        fs::write(directory.path().join("a.yaml"), CRD).unwrap();
        assert_eq!(candidates(&options), [""]);
        assert_eq!(Bundle::fetch("", &options).await.unwrap().0.len(), 1);
        for version in ["v1.9.0", "v1.10.0"] {
            fs::create_dir_all(directory.path().join(version).join("standard")).unwrap();
        }
        assert_eq!(candidates(&options), ["v1.10.0", "v1.9.0"]);
        assert!(Bundle::fetch("v1.9.0", &options).await.is_err());
    }
}
