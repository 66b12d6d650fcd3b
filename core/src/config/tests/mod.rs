mod accepted;
mod files;
mod properties;
mod refused;
mod settings;
mod updates;

use serde_json::{Value, json};

use super::*;
use crate::Event;

const HEADER: &str = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n";

/// Every field, with values other than the defaults.
const EVERYTHING: &str = r#"kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: harbour.test
featureGates:
  InPlacePodVerticalScaling: true
runtimeConfig:
  api/alpha: "false"
networking:
  ipFamily: dual
  apiServerAddress: 192.0.2.7
  apiServerPort: 7443
  podSubnet: fd00:1::/56,10.1.0.0/16
  serviceSubnet: fd00:2::/112,10.2.0.0/20
  kubeProxyMode: nftables
  disableDefaultCNI: true
  dnsSearch: [quay.test]
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  ---
  kind: KubeletConfiguration
  maxPods: 40 # Größe
kubeadmConfigPatchesJSON6902:
- group: kubeadm.k8s.io
  version: v1beta4
  kind: ClusterConfiguration
  patch: "- {op: add, path: /apiServer/certSANs/-, value: dock.test}"
containerdConfigPatches:
- |-
  [plugins."io.containerd.grpc.v1.cri".registry]
    [plugins."io.containerd.grpc.v1.cri".registry.mirrors."crane.test:5000"]
      endpoint = ["http://crane.test:5000"]
containerdConfigPatchesJSON6902:
- '[{"op": "remove", "path": "/plugins/io.containerd.grpc.v1.cri/sandbox_image"}]'
nodes:
- role: worker
  image: localhost:5000/node:v1.35.0
  labels: {berth: "04"}
  extraMounts:
  - {hostPath: /, containerPath: /host, readOnly: true, selinuxRelabel: false, propagation: HostToContainer}
  - {hostPath: /a, containerPath: /a, readOnly: false, selinuxRelabel: true, propagation: Bidirectional}
  - {hostPath: /b, containerPath: /b, readOnly: false, selinuxRelabel: false, propagation: None}
  extraPortMappings:
  - {containerPort: 53, hostPort: 5353, listenAddress: "::1", protocol: UDP}
  - {containerPort: 99, hostPort: -1, listenAddress: 127.0.0.1, protocol: SCTP}
  kubeadmConfigPatches: ["kind: JoinConfiguration"]
  kubeadmConfigPatchesJSON6902: [{group: "", version: "", kind: JoinConfiguration, patch: "[]"}]
- role: control-plane
  image: kindest/node:v1.36.1
"#;

fn parse_with(bytes: impl AsRef<[u8]>, overrides: &Overrides) -> Result<Config> {
    crate::config::parse(bytes.as_ref(), "c.yaml", overrides, &Reporter::default())
}

fn parse(bytes: impl AsRef<[u8]>) -> Result<Config> {
    parse_with(bytes, &Overrides::default())
}

#[track_caller]
fn accepted(body: &str) -> Config {
    parse(format!("{HEADER}{body}")).unwrap()
}

#[track_caller]
fn refusal(body: &str) -> String {
    parse(format!("{HEADER}{body}")).expect_err(body).to_string()
}

/// What is reported about a config that is accepted.
#[track_caller]
fn events(body: &str) -> Vec<Event> {
    let (reporter, events) = Reporter::recording();
    let text = format!("{HEADER}{body}");
    crate::config::parse(text.as_bytes(), "c.yaml", &Overrides::default(), &reporter).unwrap();
    events()
}

#[track_caller]
fn warnings(body: &str) -> Vec<String> {
    let message =
        |event| if let Event::Warning { message, .. } = event { Some(message) } else { None };
    events(body).into_iter().filter_map(message).collect()
}

fn exported(body: &str) -> Value {
    accepted(body).to_v1alpha4()
}

fn ports(mappings: &str) -> String {
    format!("nodes: [{{extraPortMappings: [{mappings}]}}]\n")
}

fn mounts(mounts: &str) -> String {
    format!("nodes: [{{extraMounts: [{mounts}]}}]\n")
}
