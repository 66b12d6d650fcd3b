//! A saved cluster in other containers: under another name, at other addresses, or both.
//!
//! Its Nodes keep their names, since pods and volumes are bound to those. Its keys stay too, so
//! the original would take a request that went astray for one of its own.

mod fence;
mod files;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use serde_json::json;

pub(crate) use self::files::is_affected;
use super::pod_network::host_lines;
use super::{Forecast, load_balancer, of_family, registry};
use crate::Result;
use crate::model::paths::HOSTS;
use crate::model::{Config, HostPort, NodeFile};

/// Where a node or the load balancer was, and where it is.
pub(crate) struct Move {
    pub container: String,
    pub from: Vec<IpAddr>,
    pub to: Vec<IpAddr>,
}

pub(crate) struct Relocation<'a> {
    pub saved: &'a Config,
    pub config: &'a Config,
    /// No old address is among the new ones.
    pub moves: Vec<Move>,
}

/// The name that a container of one cluster has in another.
pub(crate) fn counterpart(container: &str, own: &Config, other: &Config) -> String {
    let suffix = container.strip_prefix(own.name());
    suffix.map_or(container.into(), |suffix| format!("{}{suffix}", other.name()))
}

/// The config of a cluster that can run beside the `saved` one.
pub(crate) fn clone_of(saved: &Config, name: &str, registry_port: Option<u16>) -> Result<Config> {
    let named = Config { name: name.into(), ..saved.clone() };
    let mut config = named.clone();
    let unfix = |port: &mut HostPort| {
        if let HostPort::Fixed(_) = port {
            *port = HostPort::Free;
        }
    };
    unfix(&mut config.networking.api_port);
    for (node, original) in config.nodes.iter_mut().zip(&saved.nodes) {
        node.name = counterpart(&original.name, saved, &named);
        node.ports.iter_mut().for_each(|mapping| unfix(&mut mapping.host_port));
        let registration = json!({ "name": Forecast::of(saved, original).name });
        for kind in ["InitConfiguration", "JoinConfiguration"] {
            let patch = json!({ "kind": kind, "nodeRegistration": registration }).to_string();
            node.kubeadm_patches.merge.retain(|it| *it != patch);
            node.kubeadm_patches.merge.push(patch);
        }
    }
    // Workloads go on naming their images after the registry's former port.
    if let Some((former, container)) = registry::own_mirror(saved) {
        let own = registry::name(&named);
        let patches = &mut config.containerd_patches.merge;
        patches.iter_mut().for_each(|patch| *patch = replace_host(patch, &container, &own));
        patches.push(registry::mirror_patch([(former, own)])?);
    }
    config.settings.registry_port = registry_port;
    config.settings.ingress_ports.clear();
    config.connections.clear();
    Ok(config)
}

impl Relocation<'_> {
    /// `text`, with what led to one of the saved containers leading to its counterpart.
    pub(crate) fn rewrite(&self, text: &str) -> String {
        let containers = self.moves.iter().map(|it| it.container.clone());
        let containers = containers.chain(registry::own_mirror(self.config).map(|(_, name)| name));
        let renamed = containers.fold(text.to_owned(), |text, new| {
            replace_host(&text, &counterpart(&new, self.config, self.saved), &new)
        });
        self.addresses().fold(renamed, |text, (old, new)| replace_address(&text, old, new))
    }

    /// Each old address that the cluster knew of, with the one that takes its place.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = (IpAddr, IpAddr)> {
        self.moves.iter().flat_map(|Move { from, to, .. }| {
            let new = |old: IpAddr| to.iter().find(|new| new.is_ipv4() == old.is_ipv4());
            self.in_use(from).into_iter().filter_map(move |old| Some((old, *new(old)?)))
        })
    }

    /// The names of the containers. kube-proxy and kindnetd start before their objects can be
    /// changed, so for the `first_boot` the endpoint has its old name too.
    pub(crate) fn hosts(&self, first_boot: bool) -> NodeFile {
        let (old, new) = (self.saved.endpoint_name(), self.config.endpoint_name());
        let names = self.moves.iter().map(|it| (it.container.clone(), self.in_use(&it.to)));
        let alias = self.move_of(&new).filter(|_| first_boot && old != new);
        NodeFile::plain(HOSTS, host_lines(names.chain(alias.map(|it| (old, self.in_use(&it.to))))))
    }

    pub(crate) fn load_balancer_files(&self) -> Vec<NodeFile> {
        let moves = self.config.control_planes().filter_map(|node| self.move_of(&node.name));
        let hosts = moves.filter_map(|it| self.in_use(&it.to).first().map(IpAddr::to_string));
        load_balancer::files_for(self.config, hosts)
    }

    fn move_of(&self, container: &str) -> Option<&Move> {
        self.moves.iter().find(|it| it.container == container)
    }

    fn in_use(&self, addresses: &[IpAddr]) -> Vec<IpAddr> {
        of_family(self.config.networking.family, addresses)
    }
}

/// Replaces `old` wherever what stands before and after it says that it `is_meant`.
fn replace_where(
    text: &str,
    old: &str,
    new: &str,
    is_meant: impl Fn(&str, &str) -> bool,
) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(old) {
        let end = start + old.len();
        if is_meant(&text[..start], &text[end..]) {
            result.extend([&text[done..start], new]);
            done = end;
        }
    }
    result + &text[done..]
}

/// A container's name is also that of a Node and of an etcd member, which stay. It stands for the
/// host in front of a port, and in a list such as `NO_PROXY`.
fn replace_host(text: &str, old: &str, new: &str) -> String {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    replace_where(text, old, new, |before, after| {
        let is_whole = !before.ends_with(is_in_name) && !after.starts_with(is_in_name);
        is_whole
            && (after.starts_with([':', ',']) || before.ends_with(',') && !after.starts_with('='))
    })
}

fn replace_address(text: &str, old: IpAddr, new: IpAddr) -> String {
    let separator = if old.is_ipv4() { '.' } else { ':' };
    let is_in_address = |c: char| c.is_ascii_alphanumeric() || c == separator;
    replace_where(text, &old.to_string(), &new.to_string(), |before, after| {
        !before.ends_with(is_in_address) && !after.starts_with(is_in_address)
    })
}
