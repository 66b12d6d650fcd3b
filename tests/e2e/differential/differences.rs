//! Where rekind means to differ from kind.

use self::Effect::{Changes, Exits, Prints, Refuses, Warns};
use super::{V1BETA3, V1BETA4};

pub(super) struct Difference {
    /// Words of the manual's page that describe it.
    pub documented_as: &'static str,
    /// What follows the header of a config, or a command line.
    pub input: &'static str,
    pub effect: Effect,
}

pub(super) enum Effect {
    /// The documents are the same, and rekind says this.
    Warns(&'static str),
    /// kind goes ahead. rekind says this and stops.
    Refuses(&'static str),
    /// The documents of the last node differ only at `path`, where kind's have `kind`. Both values
    /// are YAML.
    Changes { version: &'static str, path: &'static str, kind: &'static str, rekind: &'static str },
    /// The command ends the same, but prints something else.
    Prints,
    /// The command ends with another status.
    Exits { kind: i32, rekind: i32 },
}

#[rustfmt::skip]
pub(super) const DIFFERENCES: &[Difference] = &[
    Difference {
        documented_as: "A patch matches no document",
        input: "kubeadmConfigPatches: ['{kind: ClusterConfig, clusterName: x}']",
        effect: Warns("did you mean `kind: ClusterConfiguration`"),
    },
    Difference {
        documented_as: "A patch is pinned to another kubeadm version",
        input: "kubeadmConfigPatches: ['{apiVersion: kubeadm.k8s.io/v1beta2, kind: ClusterConfiguration, clusterName: x}']",
        effect: Warns("uses kubeadm.k8s.io/v1beta4"),
    },
    Difference {
        documented_as: "A patch is pinned to v1beta3, and the node reads v1beta4",
        input: "kubeadmConfigPatches: ['{apiVersion: kubeadm.k8s.io/v1beta3, kind: ClusterConfiguration, scheduler: {extraArgs: {v: a}}}']",
        effect: Changes { version: V1BETA4, path: "/scheduler/extraArgs", kind: "null", rekind: "[{name: v, value: a}]" },
    },
    Difference {
        documented_as: "A patch with no version uses v1beta3's fields on v1beta4",
        input: "kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: '[{op: add, path: /scheduler/extraArgs, value: {v: a}}]'}]",
        effect: Changes { version: V1BETA4, path: "/scheduler/extraArgs", kind: "{v: a}", rekind: "[{name: v, value: a}]" },
    },
    Difference {
        documented_as: "`skipPhases` names a phase that no kubeadm has",
        input: "kubeadmConfigPatches: ['{kind: InitConfiguration, skipPhases: [addons/coredns]}']",
        effect: Refuses("did you mean \"addon/coredns\""),
    },
    Difference {
        documented_as: "An operation takes `localhost` or `apiServerAddress` out of `certSANs`",
        input: "kubeadmConfigPatchesJSON6902: [{kind: ClusterConfiguration, patch: '[{op: replace, path: /apiServer/certSANs/1, value: a.test}]'}]",
        effect: Changes { version: V1BETA4, path: "/apiServer/certSANs", kind: "[localhost, a.test]", rekind: "[localhost, a.test, 127.0.0.1]" },
    },
    Difference {
        documented_as: "A patch is for a document that its node does not read",
        input: "nodes: [{}, {role: worker, kubeadmConfigPatches: ['{kind: KubeletConfiguration, maxPods: 9}']}]",
        effect: Warns("has no effect"),
    },
    Difference {
        documented_as: "A patch has a key twice",
        input: "kubeadmConfigPatches: ['{kind: ClusterConfiguration, apiServer: {extraArgs: {v: a, v: b}}}']",
        effect: Warns("duplicate key \"v\""),
    },
    Difference {
        documented_as: "A patch sets a top-level field that kubeadm does not have",
        input: "kubeadmConfigPatches: ['{kind: ClusterConfiguration, apiServerCertSANs: [a]}']",
        effect: Warns("kubeadm ignores"),
    },
    Difference {
        documented_as: "A patch replaces what `labels`, `featureGates` or `runtimeConfig` gave",
        input: "featureGates: {A: true}\nkubeadmConfigPatches: ['{kind: ClusterConfiguration, scheduler: {extraArgs: {feature-gates: B=true}}}']",
        effect: Changes { version: V1BETA3, path: "/scheduler/extraArgs/feature-gates", kind: "B=true", rekind: "A=true,B=true" },
    },
    Difference {
        documented_as: "`discovery`, `caCertPath` and `skipPhases`",
        input: "nodes: [{}, {role: worker}]\nkubeadmConfigPatches: ['{kind: JoinConfiguration, caCertPath: /a}']",
        effect: Warns("does not affect"),
    },
    Difference {
        documented_as: "Flags as a map in a patch pinned to v1beta4",
        input: "kubeadmConfigPatches: ['{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, scheduler: {extraArgs: {v: a}}}']",
        effect: Changes { version: V1BETA4, path: "/scheduler/extraArgs", kind: "null", rekind: "[{name: v, value: a}]" },
    },
    Difference {
        documented_as: "Flags as a list for v1beta2 or v1beta3",
        input: "kubeadmConfigPatches: ['{kind: ClusterConfiguration, scheduler: {extraArgs: [{name: v, value: a}]}}']",
        effect: Changes { version: V1BETA3, path: "/scheduler/extraArgs", kind: "[{name: v, value: a}]", rekind: "{v: a}" },
    },
    Difference {
        documented_as: "A flag twice in one list",
        input: "kubeadmConfigPatches: ['{kind: ClusterConfiguration, scheduler: {extraArgs: [{name: v, value: a}, {name: v, value: b}]}}']",
        effect: Changes { version: V1BETA4, path: "/scheduler/extraArgs", kind: "[{name: v, value: b}]", rekind: "[{name: v, value: a}, {name: v, value: b}]" },
    },
    Difference {
        documented_as: "An unquoted number or boolean as a flag's value",
        input: "kubeadmConfigPatches: ['{kind: ClusterConfiguration, scheduler: {extraArgs: {v: 1.30}}}']",
        effect: Changes { version: V1BETA3, path: "/scheduler/extraArgs/v", kind: "1.3", rekind: "'1.30'" },
    },
    Difference {
        documented_as: "A label that a kubelet may not set, in `labels`",
        input: "nodes: [{}, {role: worker, labels: {node-role.kubernetes.io/batch: a}}]",
        effect: Changes { version: V1BETA3, path: "/nodeRegistration/kubeletExtraArgs/node-labels", kind: "node-role.kubernetes.io/batch=a", rekind: "''" },
    },
    Difference {
        documented_as: "A label that a kubelet may not set, in a patch",
        input: "kubeadmConfigPatches: ['{kind: InitConfiguration, nodeRegistration: {kubeletExtraArgs: {node-labels: k8s.io/a=b}}}']",
        effect: Refuses("the kubelet refuses to start"),
    },
    Difference {
        documented_as: "A second document other than `Settings`",
        input: "---\nkind: Cluster",
        effect: Warns("this document is ignored"),
    },
    Difference {
        documented_as: "`~` or a variable in `hostPath`",
        input: "nodes: [{extraMounts: [{hostPath: ~/a, containerPath: /a}]}]",
        effect: Warns("taken literally"),
    },
    Difference {
        documented_as: "One host port on two nodes",
        input: "nodes: [{extraPortMappings: &p [{containerPort: 1, hostPort: 8080}]}, {role: worker, extraPortMappings: *p}]",
        effect: Refuses("nodes[1].extraPortMappings"),
    },
    Difference {
        documented_as: "A subnet of a size that kubeadm refuses",
        input: "networking: {serviceSubnet: 10.0.0.0/8}",
        effect: Refuses("invalid service subnet"),
    },
    Difference {
        documented_as: "A mount without `containerPath`",
        input: "nodes: [{extraMounts: [{hostPath: /a}]}]",
        effect: Refuses("containerPath"),
    },
    Difference {
        documented_as: "`version`, run under the name `kind`",
        input: "version",
        effect: Prints,
    },
    Difference {
        documented_as: "Help and completion scripts",
        input: "--help",
        effect: Prints,
    },
    Difference {
        documented_as: "Help and completion scripts",
        input: "get",
        effect: Prints,
    },
    Difference {
        documented_as: "Help and completion scripts",
        input: "completion bash",
        effect: Prints,
    },
    Difference {
        documented_as: "Further commands and flags",
        input: "export config",
        effect: Exits { kind: 1, rekind: 0 },
    },
];
