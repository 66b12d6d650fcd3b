//! What a node turns out to be, once it has booted.

mod entrypoint;

use std::net::IpAddr;

use jiff::Timestamp;

use super::paths::{BOOT_FACTS, CONTAINERD_CONFIG, HOST_FILES, VERSION};
use super::{Files, KubernetesVersion};
use crate::Result;

/// Facts about the image and the kernel, read in the node and not taken from the engine's word.
#[derive(Debug, Clone)]
pub(crate) struct Survey {
    pub version: KubernetesVersion,
    /// By the node's own clock.
    pub booted: Timestamp,
    pub addresses: Vec<IpAddr>,
    pub mtu: u32,
    /// Those of `cpu`, `memory` and `pids` that the node's cgroup lacks.
    pub missing_controllers: Vec<String>,
    /// Those of `cpu` and `memory` that the engine limits.
    pub limited: Vec<String>,
    /// The machine's, which the kubelet takes for the node's.
    pub cpus: u64,
    pub memory_bytes: u64,
    /// What the engine gave the node, and so the least that a rootless one can have.
    pub oom_score_adj: Option<i16>,
    pub user_namespace: bool,
    pub cgroup_v1: bool,
    pub containerd_config: String,
    /// The user's, which is to take the place of that.
    pub mounted_containerd_config: Option<String>,
    /// Whether the stock entrypoint, which is never run, has been changed.
    pub has_patched_entrypoint: bool,
    pub cni_manifest: Option<String>,
    pub storage_manifest: Option<String>,
    /// What the boot script worked round: names and reasons.
    pub quirks: Vec<(String, String)>,
}

impl Survey {
    pub(crate) fn read(files: &Files) -> Result<Self> {
        let not_a_node = |error: crate::Error| {
            error.with_hint("use a kindest/node image, or one from `rekind build node-image`")
        };
        let version = files.required_text(VERSION).map_err(not_a_node)?;
        let facts = pairs(&files.required_text(BOOT_FACTS)?);
        let values = |key: &'static str| {
            facts.iter().filter(move |(name, _)| name == key).map(|(_, value)| value)
        };
        Ok(Self {
            version: version.trim().parse()?,
            booted: values("booted")
                .find_map(|it| Timestamp::from_second(it.parse().ok()?).ok())
                .unwrap_or_default(),
            addresses: values("address").filter_map(|address| address.parse().ok()).collect(),
            mtu: values("mtu").find_map(|mtu| mtu.parse().ok()).unwrap_or(1500),
            missing_controllers: values("missing-controller").cloned().collect(),
            limited: values("limited").cloned().collect(),
            cpus: values("cpus").find_map(|count| count.parse().ok()).unwrap_or_default(),
            memory_bytes: values("memory").find_map(|bytes| bytes.parse().ok()).unwrap_or_default(),
            oom_score_adj: values("oom-score-adj").find_map(|score| score.parse().ok()),
            user_namespace: values("user-namespace").next().is_some(),
            cgroup_v1: values("cgroup-v1").next().is_some(),
            containerd_config: files.required_text(CONTAINERD_CONFIG).map_err(not_a_node)?,
            mounted_containerd_config: files.text(&format!("{HOST_FILES}{CONTAINERD_CONFIG}")),
            has_patched_entrypoint: values("entrypoint").any(|sum| !entrypoint::is_stock(sum)),
            cni_manifest: files.text("/kind/manifests/default-cni.yaml"),
            storage_manifest: files.text("/kind/manifests/default-storage.yaml"),
            quirks: pairs(&files.text("/run/rekind/quirks").unwrap_or_default()),
        })
    }
}

fn pairs(text: &str) -> Vec<(String, String)> {
    let split = text.lines().filter_map(|line| line.split_once(' '));
    split.map(|(name, rest)| (name.into(), rest.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NodeFile;
    use crate::model::files::{archive, unpack};

    fn survey(files: &[(&str, &str)]) -> Result<Survey> {
        let files: Vec<_> =
            files.iter().map(|(path, text)| NodeFile::plain(*path, *text)).collect();
        Survey::read(&unpack(&archive(&files)?)?)
    }

    #[test]
    fn facts_are_read() {
        let facts = "mtu 1400\naddress 10.89.0.7\naddress fc00::7\nmissing-controller cpu\nuser-namespace yes\n";
        let survey = survey(&[
            ("/kind/version", "v1.34.3"),
            ("/run/rekind/facts", facts),
            ("/etc/containerd/config.toml", ""),
        ])
        .unwrap();
        assert_eq!((survey.version.minor(), survey.mtu, survey.addresses.len()), (34, 1400, 2));
        assert_eq!(survey.missing_controllers, ["cpu"]);
        assert!(survey.user_namespace && !survey.cgroup_v1);
    }

    #[test]
    fn only_an_entrypoint_that_kind_never_had_is_patched() {
        let is_patched = |facts| {
            let files = [
                ("/kind/version", "v1.34.3"),
                ("/run/rekind/facts", facts),
                (CONTAINERD_CONFIG, ""),
            ];
            survey(&files).unwrap().has_patched_entrypoint
        };
        assert!(!is_patched("") && !is_patched("entrypoint d9fce9a15f585727  -"));
        assert!(is_patched("entrypoint 0123456789abcdef  -"));
    }

    #[test]
    fn another_kind_of_image_is_named_as_such() {
        let error = survey(&[("/run/rekind/facts", "")]).unwrap_err();
        assert_eq!(error.to_string(), "the node has no /kind/version");
        assert!(error.hint().unwrap().contains("kindest/node"));
    }
}
