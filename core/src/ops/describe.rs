//! What a config comes to, worked out with no engine.

use serde_json::{Value, json};

use crate::cluster::secrets;
use crate::model::{Config, DEFAULT_IMAGE, KubernetesVersion, version_in_tag};
use crate::plan::kubeadm;
use crate::util::secrets::{MASK, Secrets};
use crate::{Error, Reporter, Result};

/// Checks `config` as creating a cluster would, and returns `cluster`, the config with its
/// defaults, and `nodes`, each with its `name` and its patched `kubeadm` documents.
///
/// Every node is taken to run `version`, or else the version in its image's tag. Addresses and the
/// provider's name are placeholders, and the engine is taken to be rootful.
pub fn describe(
    config: &Config,
    version: Option<&KubernetesVersion>,
    reporter: &Reporter,
) -> Result<Value> {
    let versions = match version {
        Some(version) => vec![version.clone(); config.nodes.len()],
        None => versions_from_tags(config, reporter)?,
    };
    kubeadm::review(config, &versions, false, reporter)?;
    let mut nodes = Vec::new();
    for (index, (node, version)) in config.nodes.iter().zip(&versions).enumerate() {
        let documents = kubeadm::preview(config, index, version)?;
        nodes.push(json!({"name": node.name, "kubeadm": documents.iter().collect::<Vec<_>>()}));
    }
    Ok(json!({"cluster": config.to_v1alpha4(), "nodes": nodes}))
}

fn versions_from_tags(config: &Config, reporter: &Reporter) -> Result<Vec<KubernetesVersion>> {
    let default = version_in_tag(DEFAULT_IMAGE)
        .ok_or_else(|| Error::new("the default image's tag is not a Kubernetes version"))?;
    let mut noted = std::collections::HashSet::new();
    let versions = config.nodes.iter().map(|node| {
        version_in_tag(&node.image).unwrap_or_else(|| {
            if noted.insert(&node.image) {
                let image = &node.image;
                reporter.note(format!(
                    "{image} has no Kubernetes version for a tag; assuming {default}"
                ));
            }
            default.clone()
        })
    });
    Ok(versions.collect())
}

/// Takes a config's credentials out of its [description](describe), and warns if it had any.
pub fn redact(config: &Config, description: &mut Value, reporter: &Reporter) {
    let (mut known, whole) = (Secrets::default(), description.clone());
    secrets::gather(&mut known, "", &config.to_v1alpha4());
    known.redact_document(description);
    if *description != whole {
        let message = format!("the config's credentials are shown as {MASK}");
        reporter.warn(message, "put them back before you make a cluster from this");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;
    use crate::config::Overrides;

    fn described(images: &[&str], version: Option<&str>) -> (Result<Value>, Vec<Event>) {
        let role = |index| if index == 0 { "control-plane" } else { "worker" };
        let nodes =
            images.iter().enumerate().map(|(n, image)| json!({"role": role(n), "image": image}));
        let text = json!({
            "kind": "Cluster",
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "nodes": nodes.collect::<Value>(),
        });
        let (reporter, events) = Reporter::recording();
        let config = crate::config::parse(
            text.to_string().as_bytes(),
            "test",
            &Overrides::default(),
            &reporter,
        );
        let version = version.map(|text| text.parse().unwrap());
        (describe(&config.unwrap(), version.as_ref(), &reporter), events())
    }

    fn versions(description: &Value) -> Value {
        let nodes = description["nodes"].as_array().unwrap();
        nodes.iter().map(|node| node["kubeadm"][0]["kubernetesVersion"].clone()).collect()
    }

    #[test]
    fn each_tag_gives_its_nodes_version_and_the_default_stands_in_with_one_note() {
        let images =
            ["a.test:5000/node:v1.37.4", "node:v1.35.0-rc.1_abc", "node:1.0.0", "node:1.0.0"];
        let (description, events) = described(&images, None);
        let description = description.unwrap();
        let default = version_in_tag(DEFAULT_IMAGE).unwrap().to_string();
        assert_eq!(
            versions(&description),
            json!(["v1.37.4", "v1.35.0-rc.1+abc", default, default])
        );
        assert_eq!(description["nodes"][2]["name"], "kind-worker2");
        assert_eq!(description["cluster"]["nodes"][1]["image"], images[1]);
        assert!(matches!(&events[..], [Event::Note(text)] if text.starts_with("node:1.0.0 ")));
    }

    #[test]
    fn a_given_version_wins_over_tags_and_their_skew() {
        let images = ["node:v1.30.0", "node:v1.36.0"];
        assert!(described(&images, None).0.is_err());
        let description = described(&images, Some("v1.22.1")).0.unwrap();
        assert_eq!(versions(&description), json!(["v1.22.1", "v1.22.1"]));
    }
}
