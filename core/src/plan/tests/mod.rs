mod containers;
mod mounts;
mod nodes;

use crate::Reporter;
use crate::config::Overrides;
use crate::model::Config;

const THREE_CONTROL_PLANES: &str = "nodes: [{}, {}, {}, {role: worker}]";

#[track_caller]
fn config(body: &str) -> Config {
    let text = format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nname: c\n{body}");
    crate::config::parse(text.as_bytes(), "c.yaml", &Overrides::default(), &Reporter::default())
        .unwrap()
}
