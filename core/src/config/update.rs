//! What `update cluster` asks for, and the config that follows from it for a cluster.

use std::path::Path;

use super::field::Field;
use super::findings::Findings;
use super::subnets::{PODS, SERVICES};
use super::without::Without;
use super::{Overrides, added_node, from_record, load, resources};
use crate::model::paths::components;
use crate::model::stored::Record;
use crate::model::{Config, NodeConfig, Resources, Role, Settings};
use crate::plan::changes::check_changeable;
use crate::plan::{mounts, registry};
use crate::{Error, ErrorKind, Reporter, Result};

/// A file says all that a cluster is to be. Without one, flags add to what it is.
pub struct Update {
    given: Config,
    has_file: bool,
    overrides: Overrides,
    without: Vec<Without>,
    /// Those that are upgraded. None stands for all.
    nodes: Vec<String>,
    reporter: Reporter,
}

impl Update {
    /// Reads a file as [`load`] does. Each of `without` is a flag's name, which `=VALUE` may follow.
    pub fn load(
        path: Option<&Path>,
        overrides: &Overrides,
        without: &[String],
        nodes: Vec<String>,
        reporter: &Reporter,
    ) -> Result<Self> {
        let overrides = Overrides { has_no_default_image: true, ..overrides.clone() };
        let given = load(path, &overrides, reporter)?;
        if !nodes.is_empty() && given.nodes.iter().all(|node| node.image.is_empty()) {
            return Err(Error::of(
                ErrorKind::InvalidInput,
                "--nodes chooses the nodes of an upgrade",
            )
            .with_hint("give --kubernetes-version or --image, or leave it out"));
        }
        let without = without.iter().map(|it| it.parse()).collect::<Result<_>>()?;
        let has_file = path.is_some_and(|path| !path.as_os_str().is_empty());
        Ok(Self { given, has_file, overrides, without, nodes, reporter: reporter.clone() })
    }

    /// The file and the flags by themselves, which have the cluster's name and the manifests.
    pub fn given(&self) -> &Config {
        &self.given
    }

    /// `container` tells which container a name of the user's means.
    pub(crate) fn wanted(
        &self,
        current: &Config,
        container: impl Fn(&str) -> Result<String>,
    ) -> Result<Config> {
        let chosen = self.nodes.iter().map(|it| container(it)).collect::<Result<Vec<_>>>()?;
        let mut wanted =
            if self.has_file { self.as_the_file_says(current) } else { self.as_flags_say(current) };
        for node in
            wanted.nodes.iter_mut().filter(|it| !chosen.is_empty() && !chosen.contains(&it.name))
        {
            node.upgraded_to = current.node(&node.name).and_then(|it| it.upgraded_to.clone());
        }
        keep_unmentioned(&mut wanted.settings, &self.given.settings, &current.settings);
        for without in &self.without {
            without.apply(&mut wanted, &self.reporter);
        }
        match self.has_file {
            true => give_images(&mut wanted),
            false => self.count_nodes(&mut wanted)?,
        }
        check_changeable(current, &wanted)?;
        check(&wanted).map(|()| wanted)
    }

    fn as_the_file_says(&self, current: &Config) -> Config {
        let mut wanted = Config {
            nodes: paired(&self.given.nodes, &current.nodes),
            revision: current.revision,
            connections: current.connections.clone(),
            ..self.given.clone()
        };
        // `--free-subnets` may have chosen them.
        let (silent, networking) = (Reporter::default(), &mut wanted.networking);
        let findings = Findings::new("", &silent);
        let defaults =
            [PODS, SERVICES].map(|it| it.read(&Field::absent(&findings), networking.family));
        if networking.family == current.networking.family
            && networking.subnets().eq(defaults.iter().flatten())
        {
            networking.pod_subnets.clone_from(&current.networking.pod_subnets);
            networking.service_subnets.clone_from(&current.networking.service_subnets);
        }
        wanted
    }

    fn as_flags_say(&self, current: &Config) -> Config {
        let (mut wanted, given) = (current.clone(), &self.given.settings);
        let settings = &mut wanted.settings;
        settings.cloud_provider |= given.cloud_provider;
        settings.engine_images |= given.engine_images;
        settings.metrics |= given.metrics;
        if !given.ingress_ports.is_empty() {
            settings.ingress_ports.clone_from(&given.ingress_ports);
        }
        if self.overrides.registry.as_ref().is_some_and(|it| !it.is_empty()) {
            settings.registry_port = given.registry_port;
        }
        let is_same_host = |a: &String, b: &String| registry::host(a) == registry::host(b);
        merge(&mut settings.registry_caches, &given.registry_caches, is_same_host);
        merge(&mut settings.registry_logins, &given.registry_logins, PartialEq::eq);
        merge(&mut settings.ca_certificates, &given.ca_certificates, PartialEq::eq);
        merge(&mut settings.ports, &given.ports, |a, b| a.overlaps(b));

        let shared = [(&mut settings.mounts, &mut settings.resources)];
        let own = wanted.nodes.iter_mut().map(|node| (&mut node.mounts, &mut node.resources));
        for (mounts, resources) in shared.into_iter().chain(own) {
            merge(mounts, &given.mounts, |a, b| components(&a.target) == components(&b.target));
            merge_resources(resources, &given.resources);
        }
        let image = self.given.nodes.first().map_or("", |node| &node.image);
        wanted.nodes.iter_mut().for_each(|node| upgrade(node, image));
        wanted
    }

    /// The last of a role goes first.
    fn count_nodes(&self, wanted: &mut Config) -> Result<()> {
        let Overrides { control_planes, workers, .. } = &self.overrides;
        for (role, flag) in [(Role::ControlPlane, control_planes), (Role::Worker, workers)] {
            if flag.as_ref().is_none_or(String::is_empty) {
                continue;
            }
            let count = |config: &Config| config.nodes.iter().filter(|it| it.role == role).count();
            while count(wanted) < count(&self.given) {
                let is_taken = |name: &str| wanted.node(name).is_some();
                let node = added_node(wanted, role, &Overrides::default(), is_taken)?;
                wanted.nodes.push(node);
            }
            let mut room = 0..count(&self.given);
            wanted.nodes.retain(|node| node.role != role || room.next().is_some());
        }
        Ok(())
    }
}

/// Adds `items` to a list, each in place of those that it `replaces`.
fn merge<T: Clone + PartialEq>(list: &mut Vec<T>, items: &[T], replaces: impl Fn(&T, &T) -> bool) {
    list.retain(|old| items.contains(old) || !items.iter().any(|new| replaces(new, old)));
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

fn merge_resources(resources: &mut Resources, given: &Resources) {
    resources.cpu_millis = given.cpu_millis.or(resources.cpu_millis);
    resources.memory_bytes = given.memory_bytes.or(resources.memory_bytes);
    merge(&mut resources.devices, &given.devices, PartialEq::eq);
}

fn upgrade(node: &mut NodeConfig, image: &str) {
    if !image.is_empty() && image != node.release() {
        node.upgraded_to = Some(image.into());
    }
}

/// What cannot be switched off may have come from a flag of `create cluster`, so silence keeps it.
fn keep_unmentioned(wanted: &mut Settings, given: &Settings, current: &Settings) {
    wanted.prefer_v1beta4 = given.prefer_v1beta4 || current.prefer_v1beta4;
    wanted.user_namespaces = given.user_namespaces || current.user_namespaces;
    wanted.has_no_layer_store = given.has_no_layer_store || current.has_no_layer_store;
    wanted.load_balancer_image =
        given.load_balancer_image.clone().or(current.load_balancer_image.clone());
    wanted.registry_image = given.registry_image.clone().or(current.registry_image.clone());
    wanted.subnet = given.subnet.or(current.subnet);
    wanted.from_snapshot.clone_from(&given.from_snapshot);
    wanted.keeps_load_balancer = current.keeps_load_balancer;
    wanted.registry_may_move = given.registry_may_move && current.registry_port.is_none();
    if given.registry_may_move {
        wanted.registry_port = current.registry_port.or(given.registry_port);
    }
}

/// A file's nodes, as the cluster's nodes of those names, or else as others of their role, or else as new ones.
fn paired(listed: &[NodeConfig], current: &[NodeConfig]) -> Vec<NodeConfig> {
    let mut unpaired =
        Vec::from_iter(listed.iter().filter(|it| current.iter().all(|own| own.name != it.name)));
    let mut nodes = Vec::new();
    for own in current {
        let entry = listed
            .iter()
            .find(|it| it.name == own.name)
            .or_else(|| Some(unpaired.remove(unpaired.iter().position(|it| it.role == own.role)?)));
        let Some(entry) = entry else { continue };
        let NodeConfig { name, image, upgraded_to, .. } = own.clone();
        upgrade(
            nodes.push_mut(NodeConfig { name, image, upgraded_to, ..entry.clone() }),
            &entry.image,
        );
    }
    nodes.extend(unpaired.into_iter().cloned());
    nodes
}

/// A new node that names no image gets that of the first.
fn give_images(config: &mut Config) {
    let image =
        config.control_planes().next().map(|it| it.release().to_owned()).unwrap_or_default();
    config
        .nodes
        .iter_mut()
        .filter(|it| it.image.is_empty())
        .for_each(|it| it.image.clone_from(&image));
}

/// What was valid by itself may not be so beside what the cluster has.
fn check(config: &Config) -> Result<()> {
    let silent = Reporter::default();
    let findings = Findings::new("", &silent);
    config.nodes.iter().for_each(|node| resources::check(&Field::absent(&findings), node));
    findings.verdict()?;
    from_record(Record::of(config))?;
    mounts::check(config)
}
