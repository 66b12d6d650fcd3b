//! The failures that the user has asked for.
//!
//! They are noted on the user's machine, since a node that is down cannot tell why.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::host::Note;
use crate::layers::key_of;
use crate::model::NodeContainer;

/// Nodes are named by their keys, so that none inherits from a namesake.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Failures {
    stopped: BTreeSet<String>,
    /// Each is a node, and the one that it is cut off from. None stands for all.
    cuts: BTreeSet<(String, Option<String>)>,
}

impl Note for Failures {
    const EXTENSION: &str = "failures";
}

impl Failures {
    pub(crate) fn stop(&mut self, node: &NodeContainer) {
        self.stopped.insert(key_of(node));
    }

    pub(crate) fn start(&mut self, node: &NodeContainer) {
        self.stopped.remove(&key_of(node));
    }

    pub(crate) fn disconnect(&mut self, node: &NodeContainer, from: Option<&NodeContainer>) {
        self.cuts.insert((key_of(node), from.map(key_of)));
    }

    /// Another node that is cut off from all stays so.
    pub(crate) fn connect(&mut self, node: &NodeContainer) {
        let key = key_of(node);
        self.cuts.retain(|(one, other)| *one != key && other.as_ref() != Some(&key));
    }

    pub(crate) fn is_stopped(&self, node: &NodeContainer) -> bool {
        !node.is_running() && self.stopped.contains(&key_of(node))
    }

    fn is_isolated(&self, node: &NodeContainer) -> bool {
        self.cuts.contains(&(key_of(node), None))
    }

    fn is_cut(&self, node: &NodeContainer, from: &NodeContainer) -> bool {
        self.cuts.contains(&(key_of(node), Some(key_of(from))))
    }

    /// The nodes and the load balancer that a node is not to reach.
    pub(crate) fn cut_from<'a>(
        &'a self,
        cluster: &'a Cluster,
        node: &'a NodeContainer,
    ) -> impl Iterator<Item = &'a NodeContainer> {
        let cuts = |one, other| self.is_isolated(one) || self.is_cut(one, other);
        let others = cluster.nodes().iter().filter(|it| it.name() != node.name());
        others.filter(move |other| cuts(node, other) || cuts(other, node))
    }

    /// What was asked for a node, as `get nodes` has it.
    pub(crate) fn of_node(&self, cluster: &Cluster, node: &NodeContainer) -> Option<String> {
        let from = cluster.nodes().iter().filter(|other| self.is_cut(node, other));
        let from = Vec::from_iter(from.map(NodeContainer::name)).join(",");
        if self.is_stopped(node) {
            Some("stopped".into())
        } else if self.is_isolated(node) {
            Some("disconnected".into())
        } else {
            (!from.is_empty()).then(|| format!("disconnected:{from}"))
        }
    }

    /// Whether a node may be expected to fail. One that is cut from a few cannot tell at which end.
    pub(crate) fn affects(&self, cluster: &Cluster, node: &NodeContainer) -> bool {
        self.of_node(cluster, node).is_some()
            || cluster.nodes().iter().any(|other| self.is_cut(other, node))
    }

    /// The command that ends what was asked for a node.
    pub(crate) fn remedy(&self, cluster: &Cluster, node: &NodeContainer) -> String {
        let verb = if self.is_stopped(node) { "start" } else { "connect" };
        format!("run `rekind {verb} node {} --name {}`", node.name(), cluster.name())
    }
}
