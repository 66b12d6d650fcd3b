//! An image without its layers. A node that has those from the layer store needs no more.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contents::{Contents, Form, Listed, blob_path, digest, oci_target, table_of_contents};
use crate::Result;
use crate::layers::Blobs;
use crate::util::json::Json;

const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::ops::load) struct Skeleton {
    pub media_type: String,
    /// The digest of its manifest or index.
    pub target: String,
    /// That, and the manifests and configs below it, by their digests.
    pub documents: BTreeMap<String, String>,
}

impl Skeleton {
    /// Of an image in an archive. `None` if its parts do not fit together.
    pub(in crate::ops::load) fn of(
        image: &Listed,
        contents: &Contents,
        blobs: &Blobs,
    ) -> Option<Self> {
        let mut made = Vec::new();
        let (media_type, target) = match &image.form {
            Form::Oci(manifests) => {
                let target = oci_target(manifests, &mut made);
                (target.media_type, target.digest)
            }
            Form::Docker(entry) => {
                let config = contents.file(&entry.config)?;
                let manifest =
                    docker_manifest(config, entry.layers.as_deref().unwrap_or_default(), blobs)?;
                let target = digest(&manifest);
                made = vec![
                    (blob_path(&target), manifest),
                    (blob_path(&digest(config)), config.into()),
                ];
                (DOCKER_MANIFEST.into(), target)
            }
        };
        Self::new(&media_type, &target, |wanted| {
            let path = blob_path(wanted);
            let data =
                made.iter().find(|it| it.0 == path).map(|it| &*it.1).or(contents.file(&path));
            String::from_utf8(data.filter(|it| digest(it) == wanted)?.into()).ok()
        })
    }

    fn new(
        media_type: &str,
        target: &str,
        document: impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let (mut documents, mut pending) = (BTreeMap::new(), vec![target.to_owned()]);
        while let Some(digest) = pending.pop() {
            let text = document(&digest)?;
            let json: Value = serde_json::from_str(&text).ok()?;
            if documents.insert(digest, text).is_none() {
                let parts = json["manifests"].items().iter().chain([&json["config"]]);
                pending.extend(parts.filter_map(|part| Some(part["digest"].as_str()?.into())));
            }
        }
        Some(Self { media_type: media_type.into(), target: target.into(), documents })
    }

    /// What the store calls its layers, each after its parent, and their blobs.
    pub(in crate::ops::load) fn parts(&self) -> Vec<String> {
        let named = |kind, digest: &str| format!("{kind}-{}", digest.trim_start_matches("sha256:"));
        let mut parts = Vec::new();
        for (_, document) in self.parsed() {
            // The OCI image specification defines this chain ID.
            let mut chain = None;
            for diff in document["rootfs"]["diff_ids"].items().iter().map(Json::text) {
                let own =
                    chain.map_or(diff.into(), |below| digest(format!("{below} {diff}").as_bytes()));
                parts.push(named("layer", &own));
                chain = Some(own);
            }
            let blobs = document["layers"].items().iter();
            parts.extend(blobs.map(|blob| named("blob", blob["digest"].text())));
        }
        parts
    }

    /// The digests of its layers' blobs, and their sizes.
    pub(in crate::ops::load) fn layers(&self) -> Vec<(String, u64)> {
        let describe =
            |blob: &Value| Some((blob["digest"].as_str()?.into(), blob["size"].as_u64()?));
        self.parsed()
            .flat_map(|(_, it)| Vec::from_iter(it["layers"].items().iter().filter_map(describe)))
            .collect()
    }

    /// The image as a table of contents would list it.
    pub(in crate::ops::load) fn listed(&self, id: &str, names: &[String]) -> Listed {
        let configs = self.parsed().filter(|(_, document)| document.get("rootfs").is_some());
        let size = self.documents.get(&self.target).map_or(0, String::len);
        Listed {
            id: id.into(),
            config_digests: configs.map(|(digest, _)| digest.into()).collect(),
            names: names.into(),
            ..Listed::of_target(&self.media_type, &self.target, size as u64)
        }
    }

    fn parsed(&self) -> impl Iterator<Item = (&str, Value)> {
        let documents = self.documents.iter();
        documents.filter_map(|(digest, text)| Some((&**digest, serde_json::from_str(text).ok()?)))
    }
}

/// Docker's own format has none, and names its layers by their paths.
fn docker_manifest(config: &[u8], layers: &[String], blobs: &Blobs) -> Option<Vec<u8>> {
    let parsed: Value = serde_json::from_slice(config).ok()?;
    let describe = |(index, path): (usize, &String)| {
        let (digest, size) = blobs.get(path)?;
        let suffix = if parsed["rootfs"]["diff_ids"][index] == *digest { "" } else { ".gzip" };
        let media_type = format!("application/vnd.docker.image.rootfs.diff.tar{suffix}");
        Some(json!({ "mediaType": media_type, "digest": digest, "size": size }))
    };
    let layers: Vec<_> = layers.iter().enumerate().map(describe).collect::<Option<_>>()?;
    let media_type = "application/vnd.docker.container.image.v1+json";
    let config = json!({ "mediaType": media_type, "digest": digest(config), "size": config.len() });
    let manifest = json!({ "schemaVersion": 2, "mediaType": DOCKER_MANIFEST, "config": config, "layers": layers });
    Some(manifest.to_string().into())
}

/// An archive of `skeletons`, which ends as [`table_of_contents`] says.
pub(in crate::ops::load) fn archive_of<'a>(
    skeletons: impl IntoIterator<Item = &'a Skeleton>,
    images: &[Listed],
    staging: &str,
) -> Result<Vec<u8>> {
    let documents = BTreeMap::from_iter(skeletons.into_iter().flat_map(|it| &it.documents));
    let files =
        documents.into_iter().map(|(digest, text)| (blob_path(digest), text.clone().into()));
    table_of_contents(files.collect(), images, staging)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_that_is_not_its_diff_id_is_compressed() {
        let config = json!({ "rootfs": { "diff_ids": ["sha256:a", "sha256:b"] } }).to_string();
        let layers = ["plain", "packed"].map(String::from);
        let blobs =
            layers.iter().cloned().zip([("sha256:a".into(), 1), ("sha256:z".into(), 2)]).collect();
        let manifest = docker_manifest(config.as_bytes(), &layers, &blobs).unwrap();
        let manifest: Value = serde_json::from_slice(&manifest).unwrap();
        let ends =
            manifest["layers"].items().iter().map(|it| it["mediaType"].text().rsplit('.').next());
        assert_eq!(Vec::from_iter(ends.flatten()), ["tar", "gzip"]);
        assert_eq!(docker_manifest(config.as_bytes(), &["absent".into()], &blobs), None);
    }

    #[test]
    fn its_parts_are_the_chain_ids_and_the_blobs_of_every_platform() {
        let documents = json!({
            "sha256:i": { "manifests": [{ "digest": "sha256:m" }, { "digest": "sha256:i" }] },
            "sha256:m": { "config": { "digest": "sha256:c" }, "layers": [{ "digest": "sha256:x" }] },
            "sha256:c": { "config": {}, "rootfs": { "diff_ids": ["sha256:a", "sha256:b"] } },
            "sha256:other": { "layers": [{ "digest": "sha256:y" }] },
        });
        let find = |digest: &str| documents.get(digest).map(Value::to_string);
        let skeleton = Skeleton::new("index", "sha256:i", find).unwrap();
        // From `printf 'sha256:a sha256:b' | sha256sum`.
        let second = "layer-970a948bffa8de94d6e22d747ba8c95030e6e546909f98f54e99a13005e173a8";
        assert_eq!(skeleton.parts(), ["layer-a", second, "blob-x"]);
        assert_eq!(skeleton.listed("id", &[]).config_digests, ["sha256:c"]);

        let without_config = |digest: &str| find(digest).filter(|_| digest != "sha256:c");
        assert!(Skeleton::new("index", "sha256:i", without_config).is_none());
    }
}
