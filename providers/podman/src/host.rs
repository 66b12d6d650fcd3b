//! The facts about Podman's machine on which settings depend.
//!
//! On this machine they are read from the kernel, which is far quicker than `podman info`.

use std::fs;
use std::path::{Path, PathBuf};

use rekind_plugin_api::message::Location;

use crate::info::Info;

pub(crate) const MODULES: &str = "/lib/modules";
pub(crate) const FUSE: &str = "/dev/fuse";
pub(crate) const MAPPER: &str = "/dev/mapper";

/// On these, the kubelet looks for the block device behind its directory.
const DEVICE_FILE_SYSTEMS: [&str; 3] = ["btrfs", "xfs", "zfs"];

#[derive(Debug, Default)]
pub(crate) struct Host {
    pub pids_controller: bool,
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
        let backing = info.store.graph_status.get("Backing Filesystem").unwrap_or(driver);
        Self {
            pids_controller: info.host.cgroup_controllers.iter().any(|name| name == "pids"),
            fuse: info.host.security.rootless,
            modules: true,
            mapper: driver == "devicemapper" || DEVICE_FILE_SYSTEMS.contains(&backing.as_str()),
            backing_device: None,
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
        mounts(&read("/proc/self/mounts")).any(|mount| mount.needs_device())
    }

    pub(crate) fn with_volumes_at(self, path: &str) -> Self {
        // The directory may not have been made yet, and its parents may be links.
        let path = Path::new(path).ancestors().find_map(|path| path.canonicalize().ok());
        let Some(source) = backing_source(&read("/proc/self/mounts"), &path.unwrap_or_default())
        else {
            return self;
        };
        let device = source.canonicalize().ok().filter(|device| device.starts_with("/dev"));
        let backing_device = device.and_then(|device| device.to_str().map(Into::into));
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

struct Mount<'a> {
    source: PathBuf,
    target: PathBuf,
    file_system: &'a str,
}

impl Mount<'_> {
    fn needs_device(&self) -> bool {
        DEVICE_FILE_SYSTEMS.contains(&self.file_system)
    }
}

fn mounts(table: &str) -> impl Iterator<Item = Mount<'_>> {
    let path = |field: &str| PathBuf::from(field.replace(r"\040", " "));
    table.lines().filter_map(move |line| {
        let mut fields = line.split(' ');
        let (source, target) = (path(fields.next()?), path(fields.next()?));
        Some(Mount { source, target, file_system: fields.next()? })
    })
}

/// The source of the mount that holds `path`, if the kubelet will look for it.
fn backing_source(table: &str, path: &Path) -> Option<PathBuf> {
    let above = mounts(table).filter(|mount| path.starts_with(&mount.target));
    let holder = above.max_by_key(|mount| mount.target.as_os_str().len())?;
    holder.needs_device().then_some(holder.source)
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
    fn only_the_innermost_mount_decides_on_the_backing_device() {
        let table = "/dev/mapper/root / xfs rw 0 0\n/dev/sdb /home ext4 rw 0 0\n\
                     /dev/sdc /home/a\\040b btrfs rw 0 0\nbroken\n";
        let source = |path| backing_source(table, Path::new(path));
        assert_eq!(source("/homes/v"), Some("/dev/mapper/root".into()));
        assert_eq!(source("/home/me/v"), None);
        assert_eq!(source("/home/a b/v"), Some("/dev/sdc".into()));
    }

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
