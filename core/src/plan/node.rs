//! How one node is brought up.
//!
//! No node waits for another to join. Each runs phases of `kubeadm init` from a config of its own,
//! which is never uploaded. The cluster's ordinary config is beside it, where kind puts it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::pod_network::PodNetwork;
use super::registration::Registration;
use super::{BootedNode, kubernetes_name, tuning};
use crate::Result;
use crate::model::paths::{BRING_UP_CONF, KUBEADM_CONF};
use crate::model::stored::Record;
use crate::model::{API_PORT, Boot, Config, NodeFile, Role};
use crate::plan::kubeadm::{Documents, args};
use crate::util::json::{Json, child};
use crate::util::yaml;

pub(super) const ETCD_PEER_PORT: u16 = 2380;

/// The environment of `node/scripts/bring-up`.
pub(crate) type BringUpEnv = BTreeMap<&'static str, String>;

pub(crate) struct NodePlan {
    pub container: String,
    /// Its name in Kubernetes, which a patch can change.
    pub name: String,
    pub role: Role,
    booted: Timestamp,
    pub files: Vec<NodeFile>,
    pub settings: BringUpEnv,
    /// Where it finds the API while it starts: a control plane's own, or the cluster's.
    pub api: (String, u16),
    /// Its Node object.
    pub object: Value,
}

impl NodePlan {
    /// `members` starts with the first control plane.
    pub(super) fn new(
        config: &Config,
        members: &[BootedNode],
        index: usize,
        network: &PodNetwork,
    ) -> Result<Self> {
        let member = &members[index];
        let init = init_document(member, index);
        let skipped = Skipped::by(&members[0].documents);
        let registration = Registration {
            member,
            options: &init["nodeRegistration"],
            pod_subnets: network.subnets_of(index),
            marked: member.is_control_plane() && (index > 0 || !skipped.has("mark-control-plane")),
            alone: members.len() == 1,
            has_workers: config.has_workers(),
        };

        let mut files = network.files(members, index)?;
        files.push(NodeFile::secret(KUBEADM_CONF, member.documents.to_yaml()?));
        files.push(NodeFile::secret(
            BRING_UP_CONF,
            bring_up_config(config, members, member, &init)?,
        ));
        files.push(Record::of(config).to_file());

        let api = match member.config.role {
            Role::ControlPlane => local_api(member, &init),
            Role::Worker => (config.endpoint_name(), API_PORT),
        };
        files.extend(api_redirection(api.1, &member.addresses));
        let settings = BTreeMap::from([
            ("PKI", pki_directory(&member.documents.cluster).into()),
            ("API_ADDRESS", api.0.clone()),
            ("API_PORT", api.1.to_string()),
            ("PHASES", skipped.early_phases().join(" ")),
            ("COMPONENT_ADDRESSES", component_addresses(member, &init, &skipped).join(" ")),
        ]);
        Ok(Self {
            container: member.config.name.clone(),
            name: registration.name(),
            role: member.config.role,
            booted: member.survey.booted,
            object: registration.object(),
            files,
            settings,
            api,
        })
    }

    pub(crate) fn boot(&self) -> Boot {
        Boot { node: self.name.clone(), time: self.booted }
    }
}

/// The node's InitConfiguration. For a node that kind would join, it says what Join's does.
fn init_document(member: &BootedNode, index: usize) -> Value {
    let mut document =
        if index == 0 { member.documents.init.clone() } else { as_init(&member.documents) };
    // kubeadm gives the kubelet its certificate under this name, whatever the kubelet calls itself.
    let options = child(&mut document, "nodeRegistration");
    let name = kubernetes_name(options, member.config);
    if name != member.config.name {
        *child(options, "name") = name.into();
    }
    document
}

fn as_init(Documents { init, join, .. }: &Documents) -> Value {
    let endpoint = &join["controlPlane"]["localAPIEndpoint"];
    let mut document = json!({
        "apiVersion": init["apiVersion"],
        "kind": init["kind"],
        "localAPIEndpoint": if endpoint.is_null() { &init["localAPIEndpoint"] } else { endpoint },
        "nodeRegistration": join["nodeRegistration"],
    });
    if !join["patches"].is_null() {
        document["patches"] = join["patches"].clone();
    }
    document
}

fn bring_up_config(
    config: &Config,
    members: &[BootedNode],
    member: &BootedNode,
    init: &Value,
) -> Result<String> {
    let Documents { api, cluster, kubelet, .. } = &member.documents;
    let (mut cluster, mut kubelet) = (cluster.clone(), kubelet.clone());
    tuning::quick_keys(&mut cluster, *api);
    tuning::keep_serving_certificates(&mut cluster, *api);
    // So that the certificate still holds when a second control plane brings a load balancer.
    if let Some(names) = cluster.pointer_mut("/apiServer/certSANs").and_then(Value::as_array_mut) {
        names.push(config.eventual_load_balancer().into());
    }
    if !member.is_control_plane() {
        // Where kubeadm finds an authority without its key, it demands a control plane's certificates.
        *child(&mut cluster, "certificatesDir") = "/kind/rekind/no-certificates".into();
        let authority = format!("{}/ca.crt", pki_directory(&member.documents.cluster));
        let x509 = child(child(&mut kubelet, "authentication"), "x509");
        tuning::set_default(x509, "clientCAFile", authority.into());
    }
    // etcd's members all start at once, rather than joining one by one.
    let peers: Vec<_> = members.iter().enumerate().filter_map(etcd_peer).collect();
    if peers.len() > 1 && cluster["etcd"]["external"].is_null() {
        let local = child(child(&mut cluster, "etcd"), "local");
        args::set_default(local, *api, "extraArgs", "initial-cluster", &peers.join(","));
    }
    let documents = [&cluster, init, &kubelet].map(yaml::to_string);
    Ok(documents.into_iter().collect::<Result<Vec<_>>>()?.join("---\n"))
}

fn etcd_peer((index, member): (usize, &BootedNode)) -> Option<String> {
    let init = init_document(member, index);
    let name = init["nodeRegistration"]["name"].as_str().unwrap_or(&member.config.name);
    let address: IpAddr = local_api(member, &init).0.parse().ok()?;
    member
        .is_control_plane()
        .then(|| format!("{name}=https://{}", SocketAddr::new(address, ETCD_PEER_PORT)))
}

fn local_api(member: &BootedNode, init: &Value) -> (String, u16) {
    let endpoint = &init["localAPIEndpoint"];
    (
        endpoint["advertiseAddress"].as_str().unwrap_or(&member.config.name).into(),
        endpoint["bindPort"].port().unwrap_or(API_PORT),
    )
}

/// Where, as `address/port`, the components that start last listen once they accept their flags.
fn component_addresses(member: &BootedNode, init: &Value, skipped: &Skipped) -> Vec<String> {
    let Documents { cluster, kubelet, .. } = &member.documents;
    let listener = |address: Option<&str>, port: &str| {
        let address = address.filter(|address| !matches!(*address, "" | "0.0.0.0" | "::"));
        format!("{}/{port}", address.unwrap_or("127.0.0.1"))
    };
    if !member.is_control_plane() {
        let flag = |name| args::get(&init["nodeRegistration"], "kubeletExtraArgs", name);
        let port = kubelet["port"].as_u64().unwrap_or(10250).to_string();
        return vec![listener(
            flag("address").or(kubelet["address"].as_str()),
            flag("port").unwrap_or(&port),
        )];
    }
    let components = [
        ("control-plane/controller-manager", "controllerManager", "10257"),
        ("control-plane/scheduler", "scheduler", "10259"),
    ];
    let running = components.into_iter().filter(|(phase, ..)| !skipped.has(phase));
    let listeners = running.map(|(_, component, port)| {
        let flag = |name| args::get(&cluster[component], "extraArgs", name);
        listener(flag("bind-address"), flag("secure-port").unwrap_or(port))
    });
    listeners.filter(|listener| !listener.ends_with("/0")).collect()
}

/// For `scripts/network`, if a patch has the API server on another port than everyone comes to.
pub(crate) fn api_redirection(port: u16, addresses: &[IpAddr]) -> Option<NodeFile> {
    let tool = |address: &IpAddr| if address.is_ipv4() { "iptables" } else { "ip6tables" };
    let lines = addresses.iter().map(|address| format!("{} {port}\n", tool(address)));
    (port != API_PORT).then(|| NodeFile::plain("/kind/rekind/api-port", String::from_iter(lines)))
}

pub(crate) fn pki_directory(cluster: &Value) -> &str {
    cluster["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki").trim_end_matches('/')
}

pub(super) fn late_phases(documents: &Documents) -> Vec<String> {
    let disabled = |addon: &str| documents.cluster[addon]["disabled"] == true;
    let phases = [
        ("addon/kube-proxy", documents.proxy.is_some() && !disabled("proxy")),
        ("addon/coredns", !disabled("dns")),
        ("upload-config/all", true),
        ("bootstrap-token", true),
    ];
    let skipped = Skipped::by(documents);
    phases
        .into_iter()
        .filter(|(phase, wanted)| *wanted && !skipped.has(phase))
        .map(|(phase, _)| phase.into())
        .collect()
}

/// The `skipPhases` of an InitConfiguration.
struct Skipped<'a>(Vec<&'a str>);

impl<'a> Skipped<'a> {
    fn by(documents: &'a Documents) -> Self {
        let phases = documents.init["skipPhases"].as_array().into_iter().flatten();
        // kubeadm takes a name such as control-plane/all, and skips nothing for it.
        Self(phases.filter_map(Value::as_str).filter(|phase| !phase.ends_with("/all")).collect())
    }

    fn has(&self, phase: &str) -> bool {
        self.0.iter().any(|skipped| *skipped == phase || phase.split('/').next() == Some(skipped))
    }

    /// What a control plane renders once it has its certificates.
    fn early_phases(&self) -> Vec<&'static str> {
        let components = [
            "control-plane/apiserver",
            "control-plane/controller-manager",
            "control-plane/scheduler",
        ];
        let mut phases = vec!["kubeconfig/all", "etcd/local"];
        if components.iter().any(|phase| self.has(phase)) {
            phases.extend(components);
        } else {
            phases.push("control-plane/all");
        }
        phases.retain(|phase| !self.has(phase));
        phases
    }
}
