//! The fake engine's state: containers with their files, and what Kubernetes makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use rekind_plugin_api::message::{ContainerSpec, State};
use serde_json::{Value, json};

use crate::model::paths::*;
use crate::model::{addresses, labels};
use crate::plan::{load_balancer, peers};
use crate::util::json::Json;

pub(super) const NODES: &str = "/api/v1/nodes";
/// When every node has booted, and then has reported.
pub(super) const BOOTED: i64 = 1_800_000_000;
pub(super) const REPORTED: &str = "2030-01-01T00:00:00Z";

/// It holds one cluster at a time.
#[derive(Clone, Default)]
pub(crate) struct World {
    pub containers: BTreeMap<String, Container>,
    pub networks: BTreeMap<String, String>,
    /// Whether the provider has the capability `volumes`.
    pub has_volumes: bool,
    /// The entries of each.
    pub volumes: BTreeMap<String, BTreeSet<String>>,
    /// The size that a writer reports for a layer.
    pub layer_kibibytes: u64,
    /// By their paths in the API.
    pub objects: BTreeMap<String, Value>,
    /// The name and the address of each member.
    pub etcd: Vec<(String, IpAddr)>,
}

#[derive(Clone, Default)]
pub(crate) struct Container {
    pub spec: ContainerSpec,
    pub state: State,
    pub is_connected: bool,
    pub files: BTreeMap<String, String>,
    /// The subnets that its kernel has routes to.
    pub routes: BTreeSet<String>,
    /// The hardware address that it has been told of each address.
    pub neighbours: BTreeMap<String, String>,
    /// Its routing rules.
    pub fence: BTreeSet<String>,
    /// The process ID of each program that runs.
    pub programs: BTreeMap<&'static str, usize>,
    pub launches: usize,
    pub has_image: bool,
    /// Whether listings leave it out.
    pub is_unlisted: bool,
}

impl Container {
    pub(crate) fn address(&self) -> IpAddr {
        addresses::of(self.spec.network.as_ref().unwrap())[0]
    }

    pub(crate) fn role(&self) -> &str {
        self.spec.labels.get(labels::ROLE).map_or("", String::as_str)
    }

    pub(crate) fn file(&self, path: &str) -> &str {
        self.files.get(path).map_or("", String::as_str)
    }

    pub(super) fn launch(&mut self, program: &'static str) {
        self.launches += 1;
        self.programs.insert(program, self.launches);
    }

    /// What `plan/boot/network` does.
    pub(super) fn apply_network(&mut self) {
        let hosts = format!("{}{}", self.file(ETC_HOSTS), self.file(HOSTS));
        let lines: BTreeSet<_> = hosts.lines().map(|line| format!("{line}\n")).collect();
        self.files.insert(ETC_HOSTS.into(), lines.into_iter().collect());
        let routes: Vec<_> = self
            .file(ROUTES)
            .lines()
            .filter_map(|it| it.split(' ').nth(2))
            .map(String::from)
            .collect();
        self.routes.extend(routes);
    }
}

impl World {
    pub(crate) fn container(&mut self, name: &str) -> &mut Container {
        self.containers.get_mut(name).unwrap()
    }

    pub(super) fn runs(&self, name: &str) -> bool {
        self.containers.get(name).is_some_and(|it| it.state == State::Running)
    }

    pub(crate) fn power_off(&mut self, name: &str) {
        let container = self.container(name);
        (container.state, container.routes, container.programs) =
            (State::Stopped, BTreeSet::new(), BTreeMap::new());
        container.neighbours.clear();
        container.files.retain(|path, _| !path.starts_with("/run/") && path != ETC_HOSTS);
    }

    /// Boots a node that runs and has had its files, unless it has booted.
    pub(super) fn boot(&mut self, name: &str) {
        let node = self.container(name);
        if !node.files.contains_key(DELIVERED) || node.files.contains_key(BOOT_FACTS) {
            return;
        }
        let facts = format!("mtu 1500\naddress {}\nbooted {BOOTED}\n", node.address());
        node.files.insert(BOOT_FACTS.into(), facts);
        node.apply_network();
        self.start_kubelet(name);
    }

    pub(super) fn start_kubelet(&mut self, name: &str) {
        let node = self.container(name);
        if !node.files.contains_key(KUBELET_CONF) {
            return;
        }
        node.launch("kubelet");
        for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            if node.files.contains_key(ETCD_MANIFEST) && !node.programs.contains_key(program) {
                node.launch(program);
            }
        }
        let (cluster, address) = (node.spec.labels[labels::CLUSTER].clone(), node.address());
        let is_taken = |subnet: &Value| self.nodes().any(|it| it["spec"]["podCIDRs"] == *subnet);
        let subnets = (100..).map(|n| json!([format!("10.244.{n}.0/24")])).find(|it| !is_taken(it));
        let new = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": name },
            "spec": { "providerID": format!("kind://fake/{cluster}/{name}"), "podCIDRs": subnets },
        });
        let object = self.objects.entry(format!("{NODES}/{name}")).or_insert(new);
        object["status"] = json!({
            "addresses": [{ "type": "InternalIP", "address": address }],
            "conditions": [{ "type": "Ready", "status": "True", "lastHeartbeatTime": REPORTED }],
        });
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(|(path, _)| path.starts_with(NODES)).map(|(_, node)| node)
    }

    fn has_running(&self, name: &str, program: &str) -> bool {
        self.runs(name)
            && self.containers[name].is_connected
            && self.containers[name].programs.contains_key(program)
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.etcd.iter().filter(|(name, _)| self.has_running(name, "etcd")).count() * 2
            > self.etcd.len()
    }

    pub(super) fn serves_api(&self, name: &str) -> bool {
        self.has_quorum()
            && self.has_running(name, "kube-apiserver")
            && self.etcd.iter().any(|(it, _)| it == name)
    }

    /// Whether a node reaches the API under that name.
    pub(super) fn reaches(&self, node: &str, endpoint: &str) -> bool {
        let Some(target) = self.containers.get(endpoint).filter(|_| self.runs(endpoint)) else {
            return false;
        };
        let backends = load_balancer::hosts_in(target.file(load_balancer::BACKENDS));
        let is_backend = |(name, it): (&String, &Container)| {
            self.serves_api(name) && backends.contains(&it.address().to_string())
        };
        peers::addresses_in(self.containers[node].file(ETC_HOSTS), endpoint) == [target.address()]
            && (self.serves_api(endpoint) || self.containers.iter().any(is_backend))
    }

    pub(super) fn reaches_api(&self, node: &str) -> bool {
        let config: Value =
            serde_json::from_str(self.containers[node].file(KUBELET_CONF)).unwrap_or_default();
        let url = config["clusters"][0]["cluster"]["server"].text();
        self.reaches(node, url.trim_start_matches("https://").trim_end_matches(":6443"))
    }

    /// Requires a whole cluster, by a judgement that is independent of rekind's. Returns its nodes.
    #[track_caller]
    pub(crate) fn assert_healthy(&self) -> Vec<String> {
        let with = |roles: &[&str]| {
            Vec::from_iter(self.containers.values().filter(|it| roles.contains(&it.role())))
        };
        let (nodes, control_planes) =
            (with(&["control-plane", "worker"]), with(&["control-plane"]));
        let names =
            |list: &[&Container]| BTreeSet::from_iter(list.iter().map(|it| it.spec.name.clone()));
        let subnet = |name: &str| {
            self.objects[&format!("{NODES}/{name}")]["spec"]["podCIDRs"][0].text().to_owned()
        };

        for (name, container) in &self.containers {
            assert!(self.runs(name) && container.is_connected, "{name} is down");
            assert!(container.neighbours.is_empty(), "{name} is cut off");
            let is_proxy = container.spec.labels.contains_key(labels::SHAPE);
            assert!(
                !is_proxy || container.files.contains_key("/etc/rekind/envoy.json"),
                "{name} is dead"
            );
        }
        assert_eq!(
            names(&nodes),
            self.nodes().map(|it| it["metadata"]["name"].text().into()).collect()
        );
        assert_eq!(
            names(&control_planes),
            self.etcd.iter().map(|(name, _)| name.clone()).collect()
        );
        assert!(self.nodes().all(|it| it["spec"]["unschedulable"].is_null()), "a node is cordoned");
        assert!(
            self.nodes().any(|it| it["spec"]["taints"].items().is_empty()),
            "no node is schedulable"
        );
        for node in &nodes {
            let name = &node.spec.name;
            assert!(
                self.has_running(name, "kubelet") && self.reaches_api(name),
                "{name} does not reach the API"
            );
            let others = nodes.iter().map(|it| &it.spec.name).filter(|it| *it != name);
            assert_eq!(node.routes, others.map(|it| subnet(it)).collect(), "the routes of {name}");
            assert!(node.file(CNI_CONFIG).contains(&subnet(name)), "{name} has no pod network");
            let is_early_api = |it: &&Container| {
                node.file(SUBNETS).contains(&format!("api 10.96.0.1 {}:", it.address()))
            };
            assert!(control_planes.iter().any(is_early_api), "{name} has {}", node.file(SUBNETS));
            assert!(!node.file(ETCD_MANIFEST).contains("force-new-cluster"));
        }
        for balancer in with(&["external-load-balancer"]) {
            let expected = control_planes.iter().map(|it| it.address().to_string()).collect();
            assert_eq!(load_balancer::hosts_in(balancer.file(load_balancer::BACKENDS)), expected);
        }
        names(&nodes).into_iter().collect()
    }
}
