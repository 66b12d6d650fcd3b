//! The facts about Podman's machine on which settings depend.
//!
//! On this machine they are read from the kernel, which is far quicker than `podman info`.

use std::fs;
use std::path::Path;

use rekind_plugin_api::message::Location;
use rekind_plugin_api::support::storage::{Backing, needs_device};

use crate::info::Info;

pub(crate) const MODULES: &str = "/lib/modules";
pub(crate) const FUSE: &str = "/dev/fuse";
pub(crate) const MAPPER: &str = "/dev/mapper";

#[derive(Debug, Default)]
pub(crate) struct Host {
    pub pids_controller: bool,
    /// Whether Podman takes an endless ulimit to mean the highest that it can give.
    pub clamps_ulimits: bool,
    pub fuse: bool,
    pub modules: bool,
    pub mapper: bool,
    /// The device that holds volumes, with links followed.
    pub backing_device: Option<String>,
}

impl Host {
    /// A machine whose files cannot be seen. Directories that it lacks show up at creation.
    pub(crate) fn described_by(info: &Info) -> Self {
        let driver = &info.store.graph_driver_name;
        let backing = info.store.graph_status.get("Backing Filesystem");
        Self {
            pids_controller: info.host.cgroup_controllers.iter().any(|name| name == "pids"),
            fuse: info.host.security.rootless,
            modules: true,
            mapper: needs_device(driver) || backing.is_some_and(|name| needs_device(name)),
            ..Self::default()
        }
    }

    /// This machine, but for its storage.
    pub(crate) fn local() -> Self {
        Self {
            pids_controller: has_pids_controller(),
            fuse: Path::new(FUSE).exists(),
            modules: Path::new(MODULES).is_dir(),
            ..Self::default()
        }
    }

    /// Whether it is worth asking Podman where on this machine its volumes are.
    pub(crate) fn may_need_backing_device() -> bool {
        read("/proc/self/mounts")
            .lines()
            .filter_map(|line| line.split(' ').nth(2))
            .any(needs_device)
    }

    pub(crate) fn with_volumes_at(self, path: &str) -> Self {
        let backing = Backing::of(Path::new(path));
        let Some(backing) = backing.filter(|backing| needs_device(&backing.file_system)) else {
            return self;
        };
        let backing_device = backing.needed_device().and_then(|path| path.to_str().map(Into::into));
        Self { mapper: Path::new(MAPPER).is_dir(), backing_device, ..self }
    }
}

fn has_pids_controller() -> bool {
    #[cfg(unix)]
    let user = nix::unistd::geteuid().as_raw();
    #[cfg(not(unix))]
    let user = 0;
    let cgroup = match user {
        0 if Path::new("/sys/fs/cgroup/pids").is_dir() => return true,
        0 => String::new(),
        _ => format!("user.slice/user-{user}.slice/user@{user}.service"),
    };
    let controllers = read(&format!("/sys/fs/cgroup/{cgroup}/cgroup.controllers"));
    controllers.split_whitespace().any(|name| name == "pids")
}

/// What a new network has to fit in with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Uplink {
    pub ipv6: bool,
    /// The MTU of the default route's interface.
    pub mtu: Option<u32>,
}

impl Uplink {
    pub(crate) fn at(location: Location) -> Self {
        if location != Location::Local {
            return Self { ipv6: true, mtu: None };
        }
        // The file is missing if IPv6 was switched off at boot.
        let ipv6 = read("/proc/sys/net/ipv6/conf/default/disable_ipv6").trim() == "0";
        let mtu = default_interface(&read("/proc/net/route"))
            .and_then(|name| read(&format!("/sys/class/net/{name}/mtu")).trim().parse().ok());
        Self { ipv6, mtu }
    }
}

fn default_interface(routes: &str) -> Option<&str> {
    let defaults =
        routes.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
                Some((metric.parse::<u32>().ok()?, name))
            }
            _ => None,
        });
    defaults.min().map(|(_, name)| name)
}

/// A file of the kernel's, or nothing if this kernel lacks it.
fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_machines_storage_is_judged_by_its_driver_and_backing() {
        for (driver, status, mapper) in [
            ("overlay", json!({ "Backing Filesystem": "xfs" }), true),
            ("overlay", json!({ "Backing Filesystem": "extfs" }), false),
            ("btrfs", json!(null), true),
            ("zfs", json!({}), true),
            ("devicemapper", json!({ "Backing Filesystem": "ext4" }), true),
            ("vfs", json!({}), false),
        ] {
            let info = json!({ "store": { "graphDriverName": driver, "graphStatus": status } });
            let host = Host::described_by(&crate::json::read(info).unwrap());
            assert_eq!(host.mapper, mapper, "{driver} {status}");
        }
    }

    #[test]
    fn the_default_route_is_the_one_with_the_lowest_metric() {
        let routes = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU\n\
                      eth0 00000000 0102000A 0003 0 0 100 00000000 0\n\
                      tun0 00000000 0103000A 0003 0 0 50 00000000 0\n\
                      lan0 0002000A 00000000 0001 0 0 0 00FFFFFF 0\n";
        assert_eq!(default_interface(routes), Some("tun0"));
    }
}
