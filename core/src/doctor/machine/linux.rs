//! Reading the facts of the Linux machine that this program runs on.

use std::fs::{self, DirEntry, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use ipnet::Ipv4Net;
use nix::unistd::{Uid, User};

use super::files::Files;
use super::kernel::RELEASE;
use super::{Host, Kernel, Machine, Route};

/// `CAP_NET_BIND_SERVICE`, and no other capability.
const MAY_ONLY_BIND_LOW_PORTS: &str = "CapPrm:\t0000000000000400";

pub(super) fn machine() -> Machine {
    let uid = Uid::effective();
    let name = User::from_uid(uid).ok().flatten().map(|user| user.name);
    Root(Path::new("/")).machine(uid.as_raw(), name.as_deref())
}

/// A machine's `/`.
struct Root<'a>(&'a Path);

impl Root<'_> {
    fn machine(&self, uid: u32, name: Option<&str>) -> Machine {
        // The engine may then be outside, and the user's session here says nothing of it.
        let is_in_container = self.has("/.dockerenv") || self.has("/run/.containerenv");
        Machine {
            kernel: Kernel::read(&self.kernel_files()),
            host: (!is_in_container).then(|| self.host(uid, name)),
            node: None,
            is_in_container,
        }
    }

    /// The same as `probe` prints of the kernel.
    fn kernel_files(&self) -> Files {
        let modules = format!("/lib/modules/{}", self.text(RELEASE).unwrap_or_default());
        let lists = ["modules.builtin", "modules.dep"]
            .map(|list| (list, self.text(&format!("{modules}/{list}"))));
        let config = File::open(self.path("/proc/config.gz"))
            .and_then(|file| io::read_to_string(GzDecoder::new(file)));
        let loaded = entries(&self.path("/sys/module"))
            .map(|module| format!("{}\n", module.file_name().display()));
        let files = Kernel::paths().map(|path| (path, self.text(path))).chain(lists);
        let all = files.chain([("config", config.ok()), ("/sys/module", Some(loaded.collect()))]);
        Files(all.filter_map(|(name, text)| Some((name.into(), text?))).collect())
    }

    fn host(&self, uid: u32, name: Option<&str>) -> Host {
        let slice = format!("/sys/fs/cgroup/user.slice/user-{uid}.slice");
        let is_own = |entry: &DirEntry| {
            entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok())
                && entry.metadata().is_ok_and(|it| it.uid() == uid)
        };
        let processes: Vec<_> =
            entries(&self.path("/proc")).filter(is_own).map(|it| it.path()).collect();
        let is_inotify =
            |fd: &DirEntry| fs::read_link(fd.path()).is_ok_and(|it| it == *"anon_inode:inotify");
        let open_files = processes.iter().flat_map(|process| entries(&process.join("fd")));
        let routes = self.text("/proc/net/route").unwrap_or_default();
        Host {
            is_root: uid == 0,
            has_systemd: self.has("/run/systemd/system"),
            is_lingering: name.is_some_and(|it| self.has(&format!("/var/lib/systemd/linger/{it}"))),
            controllers: self.text(&format!("{slice}/user@{uid}.service/cgroup.controllers")),
            max_processes: self.number(&format!("{slice}/pids.max")),
            used_processes: self.number(&format!("{slice}/pids.current")),
            subordinate_ids: name.and_then(|name| self.subordinate_ids(uid, name)),
            used_inotify_instances: open_files.filter(is_inotify).count() as u64,
            lowest_unprivileged_port: self.number("/proc/sys/net/ipv4/ip_unprivileged_port_start"),
            has_port_helper: processes.iter().any(|process| self.is_port_helper(process)),
            is_ipv6_disabled: self.number("/proc/sys/net/ipv6/conf/default/disable_ipv6")
                == Some(1),
            routes: routes.lines().filter_map(route).collect(),
        }
    }

    fn subordinate_ids(&self, uid: u32, name: &str) -> Option<u64> {
        let services = self.text("/etc/nsswitch.conf").unwrap_or_default();
        if services.lines().any(|line| line.starts_with("subid:")) {
            return None;
        }
        let ranges = self.text("/etc/subuid").unwrap_or_default();
        let counts = ranges.lines().filter_map(|line| match Vec::from_iter(line.split(':'))[..] {
            [owner, _, count] if owner == name || owner.parse() == Ok(uid) => {
                count.trim().parse().ok()
            }
            _ => None,
        });
        Some(counts.fold(0, u64::saturating_add))
    }

    /// An engine's helper may have been given the right to bind low ports. So have some pods, but
    /// theirs holds only in their own user namespace.
    fn is_port_helper(&self, process: &Path) -> bool {
        text(&process.join("status")).is_some_and(|it| it.contains(MAY_ONLY_BIND_LOW_PORTS))
            && text(&process.join("uid_map")) == self.text("/proc/self/uid_map")
    }

    fn path(&self, absolute: &str) -> PathBuf {
        self.0.join(absolute.trim_start_matches('/'))
    }

    fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    fn text(&self, path: &str) -> Option<String> {
        text(&self.path(path))
    }

    fn number(&self, path: &str) -> Option<u64> {
        self.text(path)?.parse().ok()
    }
}

fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().into())
}

fn entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

/// From a line of `/proc/net/route`, whose addresses are in the processor's byte order.
fn route(line: &str) -> Option<Route> {
    let columns = Vec::from_iter(line.split_whitespace());
    let [interface, destination, gateway, _, _, _, _, mask, ..] = columns[..] else { return None };
    let address = |hex| Some(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes()));
    Some(Route {
        interface: interface.into(),
        destination: Ipv4Net::with_netmask(address(destination)?, address(mask)?).ok()?,
        gateway: address(gateway)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The machine that has these files, and a process 7 with one inotify instance.
    fn machine_with(files: &[(&str, &str)]) -> Machine {
        let directory = tempfile::tempdir().unwrap();
        let root = Root(directory.path());
        for (path, text) in files.iter().chain(&[("/proc/7/fd/0", "")]) {
            fs::create_dir_all(root.path(path).parent().unwrap()).unwrap();
            fs::write(root.path(path), text).unwrap();
        }
        std::os::unix::fs::symlink("anon_inode:inotify", root.path("/proc/7/fd/3")).unwrap();
        root.machine(Uid::effective().as_raw(), Some("ann"))
    }

    #[test]
    fn the_users_session_is_read_unless_it_is_in_a_container() {
        let uid = Uid::effective();
        let hex = |address: [u8; 4]| format!("{:08X}", u32::from_ne_bytes(address));
        let [network, gateway, mask] = [[10, 1, 0, 0], [10, 0, 0, 1], [255, 255, 0, 0]].map(hex);
        let slice = format!("/sys/fs/cgroup/user.slice/user-{uid}.slice");
        let files = [
            ("/var/lib/systemd/linger/ann", ""),
            ("/etc/subuid", &format!("ann:1000:10\nanna:2000:5\n{uid}:3000:20\n")),
            (&format!("{slice}/user@{uid}.service/cgroup.controllers"), "memory pids\n"),
            (&format!("{slice}/pids.max"), "max\n"),
            (&format!("{slice}/pids.current"), "12\n"),
            ("/proc/net/route", &format!("Iface\ntun0\t{network}\t{gateway}\t3\t0\t0\t0\t{mask}")),
        ];
        let (destination, gateway) = ("10.1.0.0/16".parse().unwrap(), [10, 0, 0, 1].into());
        let expected = Host {
            is_root: uid.is_root(),
            is_lingering: true,
            controllers: Some("memory pids".into()),
            used_processes: Some(12),
            subordinate_ids: Some(30),
            used_inotify_instances: 1,
            routes: vec![Route { interface: "tun0".into(), destination, gateway }],
            ..Host::default()
        };
        assert_eq!(machine_with(&files).host, Some(expected));
        let contained = machine_with(&[&files[..], &[("/.dockerenv", "")]].concat());
        assert_eq!((contained.is_in_container, contained.host), (true, None));
    }

    #[test]
    fn subordinate_ids_from_a_directory_service_are_unknown() {
        let ids = |services| machine_with(&[("/etc/nsswitch.conf", services)]).host.unwrap();
        assert_eq!(ids("passwd: sss").subordinate_ids, Some(0));
        assert_eq!(ids("passwd: sss\nsubid: sss").subordinate_ids, None);
    }

    #[test]
    fn a_pod_that_may_bind_low_ports_is_no_port_helper() {
        let is_helper = |uid_map| {
            let own = ("/proc/self/uid_map", "0 0 4294967295");
            let status = ("/proc/7/status", MAY_ONLY_BIND_LOW_PORTS);
            machine_with(&[own, status, ("/proc/7/uid_map", uid_map)]).host.unwrap().has_port_helper
        };
        assert!(is_helper("0 0 4294967295") && !is_helper("0 1000 1"));
    }

    #[test]
    fn the_probe_sees_the_kernel_as_this_program_does() {
        let [program, arguments @ ..] = &super::super::probe()[..] else { unreachable!() };
        let output = std::process::Command::new(program).args(arguments).output().unwrap();
        let probed = Machine::from_probe(&String::from_utf8_lossy(&output.stdout));
        let steady = |kernel| Kernel { available_kib: None, ..kernel };
        assert_eq!(steady(probed.kernel.unwrap()), steady(machine().kernel.unwrap()));
        assert!(probed.node.unwrap().free_kib.is_some());
    }
}
