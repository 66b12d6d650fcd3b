//! Keeps a node from the old addresses, for as long as anything in the cluster may still name them.

use std::net::IpAddr;

use super::Relocation;
use crate::plan::node::ETCD_PEER_PORT;

/// A command for a node, and its input.
pub(crate) type Batch = (Vec<&'static str>, String);

impl Relocation<'_> {
    /// The commands that put the fence `up`, or take it down.
    ///
    /// Routing rules hold whatever kube-proxy and a CNI put into the packet filter. etcd's members
    /// know each other only by the old addresses, and can change those only with a quorum, so
    /// their traffic is led to the new ones.
    pub(crate) fn fence(&self, node: &str, up: bool) -> Vec<Batch> {
        let (verb, flag) = if up { ("add", "-A") } else { ("delete", "-D") };
        let has_peers = self.config.control_planes().count() > 1
            && self.config.control_planes().any(|it| it.name == node);
        let mut batches = Vec::new();
        for (is_ipv4, family, restore) in
            [(true, "-4", "iptables-restore"), (false, "-6", "ip6tables-restore")]
        {
            let moves: Vec<(IpAddr, IpAddr)> =
                self.addresses().filter(|(old, _)| old.is_ipv4() == is_ipv4).collect();
            if moves.is_empty() {
                continue;
            }
            let (mut rules, mut translations) = (String::new(), String::new());
            for (old, new) in moves {
                rules += &format!("rule {verb} priority 2 to {old} prohibit\n");
                if has_peers {
                    rules += &format!(
                        "rule {verb} priority 1 to {old} ipproto 6 dport {ETCD_PEER_PORT} table main\n"
                    );
                    translations += &format!(
                        "{flag} OUTPUT -d {old} -p tcp --dport {ETCD_PEER_PORT} -j DNAT --to-destination {new}\n"
                    );
                }
            }
            batches.push((vec!["ip", family, "-batch", "-"], rules));
            if has_peers {
                let table = format!("*nat\n{translations}COMMIT\n");
                batches.push((vec![restore, "--noflush", "--wait"], table));
            }
        }
        batches
    }
}
