//! Configs without their two header lines.
//!
//! kind orders labels, and flags that it takes from a map, at random. So that positions can be
//! compared, no node here has two labels and no map adds two flags.

use super::{V1BETA2, V1BETA3, V1BETA4};

/// Tried with every kubeadm API.
pub(super) const ACCEPTED: &[&str] = &[
    "",
    "
name: six
nodes: [{}, {role: control-plane}, {role: worker}]
networking: {ipFamily: ipv6, kubeProxyMode: ipvs}
featureGates: {Zeta: false, Alpha: yes}
runtimeConfig: {api/beta: false, a.test/v1: 'true'}",
    "
nodes: [{role: worker, labels: {topology.kubernetes.io/zone: 1}}, {labels: {tier: front}}]
networking:
  ipFamily: dual
  kubeProxyMode: nftables
  apiServerAddress: 0.0.0.0
  podSubnet: fd00:7::/56,10.7.0.0/16
  serviceSubnet: fd00:8::/112,10.8.0.0/16",
    "networking: {ipFamily: dual, kubeProxyMode: none, disableDefaultCNI: true}",
    "networking: {ipFamily: ipv6, apiServerAddress: 127.0.0.1}",
    r##"
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  metadata:
    name: config
  retiredField: {profiling: "false"}
  etcd:
    local:
      dataDir: /tmp/etcd
      extraArgs: {unsafe-no-fsync: "true"}
      serverCertSANs: [store.test]
  apiServer:
    certSANs: [b.test, localhost, a.test]
    extraArgs:
      runtime-config: api/all=true # in place
      oidc-groups-prefix: "corp#"
    extraVolumes:
    - &volume {name: audit, hostPath: /audit, mountPath: /audit, readOnly: yes}
    - {<<: *volume, name: other}
  controllerManager:
    extraArgs: {enable-hostpath-provisioner: null, v: "2"}
  scheduler:
    extraArgs: {bind-address: 0.0.0.0}
- |
  kind: InitConfiguration
  patches: {directory: /tweaks}
  skipPhases: [addon/coredns]
  nodeRegistration:
    taints: []
    kubeletExtraArgs: {node-labels: "edge=true"}
- |
  apiVersion: kubelet.config.k8s.io/v1beta1
  kind: KubeletConfiguration
  failSwapOn: null
  maxPods: 0x20
  scalars: [y, No, "on", 0644, 1_000, -0b11, 2024-01-02, 10:30, 1.2.3, ~]
  memoryThrottlingFactor: 0.75
  evictionHard: {nodefs.available: 4%}
- '{"kind": "KubeProxyConfiguration", "conntrack": {"maxPerCore": 1}}'"##,
    r#"
nodes:
- kubeadmConfigPatches:
  - "{kind: ClusterConfiguration, apiServer: {certSANs: [third.test]}}"
  kubeadmConfigPatchesJSON6902:
  - kind: ClusterConfiguration
    patch: '[{"op": "add", "path": "/apiServer/certSANs/-1", "value": "fourth.test"}]'
- role: worker
  kubeadmConfigPatches:
  - "{kind: JoinConfiguration, nodeRegistration: {name: own, kubeletExtraArgs: {v: '5'}}}"
kubeadmConfigPatchesJSON6902:
- kind: ClusterConfiguration
  patch: |
    - {op: test, path: /metadata/name, value: config}
    - {op: add, path: /apiServer/certSANs/-, value: second.test}
    - {op: copy, from: /clusterName, path: /networking/dnsDomain}
    - {op: remove, path: /apiServer/certSANs/-2}
- {group: kubeadm.k8s.io, version: v1beta2, kind: InitConfiguration, patch: '[{op: add, path: /a, value: 2}]'}
- {group: kubeadm.k8s.io, kind: InitConfiguration, patch: '[{op: remove, path: /absent}]'}
kubeadmConfigPatches:
- "{kind: ClusterConfiguration, apiServer: {certSANs: [first.test]}}"
- "{kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: {v: '4'}}}""#,
    r#"
kubeadmConfigPatches:
- ""
- |
  ---
  # one for each version
  ---
  apiVersion: kubeadm.k8s.io/v1beta4
  kind: ClusterConfiguration
  controllerManager:
    extraArgs:
    - {name: z, value: "1"}
    - {name: enable-hostpath-provisioner, value: "false"}
    - {name: a, value: "2"}
  ---
  apiVersion: kubeadm.k8s.io/v1beta3
  kind: ClusterConfiguration
  controllerManager:
    extraArgs: {z: "1", a: "2"}
- |
  kind: ClusterConfiguration
  apiServer: {extraArgs: null, certSANs: []}
  scheduler: {extraArgs: {}}
  dns: {certSANs: null}
- "apiServer: {certSANs: [no-kind.test]}""#,
];

pub(super) const ACCEPTED_BY_VERSION: &[(&str, &str)] = &[
    // Each side of every version at which something changes.
    ("v1.19.16", ""),
    ("v1.20.15", ""),
    ("v1.21.14", ""),
    ("v1.23.0", ""),
    ("v1.24.0", ""),
    ("v1.36.0-alpha.1.7+0123abc", ""),
    ("v1.36.4", ""),
    ("v1.38.0-rc.0", ""),
    (
        V1BETA2,
        "kubeadmConfigPatches: ['{kind: ClusterConfiguration, metadata: {name: other}}']",
    ),
    (
        V1BETA3,
        "kubeadmConfigPatchesJSON6902:
- {kind: ClusterConfiguration, patch: '[{op: add, path: /apiServer/extraArgs/v, value: \"2\"}]'}",
    ),
    (
        V1BETA4,
        "kubeadmConfigPatchesJSON6902:
- kind: InitConfiguration
  patch: |
    - {op: replace, path: /nodeRegistration/kubeletExtraArgs/2/value, value: a=b}
    - {op: move, from: /nodeRegistration/kubeletExtraArgs/0, path: /nodeRegistration/kubeletExtraArgs/-}",
    ),
];

pub(super) const REFUSED: &[&str] = &[
    "nodez: []",
    "name: a\nname: b",
    "name: Upper",
    "  podSubnet: 10.1.0.0/16",
    "nodes: [{role: worker}]",
    "nodes: [{role: master}]",
    "nodes: [{extraMounts: [{hostPath: /a, containerPath: /a, propagation: shared}]}]",
    "nodes: [{extraPortMappings: [{containerPort: 1, hostPort: 65536}]}]",
    "nodes: [{extraPortMappings: [{containerPort: 1, hostPort: 8080}, {containerPort: 2, hostPort: 8080}]}]",
    "networking: {ipFamily: IPv4}",
    "networking: {kubeProxyMode: ebpf}",
    "networking: {podSubnet: 'fd00:1::/56'}",
    "kubeadmConfigPatches: ['kind: [']",
    "kubeadmConfigPatches: ['- kind: ClusterConfiguration']",
    "kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: '{op: remove, path: /a}'}]",
    "kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: '[{op: remove, path: /a}]'}]",
    "kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: '[{op: replace, path: /a, value: 1}]'}]",
    "kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: '[{op: add, path: /a/b, value: 1}]'}]",
    "kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: '[{op: add, path: /scheduler/extraArgs/-, value: 1}]'}]",
    "containerdConfigPatches: ['a = b']",
    "containerdConfigPatchesJSON6902: ['- {op: add, path: /a, value: 1}']",
];
