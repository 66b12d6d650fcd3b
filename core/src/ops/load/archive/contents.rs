//! Which images an archive holds, and a table of contents that lists them.

use std::collections::{HashMap, HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::Reference;
use crate::ops::load::names;
use crate::util::digest::sha256;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

const DOCKER_TABLE: &str = "manifest.json";
const OCI_TABLE: &str = "index.json";
const OCI_MARKER: &str = "oci-layout";
const OCI_INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const FULL_NAME: &str = "io.containerd.image.name";
/// Some tools put a whole name here, and others only a tag.
const OCI_NAME: &str = "org.opencontainers.image.ref.name";
/// Marks a signature or an attestation of another entry.
const SUBJECT: &str = "io.containerd.manifest.subject";

/// Enough for the paths and documents of some thousand images.
const MAX_KEPT_BYTES: usize = 32 * 1024 * 1024;
/// About what a map spends on an entry.
const ENTRY_BYTES: usize = 128;

/// An archive's paths, and the data of those that hold JSON.
#[derive(Debug, Default)]
pub(in crate::ops::load) struct Contents {
    files: HashMap<String, Vec<u8>>,
    kept_bytes: usize,
}

/// An image in an archive.
#[derive(Debug, Clone)]
pub(in crate::ops::load) struct Listed {
    /// What a node knows it by once it is loaded: the digest of its config or of its index.
    pub id: String,
    /// The ID that the kubelet knows it by, for each platform.
    pub config_digests: Vec<String>,
    /// Normalised.
    pub names: Vec<String>,
    pub(super) form: Form,
}

#[derive(Debug, Clone)]
pub(super) enum Form {
    Docker(DockerEntry),
    /// The manifests of the platforms that are complete.
    Oci(Vec<Descriptor>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct DockerEntry {
    pub config: String,
    repo_tags: Option<Vec<String>>,
    pub layers: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    platform: Option<Value>,
    #[serde(default, skip_serializing_if = "HashMap::is_empty")]
    annotations: HashMap<String, String>,
}

/// An index or a manifest.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

pub(super) fn is_table(path: &str) -> bool {
    [DOCKER_TABLE, OCI_TABLE, OCI_MARKER].contains(&path)
}

pub(super) fn clean(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

impl Contents {
    pub(in crate::ops::load) fn add(&mut self, path: &str, data: &[u8]) -> Result<()> {
        let json = matches!(data.trim_ascii_start().first(), Some(b'{' | b'['));
        let kept = if json { data } else { &[] };
        self.kept_bytes += ENTRY_BYTES + path.len() + kept.len();
        if self.kept_bytes > MAX_KEPT_BYTES {
            return Err(Error::of(
                ErrorKind::InvalidInput,
                "the archive's paths and manifests are over 32 MiB",
            )
            .with_hint("split it into archives of fewer images"));
        }
        self.files.insert(path.into(), kept.into());
        Ok(())
    }

    /// Empty unless it is JSON.
    pub(super) fn file(&self, path: &str) -> Option<&[u8]> {
        self.files.get(path).map(Vec::as_slice)
    }

    /// Each image once, with all its names. There is at least one.
    pub(in crate::ops::load) fn images(&self) -> Result<Vec<Listed>> {
        // Docker writes both tables, and in some releases leaves a nameless image out of this one.
        let mut entries = self.oci_images()?;
        if entries.is_empty() {
            entries = self.docker_images()?;
        }
        let mut images: Vec<Listed> = Vec::new();
        for entry in entries {
            match images.iter_mut().find(|image| image.id == entry.id) {
                Some(image) => names::extend(&mut image.names, entry.names),
                None => images.push(entry),
            }
        }
        if images.is_empty() {
            return Err(Error::of(ErrorKind::InvalidInput, "the archive lists no image")
                .with_hint(
                    "give the whole output of an engine's `save`; that of `export` is no image",
                ));
        }
        Ok(images)
    }

    fn docker_images(&self) -> Result<Vec<Listed>> {
        let Some(table) = self.files.get(DOCKER_TABLE) else { return Ok(Vec::new()) };
        let entries: Vec<DockerEntry> =
            serde_json::from_slice(table).context(format!("cannot read {DOCKER_TABLE}"))?;
        let file = |path: &String| self.files.get(&clean(path)).ok_or_else(|| incomplete(path));
        let list = |mut entry: DockerEntry| {
            let id = digest(file(&entry.config)?);
            for path in entry.layers.iter_mut().flatten().chain([&mut entry.config]) {
                file(path)?;
                *path = clean(path);
            }
            let tags = entry.repo_tags.iter().flatten();
            let names = tags.map(|tag| Ok(tag.parse::<Reference>()?.normalized()));
            let names = names.collect::<Result<_>>()?;
            Ok(Listed { config_digests: vec![id.clone()], id, names, form: Form::Docker(entry) })
        };
        entries.into_iter().map(list).collect()
    }

    fn oci_images(&self) -> Result<Vec<Listed>> {
        let Some(table) = self.files.get(OCI_TABLE) else { return Ok(Vec::new()) };
        let index: Document =
            serde_json::from_slice(table).context(format!("cannot read {OCI_TABLE}"))?;
        let entries = index.manifests.into_iter().flatten().filter(Descriptor::is_image);
        entries.map(|entry| self.oci_image(&entry)).collect()
    }

    fn oci_image(&self, entry: &Descriptor) -> Result<Listed> {
        let name = entry.name();
        let (manifests, config_digests): (Vec<_>, Vec<_>) = self.complete_platforms(entry).unzip();
        let id = match (manifests.as_slice(), config_digests.as_slice()) {
            ([], _) => {
                return Err(incomplete(format!(
                    "part of {}",
                    name.as_ref().unwrap_or(&entry.digest)
                )));
            }
            ([manifest], [config]) if manifest.digest == entry.digest => config.clone(),
            _ => entry.digest.clone(),
        };
        Ok(Listed { id, config_digests, names: Vec::from_iter(name), form: Form::Oci(manifests) })
    }

    /// The manifests under `entry` whose blobs are all here, each with its config's digest.
    fn complete_platforms(&self, entry: &Descriptor) -> impl Iterator<Item = (Descriptor, String)> {
        let mut complete = Vec::new();
        let (mut pending, mut seen) = (VecDeque::from([entry.clone()]), HashSet::new());
        while let Some(descriptor) = pending.pop_front() {
            let data = self.blob(&descriptor).filter(|_| seen.insert(descriptor.digest.clone()));
            let document = data.and_then(|data| serde_json::from_slice(data).ok());
            let Some(Document { manifests, config, layers }) = document else { continue };
            pending.extend(manifests.into_iter().flatten().filter(Descriptor::is_image));
            if let Some(config) = config
                && layers.iter().flatten().chain([&config]).all(|blob| self.blob(blob).is_some())
            {
                complete.push((descriptor, config.digest));
            }
        }
        complete.into_iter()
    }

    fn blob(&self, descriptor: &Descriptor) -> Option<&Vec<u8>> {
        self.files.get(&blob_path(&descriptor.digest))
    }
}

impl Listed {
    /// Each ID that a kubelet may know it by, with its names.
    pub(in crate::ops::load) fn kubelet_names(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.config_digests.iter().map(|id| (id.as_str(), self.names.as_slice()))
    }

    /// A nameless image that is this manifest or index.
    pub(super) fn of_target(media_type: &str, digest: &str, size: u64) -> Self {
        let (media_type, annotations) = (media_type.into(), HashMap::new());
        let target =
            Descriptor { media_type, digest: digest.into(), size, platform: None, annotations };
        let form = Form::Oci(vec![target]);
        Self { id: digest.into(), config_digests: Vec::new(), names: Vec::new(), form }
    }
}

impl Descriptor {
    /// BuildKit lists an attestation as an image for the platform `unknown/unknown`.
    fn is_image(&self) -> bool {
        let attestation =
            self.platform.as_ref().is_some_and(|platform| platform["os"] == "unknown");
        !attestation && !self.annotations.contains_key(SUBJECT)
    }

    fn name(&self) -> Option<String> {
        let whole = |name: &&String| name.contains(['/', ':', '@']);
        let name = self.annotations.get(FULL_NAME).or(self.annotations.get(OCI_NAME).filter(whole));
        Some(name?.parse::<Reference>().ok()?.normalized())
    }
}

/// The end of an archive: the last `files`, and a table that lists `images` under names that start
/// with `staging`. After the end comes a line for each, with that name and then its own.
pub(in crate::ops::load) fn table_of_contents(
    mut files: Vec<(String, Vec<u8>)>,
    images: &[Listed],
    staging: &str,
) -> Result<Vec<u8>> {
    let (mut docker, mut oci, mut lines) = (Vec::new(), Vec::new(), Vec::new());
    for (position, Listed { id, names, form, .. }) in images.iter().enumerate() {
        let staged = format!("{staging}{position}");
        // The ID is a name too, for the next load to find.
        let id = id.strip_prefix("sha256:").filter(|hex| hex.len() == 64).map(|_| id);
        let words = [&staged].into_iter().chain(id).chain(names);
        lines.push(Vec::from_iter(words.map(String::as_str)).join(" ") + "\n");
        match form {
            Form::Docker(entry) => {
                docker.push(DockerEntry { repo_tags: Some(vec![staged]), ..entry.clone() });
            }
            Form::Oci(manifests) => oci.push(Descriptor {
                annotations: [(FULL_NAME.into(), staged)].into(),
                ..oci_target(manifests, &mut files)
            }),
        }
    }
    if oci.is_empty() {
        files.push((DOCKER_TABLE.into(), json!(docker).to_string().into()));
    } else {
        files.push((OCI_TABLE.into(), index(&oci)));
        files.push((OCI_MARKER.into(), json!({"imageLayoutVersion": "1.0.0"}).to_string().into()));
    }
    Ok([super::pack(files)?, lines.concat().into()].concat())
}

/// What an image's names should point at. A new index is added to `files`.
pub(super) fn oci_target(
    manifests: &[Descriptor],
    files: &mut Vec<(String, Vec<u8>)>,
) -> Descriptor {
    // With no index in the way, a foreign platform is accepted too, and runs under emulation.
    if let [only] = manifests {
        return only.clone();
    }
    let index = index(manifests);
    let (digest, size) = (digest(&index), index.len() as u64);
    files.push((blob_path(&digest), index));
    let media_type = OCI_INDEX_TYPE.into();
    Descriptor { media_type, digest, size, platform: None, annotations: HashMap::new() }
}

fn index(manifests: &[Descriptor]) -> Vec<u8> {
    json!({"schemaVersion": 2, "mediaType": OCI_INDEX_TYPE, "manifests": manifests})
        .to_string()
        .into()
}

pub(in crate::ops::load) fn blob_path(digest: &str) -> String {
    format!("blobs/{}", digest.replace(':', "/"))
}

pub(super) fn digest(data: &[u8]) -> String {
    format!("sha256:{}", sha256(data))
}

fn incomplete(missing: impl std::fmt::Display) -> Error {
    Error::of(ErrorKind::InvalidInput, format!("the archive lacks {missing}"))
        .with_hint("pull and save the image again")
}
