//! Routes between clusters on one network.
//!
//! A node has a line `CLUSTER SUBNET GATEWAY` for each. Another cluster's pods are reached through their
//! own node, and its Services through any one, whose kube-proxy does the rest.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::boot::network_script;
use super::peers::{NetworkUpdate, Peer};
use super::pod_network::subnets_at;
use crate::Result;
use crate::model::paths::{CONNECTIONS, ETC_HOSTS, KUBEADM_CONF};
use crate::model::{Networking, NodeFile, NodeStatus};
use crate::util::yaml;

/// How many [`numbered_subnets`] there are.
pub(crate) const MOST_CLUSTERS: u8 = 31;

/// The same families, in subnets that no other number has, and no engine starts its networks in.
pub(crate) fn numbered_subnets(networking: &Networking, number: u8) -> Networking {
    let renumber = |subnets: &[IpNet], first: u8| {
        let byte = first + number;
        let moved = |subnet: &IpNet| {
            let address: IpAddr = match subnet {
                IpNet::V4(_) => Ipv4Addr::new(10, byte, 0, 0).into(),
                IpNet::V6(_) => Ipv6Addr::new(0xfd00, 0x10, byte.into(), 0, 0, 0, 0, 0).into(),
            };
            IpNet::new(address, subnet.prefix_len()).ok()
        };
        subnets.iter().filter_map(moved).collect()
    };
    Networking {
        pod_subnets: renumber(&networking.pod_subnets, 128),
        service_subnets: renumber(&networking.service_subnets, 96),
        ..networking.clone()
    }
}

/// Those of a cluster's pods, and those of its Services, as its patches have left them.
pub(crate) fn subnets_of(control_plane: &NodeStatus) -> Result<[Vec<IpNet>; 2]> {
    let documents = yaml::parse_all(control_plane.text(KUBEADM_CONF))?;
    let cluster = documents.into_iter().find(|it| it["kind"] == "ClusterConfiguration");
    let cluster = cluster.unwrap_or_default();
    Ok([subnets_at(&cluster, "podSubnet")?, subnets_at(&cluster, "serviceSubnet")?])
}

/// The lines that lead to a cluster. Its `services` are reached through the `gateway`'s addresses.
pub(crate) fn lines(
    cluster: &str,
    nodes: &[Peer],
    services: &[IpNet],
    gateway: &[IpAddr],
) -> String {
    let pods = nodes.iter().map(|node| (&node.pod_subnets[..], &node.addresses[..]));
    let mut lines = String::new();
    for (subnets, addresses) in pods.chain([(services, gateway)]) {
        for subnet in subnets {
            let via = addresses.iter().find(|it| it.is_ipv4() == subnet.addr().is_ipv4());
            lines.extend(via.map(|via| format!("{cluster} {subnet} {via}\n")));
        }
    }
    lines
}

/// The clusters that a node has lines for.
pub(crate) fn clusters_in(node: &NodeStatus) -> impl Iterator<Item = &str> {
    node.text(CONNECTIONS).lines().filter_map(|line| line.split(' ').next())
}

/// What gives a node `wanted` in place of its lines for that cluster, unless it has them and their routes.
pub(crate) fn update(node: &NodeStatus, cluster: &str, wanted: &str) -> Option<NetworkUpdate> {
    let (own, others): (Vec<_>, Vec<_>) = (node.text(CONNECTIONS).lines())
        .filter(|line| !line.is_empty())
        .partition(|line| line.split(' ').next() == Some(cluster));
    let subnet = |line: &str| line.split(' ').nth(1)?.parse::<IpNet>().ok();
    let routed = Vec::from_iter(wanted.lines().filter_map(subnet));
    if own.iter().copied().eq(wanted.lines()) && routed.iter().all(|it| node.has_route(*it)) {
        return None;
    }
    let text = String::from_iter(others.iter().map(|line| format!("{line}\n"))) + wanted;
    Some(NetworkUpdate {
        stale_routes: own
            .into_iter()
            .filter_map(subnet)
            .filter(|it| !routed.contains(it))
            .collect(),
        etc_hosts: node.text(ETC_HOSTS).into(),
        // The script of an earlier release would not read the file.
        files: vec![network_script(), NodeFile::plain(CONNECTIONS, text)],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(connections: &str, routes: &str) -> NodeStatus {
        NodeStatus(vec![(CONNECTIONS.into(), connections.into()), ("routes".into(), routes.into())])
    }

    #[test]
    fn one_clusters_lines_are_replaced_and_the_others_stay() {
        let (east, west) = ("east 10.129.0.0/24 10.89.0.2\n", "west 10.130.0.0/24 10.89.0.3\n");
        let both = node(&format!("{east}{west}\n"), "10.129.0.0/24 via 10.89.0.2");
        assert_eq!(update(&both, "east", east), None);
        assert_eq!(update(&both, "north", ""), None);
        assert!(update(&both, "west", west).is_some(), "its route is lost");

        let parted = update(&both, "east", "").unwrap();
        assert_eq!(parted.stale_routes, ["10.129.0.0/24".parse::<IpNet>().unwrap()]);
        assert_eq!(parted.files[1].contents, west.as_bytes());
    }
}
