//! The CRI plugin's names, which changed with each config version up to 3.
//!
//! containerd passes over a table that it does not know with no more than a line in its log.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::Reporter;

/// All of CRI in version 2; only its streaming server from version 3.
pub(super) const CRI: &str = "io.containerd.grpc.v1.cri";
pub(super) const CRI_IMAGES: &str = "io.containerd.cri.v1.images";
pub(super) const CRI_RUNTIME: &str = "io.containerd.cri.v1.runtime";

/// What works under the old name in any version. `registry` does because rekind moves it.
const STILL_IN_CRI: [&str; 7] = [
    "disable_tcp_service",
    "enable_tls_streaming",
    "registry",
    "stream_idle_timeout",
    "stream_server_address",
    "stream_server_port",
    "x509_key_pair_streaming",
];

/// The config that is patched, and the containerd that will read it.
pub(super) struct Reader {
    pub version: u64,
    pub containerd_major: u64,
}

/// The paths that a merge patch changes, as far as `plugins`, a plugin and one key.
pub(super) fn in_merge_patch(patch: &Value) -> Vec<Vec<String>> {
    let mut paths = Vec::new();
    for (plugin, settings) in patch["plugins"].as_object().into_iter().flatten() {
        let keys = settings.as_object().into_iter().flat_map(|settings| settings.keys());
        paths.extend(keys.map(|key| vec!["plugins".into(), plugin.clone(), key.clone()]));
    }
    paths
}

impl Reader {
    /// Warns of each plugin in `paths` whose settings would not be read.
    pub(super) fn check(&self, origin: &str, paths: Vec<Vec<String>>, reporter: &Reporter) {
        let mut ignored = BTreeSet::new();
        for path in &paths {
            if let [root, plugin, within @ ..] = path.as_slice()
                && root == "plugins"
            {
                ignored.extend(self.objection(plugin, within.first()).map(|why| (plugin, why)));
            }
        }
        let hint = match self.version {
            ..=2 => format!("in config version 2, CRI's settings are under plugins.{CRI:?}"),
            _ => format!("use plugins.{CRI_IMAGES:?} or plugins.{CRI_RUNTIME:?}"),
        };
        for (plugin, why) in ignored {
            reporter.warn(format!("{origin}: plugins.{plugin:?} {why}"), &hint);
        }
    }

    fn objection(&self, plugin: &str, key: Option<&String>) -> Option<String> {
        let version = self.version;
        match plugin {
            _ if version >= 2 && !plugin.contains('.') => Some(format!(
                "is a name from config version 1, which version {version} does not read"
            )),
            // containerd 2 moves an old file's settings to the new names, so there both work.
            CRI_IMAGES | CRI_RUNTIME if self.containerd_major < 2 => {
                Some("is ignored, since this node has containerd 1".into())
            }
            CRI if version >= 3 && key.is_some_and(|key| !STILL_IN_CRI.contains(&key.as_str())) => {
                Some(format!("is a name from config version 2, which version {version} may ignore"))
            }
            _ => None,
        }
    }
}
