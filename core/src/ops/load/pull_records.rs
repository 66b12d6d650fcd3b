//! The kubelet's records of the images that it has pulled, which it keeps from Kubernetes 1.35.
//!
//! Any pod may use an image that has no record. Once the same ID has been pulled from anywhere, a pod
//! may use it only under the repositories that its record lists, spelt as the pod spells them.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::model::Reference;
use crate::util::digest;
use crate::util::json::Json;

const KUBELET: &str = "var/lib/kubelet";
/// What is left of an ID when its tag, as the kubelet sees it, is cut off.
const ID_REPOSITORY: &str = "sha256";

/// `ImagePulledRecord`s, and the `ImagePullIntent`s of pulls that have not ended.
#[derive(Default)]
pub(super) struct PullRecords(Vec<Value>);

impl PullRecords {
    /// Reads one from each line.
    pub(super) fn parse(text: &str) -> Self {
        let documents = text.lines().filter_map(|line| serde_json::from_str(line).ok());
        Self(documents.filter(Value::is_object).collect())
    }

    /// Those of the node whose `/` is `root`, if they are in the usual place.
    pub(super) fn read(root: &Path) -> io::Result<Self> {
        let kubelet = root.join(KUBELET);
        if fs::read_to_string(kubelet.join("kubeadm-flags.env"))?.contains("--root-dir") {
            return Err(io::Error::other("the kubelet has another directory"));
        }
        let mut lines = Vec::new();
        for directory in ["image_manager/pulled", "image_manager/pulling"] {
            let entries = match fs::read_dir(kubelet.join(directory)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries?,
            };
            for path in entries.flatten().map(|entry| entry.path()) {
                if path.is_file() && path.extension().is_none() {
                    lines.push(fs::read_to_string(path)?);
                }
            }
        }
        Ok(Self::parse(&lines.join("\n")))
    }

    /// The file's name and the record that let every pod use image `id` under `names`, unless they
    /// may already. What it takes to use it under another name stays as it is.
    pub(super) fn admitting(&self, id: &str, names: &[String]) -> Option<String> {
        let names: Vec<Reference> = names.iter().filter_map(|name| name.parse().ok()).collect();
        let found = self.0.iter().find(|record| record["imageRef"] == id);
        let mut record = found.cloned().or_else(|| {
            let version = &self.intent_to_pull(&names)?["apiVersion"];
            Some(json!({ "apiVersion": version, "kind": "ImagePulledRecord", "imageRef": id }))
        })?;
        let repositories =
            names.iter().flat_map(Reference::spellings).chain([ID_REPOSITORY.into()]);
        let open = repositories.map(|it| (it, json!({ "nodePodsAccessible": true })));
        let mut mapping = record["credentialMapping"].as_object().cloned().unwrap_or_default();
        mapping.extend(open);
        if record["credentialMapping"].as_object() == Some(&mapping) {
            return None;
        }
        record["credentialMapping"] = mapping.into();
        record["lastUpdatedTime"] = format!("{:.0}", Timestamp::now()).into();
        Some(format!("sha256-{} {record}\n", digest::sha256(id)))
    }

    /// It counts as a record that lists nothing, and outlives a kubelet that is stopped in a pull.
    fn intent_to_pull(&self, names: &[Reference]) -> Option<&Value> {
        self.0.iter().find(|intent| {
            let pulled = intent["image"].text().parse::<Reference>();
            pulled.is_ok_and(|it| names.iter().any(|name| name.normalized() == it.normalized()))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};

    use super::*;

    const ID: &str = "sha256:1111";

    fn private() -> Value {
        let secrets = json!({ "kubernetesSecrets": [{ "name": "key" }] });
        json!({ "imageRef": ID, "credentialMapping": { "depot.test/web": secrets } })
    }

    fn admit(record: &Value, name: &str) -> Option<Value> {
        let line = PullRecords::parse(&record.to_string()).admitting(ID, &[name.into()])?;
        Some(serde_json::from_str(line.split_once(' ').unwrap().1).unwrap())
    }

    #[test]
    fn each_spelling_of_a_loaded_name_is_opened_once_and_a_private_name_stays_shut() {
        let record = admit(&private(), "docker.io/library/web:4").unwrap();
        let mapping = &record["credentialMapping"];
        for spelling in ["web", "library/web", "docker.io/web", "docker.io/library/web", "sha256"] {
            assert_eq!(mapping[spelling]["nodePodsAccessible"], true, "{spelling}");
        }
        assert_eq!(mapping["depot.test/web"], private()["credentialMapping"]["depot.test/web"]);
        assert_eq!(admit(&record, "docker.io/library/web:5"), None);
    }

    #[test]
    fn an_image_that_was_never_pulled_gets_a_record_only_against_an_intent() {
        assert_eq!(admit(&json!({ "imageRef": "sha256:2222" }), "docker.io/library/web:4"), None);
        let intent = json!({ "apiVersion": "v1", "image": "web:4" });
        assert_eq!(admit(&intent, "docker.io/library/web:5"), None);
        let record = admit(&intent, "docker.io/library/web:4").unwrap();
        assert_eq!([&record["apiVersion"], &record["imageRef"]], ["v1", ID]);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn whatever_a_record_holds_one_change_is_enough(record in damaged(private())) {
            let changed = admit(&record, "localhost/web:4");
            proptest::prop_assume!(changed.is_some());
            assert_eq!(admit(&changed.unwrap(), "localhost/web:4"), None);
        }
    }
}
