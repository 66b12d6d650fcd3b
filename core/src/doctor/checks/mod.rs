//! The table of checks. Each is a function of facts, and of the cluster that is asked for.

mod network;
mod resources;
mod session;

use rekind_plugin_api::message::{EngineInfo, Location};

use super::{Finding, Machine, Stage};
use crate::model::{Config, NodeConfig, Role};

pub(crate) use self::network::shadowed_route;
pub(crate) use self::session::{NO_DELEGATION, delegation_remedy};

pub(super) const CHECKS: &[Check] = &[
    Check { name: "cgroups", at_create: When::First, judge: session::cgroups },
    Check { name: "delegation", at_create: When::Never, judge: session::delegation },
    Check { name: "node-limits", at_create: When::First, judge: session::node_limits },
    Check { name: "metrics", at_create: When::KernelIsSeen, judge: session::metrics },
    Check { name: "subordinate-ids", at_create: When::First, judge: session::subordinate_ids },
    Check { name: "inotify", at_create: When::KernelIsSeen, judge: resources::inotify },
    Check { name: "keyrings", at_create: When::Never, judge: resources::keyrings },
    Check { name: "process-limits", at_create: When::KernelIsSeen, judge: resources::processes },
    Check { name: "storage", at_create: When::InNode, judge: resources::storage },
    Check { name: "kernel-modules", at_create: When::KernelIsSeen, judge: network::modules },
    Check { name: "ipv6", at_create: When::KernelIsSeen, judge: network::ipv6 },
    Check { name: "low-ports", at_create: When::First, judge: network::low_ports },
    Check { name: "busy-ports", at_create: When::First, judge: network::busy_ports },
    Check { name: "memory", at_create: When::First, judge: resources::memory },
    Check { name: "disk", at_create: When::InNode, judge: resources::disk },
    Check { name: "proxies", at_create: When::Never, judge: network::proxies },
    Check { name: "reachability", at_create: When::Never, judge: network::reachability },
    Check { name: "real-root", at_create: When::First, judge: session::real_root },
    Check { name: "lingering", at_create: When::Never, judge: session::lingering },
];

pub(super) struct Check {
    name: &'static str,
    at_create: When,
    /// `None` if the facts that it needs are not known.
    judge: fn(&Case) -> Option<Finding>,
}

enum When {
    First,
    /// First if the engine is on this machine, and else in a node.
    KernelIsSeen,
    InNode,
    /// It is no fault, or the create says so in its own course.
    Never,
}

pub(super) struct Case<'a> {
    pub engine: &'a EngineInfo,
    pub machine: &'a Machine,
    /// `None` for a cluster that exists, and so needs nothing more.
    pub config: Option<&'a Config>,
}

impl Check {
    pub(super) fn run(&self, case: &Case) -> Finding {
        let unknown = || match case.machine.node.is_some() {
            true => Finding::unknown("this cannot be seen from here, or from a node"),
            false => Finding::unknown("this cannot be seen without a node")
                .remedy("pull the node image, or name one that is present with --image"),
        };
        (self.judge)(case).unwrap_or_else(unknown).named(self.name)
    }

    pub(super) fn stage(&self, engine: Location) -> Option<Stage> {
        match self.at_create {
            When::KernelIsSeen if engine == Location::Local => Some(Stage::BeforeAnything),
            When::First => Some(Stage::BeforeAnything),
            When::KernelIsSeen | When::InNode => Some(Stage::InFirstNode),
            When::Never => None,
        }
    }
}

impl Case<'_> {
    fn nodes(&self) -> &[NodeConfig] {
        self.config.map_or(&[], |config| &config.nodes)
    }

    /// What the new nodes need of something, given what one of each role does.
    fn need(&self, control_plane: u64, worker: u64) -> u64 {
        let of = |node: &NodeConfig| if node.role == Role::Worker { worker } else { control_plane };
        self.nodes().iter().map(of).sum()
    }

    /// How to change kernel settings, now and after a reboot.
    fn sysctl(&self, file: &str, settings: &[&str]) -> String {
        let place =
            if self.engine.location == Location::Local { "" } else { " on the engine's machine" };
        let settings = settings.join(" ");
        format!(
            "run `printf '%s\\n' {settings} | sudo tee /etc/sysctl.d/90-{file}.conf && sudo sysctl --system`{place}"
        )
    }
}

#[cfg(test)]
mod tests;
