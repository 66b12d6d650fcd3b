//! The documents before any patch.
//!
//! Users' patches were written against kind's output, so every value, every empty flag and every
//! position in a list is as kind has it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::labels::labels_for_kubelet;
use super::{ApiVersion, Documents, Kind, NodeFacts, args};
use crate::model::{Config, IpFamily, NodeConfig, ProxyMode, Role};
use crate::{Error, Result};

const API_PORT: u16 = 6443;
/// Scripts that join nodes of their own to a kind cluster know this token.
const TOKEN: &str = "abcdef.0123456789abcdef";

pub(super) fn documents(
    config: &Config,
    node: &NodeConfig,
    facts: &NodeFacts,
) -> Result<Documents> {
    let api = ApiVersion::of(facts.version, &config.settings);
    let mut gates = config.feature_gates.clone();
    if facts.rootless {
        gates.insert("KubeletInUserNamespace".into(), true);
    }
    let addresses = node_addresses(config, node, facts.addresses)?;
    let ipv6_only = config.networking.family == IpFamily::Ipv6;
    let inputs = Inputs { config, node, facts, api, gates, addresses, ipv6_only };
    let headed = |kind: Kind, mut document: Value| {
        document["apiVersion"] = kind.api_version(api).into();
        document["kind"] = kind.name().into();
        document
    };
    Ok(Documents {
        api,
        cluster: headed(Kind::Cluster, inputs.cluster()),
        init: headed(Kind::Init, inputs.init()),
        join: headed(Kind::Join, inputs.join()),
        kubelet: headed(Kind::Kubelet, inputs.kubelet()),
        proxy: inputs.proxy().map(|proxy| headed(Kind::Proxy, proxy)),
    })
}

/// One address for each of the cluster's families. The API server advertises the first, and that
/// has to be of the family of the first service subnet.
fn node_addresses(config: &Config, node: &NodeConfig, all: &[IpAddr]) -> Result<Vec<IpAddr>> {
    let first = |ipv6| {
        all.iter().copied().find(|address| address.is_ipv6() == ipv6).ok_or_else(|| {
            let family = if ipv6 { "IPv6" } else { "IPv4" };
            Error::new(format!("node {} has no {family} address", node.name)).with_hint(format!(
                "give the cluster's network an {family} subnet, or change networking.ipFamily"
            ))
        })
    };
    let networking = &config.networking;
    let ipv6_leads = networking.service_subnets.first().is_some_and(|net| net.addr().is_ipv6());
    Ok(match networking.family {
        IpFamily::Ipv4 => vec![first(false)?],
        IpFamily::Ipv6 => vec![first(true)?],
        IpFamily::Dual => vec![first(ipv6_leads)?, first(!ipv6_leads)?],
    })
}

struct Inputs<'a> {
    config: &'a Config,
    node: &'a NodeConfig,
    facts: &'a NodeFacts<'a>,
    api: ApiVersion,
    gates: BTreeMap<String, bool>,
    addresses: Vec<IpAddr>,
    ipv6_only: bool,
}

impl Inputs<'_> {
    fn cluster(&self) -> Value {
        let networking = &self.config.networking;
        let gates = pairs(&self.gates);
        let gates = ("feature-gates", (!gates.is_empty()).then_some(gates.as_str()));
        let bind = |address| ("bind-address", self.ipv6_only.then_some(address));
        let runtime_config = pairs(&self.config.runtime_config);
        let mut cluster = json!({
            "kubernetesVersion": self.facts.version.to_string(),
            "clusterName": self.config.name,
            "controlPlaneEndpoint": self.endpoint(),
            "networking": {
                "podSubnet": commas(&networking.pod_subnets),
                "serviceSubnet": commas(&networking.service_subnets),
            },
            "apiServer": {
                "certSANs": ["localhost", networking.api_address],
                "extraArgs": self.flags(&[("runtime-config", Some(&runtime_config)), gates]),
            },
            "controllerManager": {
                "extraArgs":
                    self.flags(&[gates, ("enable-hostpath-provisioner", Some("true")), bind("::")]),
            },
            "scheduler": {"extraArgs": self.flags(&[gates, bind("::1")])},
        });
        // The one release in which dual stack worked but was off by default.
        if self.facts.version.minor() == 20 {
            cluster["featureGates"] = json!({"IPv6DualStack": true});
        }
        cluster
    }

    fn init(&self) -> Value {
        let mut init = json!({
            "bootstrapTokens": [{"token": TOKEN}],
            "localAPIEndpoint": self.local_endpoint(),
            "nodeRegistration": self.registration(),
        });
        if self.api > ApiVersion::V1beta2 {
            init["skipPhases"] = match self.config.networking.proxy_mode {
                ProxyMode::None => json!(["preflight", "addon/kube-proxy"]),
                _ => json!(["preflight"]),
            };
        }
        init
    }

    fn join(&self) -> Value {
        let mut join = json!({
            "nodeRegistration": self.registration(),
            "discovery": {"bootstrapToken": {
                "apiServerEndpoint": self.endpoint(),
                "token": TOKEN,
                "unsafeSkipCAVerification": true,
            }},
        });
        if self.node.role == Role::ControlPlane {
            join["controlPlane"] = json!({"localAPIEndpoint": self.local_endpoint()});
        }
        if self.api > ApiVersion::V1beta2 {
            join["skipPhases"] = json!(["preflight"]);
        }
        join
    }

    fn kubelet(&self) -> Value {
        let mut kubelet = json!({
            // It has to agree with containerd's setting in the node images of each release.
            "cgroupDriver": if self.facts.version.minor() < 24 { "cgroupfs" } else { "systemd" },
            "cgroupRoot": "/kubelet",
            "failSwapOn": false,
            // The disk that the kubelet sees is the host's, which it cannot relieve.
            "imageGCHighThresholdPercent": 100,
            "evictionHard":
                {"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"},
        });
        if self.ipv6_only {
            kubelet["address"] = "::".into();
            kubelet["healthzBindAddress"] = "::".into();
        }
        self.with_gates(kubelet)
    }

    fn proxy(&self) -> Option<Value> {
        let mode = match self.config.networking.proxy_mode {
            ProxyMode::Iptables => "iptables",
            ProxyMode::Ipvs => "ipvs",
            ProxyMode::Nftables => "nftables",
            ProxyMode::None => return None,
        };
        // A zero keeps kube-proxy from writing a sysctl that a node may not change.
        let mut conntrack = json!({"maxPerCore": 0});
        if self.facts.rootless {
            conntrack["tcpEstablishedTimeout"] = "0s".into();
            conntrack["tcpCloseWaitTimeout"] = "0s".into();
        } else if mode == "nftables" {
            conntrack["tcpBeLiberal"] = true.into();
        }
        let proxy =
            json!({"mode": mode, "iptables": {"minSyncPeriod": "1s"}, "conntrack": conntrack});
        Some(self.with_gates(proxy))
    }

    fn registration(&self) -> Value {
        let id = format!("kind://{}/{}/{}", self.facts.provider, self.config.name, self.node.name);
        json!({
            "criSocket": "unix:///run/containerd/containerd.sock",
            "kubeletExtraArgs": self.flags(&[
                ("node-ip", Some(&commas(&self.addresses))),
                ("provider-id", Some(&id)),
                ("node-labels", Some(&pairs(labels_for_kubelet(self.node)))),
            ]),
        })
    }

    fn endpoint(&self) -> String {
        format!("{}:{API_PORT}", self.config.endpoint_name())
    }

    fn local_endpoint(&self) -> Value {
        json!({"advertiseAddress": self.addresses.first(), "bindPort": API_PORT})
    }

    fn with_gates(&self, mut document: Value) -> Value {
        if !self.gates.is_empty() {
            document["featureGates"] = json!(self.gates);
        }
        document
    }

    /// Those of `flags` that have a value, in order; null if none has.
    fn flags(&self, flags: &[(&str, Option<&str>)]) -> Value {
        let mut result = Value::Null;
        for &(name, value) in flags {
            if let Some(value) = value {
                args::upsert(&mut result, self.api, &[(name, &value.into())]);
            }
        }
        result
    }
}

fn commas(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

fn pairs(pairs: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    commas(pairs.into_iter().map(|(key, value)| format!("{key}={value}")))
}
