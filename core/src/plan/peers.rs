//! What each node must know of the others, for the members that a cluster has now.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::of_family;
use super::pod_network::{cni_config, early_api_line, host_lines, route_lines};
use crate::model::paths::{CNI_CONFIG, ETC_HOSTS, HOSTS, RECORD, ROUTES, SUBNETS};
use crate::model::stored::Record;
use crate::model::{Config, NodeFile, NodeStatus};

/// A control plane, a worker or the load balancer.
pub(crate) struct Peer {
    pub name: String,
    /// Empty unless they are fixed.
    pub fixed_addresses: Vec<IpAddr>,
    /// Those that it has now.
    pub addresses: Vec<IpAddr>,
    pub pod_subnets: Vec<IpNet>,
}

pub(crate) struct Peers<'a> {
    pub config: &'a Config,
    pub peers: Vec<Peer>,
    /// Pods go straight to one of these until kube-proxy has its rules.
    pub api_servers: Vec<SocketAddr>,
    /// The [`SUBNETS`] of any node, for one that has none yet.
    pub subnets: Option<&'a str>,
}

/// What makes one node's view of the others true.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NetworkUpdate {
    pub stale_routes: Vec<IpNet>,
    /// The whole of the node's `/etc/hosts`.
    pub etc_hosts: String,
    pub files: Vec<NodeFile>,
}

#[derive(Default)]
pub(crate) struct Faults {
    /// Those that drop traffic now.
    pub outages: Vec<String>,
    pub stale: Vec<String>,
}

impl Peers<'_> {
    pub(crate) fn hosts(&self) -> String {
        let family = self.config.networking.family;
        host_lines(
            self.peers.iter().map(|it| (it.name.clone(), of_family(family, &it.fixed_addresses))),
        )
    }

    /// An update of the names alone, which needs nothing of the API.
    pub(crate) fn names_for(&self, node: &NodeStatus) -> NetworkUpdate {
        let hosts = self.hosts();
        let ours = [lines(node.text(HOSTS)), lines(&hosts)];
        let others =
            node.text(ETC_HOSTS).lines().filter(|it| !ours.iter().any(|own| own.contains(it)));
        NetworkUpdate {
            stale_routes: Vec::new(),
            etc_hosts: others.map(|line| format!("{line}\n")).collect::<String>() + &hosts,
            files: Vec::from_iter((!hosts.is_empty()).then(|| NodeFile::plain(HOSTS, &*hosts))),
        }
    }

    /// What is wrong in a node, and the update that cures it, unless nothing is.
    pub(crate) fn check(&self, name: &str, node: &NodeStatus) -> Option<(Faults, NetworkUpdate)> {
        let (mut update, mut faults) = (self.names_for(node), Faults::default());
        let hosts = self.hosts();
        if lines(node.text(HOSTS)) != lines(&hosts)
            || !lines(&hosts).is_subset(&lines(node.text(ETC_HOSTS)))
        {
            faults.stale.push("its /etc/hosts is out of date".to_owned());
        }
        let own = self.peers.iter().find(|peer| peer.name == name)?;
        if self.config.networking.default_cni && !own.pod_subnets.is_empty() {
            self.check_routes(own, node, &mut update, &mut faults);
            self.check_pod_network(own, node, &mut update, &mut faults);
        }
        // The record is last, since it makes a new node a member.
        let (wanted, stored) = (Record::of(self.config), Record::parse(node.text(RECORD)));
        let names = |record: &Record| BTreeSet::from_iter(record.node_names().map(String::from));
        if !stored.as_ref().is_ok_and(|stored| names(stored) == names(&wanted)) {
            faults.stale.push("its list of the cluster's nodes is out of date".into());
        } else if !stored.is_ok_and(|stored| stored.revision == wanted.revision) {
            faults.stale.push("its record of the cluster's settings is out of date".into());
        }
        update.files.push(wanted.to_file());
        (!faults.outages.is_empty() || !faults.stale.is_empty()).then_some((faults, update))
    }

    fn check_routes(
        &self,
        own: &Peer,
        node: &NodeStatus,
        update: &mut NetworkUpdate,
        faults: &mut Faults,
    ) {
        let mut routes = String::new();
        for peer in self.peers.iter().filter(|peer| peer.name != own.name) {
            let to_peer = route_lines(&peer.pod_subnets, &peer.addresses);
            if !destinations(&to_peer).all(|subnet| node.has_route(subnet)) {
                faults.outages.push(format!("it has no route to the pods of {}", peer.name));
            }
            routes += &to_peer;
        }
        if lines(node.text(ROUTES)) != lines(&routes) {
            faults.stale.push("its routes are out of date".into());
        }
        let is_stale =
            |old: &IpNet| node.has_route(*old) && destinations(&routes).all(|it| it != *old);
        update.stale_routes = destinations(node.text(ROUTES)).filter(is_stale).collect();
        update.files.push(NodeFile::plain(ROUTES, routes));
    }

    fn check_pod_network(
        &self,
        own: &Peer,
        node: &NodeStatus,
        update: &mut NetworkUpdate,
        faults: &mut Faults,
    ) {
        if !node.forwards_packets() {
            faults.outages.push("it does not forward packets".into());
        }
        if let Some(subnets) = node.get(SUBNETS).or(self.subnets).map(|it| self.with_api_line(it)) {
            if lines(node.text(SUBNETS)) != lines(&subnets) {
                faults.stale.push("its pods would not find the API early in a boot".into());
            }
            update.files.push(NodeFile::plain(SUBNETS, subnets));
        }
        // kindnetd writes this file too, in a form of its own. And a CNI of the user's moves it
        // aside, so only a node that has never had routes is given one where there is none.
        let has = |config: &str| own.pod_subnets.iter().all(|it| config.contains(&it.to_string()));
        if !node.get(CNI_CONFIG).map_or(node.has(ROUTES), has) {
            faults.outages.push("its CNI config lacks its pod subnet".into());
            let config = cni_config(&own.pod_subnets, node.mtu());
            update.files.splice(0..0, config.map(|it| NodeFile::plain(CNI_CONFIG, it)));
        }
    }

    fn with_api_line(&self, subnets: &str) -> String {
        let kept = subnets.lines().filter(|line| !line.starts_with("api "));
        let service = subnets.lines().find_map(|line| line.strip_prefix("service ")?.parse().ok());
        let lines =
            self.api_servers.iter().filter_map(|api| early_api_line(self.config, service?, *api));
        let lines: Vec<_> = lines.collect();
        let api = lines.iter().find(|line| subnets.contains(*line)).or(lines.first()).cloned();
        kept.map(|line| format!("{line}\n")).chain(api).collect()
    }
}

/// The addresses that the text of [`HOSTS`] has for a name.
pub(crate) fn addresses_in(hosts: &str, name: &str) -> Vec<IpAddr> {
    let own = hosts.lines().filter_map(|line| line.split_once(' ')).filter(|(_, it)| *it == name);
    own.filter_map(|(address, _)| address.parse().ok()).collect()
}

fn lines(text: &str) -> BTreeSet<&str> {
    text.lines().filter(|line| !line.is_empty()).collect()
}

fn destinations(routes: &str) -> impl Iterator<Item = IpNet> {
    routes.lines().filter_map(|line| line.split(' ').nth(2)?.parse().ok())
}
