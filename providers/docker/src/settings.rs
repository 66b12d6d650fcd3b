//! Turns what a container should be into Docker's settings. Nothing here touches the engine.

use std::collections::HashMap;

use bollard::models::{
    self, ContainerCreateBody, DeviceMapping, DeviceRequest, EndpointIpamConfig, EndpointSettings,
    HostConfig, HostConfigCgroupnsModeEnum, HostConfigLogConfig, MountBindOptions,
    MountBindOptionsPropagationEnum, MountType, MountVolumeOptions, NetworkingConfig, PortBinding,
    PortMap, RestartPolicy, RestartPolicyNameEnum,
};
use rekind_plugin_api::message::{
    Attachment, ContainerSpec, Mount, Port, Propagation, SharedVolume, Volume,
};
use rekind_plugin_api::{Error, ErrorKind, Result};

use crate::machine::Machine;

pub(crate) const MODULES: &str = "/lib/modules";
const MAPPER: &str = "/dev/mapper";

#[derive(Debug)]
pub(crate) struct Settings {
    pub body: ContainerCreateBody,
    /// Each name with its reason.
    pub quirks: Vec<(&'static str, String)>,
}

/// `modules` says whether the engine's machine is taken to have [`MODULES`].
pub(crate) fn settings(spec: &ContainerSpec, machine: &Machine, modules: bool) -> Result<Settings> {
    let ports = port_map(&spec.ports);
    let volumes = spec.volumes.iter().map(volume).chain(spec.shared_volumes.iter().map(shared));
    let network = spec.network.as_ref().map(|place| place.network.clone());
    let mut host = Host {
        spec,
        config: HostConfig {
            network_mode: network.or(spec.offline.then(|| "none".into())),
            port_bindings: Some(ports.clone()),
            tmpfs: Some(spec.tmpfs.iter().map(|path| (path.clone(), String::new())).collect()),
            mounts: Some(volumes.collect()),
            sysctls: Some(spec.sysctls.clone().into_iter().collect()),
            // A daemon may be set to add an init, and systemd must be process 1.
            init: Some(false),
            // The mildest policy that brings a container back after a reboot.
            restart_policy: spec.restart.then_some(RestartPolicy {
                name: Some(RestartPolicyNameEnum::ON_FAILURE),
                maximum_retry_count: Some(1),
            }),
            ..HostConfig::default()
        },
        quirks: Vec::new(),
    };
    spec.mounts.iter().try_for_each(|mount| host.bind(mount))?;
    if machine.drops_logs {
        let driver = HostConfigLogConfig { typ: Some("json-file".into()), config: None };
        host.config.log_config = Some(driver);
        host.quirk(
            "log-driver",
            "the log is kept, though the daemon's default is to drop it or send it away",
        );
    }
    if spec.system {
        host.privileges(machine);
        host.devices(machine)?;
        host.modules(machine, modules)?;
    } else if let Some(capabilities) = &spec.linux_capabilities {
        host.config.cap_drop = Some(vec!["ALL".into()]);
        host.config.cap_add = Some(capabilities.clone());
    }
    host.allot();
    let body = ContainerCreateBody {
        image: Some(spec.image.clone()),
        hostname: Some(spec.name.clone()),
        // Given an entrypoint, Docker drops the image's arguments.
        entrypoint: Some(spec.command.clone()).filter(|command| !command.is_empty()),
        env: Some(spec.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        labels: Some(spec.labels.clone().into_iter().collect()),
        // systemd reports its boot to the console, which reaches the log only through a terminal.
        tty: Some(spec.system),
        exposed_ports: Some(ports.into_keys().collect()),
        networking_config: spec.network.as_ref().map(|place| NetworkingConfig {
            endpoints_config: Some(HashMap::from([(place.network.clone(), endpoint(place))])),
        }),
        host_config: Some(host.config),
        ..ContainerCreateBody::default()
    };
    Ok(Settings { body, quirks: host.quirks })
}

struct Host<'a> {
    spec: &'a ContainerSpec,
    config: HostConfig,
    quirks: Vec<(&'static str, String)>,
}

impl Host<'_> {
    fn privileges(&mut self, machine: &Machine) {
        self.config.privileged = Some(true);
        // A daemon may be set to `no-new-privileges`, which every pod would inherit.
        let options = ["seccomp=unconfined", "apparmor=unconfined", "no-new-privileges=false"];
        self.config.security_opt = Some(options.map(Into::into).into());
        // This is the default only on cgroup v2.
        self.config.cgroupns_mode = Some(HostConfigCgroupnsModeEnum::PRIVATE);
        if machine.remapped {
            self.config.userns_mode = Some("host".into());
            self.quirk(
                "userns-host",
                "a privileged container cannot be in userns-remap's namespace",
            );
        }
    }

    fn allot(&mut self) {
        let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
        self.config.nano_cpus = self.spec.cpu_millis.map(|it| signed(it.saturating_mul(1_000_000)));
        self.config.memory = self.spec.memory_bytes.map(signed);
        // This figure is memory and swap together.
        self.config.memory_swap = self.config.memory;
        for device in &self.spec.devices {
            if device.starts_with('/') {
                self.device(device);
            } else {
                let (driver, device_ids) = (Some("cdi".into()), Some(vec![device.clone()]));
                let request = DeviceRequest { driver, device_ids, ..DeviceRequest::default() };
                self.config.device_requests.get_or_insert_default().push(request);
            }
        }
    }

    fn device(&mut self, path: &str) {
        self.config.devices.get_or_insert_default().push(DeviceMapping {
            path_on_host: Some(path.into()),
            path_in_container: Some(path.into()),
            cgroup_permissions: Some("rwm".into()),
        });
    }

    fn devices(&mut self, machine: &Machine) -> Result<()> {
        if machine.rootless {
            self.device("/dev/fuse");
            self.quirk("fuse", "/dev/fuse is passed in, for kernels with no rootless overlayfs");
        }
        let Some(storage) = &machine.device_storage else { return Ok(()) };
        // Rootless Docker cannot mount /dev/mapper, whose control device is root's alone.
        let (quirk, source, target) = match &machine.device {
            _ if !machine.rootless => ("dev-mapper", MAPPER, MAPPER),
            // A privileged container has the device under its own name, and fails on a mount there.
            Some((device, name)) if device != name => ("backing-device", &**device, &**name),
            _ => return Ok(()),
        };
        if !self.user_mounts(target) {
            self.bind(&Mount { source: source.into(), target: target.into(), ..Mount::default() })?;
            self.quirk(
                quirk,
                format!("{target} is mounted, since {storage} is measured by device"),
            );
        }
        Ok(())
    }

    fn modules(&mut self, machine: &Machine, present: bool) -> Result<()> {
        let (source, target) = (MODULES.into(), MODULES.into());
        let mount = Mount { source, target, read_only: true, ..Mount::default() };
        if self.user_mounts(MODULES) {
            Ok(())
        } else if !present {
            self.quirk("no-modules", format!("the engine's machine has no {MODULES} to mount"));
            Ok(())
        } else if machine.desktop {
            // Docker Desktop takes this form of this path from its machine, not from the user's.
            self.bind(&mount)
        } else {
            self.bind_existing(&mount)
        }
    }

    /// Mounts as `--volume` does, which makes a missing source and can relabel.
    fn bind(&mut self, mount: &Mount) -> Result<()> {
        let drive = mount.source.starts_with(|c: char| c.is_ascii_alphabetic());
        let after_drive = mount.source.get(if drive { 2 } else { 0 }..).unwrap_or_default();
        if after_drive.contains(':') || mount.target.contains(':') {
            return self.bind_existing(mount);
        }
        let mut options = vec![if mount.read_only { "ro" } else { "rw" }];
        options.extend(mount.relabel.then_some("Z"));
        options.extend(match mount.propagation {
            Propagation::Private => None,
            Propagation::Slave => Some("rslave"),
            Propagation::Shared => Some("rshared"),
        });
        let bind = format!("{}:{}:{}", mount.source, mount.target, options.join(","));
        self.config.binds.get_or_insert_default().push(bind);
        Ok(())
    }

    /// Mounts as `--mount` does, which takes any path but refuses a missing one.
    fn bind_existing(&mut self, mount: &Mount) -> Result<()> {
        if mount.relabel {
            let message = format!("Docker cannot relabel {}: a path has a colon", mount.source);
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("rename it, or turn selinuxRelabel off"));
        }
        let propagation = match mount.propagation {
            Propagation::Private => None,
            Propagation::Slave => Some(MountBindOptionsPropagationEnum::RSLAVE),
            Propagation::Shared => Some(MountBindOptionsPropagationEnum::RSHARED),
        };
        self.config.mounts.get_or_insert_default().push(models::Mount {
            typ: Some(MountType::BIND),
            source: Some(mount.source.clone()),
            target: Some(mount.target.clone()),
            read_only: Some(mount.read_only),
            bind_options: Some(MountBindOptions { propagation, ..MountBindOptions::default() }),
            ..models::Mount::default()
        });
        Ok(())
    }

    /// Docker refuses two mounts on one path, so the user's wins.
    fn user_mounts(&self, target: &str) -> bool {
        self.spec.mounts.iter().any(|mount| mount.target.trim_end_matches('/') == target)
    }

    fn quirk(&mut self, name: &'static str, reason: impl Into<String>) {
        self.quirks.push((name, reason.into()));
    }
}

/// With no source it is anonymous, and goes when its container does.
fn volume(volume: &Volume) -> models::Mount {
    models::Mount {
        typ: Some(MountType::VOLUME),
        target: Some(volume.target.clone()),
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(volume.may_be_empty),
            ..MountVolumeOptions::default()
        }),
        ..models::Mount::default()
    }
}

fn shared(volume: &SharedVolume) -> models::Mount {
    models::Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume.name.clone()),
        target: Some(volume.target.clone()),
        read_only: Some(volume.read_only),
        ..models::Mount::default()
    }
}

fn port_map(ports: &[Port]) -> PortMap {
    let mut map = PortMap::new();
    for port in ports {
        let key = format!("{}/{}", port.container_port, port.protocol.as_str());
        map.entry(key).or_default().get_or_insert_default().push(PortBinding {
            host_ip: port.host_address.map(|address| address.to_string()),
            host_port: Some(port.host_port.to_string()),
        });
    }
    map
}

pub(crate) fn endpoint(place: &Attachment) -> EndpointSettings {
    let ipam_config = (place.ipv4.is_some() || place.ipv6.is_some()).then(|| EndpointIpamConfig {
        ipv4_address: place.ipv4.map(|address| address.to_string()),
        ipv6_address: place.ipv6.map(|address| address.to_string()),
        link_local_ips: None,
    });
    EndpointSettings { ipam_config, ..EndpointSettings::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node() -> ContainerSpec {
        ContainerSpec { name: "node".into(), system: true, ..ContainerSpec::default() }
    }

    fn mount(source: &str, target: &str) -> Mount {
        Mount { source: source.into(), target: target.into(), ..Mount::default() }
    }

    /// The host settings as they are sent, and the quirks' names.
    fn host(spec: &ContainerSpec, change: impl FnOnce(&mut Machine)) -> (Value, Vec<&'static str>) {
        let mut machine = Machine::default();
        change(&mut machine);
        let Settings { body, quirks } = settings(spec, &machine, true).unwrap();
        (json!(body.host_config), quirks.into_iter().map(|(name, _)| name).collect())
    }

    #[test]
    fn only_a_system_container_is_privileged() {
        let (node, quirks) = host(&node(), |_| {});
        let found = [&node["Privileged"], &node["Init"], &node["CgroupnsMode"]];
        assert_eq!(json!(found), json!([true, false, "private"]));
        assert_eq!((&node["Mounts"][0]["Source"], quirks.len()), (&json!(MODULES), 0));
        let (plain, quirks) = host(&ContainerSpec::default(), |it| it.rootless = true);
        assert_eq!(
            (&plain["Privileged"], &plain["Mounts"], quirks.len()),
            (&json!(null), &json!([]), 0)
        );
    }

    #[test]
    fn rootful_storage_that_is_measured_by_device_gets_the_mapper() {
        let (found, quirks) = host(&node(), |it| it.device_storage = Some("xfs".into()));
        assert_eq!(
            (&found["Binds"], &*quirks),
            (&json!(["/dev/mapper:/dev/mapper:rw"]), &["dev-mapper"][..])
        );
    }

    #[test]
    fn rootless_gets_fuse_and_one_device_but_never_the_mapper() {
        let rootless =
            |it: &mut Machine| (it.rootless, it.device_storage) = (true, Some("btrfs".into()));
        let (found, quirks) = host(&node(), rootless);
        assert_eq!((&found["Binds"], &*quirks), (&json!(null), &["fuse"][..]));
        assert_eq!(found["Devices"][0]["PathOnHost"], "/dev/fuse");
        let (found, quirks) = host(&node(), |it| {
            rootless(it);
            it.device = Some(("/dev/dm-0".into(), "/dev/mapper/luks".into()));
        });
        assert_eq!(found["Binds"], json!(["/dev/dm-0:/dev/mapper/luks:rw"]));
        assert_eq!(quirks, ["fuse", "backing-device"]);
        let (found, _) = host(&node(), |it| {
            rootless(it);
            it.device = Some(("/dev/sda3".into(), "/dev/sda3".into()));
        });
        assert_eq!(found["Binds"], json!(null));
    }

    #[test]
    fn the_user_s_mounts_replace_the_provider_s() {
        let mounts = vec![mount("/a", "/dev/mapper/"), mount("/b", MODULES)];
        let spec = ContainerSpec { mounts, ..node() };
        let (found, _) = host(&spec, |it| it.device_storage = Some("zfs".into()));
        assert_eq!(found["Binds"], json!(["/a:/dev/mapper/:rw", "/b:/lib/modules:rw"]));
        assert_eq!(found["Mounts"], json!([]));
    }

    #[test]
    fn daemon_wide_defaults_are_overridden() {
        let (found, quirks) = host(&node(), |it| (it.remapped, it.drops_logs) = (true, true));
        assert_eq!(
            json!([found["UsernsMode"], found["LogConfig"]["Type"]]),
            json!(["host", "json-file"])
        );
        assert_eq!(quirks, ["log-driver", "userns-host"]);
    }

    #[test]
    fn docker_desktop_gets_the_modules_of_its_own_machine() {
        let (found, _) = host(&node(), |it| it.desktop = true);
        assert_eq!(found["Binds"], json!(["/lib/modules:/lib/modules:ro"]));
    }

    #[test]
    fn a_colon_in_a_path_stays_part_of_it() {
        let shared =
            Mount { relabel: true, propagation: Propagation::Shared, ..mount(r"C:\a", "/a") };
        let mut spec =
            ContainerSpec { mounts: vec![shared, mount("/b:c", "/b")], ..Default::default() };
        let (found, _) = host(&spec, |_| {});
        assert_eq!(found["Binds"], json!([r"C:\a:/a:rw,Z,rshared"]));
        assert_eq!(found["Mounts"][0]["Source"], "/b:c");
        spec.mounts[1].relabel = true;
        assert_eq!(
            settings(&spec, &Machine::default(), true).unwrap_err().kind,
            ErrorKind::Invalid
        );
    }

    #[test]
    fn a_volume_that_may_be_empty_is_not_filled() {
        let volumes = vec![Volume { target: "/var".into(), may_be_empty: true }];
        let (found, _) = host(&ContainerSpec { volumes, ..node() }, |_| {});
        let wanted = json!({"Type": "volume", "Target": "/var", "VolumeOptions": {"NoCopy": true}});
        assert_eq!(found["Mounts"][0], wanted);
    }
}
