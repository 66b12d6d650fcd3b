//! The changes that lead from a cluster's config to the one that is wanted.

mod fixed;

pub(crate) use self::fixed::check_changeable;
use crate::model::{Config, NodeConfig, PortForward, Resources, Role, Settings};

/// A part of a config that is changed as one.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Aspect {
    /// What only later containers get.
    Defaults,
    Authorities,
    Logins,
    Registry,
    Caches,
    EngineImages,
    CloudProvider,
    Metrics,
    AddPort(PortForward),
    RemovePort(PortForward),
    Labels(String),
    /// What an engine fixes as it makes a node's container.
    Container(String),
    Upgrade(String),
    AddLoadBalancer,
    AddNode(String),
    RemoveNode(String),
}

#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub aspect: Aspect,
    pub description: String,
    /// The config with this change and those before it.
    pub after: Config,
}

/// In the order in which they are made: what gives something up comes before what may want it, and
/// new nodes come last, so that they need no change.
pub(crate) fn changes(current: &Config, wanted: &Config) -> Vec<Change> {
    let mut list = Changes { config: current.clone(), wanted, all: Vec::new() };
    for node in current.nodes.iter().rev().filter(|it| wanted.node(&it.name).is_none()) {
        let description = format!("drain and delete {}", node.name);
        list.add(Aspect::RemoveNode(node.name.clone()), description, |it| {
            it.nodes.retain(|it| it.name != node.name);
        });
    }
    for port in current.settings.ports.iter().filter(|it| !wanted.settings.ports.contains(it)) {
        list.add(Aspect::RemovePort(port.clone()), format!("stop publishing {port}"), |it| {
            it.settings.ports.retain(|it| it != port);
        });
    }
    list.settings();
    let mut nodes = Vec::from_iter(wanted.nodes.iter());
    nodes.sort_by_key(|node| node.role == Role::Worker);
    nodes.iter().for_each(|node| list.node(node));
    // Only once they have been seen to work.
    list.add(Aspect::Defaults, "record the mounts and limits for later nodes".into(), |it| {
        it.settings.resources.clone_from(&wanted.settings.resources);
        it.settings.mounts.clone_from(&wanted.settings.mounts);
    });
    for node in nodes.iter().filter(|it| current.node(&it.name).is_none()) {
        if node.role == Role::ControlPlane && list.config.load_balancer_name().is_none() {
            let description = "put a load balancer in front of the API".into();
            list.add(Aspect::AddLoadBalancer, description, |it| {
                it.settings.keeps_load_balancer = true
            });
        }
        let description = format!("add {}", node.name);
        list.add(Aspect::AddNode(node.name.clone()), description, |it| {
            it.nodes.push((*node).clone())
        });
    }
    for port in wanted.settings.ports.iter().filter(|it| !current.settings.ports.contains(it)) {
        list.add(Aspect::AddPort(port.clone()), format!("publish {port}"), |it| {
            it.settings.ports.push(port.clone());
        });
    }
    list.all
}

struct Changes<'a> {
    config: Config,
    wanted: &'a Config,
    all: Vec<Change>,
}

impl Changes<'_> {
    /// An `edit` that leaves the config as it is adds nothing.
    fn add(&mut self, aspect: Aspect, description: String, edit: impl FnOnce(&mut Config)) {
        let before = self.config.clone();
        edit(&mut self.config);
        if self.config != before {
            self.config.revision += 1;
            self.all.push(Change { aspect, description, after: self.config.clone() });
        }
    }

    fn settings(&mut self) {
        let (old, new) = (self.config.settings.clone(), &self.wanted.settings);
        let mut add = |aspect, description: String, edit: &dyn Fn(&mut Settings)| {
            self.add(aspect, description, |it| edit(&mut it.settings));
        };
        let switch =
            |is_on, what: &str| format!("switch {} {what}", if is_on { "on" } else { "off" });
        let hosts = |what: &str, old: &[String], new: &[String]| {
            format!("change the {what} from {} to {}", listed(old), listed(new))
        };
        let image = format!(
            "make later registries and caches of {}",
            listed(new.registry_image.as_slice())
        );
        add(Aspect::Defaults, image, &|it| it.registry_image.clone_from(&new.registry_image));
        let count = |settings: &Settings| settings.ca_certificates.len();
        let trust =
            format!("trust {} added CA certificate(s), in place of {}", count(new), count(&old));
        add(Aspect::Authorities, trust, &|it| it.ca_certificates.clone_from(&new.ca_certificates));
        let logins = hosts("registry logins", &old.registry_logins, &new.registry_logins);
        add(Aspect::Logins, logins, &|it| it.registry_logins.clone_from(&new.registry_logins));
        let registry = match (old.registry_port, new.registry_port) {
            (_, None) => "delete the registry".into(),
            (None, Some(port)) => format!("run a registry at localhost:{port}"),
            (Some(_), Some(port)) => format!("replace the registry by one at localhost:{port}"),
        };
        add(Aspect::Registry, registry, &|it| it.registry_port = new.registry_port);
        let caches = hosts("registry caches", &old.registry_caches, &new.registry_caches);
        add(Aspect::Caches, caches, &|it| it.registry_caches.clone_from(&new.registry_caches));
        let images = switch(new.engine_images, "engine images");
        add(Aspect::EngineImages, images, &|it| it.engine_images = new.engine_images);
        let cloud = match (old.cloud_provider, new.cloud_provider) {
            (true, true) => {
                format!("set the Ingress's host ports to {}", listed(&new.ingress_ports))
            }
            (_, is_on) => switch(is_on, "the cloud provider"),
        };
        add(Aspect::CloudProvider, cloud, &|it| {
            (it.cloud_provider, it.ingress_ports) = (new.cloud_provider, new.ingress_ports.clone());
        });
        add(Aspect::Metrics, switch(new.metrics, "metrics"), &|it| it.metrics = new.metrics);
    }

    fn node(&mut self, new: &NodeConfig) {
        let Some(old) = self.config.node(&new.name).cloned() else { return };
        let name = &new.name;
        let mut add =
            |aspect: fn(String) -> Aspect, description, edit: &dyn Fn(&mut NodeConfig)| {
                self.add(aspect(name.clone()), description, |config| {
                    config.nodes.iter_mut().filter(|it| it.name == *name).for_each(edit);
                });
            };
        let labels =
            listed(&Vec::from_iter(new.labels.iter().map(|(key, it)| format!("{key}={it}"))));
        add(Aspect::Labels, format!("set the labels of {name} to {labels}"), &|it| {
            it.labels.clone_from(&new.labels);
        });
        let reasons = container_differences(&old, new).join(", ");
        if !reasons.is_empty() {
            add(Aspect::Container, format!("replace the container of {name}: {reasons}"), &|it| {
                (it.mounts, it.ports) = (new.mounts.clone(), new.ports.clone());
                it.resources = new.resources.clone();
            });
        }
        if new.release() != old.release() {
            add(Aspect::Upgrade, format!("upgrade {name} to {}", new.release()), &|it| {
                it.upgraded_to = Some(new.release().into());
            });
        }
    }
}

fn listed(items: &[impl ToString]) -> String {
    let list = Vec::from_iter(items.iter().map(ToString::to_string)).join(", ");
    if list.is_empty() { "none".into() } else { list }
}

/// Those of `items` that `others` lacks.
pub(crate) fn lacking<'a, T: PartialEq>(
    items: &'a [T],
    others: &'a [T],
) -> impl Iterator<Item = &'a T> {
    items.iter().filter(|it| !others.contains(it))
}

/// An order that differs is no reason for a new container.
fn container_differences(old: &NodeConfig, new: &NodeConfig) -> Vec<String> {
    let unmounted = lacking(&old.mounts, &new.mounts).map(|it| format!("unmount {}", it.target));
    let mounted =
        lacking(&new.mounts, &old.mounts).map(|it| format!("mount {} at {}", it.source, it.target));
    let closed =
        lacking(&old.ports, &new.ports).map(|it| format!("close port {}", it.container_port));
    let opened =
        lacking(&new.ports, &old.ports).map(|it| format!("map port {}", it.container_port));
    let (before, Resources { cpu_millis, memory_bytes, devices }) =
        (&old.resources, &new.resources);
    let limit = |what: &str, amount: Option<String>| match amount {
        Some(amount) => format!("limit {what} to {amount}"),
        None => format!("lift the limit on {what}"),
    };
    let cpus = (before.cpu_millis != *cpu_millis)
        .then(|| limit("CPU", cpu_millis.map(|it| format!("{it}m"))));
    let memory = (before.memory_bytes != *memory_bytes)
        .then(|| limit("memory", memory_bytes.map(|it| format!("{}Mi", it >> 20))));
    let taken = lacking(&before.devices, devices).map(|it| format!("take away {it}"));
    let given = lacking(devices, &before.devices).map(|it| format!("give it {it}"));
    unmounted
        .chain(mounted)
        .chain(closed)
        .chain(opened)
        .chain(cpus)
        .chain(memory)
        .chain(taken)
        .chain(given)
        .collect()
}
