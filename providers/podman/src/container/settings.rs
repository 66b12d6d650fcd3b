//! Turns what a container should be into Podman's settings. Nothing here does any I/O.

use podman_api::models::{ContainerMount, NamedVolume, Namespace, PortMapping};
use podman_api::opts::{ContainerCreateOpts, SystemdEnabled};
use rekind_plugin_api::Result;
use rekind_plugin_api::message::{ContainerSpec, Mount, Port, Propagation, SharedVolume, Volume};
use serde_json::{Value, json};

use crate::host::{self, Host};
use crate::{fault, image, json, network};

const UNRESTRICTED: [&str; 3] = ["suid", "exec", "dev"];

pub(super) struct Settings {
    /// The body of the request to create the container.
    pub request: Value,
    /// Names and reasons.
    pub quirks: Vec<(&'static str, &'static str)>,
}

impl Settings {
    pub(super) fn new(spec: &ContainerSpec, host: &Host) -> Result<Self> {
        let mut settings = Self { request: portable(spec)?, quirks: Vec::new() };
        settings.overrule_defaults(spec, host);

        // podman-api has Docker's field names here, which Podman ignores.
        settings.request["log_configuration"] = json!({ "driver": "k8s-file" });
        settings.quirk("log-driver", "the default, journald, can lose lines or be unreadable");

        // -1 needs the controller. Where there is one, 0 leaves runc 1.4 no process at all.
        let limit = if host.pids_controller { -1 } else { 0 };
        settings.request["resource_limits"] = json!({ "pids": { "limit": limit } });
        settings.quirk(
            "no-process-limit",
            "the default of 2048 would cover all pods together, and needs the pids controller",
        );

        if !spec.volumes.is_empty() {
            settings.quirk("volume-options", "volumes are nosuid and nodev by default");
        }
        if spec.restart {
            settings.quirk(
                "no-restart",
                "Podman has no daemon to start a container at boot, and its policies would \
                 restart a broken one for ever",
            );
        }
        if spec.system {
            settings.make_system(spec, host);
        } else if let Some(capabilities) = &spec.linux_capabilities {
            settings.request["cap_drop"] = json!(["ALL"]);
            settings.request["cap_add"] = json!(capabilities);
        }
        settings.allot(spec);
        Ok(settings)
    }

    /// Podman takes whatever is left unsaid from containers.conf.
    fn overrule_defaults(&mut self, spec: &ContainerSpec, host: &Host) {
        let request = &mut self.request;
        request["privileged"] = spec.system.into();
        request["utsns"] = json!(namespace("private"));
        request["pidns"] = json!(namespace("private"));
        request["ipcns"] = json!(namespace("shareable"));
        request["netns"] = json!(namespace(match spec.network {
            Some(_) => "bridge",
            None if spec.offline => "none",
            None => "private",
        }));
        // `auto` and `keep-id` leave too few IDs, or no root.
        request["userns"] = json!(namespace("host"));
        request["cgroups_mode"] = "enabled".into();
        request["read_only_filesystem"] = false.into();
        // With `no_hosts` not even `localhost` has an address.
        request["use_image_hosts"] = false.into();
        request["env_host"] = false.into();
        request["umask"] = "0022".into();
        // Only root can raise a hard limit that `default_ulimits` has lowered.
        if host.clamps_ulimits {
            let highest = |kind| json!({ "type": kind, "soft": u64::MAX, "hard": u64::MAX });
            request["r_limits"] = json!(["nofile", "nproc"].map(highest));
        }
    }

    fn allot(&mut self, spec: &ContainerSpec) {
        if let Some(millis) = spec.cpu_millis {
            self.request["resource_limits"]["cpu"] =
                json!({ "period": 100_000, "quota": millis.saturating_mul(100) });
        }
        if let Some(bytes) = spec.memory_bytes {
            // The second figure is memory and swap together.
            self.request["resource_limits"]["memory"] = json!({ "limit": bytes, "swap": bytes });
        }
        if !spec.devices.is_empty() {
            let ours = self.request["devices"].as_array().cloned().unwrap_or_default();
            // Podman takes a CDI name as a path too.
            let asked = spec.devices.iter().map(|path| json!({ "path": path }));
            self.request["devices"] =
                asked.filter(|it| !ours.contains(it)).chain(ours.clone()).collect();
        }
    }

    fn make_system(&mut self, spec: &ContainerSpec, host: &Host) {
        self.request["terminal"] = true.into();
        self.request["cgroupns"] = json!(namespace("private"));
        // Privilege lifts only the stock profile, and not one that containers.conf names.
        self.request["seccomp_profile_path"] = "unconfined".into();

        if !spec.env.contains_key("container") {
            self.request["env"]["container"] = "podman".into();
            self.quirk("container-variable", "node images tell systemd that they are on Docker");
        }
        if host.fuse {
            self.request["devices"] = json!([{ "path": host::FUSE }]);
            self.quirk("fuse", "fuse-overlayfs serves where overlayfs cannot be nested");
        }
        if host.modules {
            self.share(spec, host::MODULES, true);
        } else {
            self.quirk("no-kernel-modules", "Podman refuses to mount a missing /lib/modules");
        }
        if host.mapper {
            self.share(spec, host::MAPPER, false);
            self.quirk("dev-mapper", "the kubelet looks there for the device behind its storage");
        }
        if let Some(device) = &host.backing_device {
            self.share(spec, device, false);
            self.quirk("backing-device", "the kubelet needs the device behind its storage");
        }
    }

    /// Mounts a path of the host at the same place, unless the user has a mount there.
    fn share(&mut self, spec: &ContainerSpec, path: &str, read_only: bool) {
        if !spec.mounts.iter().any(|mount| mount.target.trim_end_matches('/') == path)
            && let Some(mounts) = self.request["mounts"].as_array_mut()
        {
            let (source, target) = (path.into(), path.into());
            mounts.push(json!(bind(&Mount { source, target, read_only, ..Mount::default() })));
        }
    }

    fn quirk(&mut self, name: &'static str, reason: &'static str) {
        self.quirks.push((name, reason));
    }
}

/// The part that any engine would be told.
fn portable(spec: &ContainerSpec) -> Result<Value> {
    let mut options = ContainerCreateOpts::builder()
        .name(&spec.name)
        .hostname(&spec.name)
        .image(image::without_redundant_tag(&spec.image))
        .labels(&spec.labels)
        .env(&spec.env)
        .http_proxy(false)
        .init(false)
        // Left to guess, Podman gives some commands its own mounts and stop signal.
        .systemd(SystemdEnabled::False)
        .mounts(spec.tmpfs.iter().map(|path| tmpfs(path)).chain(spec.mounts.iter().map(bind)))
        .volumes(spec.volumes.iter().map(volume).chain(spec.shared_volumes.iter().map(shared)))
        .portmappings(spec.ports.iter().map(port))
        .sysctl(&spec.sysctls);
    if !spec.command.is_empty() {
        options = options.entrypoint(&spec.command);
    }
    if let Some(attachment) = &spec.network {
        let networks = [(&attachment.network, network::options(attachment))];
        options = options.networks(networks);
    }
    json::parse(&options.build().serialize_vec().map_err(fault::from_client)?)
}

fn namespace(mode: &str) -> Namespace {
    Namespace { nsmode: Some(mode.into()), value: None }
}

fn tmpfs(target: &str) -> ContainerMount {
    // By default Podman fills it with what the image has there.
    mount("tmpfs", "tmpfs", target, vec!["notmpcopyup"])
}

fn bind(bind: &Mount) -> ContainerMount {
    let propagation = match bind.propagation {
        Propagation::Private => "rprivate",
        Propagation::Slave => "rslave",
        Propagation::Shared => "rshared",
    };
    let mut options = vec!["rbind", propagation];
    options.extend(bind.read_only.then_some("ro"));
    options.extend(bind.relabel.then_some("Z"));
    mount("bind", &bind.source, &bind.target, options)
}

fn mount(kind: &str, source: &str, target: &str, options: Vec<&str>) -> ContainerMount {
    ContainerMount {
        _type: Some(kind.into()),
        source: Some(source.into()),
        destination: Some(target.into()),
        options: Some(options.into_iter().map(Into::into).collect()),
        uid_mappings: None,
        gid_mappings: None,
    }
}

/// With no name it is made and removed with its container, so a crash cannot leave it behind.
fn volume(volume: &Volume) -> NamedVolume {
    let options = UNRESTRICTED.into_iter().chain(volume.may_be_empty.then_some("nocopy"));
    NamedVolume {
        name: None,
        is_anonymous: Some(true),
        dest: Some(volume.target.clone()),
        options: Some(options.map(Into::into).collect()),
    }
}

fn shared(volume: &SharedVolume) -> NamedVolume {
    let options = UNRESTRICTED.into_iter().chain(volume.read_only.then_some("ro"));
    NamedVolume {
        name: Some(volume.name.clone()),
        is_anonymous: None,
        dest: Some(volume.target.clone()),
        options: Some(options.map(Into::into).collect()),
    }
}

fn port(port: &Port) -> PortMapping {
    PortMapping {
        host_ip: port.host_address.map(|address| address.to_string()),
        host_port: Some(port.host_port),
        container_port: Some(port.container_port),
        protocol: Some(port.protocol.as_str().into()),
        range: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(spec: Value, host: Host) -> (Value, Vec<&'static str>) {
        let settings = Settings::new(&serde_json::from_value(spec).unwrap(), &host).unwrap();
        (settings.request, settings.quirks.into_iter().map(|(name, _)| name).collect())
    }

    fn targets(request: &Value) -> Vec<&Value> {
        request["mounts"].as_array().unwrap().iter().map(|mount| &mount["destination"]).collect()
    }

    #[test]
    fn a_plain_container_has_a_readable_log_and_no_privilege_or_proxy() {
        let (request, quirks) = settings(json!({ "restart": true }), Host::default());
        assert_eq!(quirks, ["log-driver", "no-process-limit", "no-restart"]);
        assert_eq!(request["log_configuration"], json!({ "driver": "k8s-file" }));
        assert_eq!((&request["httpproxy"], &request["env"]), (&json!(false), &json!({})));
        assert_eq!(request["privileged"], false);
        for absent in ["entrypoint", "restart_policy", "cap_drop", "r_limits", "image_arch"] {
            assert!(request.get(absent).is_none(), "{absent}");
        }
    }

    #[test]
    fn no_process_limit_is_spelt_to_suit_the_controller() {
        for (pids_controller, limit) in [(false, 0), (true, -1)] {
            let (request, _) = settings(json!({}), Host { pids_controller, ..Host::default() });
            assert_eq!(request["resource_limits"], json!({ "pids": { "limit": limit } }));
        }
    }

    #[test]
    fn a_system_container_gets_only_what_the_host_has() {
        let (request, quirks) = settings(json!({ "system": true }), Host::default());
        assert_eq!(quirks[2..], ["container-variable", "no-kernel-modules"]);
        assert_eq!(request["env"], json!({ "container": "podman" }));
        assert_eq!((&request["privileged"], &request["terminal"]), (&json!(true), &json!(true)));
        assert_eq!(request["cgroupns"]["nsmode"], "private");
        assert!(targets(&request).is_empty() && request.get("devices").is_none());

        let backing_device = Some("/dev/dm-0".into());
        let host =
            Host { fuse: true, modules: true, mapper: true, backing_device, ..Host::default() };
        let (request, quirks) = settings(json!({ "system": true }), host);
        assert_eq!(quirks[3..], ["fuse", "dev-mapper", "backing-device"]);
        assert_eq!(request["devices"], json!([{ "path": "/dev/fuse" }]));
        assert_eq!(targets(&request), ["/lib/modules", "/dev/mapper", "/dev/dm-0"]);
        assert_eq!(request["mounts"][0]["options"], json!(["rbind", "rprivate", "ro"]));
    }

    #[test]
    fn a_users_mount_replaces_ours() {
        let mount = json!({
            "source": "/a:b,c", "target": "/lib/modules/", "relabel": true, "propagation": "shared",
        });
        let host = Host { modules: true, ..Host::default() };
        let (request, _) = settings(json!({ "system": true, "mounts": [mount] }), host);
        let expected = json!([{
            "type": "bind", "source": "/a:b,c", "destination": "/lib/modules/",
            "options": ["rbind", "rshared", "Z"],
        }]);
        assert_eq!(request["mounts"], expected);
    }

    #[test]
    fn volumes_are_anonymous_and_allow_everything() {
        let volumes = json!([{ "target": "/var", "may_be_empty": true }, { "target": "/opt" }]);
        let (request, quirks) = settings(json!({ "volumes": volumes }), Host::default());
        let expected = json!([
            { "Dest": "/var", "IsAnonymous": true, "Options": ["suid", "exec", "dev", "nocopy"] },
            { "Dest": "/opt", "IsAnonymous": true, "Options": ["suid", "exec", "dev"] },
        ]);
        assert_eq!(request["volumes"], expected);
        assert!(quirks.contains(&"volume-options"));
    }

    #[test]
    fn addresses_and_ports_are_passed_on() {
        let spec = json!({
            "network": { "network": "kind", "ipv4": "10.89.0.9", "ipv6": "fc00::9" },
            "ports": [{ "host_address": "::1", "container_port": 53, "protocol": "udp" }],
        });
        let (request, _) = settings(spec, Host::default());
        assert_eq!(
            request["Networks"],
            json!({ "kind": { "static_ips": ["10.89.0.9", "fc00::9"] } })
        );
        let port =
            json!({ "host_ip": "::1", "host_port": 0, "container_port": 53, "protocol": "udp" });
        assert_eq!(request["portmappings"], json!([port]));
    }
}
