mod generated;
mod kept;
mod patched;
mod properties;
mod reviewed;
mod translated;

use super::*;
use crate::Reporter;
use crate::config::Overrides;

const V1BETA2: &str = "v1.22.17";
const V1BETA3: &str = "v1.34.3";
const V1BETA4: &str = "v1.36.3";

fn config(body: &str) -> Config {
    let text = format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nname: lab\n{body}");
    crate::config::parse(text.as_bytes(), "test", &Overrides::default(), &Reporter::default())
        .unwrap()
}

/// The default config with these merge patches.
fn patched_by(patches: &[&str]) -> Config {
    config(&format!("kubeadmConfigPatches: {}", serde_json::json!(patches)))
}

/// A list's item for `kubeadmConfigPatchesJSON6902`, pinned to `version` unless that is empty.
fn operations(kind: &str, version: &str, list: &str) -> Value {
    let group = if version.is_empty() { "" } else { "kubeadm.k8s.io" };
    serde_json::json!({"group": group, "version": version, "kind": kind, "patch": list})
}

fn of_node(config: &Config, index: usize, version: &str) -> Documents {
    preview(config, index, &version.parse().unwrap()).unwrap()
}

/// `name=value` for each flag, in order.
fn flags(flags: &Value) -> Vec<String> {
    let show = |(name, value): (&str, &Value)| format!("{name}={}", value.as_str().unwrap());
    args::entries(flags).into_iter().map(show).collect()
}
