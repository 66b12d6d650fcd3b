//! Turns what a container should be into Podman's settings. Nothing here does any I/O.

use std::net::IpAddr;

use podman_api::models::{ContainerMount, NamedVolume, Namespace, PerNetworkOptions, PortMapping};
use podman_api::opts::{ContainerCreateOpts, SystemdEnabled};
use rekind_plugin_api::Result;
use rekind_plugin_api::message::{Attachment, ContainerSpec, Mount, Port, Propagation, Volume};
use serde_json::{Value, json};

use crate::host::{self, Host};
use crate::{fault, image, json};

pub(super) struct Settings {
    /// The body of the request to create the container.
    pub request: Value,
    /// Names and reasons.
    pub quirks: Vec<(&'static str, &'static str)>,
}

impl Settings {
    pub(super) fn new(spec: &ContainerSpec, host: &Host) -> Result<Self> {
        let mut settings = Self { request: portable(spec)?, quirks: Vec::new() };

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
        }
        Ok(settings)
    }

    fn make_system(&mut self, spec: &ContainerSpec, host: &Host) {
        self.request["privileged"] = true.into();
        self.request["terminal"] = true.into();
        self.request["cgroupns"] = json!(namespace("private"));
        // containers.conf may ask for `auto` or `keep-id`, which leave too few IDs, or no root.
        self.request["userns"] = json!(namespace("host"));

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
        .volumes(spec.volumes.iter().map(volume))
        .portmappings(spec.ports.iter().map(port))
        .sysctl(&spec.sysctls);
    if !spec.command.is_empty() {
        options = options.entrypoint(&spec.command);
    }
    if let Some(attachment) = &spec.network {
        let networks = [(&attachment.network, addresses(attachment))];
        options = options.net_namespace(namespace("bridge")).networks(networks);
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
    let options =
        ["suid", "exec", "dev"].into_iter().chain(volume.may_be_empty.then_some("nocopy"));
    NamedVolume {
        name: None,
        is_anonymous: Some(true),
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

fn addresses(attachment: &Attachment) -> PerNetworkOptions {
    let fixed = [attachment.ipv4.map(IpAddr::V4), attachment.ipv6.map(IpAddr::V6)];
    PerNetworkOptions {
        static_ips: Some(fixed.iter().flatten().map(IpAddr::to_string).collect()),
        aliases: None,
        interface_name: None,
        static_mac: None,
    }
}
