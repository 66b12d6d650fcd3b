//! What only the engine's host can see: the user's session, and the machine's network.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::doctor) struct Host {
    pub is_root: bool,
    pub has_systemd: bool,
    pub is_lingering: bool,
    /// Those that are delegated to the user's systemd, if that runs.
    pub controllers: Option<String>,
    pub max_processes: Option<u64>,
    pub used_processes: Option<u64>,
    /// None if they come from elsewhere than `/etc/subuid`.
    pub subordinate_ids: Option<u64>,
    pub used_inotify_instances: u64,
    pub lowest_unprivileged_port: Option<u64>,
    /// Whether some process of the user's may bind lower ones.
    pub has_port_helper: bool,
    pub is_ipv6_disabled: bool,
    pub routes: Vec<Route>,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::doctor) struct Route {
    pub interface: String,
    pub destination: Ipv4Net,
    pub gateway: Ipv4Addr,
}
