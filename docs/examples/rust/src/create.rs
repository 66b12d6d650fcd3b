//! Turns what rekind asks for into podman's flags.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use rekind_plugin_api::Result;
use rekind_plugin_api::message::{ContainerSpec, Empty, Mount, NetworkSpec, Port, Propagation};

use crate::podman::{podman, run};

/// Tries each IPv6 subnet in turn, and then none. A network that exists is left as it is.
pub async fn network(spec: &NetworkSpec) -> Result<Empty> {
    let create = |flags: &[&str]| {
        let mut command = podman(["network", "create", "--ignore", "--driver=bridge"]);
        command.args(flags).args(["--", &spec.name]);
        command
    };
    for subnet in &spec.ipv6_subnets {
        // --ipv6 adds an IPv4 subnet beside the given one.
        if run(create(&["--ipv6", "--subnet", subnet])).await.is_ok() {
            return Ok(Empty {});
        }
    }
    run(create(&[])).await
}

pub fn container(spec: &ContainerSpec) -> Command {
    let mut command = podman(["create", "--name", &spec.name, "--hostname", &spec.name]);
    command.args(["--pull=never", "--http-proxy=false"]);
    command.arg("--log-driver=k8s-file"); // not every user may read the journal
    command.arg("--pids-limit=0"); // any other value needs the pids controller
    if spec.system {
        command.args(["--privileged", "--cgroupns=private", "--init=false"]);
        // systemd logs to the console, and learns from the variable that it is in a container.
        command.args(["--tty", "--env=container=podman"]);
        let if_present = |path, flag| Path::new(path).exists().then_some(flag);
        command.args(if_present("/dev/fuse", "--device=/dev/fuse"));
        command.args(if_present("/lib/modules", "--volume=/lib/modules:/lib/modules:ro"));
    }
    for (flag, pairs) in [("label", &spec.labels), ("env", &spec.env), ("sysctl", &spec.sysctls)] {
        command.args(pairs.iter().map(|(key, value)| format!("--{flag}={key}={value}")));
    }
    command.args(spec.tmpfs.iter().map(|path| format!("--tmpfs={path}:notmpcopyup")));
    for volume in &spec.volumes {
        // By default podman mounts a volume nosuid and nodev, which would hold for pods too.
        command.arg(format!("--mount=type=volume,suid,exec,dev,target={}", volume.target));
    }
    command.args(spec.mounts.iter().map(mount));
    if let Some(place) = &spec.network {
        command.args(["--network", &place.network]);
        command.args(place.ipv4.map(|address| format!("--ip={address}")));
        command.args(place.ipv6.map(|address| format!("--ip6={address}")));
    }
    command.args(spec.ports.iter().map(publish));
    if !spec.command.is_empty() {
        command.arg(format!("--entrypoint={}", serde_json::json!(spec.command)));
    }
    command.args(["--", &spec.image]);
    command
}

fn mount(mount: &Mount) -> String {
    let propagation = match mount.propagation {
        Propagation::Private => "rprivate",
        Propagation::Slave => "rslave",
        Propagation::Shared => "rshared",
    };
    let read_only = if mount.read_only { ",ro" } else { "" };
    let relabel = if mount.relabel { ",Z" } else { "" };
    format!("--volume={}:{}:{propagation}{read_only}{relabel}", mount.source, mount.target)
}

fn publish(port: &Port) -> String {
    let address = match port.host_address {
        Some(IpAddr::V6(address)) => format!("[{address}]"),
        Some(IpAddr::V4(address)) => address.to_string(),
        None => "0.0.0.0".into(),
    };
    // Given no number, podman chooses one, once and for all.
    let number = if port.host_port == 0 { String::new() } else { port.host_port.to_string() };
    format!("--publish={address}:{number}:{}/{}", port.container_port, port.protocol.as_str())
}
