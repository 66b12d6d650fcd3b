//! Stores a container as an image that inherits from the container's image, and from nothing else.
//!
//! Podman's commit copies in the container's variables, labels, ports and volumes, and can unset
//! none of them. So it only makes the layer. The image itself is loaded from an archive that holds
//! a config and no layers, which Podman finds in its store by their digests.

use std::io::{self, Cursor};

use podman_api::models::ImageData;
use podman_api::opts::ContainerCommitOpts;
use rekind_plugin_api::message::Commit;
use rekind_plugin_api::{Error, ErrorKind, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::connection::{Api, TRANSFER_LIMIT, escape, within};
use crate::{container, fault};

/// What Podman's commit makes is here for a moment, with the container's ID as its tag.
const DRAFTS: &str = "localhost/rekind-draft";

pub(crate) async fn commit(api: &Api, commit: &Commit) -> Result<()> {
    if commit.image.is_empty() {
        return Err(Error::new(ErrorKind::Invalid, "the new image has no name"));
    }
    let report = container::report(api, &commit.container).await?;
    let [id, base] = ["Id", "Image"].map(|field| report[field].as_str().unwrap_or_default());
    let base = super::read(api, base).await?;

    let options = ContainerCommitOpts::builder().repo(DRAFTS).tag(id).build();
    let container = api.client.containers().get(escape(id));
    let committed = async { container.commit(&options).await.map_err(fault::from_client) };
    within(TRANSFER_LIMIT, committed).await?;
    let draft = format!("{DRAFTS}:{id}");
    let load = async {
        let archive = archive(&super::read(api, &draft).await?, &base, commit)?;
        super::load(api, Cursor::new(archive)).await
    };
    let loaded = load.await;
    loaded.and(super::remove(api, &draft).await)
}

fn archive(draft: &ImageData, base: &ImageData, commit: &Commit) -> io::Result<Vec<u8>> {
    let mut config = json!(base.config).as_object().cloned().unwrap_or_default();
    config.insert("Entrypoint".into(), json!(commit.entrypoint));
    config.remove("Cmd");
    let layers = draft.root_fs.as_ref().and_then(|root| root.layers.as_deref()).unwrap_or_default();
    let image = json!({
        "created": draft.created,
        "architecture": draft.architecture,
        "os": draft.os,
        "config": config,
        "rootfs": { "type": "layers", "diff_ids": layers },
        "history": draft.history,
    });
    let layers = layers.iter().map(|digest| {
        // The size is unknown. Podman describes layers afresh when it saves or pushes them.
        json!({ "mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": digest, "size": -1 })
    });

    let mut layout = Layout(tar::Builder::new(Vec::new()));
    let manifest = json!({
        "schemaVersion": 2,
        "config": layout.add_blob("config", &image)?,
        "layers": layers.collect::<Vec<_>>(),
    });
    let mut manifest = layout.add_blob("manifest", &manifest)?;
    manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": commit.image });
    layout
        .add("index.json", &json!({ "schemaVersion": 2, "manifests": [manifest] }).to_string())?;
    layout.add("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    layout.0.into_inner()
}

/// An OCI image layout in a tar archive.
struct Layout(tar::Builder<Vec<u8>>);

impl Layout {
    /// Returns the blob's descriptor.
    fn add_blob(&mut self, kind: &str, blob: &Value) -> io::Result<Value> {
        let blob = blob.to_string();
        let hash = hex::encode(Sha256::digest(&blob));
        self.add(&format!("blobs/sha256/{hash}"), &blob)?;
        Ok(json!({
            "mediaType": format!("application/vnd.oci.image.{kind}.v1+json"),
            "digest": format!("sha256:{hash}"),
            "size": blob.len(),
        }))
    }

    fn add(&mut self, path: &str, contents: &str) -> io::Result<()> {
        let mut header = tar::Header::new_ustar();
        header.set_mode(0o644);
        header.set_size(contents.len() as u64);
        self.0.append_data(&mut header, path, contents.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_config_is_the_bases_but_for_its_entrypoint() {
        let image = |config| serde_json::from_value(json!({ "Config": config })).unwrap();
        let leaks = json!({ "Env": ["container=podman", "HTTP_PROXY=x"], "Labels": { "a": "b" } });
        let base = json!({ "Env": ["container=docker"], "StopSignal": "37", "Cmd": ["sh"] });
        let commit = Commit { entrypoint: vec!["/init".into()], ..Commit::default() };

        let archive = archive(&image(leaks), &image(base), &commit).unwrap();
        let mut archive = tar::Archive::new(archive.as_slice());
        let first = archive.entries().unwrap().next().unwrap().unwrap();
        assert_eq!(
            serde_json::from_reader::<_, Value>(first).unwrap()["config"],
            json!({ "Env": ["container=docker"], "StopSignal": "37", "Entrypoint": ["/init"] })
        );
    }
}
