//! Cutting a node off from some of its peers.
//!
//! It is told that they have a hardware address which nobody has. Whatever it sends to or through them
//! is then lost without a word, as on a broken link, under any CNI and with no module of netfilter.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::model::NodeStatus;

/// Locally administered, and of no engine's prefix.
const NOBODY: &str = "02:00:00:00:de:ad";

/// The addresses that a node cannot reach.
pub(crate) fn unreachable(node: &NodeStatus) -> BTreeSet<IpAddr> {
    node.neighbours_at(NOBODY)
}

/// The lines for `ip -batch` that turn the addresses that are `cut` into those that are `wanted`.
pub(crate) fn batch(cut: &BTreeSet<IpAddr>, wanted: &BTreeSet<IpAddr>) -> String {
    let healed = cut.difference(wanted).map(|it| format!("neighbour delete {it} dev eth0\n"));
    let added = (wanted.difference(cut))
        .map(|it| format!("neighbour replace {it} lladdr {NOBODY} dev eth0 nud permanent\n"));
    healed.chain(added).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_entries_are_touched() {
        let listing = format!(
            "10.89.0.2 dev eth0 lladdr {NOBODY} PERMANENT\n\
             10.89.0.3 dev eth0 lladdr {NOBODY} PERMANENT\n\
             10.244.1.0 dev flannel.1 lladdr 02:11:22:33:44:55 PERMANENT"
        );
        let cut = unreachable(&NodeStatus(vec![("neighbours".into(), listing)]));
        let wanted = ["10.89.0.3", "fc00::4"].map(|it| it.parse().unwrap()).into();
        assert_eq!(
            batch(&cut, &wanted),
            format!(
                "neighbour delete 10.89.0.2 dev eth0\n\
                 neighbour replace fc00::4 lladdr {NOBODY} dev eth0 nud permanent\n"
            )
        );
    }
}
