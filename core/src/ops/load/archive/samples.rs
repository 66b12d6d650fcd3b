//! Small archives for tests.

use serde_json::{Value, json};

use super::contents::{blob_path, digest};

#[derive(Default)]
pub(crate) struct Sample {
    pub files: Vec<(String, Vec<u8>)>,
}

impl Sample {
    /// A Docker archive of one image.
    pub(crate) fn docker(tags: &[&str], layer: Vec<u8>) -> Self {
        let mut sample = Self::default();
        sample.file("layer.tar", layer);
        sample.file("config.json", "{}");
        let table = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["./layer.tar"]}]);
        sample.file("manifest.json", table.to_string());
        sample
    }

    pub(super) fn file(&mut self, path: &str, data: impl Into<Vec<u8>>) {
        self.files.push((path.into(), data.into()));
    }

    /// Adds a blob, and returns its descriptor.
    pub(crate) fn blob(&mut self, data: impl ToString) -> Value {
        let data = data.to_string();
        let digest = digest(data.as_bytes());
        self.file(&blob_path(&digest), data.clone());
        json!({"digest": digest, "size": data.len()})
    }

    /// Adds a layer, a config and their manifest, in that order.
    pub(super) fn platform(&mut self, os: &str, architecture: &str) -> Value {
        let platform = json!({"os": os, "architecture": architecture});
        let layer = self.blob(format!("files for {architecture}"));
        let config = self.blob(&platform);
        let mut manifest = self.blob(json!({"config": config, "layers": [layer]}));
        manifest["platform"] = platform;
        manifest
    }

    pub(crate) fn oci_table(&mut self, entries: Value) {
        self.file("index.json", json!({"manifests": entries}).to_string());
        self.file("oci-layout", "{}");
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        super::pack(self.files.clone()).unwrap()
    }
}
