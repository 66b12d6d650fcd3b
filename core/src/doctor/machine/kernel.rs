//! What the kernel has and allows, which this machine and a node can both see.

use std::collections::BTreeSet;

use super::files::Files;

pub(super) const RELEASE: &str = "/proc/sys/kernel/osrelease";
const MAX_KEYS: &str = "/proc/sys/kernel/keys/maxkeys";
const MEMORY: &str = "/proc/meminfo";
const LIMITS: &str = "/proc/self/limits";
const CGROUP: &str = "/proc/self/cgroup";
const IPV6_ADDRESSES: &str = "/proc/net/if_inet6";
// A user namespace has limits of its own, and the lower counts.
const INOTIFY_INSTANCES: [&str; 2] =
    ["/proc/sys/fs/inotify/max_user_instances", "/proc/sys/user/max_inotify_instances"];
const INOTIFY_WATCHES: [&str; 2] =
    ["/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches"];

/// The modules that some cluster needs, each with its build option.
const MODULES: [(&str, &str); 8] = [
    ("veth", "VETH"),
    ("nf_tables", "NF_TABLES"),
    ("ip_tables", "IP_NF_IPTABLES"),
    ("ip_vs", "IP_VS"),
    ("nf_conntrack", "NF_CONNTRACK"),
    ("xt_multiport", "NETFILTER_XT_MATCH_MULTIPORT"),
    ("xt_recent", "NETFILTER_XT_MATCH_RECENT"),
    ("xt_comment", "NETFILTER_XT_MATCH_COMMENT"),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::doctor) struct Kernel {
    pub release: String,
    pub inotify_instances: Option<u64>,
    pub inotify_watches: Option<u64>,
    pub max_keys: Option<u64>,
    pub max_processes: Option<u64>,
    pub available_kib: Option<u64>,
    pub has_openrc: bool,
    pub has_ipv6: bool,
    /// Those that it neither has nor could load.
    pub absent_modules: BTreeSet<&'static str>,
}

impl Kernel {
    pub(super) fn paths() -> impl Iterator<Item = &'static str> {
        let single = [RELEASE, MAX_KEYS, MEMORY, LIMITS, CGROUP, IPV6_ADDRESSES];
        single.into_iter().chain(INOTIFY_INSTANCES).chain(INOTIFY_WATCHES)
    }

    pub(super) fn read(files: &Files) -> Option<Self> {
        let least = |paths: [&str; 2]| paths.iter().filter_map(|it| files.number(it, "")).min();
        Some(Self {
            release: files.get(RELEASE)?.into(),
            inotify_instances: least(INOTIFY_INSTANCES),
            inotify_watches: least(INOTIFY_WATCHES),
            max_keys: files.number(MAX_KEYS, ""),
            max_processes: files.number(LIMITS, "Max processes"),
            available_kib: files.number(MEMORY, "MemAvailable:"),
            has_openrc: files.text(CGROUP).contains("name=openrc"),
            has_ipv6: files.get(IPV6_ADDRESSES).is_some(),
            absent_modules: absent_modules(files),
        })
    }

    /// The lower of two limits counts. Of other facts, `nearer` is believed.
    pub(super) fn with(self, nearer: Self) -> Self {
        let least = |a: Option<u64>, b| a.into_iter().chain(b).min();
        Self {
            release: nearer.release,
            inotify_instances: least(self.inotify_instances, nearer.inotify_instances),
            inotify_watches: least(self.inotify_watches, nearer.inotify_watches),
            max_keys: nearer.max_keys.or(self.max_keys),
            max_processes: least(self.max_processes, nearer.max_processes),
            available_kib: nearer.available_kib.or(self.available_kib),
            has_openrc: self.has_openrc || nearer.has_openrc,
            has_ipv6: self.has_ipv6 && nearer.has_ipv6,
            absent_modules: &self.absent_modules | &nearer.absent_modules,
        }
    }
}

/// With neither the lists of modules nor the build's config, none is known to be absent.
fn absent_modules(files: &Files) -> BTreeSet<&'static str> {
    let is_absent = |(name, option): &(&str, &str)| {
        let is_unbuilt = match (files.get("modules.builtin"), files.text("config")) {
            (Some(built_in), _) => {
                let file = format!("/{name}.ko");
                !built_in.contains(&file) && !files.text("modules.dep").contains(&file)
            }
            (None, config) => !config.is_empty() && !config.contains(&format!("CONFIG_{option}=")),
        };
        is_unbuilt && !files.text("/sys/module").lines().any(|loaded| loaded == *name)
    };
    MODULES.into_iter().filter(is_absent).map(|(name, _)| name).collect()
}
