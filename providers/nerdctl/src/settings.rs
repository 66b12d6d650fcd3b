//! Turns what a container should be into nerdctl's options. Nothing here touches the engine.

use std::net::{Ipv4Addr, SocketAddr};

use rekind_plugin_api::message::{ContainerSpec, Mount, Port, Propagation, SharedVolume};
use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::machine::Machine;
use crate::restart;

const MODULES: &str = "/lib/modules";

#[derive(Debug, Default)]
pub(crate) struct Settings {
    /// The options of `create`.
    pub options: Vec<String>,
    /// Lines of the environment for its input, since anyone can read an argument list.
    pub secrets: String,
    /// Each name with its reason.
    pub quirks: Vec<(&'static str, String)>,
}

pub(crate) fn settings(spec: &ContainerSpec, machine: &Machine) -> Result<Settings> {
    let mut it = Settings::default();
    it.set("name", &spec.name);
    it.set("hostname", &spec.name);
    it.set("pull", "never");
    // Given an entrypoint, nerdctl drops the image's arguments.
    spec.command.iter().take(1).for_each(|program| it.set("entrypoint", program));
    spec.labels.iter().for_each(|(key, value)| it.set("label", format!("{key}={value}")));
    spec.sysctls.iter().for_each(|(key, value)| it.set("sysctl", format!("{key}={value}")));
    spec.tmpfs.iter().for_each(|path| it.set("tmpfs", path));
    // nerdctl has no way to leave an anonymous volume empty.
    spec.volumes.iter().for_each(|volume| it.set("volume", &volume.target));
    for SharedVolume { name, target, read_only, .. } in &spec.shared_volumes {
        it.set("volume", format!("{name}:{target}:{}", if *read_only { "ro" } else { "rw" }));
    }
    spec.mounts.iter().try_for_each(|mount| it.bind(mount))?;
    spec.ports.iter().for_each(|port| it.set("publish", publish(port)));
    spec.devices.iter().for_each(|device| it.set("device", device));
    if let Some(millis) = spec.cpu_millis {
        it.set("cpus", format!("{}.{:03}", millis / 1000, millis % 1000));
    }
    if let Some(bytes) = spec.memory_bytes {
        it.set("memory", bytes);
        // This figure is memory and swap together.
        it.set("memory-swap", bytes);
    }
    it.environment(spec);
    if let Some(place) = &spec.network {
        it.set("network", &place.network);
        place.ipv4.iter().for_each(|address| it.set("ip", address));
        place.ipv6.iter().for_each(|address| it.set("ip6", address));
    } else if spec.offline {
        it.set("network", "none");
    }
    if spec.restart {
        it.set("restart", restart::AT_CREATION);
    }
    if spec.system {
        it.system(spec, machine)?;
    } else if let Some(capabilities) = &spec.linux_capabilities {
        it.set("cap-drop", "ALL");
        capabilities.iter().for_each(|name| it.set("cap-add", name));
    }
    if machine.needs_system_path {
        it.quirk(
            "iptables-path",
            "the sbin directories are added to the PATH, for the CNI plugins",
        );
    }
    Ok(it)
}

impl Settings {
    fn environment(&mut self, spec: &ContainerSpec) {
        for (name, value) in &spec.env {
            let line = format!("{name}={value}");
            // A URL has an @ only after a login. A file of variables cannot hold every value.
            if cfg!(unix) && value.contains('@') && !line.contains('\n') && line.trim() == line {
                self.secrets.extend([&line, "\n"]);
            } else {
                self.set("env", line);
            }
        }
        if !self.secrets.is_empty() {
            self.set("env-file", "/dev/stdin");
        }
    }

    fn system(&mut self, spec: &ContainerSpec, machine: &Machine) -> Result<()> {
        self.set("privileged", true);
        self.set("security-opt", "seccomp=unconfined");
        self.set("security-opt", "apparmor=unconfined");
        // systemd reports its boot to the console, which reaches the log only through a terminal.
        self.set("tty", true);
        // This is the default only on cgroup v2.
        self.set("cgroupns", "private");
        if machine.info.rootless && !machine.lacks_fuse {
            self.set("device", "/dev/fuse");
            self.quirk("fuse", "/dev/fuse is passed in, for kernels with no rootless overlayfs");
        }
        let free =
            |target: &str| spec.mounts.iter().all(|it| it.target.trim_end_matches('/') != target);
        if machine.lacks_modules {
            self.quirk("no-modules", format!("the engine's machine has no {MODULES} to mount"));
        } else if free(MODULES) {
            self.set("volume", format!("{MODULES}:{MODULES}:ro"));
        }
        // A privileged container has the device under its own name, and fails on a mount there.
        let link = machine.device.clone().filter(|(device, name)| device != name && free(name));
        if let Some((source, target)) = link {
            self.quirk(
                "backing-device",
                format!("{target} is mounted, since it backs the volumes"),
            );
            self.bind(&Mount { source, target, ..Mount::default() })?;
        }
        Ok(())
    }

    fn bind(&mut self, mount: &Mount) -> Result<()> {
        let Mount { source, target, .. } = mount;
        // `--mount` is no way out: nerdctl rewrites it as `--volume`.
        if source.rfind(':').is_some_and(|at| !(cfg!(windows) && at == 1)) || target.contains(':') {
            let message = format!("nerdctl cannot mount {source} at {target}: a path has a colon");
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("rename it, or mount a link to it"));
        }
        let mut options = vec![if mount.read_only { "ro" } else { "rw" }];
        options.extend(mount.relabel.then_some("Z"));
        options.extend(match mount.propagation {
            Propagation::Private => None,
            Propagation::Slave => Some("rslave"),
            Propagation::Shared => Some("rshared"),
        });
        self.set("volume", format!("{source}:{target}:{}", options.join(",")));
        Ok(())
    }

    /// As one argument, so that no value is taken for an option.
    fn set(&mut self, option: &str, value: impl std::fmt::Display) {
        self.options.push(format!("--{option}={value}"));
    }

    fn quirk(&mut self, name: &'static str, reason: impl Into<String>) {
        self.quirks.push((name, reason.into()));
    }
}

fn publish(port: &Port) -> String {
    let address = port.host_address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let host = SocketAddr::new(address, port.host_port).to_string();
    // An empty port leaves the choice to nerdctl.
    let host = host.strip_suffix(":0").map_or(host.clone(), |address| format!("{address}:"));
    format!("{host}:{}/{}", port.container_port, port.protocol.as_str())
}

#[cfg(test)]
mod tests {
    use rekind_plugin_api::support::ports;

    use super::*;

    fn node(change: impl FnOnce(&mut Machine)) -> (String, Vec<&'static str>) {
        let mut machine = Machine::default();
        change(&mut machine);
        let spec = ContainerSpec { system: true, restart: true, ..ContainerSpec::default() };
        let Settings { options, quirks, .. } = settings(&spec, &machine).unwrap();
        (options.join(" "), quirks.into_iter().map(|(name, _)| name).collect())
    }

    #[test]
    fn an_ordinary_machine_needs_no_quirk() {
        let (options, quirks) = node(|_| {});
        for wanted in ["--privileged=true", "--restart=on-failure:1", "/lib/modules:ro"] {
            assert!(options.contains(wanted), "{options}");
        }
        assert_eq!(quirks, [""; 0]);
    }

    #[test]
    fn fuse_is_for_a_rootless_engine_that_has_it() {
        let (options, quirks) = node(|it| it.info.rootless = true);
        assert_eq!((options.contains("--device=/dev/fuse"), quirks), (true, vec!["fuse"]));
        assert!(!node(|it| (it.info.rootless, it.lacks_fuse) = (true, true)).0.contains("fuse"));
    }

    #[test]
    fn missing_modules_are_not_mounted() {
        let (options, quirks) = node(|it| it.lacks_modules = true);
        assert_eq!((options.contains(MODULES), quirks), (false, vec!["no-modules"]));
    }

    #[test]
    fn the_backing_device_appears_under_the_mount_table_s_name() {
        let (options, quirks) =
            node(|it| it.device = Some(("/dev/dm-0".into(), "/dev/mapper/a".into())));
        assert!(options.contains("--volume=/dev/dm-0:/dev/mapper/a:rw"));
        assert_eq!(quirks, ["backing-device"]);
        assert!(
            !node(|it| it.device = Some(("/dev/sda3".into(), "/dev/sda3".into())))
                .0
                .contains("sda3")
        );
    }

    #[test]
    fn ports_are_written_as_nerdctl_reads_them() {
        let written = |key, address, port| publish(&ports::parse(key, address, port).unwrap());
        assert_eq!(written("53/udp", "::1", "10"), "[::1]:10:53/udp");
        assert_eq!(written("80/tcp", "", "0"), "0.0.0.0::80/tcp");
    }

    #[test]
    fn a_colon_in_a_path_is_refused() {
        let mount = Mount { source: "/data:ro".into(), target: "/b".into(), ..Mount::default() };
        let spec = ContainerSpec { mounts: vec![mount], ..ContainerSpec::default() };
        assert_eq!(settings(&spec, &Machine::default()).unwrap_err().kind, ErrorKind::Invalid);
    }
}
