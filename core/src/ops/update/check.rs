//! All that can be known to go wrong with an update before anything is touched.

use std::collections::BTreeMap;

use super::UpdateOptions;
use crate::cluster::observe::Observed;
use crate::doctor::{self, Machine, Stage, delegation_remedy};
use crate::kubernetes::local_data::Workloads;
use crate::model::{Config, KubernetesVersion, NodeConfig, Role, labels, version_in_tag};
use crate::node::BringUp;
use crate::ops::create::check_own_ports;
use crate::ops::provision::host_paths;
use crate::ops::provision::logins::Logins;
use crate::ops::provision::prerequisites::check_engine;
use crate::ops::repair::replace;
use crate::ops::repair::upgrade::Release;
use crate::plan::changes::{Aspect, changes, lacking};
use crate::plan::{kubeadm, registry};
use crate::{Error, ErrorKind, Result, Step};

pub(super) async fn all(
    observed: &Observed,
    wanted: &Config,
    options: &UpdateOptions,
) -> Result<()> {
    let current = observed.current()?;
    check_machine(observed, &additions(&current, wanted), !options.skip_checks).await?;
    for change in changes(&current, wanted) {
        match &change.aspect {
            Aspect::Container(name) => {
                for node in wanted.nodes.iter().filter(|it| it.name == *name) {
                    observed.cluster.engine().admit(&wanted.with_only(vec![node.clone()])).await?;
                    replace::check(observed, node, options.force).await?;
                }
            }
            Aspect::RemoveNode(name) if !options.force => {
                let workloads = Workloads::list(&observed.api()?.client).await?;
                observed.local_data_among(&workloads, name).check_none(name)?;
            }
            Aspect::Registry if !options.force && current.registry_port().is_some() => {
                check_registry_is_empty(observed, &registry::name(&current)).await?;
            }
            Aspect::AddLoadBalancer => options.kubeconfigs.check_writable()?,
            _ => {}
        }
    }
    // A tag is only a promise, so the images are looked into later.
    let has_other_tag = |name: &str, version: &KubernetesVersion| {
        observed.status_of(name).and_then(|it| it.version()).is_ok_and(|own| own != *version)
    };
    check_versions(observed, wanted, |node| {
        version_in_tag(node.release()).filter(|it| has_other_tag(&node.name, it))
    })
}

/// A config of what is new, since the ports and the memory that the cluster has already are taken.
fn additions(current: &Config, wanted: &Config) -> Config {
    let (mut config, old) = (wanted.with_only(Vec::new()), &current.settings);
    for node in &wanted.nodes {
        match current.node(&node.name) {
            None => config.nodes.push(node.clone()),
            Some(own) if own.resources != node.resources || own.ports != node.ports => {
                let is_new = |port: &&_| own.ports.iter().all(|it| !it.has_host_port_of(port));
                let ports = node.ports.iter().filter(is_new).cloned().collect();
                config.nodes.push(NodeConfig { ports, ..node.clone() });
            }
            Some(_) => {}
        }
    }
    let new = &mut config.settings;
    new.metrics &= !old.metrics;
    new.registry_port.take_if(|it| Some(*it) == old.registry_port);
    new.ports.retain(|port| old.ports.iter().all(|it| !it.overlaps(port)));
    new.ingress_ports.retain(|port| !old.ingress_ports.contains(port));
    new.mounts = lacking(&new.mounts, &old.mounts).cloned().collect();
    if new.registry_logins == old.registry_logins {
        new.registry_logins.clear();
    }
    config
}

async fn check_machine(observed: &Observed, additions: &Config, checks: bool) -> Result<()> {
    let (engine, node) =
        (observed.cluster.engine(), observed.cluster.running_control_plane()?.name());
    // What holds for any cluster was said when this one was made.
    let asks_for_more = !additions.nodes.is_empty()
        || additions.settings.metrics
        || !additions.settings.ingress_ports.is_empty();
    let (info, machine) = check_engine(engine, additions, checks && asks_for_more).await?;
    if checks && asks_for_more {
        let seen = machine.clone().with(Machine::around(engine, node).await.unwrap_or_default());
        doctor::preflight(Stage::InFirstNode, &info, &seen, additions, engine.reporter())?;
    }
    check_own_ports(additions, info.location)?;
    host_paths::check(&additions.settings.mounts, info.location)?;
    Logins::of(engine, additions).await?;

    let mut limited = additions.nodes.iter().flat_map(|it| it.resources.controllers()).peekable();
    if limited.peek().is_some() {
        let missing = BringUp::new(engine, node).describe().await?.missing_controllers;
        if let Some(name) = limited.find(|it| missing.iter().any(|missing| missing == it)) {
            return Err(Error::of(
                ErrorKind::Unsupported,
                format!("the engine cannot limit the nodes' {name}"),
            )
            .with_hint(format!("leave the limits out, or, {}", delegation_remedy(&machine))));
        }
    }
    Ok(())
}

async fn check_registry_is_empty(observed: &Observed, name: &str) -> Result<()> {
    let repositories = format!("{}/docker/registry/v2/repositories", registry::STORAGE);
    let listed = observed.cluster.engine().command(name, ["ls", &repositories]).finish().await?;
    match String::from_utf8_lossy(&listed.output).lines().next() {
        None => Ok(()),
        Some(first) => Err(Error::of(
            ErrorKind::WouldLoseData,
            format!("with {name} would go the images that were pushed to it, such as {first}"),
        )
        .with_hint("keep the registry at its port, or give --force")),
    }
}

/// Looks into the images of an upgrade, and checks their versions. An image that is only another name
/// for a node's own is taken out of `wanted`.
pub(super) async fn releases(observed: &Observed, wanted: &mut Config) -> Result<()> {
    let (cluster, mut versions) = (&observed.cluster, BTreeMap::new());
    for node in &mut wanted.nodes {
        let Some(own) =
            observed.recorded_node(&node.name).filter(|it| it.release() != node.release())
        else {
            continue;
        };
        let (engine, image) = (cluster.engine(), node.release().to_owned());
        if !versions.contains_key(&image) {
            let open = Release::open(cluster, &image);
            versions.insert(
                image.clone(),
                cluster.reporter().step(Step::EnsureImage(image.clone()), open).await?.version,
            );
        }
        let own_id = match &own.upgraded_to {
            Some(image) => engine.image(image).await?.map(|it| it.id),
            None => observed
                .node(&node.name)
                .and_then(|it| it.container.label(labels::IMAGE_ID))
                .map(Into::into),
        };
        if own_id == Some(engine.ensure_image(&image).await?.1.id) {
            node.upgraded_to.clone_from(&own.upgraded_to);
        }
    }
    check_versions(observed, wanted, |node| versions.get(node.release()).cloned())
}

/// Goes through the upgrades in their order. `target` is a node's new version, if that is known.
fn check_versions(
    observed: &Observed,
    wanted: &Config,
    target: impl Fn(&NodeConfig) -> Option<KubernetesVersion>,
) -> Result<()> {
    let mut nodes = Vec::new();
    for node in wanted.nodes.iter().filter(|it| observed.node(&it.name).is_some()) {
        nodes.push((&*node.name, node.role, observed.status_of(&node.name)?.version()?));
    }
    nodes.sort_by_key(|(_, role, _)| *role == Role::Worker);
    for index in 0..nodes.len() {
        let (name, former) = (nodes[index].0, observed.recorded_node(nodes[index].0));
        let upgraded =
            wanted.node(name).filter(|it| former.is_some_and(|own| own.release() != it.release()));
        let Some(node) = upgraded else { continue };
        let Some(version) = target(node) else {
            // Whatever follows depends on it.
            return Ok(());
        };
        kubeadm::check_upgrade(&nodes, name, &version)?;
        nodes[index].2 = version;
    }
    Ok(())
}
