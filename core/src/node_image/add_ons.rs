//! The pod network and the storage that an image brings, as the manifests that a create installs.

use crate::Reporter;
use crate::model::NodeFile;

const NETWORK: &str = "docker.io/kindest/kindnetd:v20260820-69b56db7";
const PROVISIONER: &str = "docker.io/kindest/local-path-provisioner:v20260820-69b56db7";
const HELPER: &str = "docker.io/kindest/local-path-helper:v20260131-7181c60a";
pub(super) const IMAGES: [&str; 3] = [NETWORK, PROVISIONER, HELPER];

/// An add-on whose image is not `present` is left out, since its pods could never start.
pub(super) fn manifests(present: &[String], reporter: &Reporter) -> [NodeFile; 2] {
    // Another tag will do, as long as it is there.
    let find = |wanted: &str| {
        let repository = wanted.split_inclusive(':').next().unwrap_or(wanted);
        let any_tag = || present.iter().find(|name| name.starts_with(repository));
        present.iter().find(|name| *name == wanted).or_else(any_tag)
    };
    let network = match find(NETWORK) {
        Some(image) => include_str!("manifests/kindnet.yaml").replace("$NETWORK_IMAGE", image),
        None => {
            reporter.note("Without kindnetd, pods get a static network that enforces no policies.");
            include_str!("manifests/static-network.yaml").into()
        }
    };
    let mut storage = String::from(include_str!("manifests/storage-class.yaml"));
    match find(PROVISIONER).zip(find(HELPER)) {
        Some((provisioner, helper)) => storage.push_str(
            &include_str!("manifests/local-path.yaml")
                .replace("$PROVISIONER_IMAGE", provisioner)
                .replace("$HELPER_IMAGE", helper),
        ),
        None => reporter.note("Without local-path-provisioner, volumes are not made on demand."),
    }
    [
        NodeFile::plain("/kind/manifests/default-cni.yaml", network),
        NodeFile::plain("/kind/manifests/default-storage.yaml", storage),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kinds of object in each manifest, and its text.
    fn rendered(present: &[&str]) -> [(Vec<String>, String); 2] {
        let present: Vec<String> = present.iter().map(ToString::to_string).collect();
        manifests(&present, &Reporter::default()).map(|file| {
            let text = String::from_utf8(file.contents).unwrap();
            let objects =
                crate::util::yaml::parse_all(&text.replace("{{ .PodSubnet }}", "10.0.0.0/8"));
            let kind = |object: &serde_json::Value| object["kind"].as_str().map(String::from);
            (objects.unwrap().iter().filter_map(kind).collect(), text)
        })
    }

    #[test]
    fn add_ons_use_the_images_that_are_there() {
        let [network, storage] =
            rendered(&["docker.io/kindest/kindnetd:mine", PROVISIONER, HELPER]);
        assert!(
            network.0.contains(&"DaemonSet".into()) && storage.0.contains(&"Deployment".into())
        );
        assert!(network.1.contains("image: docker.io/kindest/kindnetd:mine\n"));
        assert!(!network.1.contains("_IMAGE") && !storage.1.contains("_IMAGE"));
        for marker in ["would you kindly template this file", "would you kindly patch this file"] {
            assert!(network.1.contains(marker));
        }
    }

    #[test]
    fn without_images_there_is_still_something_to_apply() {
        let [network, storage] = rendered(&[PROVISIONER]);
        assert_eq!((network.0, storage.0), (vec!["ConfigMap".into()], vec!["StorageClass".into()]));
        assert!(!network.1.contains("DaemonSet"), "the boot script looks for this word");
    }
}
