//! The flags of a kubelet that follow from what can change: its labels, its limits and its version.

use super::documents;
use super::kubeadm::args;
use crate::Result;
use crate::model::{Config, NodeConfig, Survey};

const NAMES: [&str; 3] = ["node-labels", "system-reserved", "feature-gates"];
const VARIABLE: &str = "KUBELET_KUBEADM_ARGS=";

#[derive(PartialEq)]
pub(crate) struct KubeletFlags([Option<String>; NAMES.len()]);

impl KubeletFlags {
    /// As the node would have them if it were made now.
    pub(crate) fn of(config: &Config, node: &NodeConfig, survey: &Survey) -> Result<Self> {
        let documents = documents(config, node, survey, "", "")?;
        let is_first = node.name == config.first_control_plane_name();
        let options = &if is_first { documents.init } else { documents.join }["nodeRegistration"];
        Ok(Self(NAMES.map(|name| args::get(options, "kubeletExtraArgs", name).map(Into::into))))
    }

    /// The text of `kubeadm-flags.env` with these flags, where they differ from the `former`.
    pub(crate) fn edit(&self, former: &Self, file: &str) -> String {
        let edit = |line: &str| {
            let Some(list) = line.strip_prefix(VARIABLE) else { return format!("{line}\n") };
            let list = list.trim().trim_matches('"');
            let mut words = Vec::from_iter(list.split_whitespace().map(String::from));
            for ((name, new), old) in NAMES.iter().zip(&self.0).zip(&former.0) {
                if new != old {
                    words.retain(|word| !word.starts_with(&format!("--{name}=")));
                    words.extend(new.iter().map(|value| format!("--{name}={value}")));
                }
            }
            format!("{VARIABLE}\"{}\"\n", words.join(" "))
        };
        file.lines().map(edit).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_changed_is_edited() {
        let former = KubeletFlags([Some("a=1".into()), None, Some("Ours=false".into())]);
        let flags = KubeletFlags([None, Some("cpu=1000m".into()), Some("Ours=false".into())]);
        let file = "KUBELET_KUBEADM_ARGS=\"--node-labels=a=1 --feature-gates=Edited=true\"\nOWN=1";
        let edited = "KUBELET_KUBEADM_ARGS=\"--feature-gates=Edited=true --system-reserved=cpu=1000m\"\nOWN=1\n";
        assert_eq!(flags.edit(&former, file), edited);
        assert_eq!(flags.edit(&former, edited), edited);
    }
}
