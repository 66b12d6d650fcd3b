//! The settings of the host and of its engine do not get in the way.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, Shell};

use crate::checks::{dev_on, nothing_is_left};
use crate::registries::runs;

/// Each of these alone would break or weaken a node, a proxy or the registry.
const CONTAINERS_CONF: &str = r#"[containers]
utsns = "host"
pidns = "host"
ipcns = "host"
netns = "none"
cgroupns = "host"
cgroups = "disabled"
userns = "keep-id"
init = true
privileged = true
read_only = true
no_hosts = true
umask = "0077"
default_capabilities = []
default_ulimits = ["nofile=64:64"]
env = ["HTTPS_PROXY=http://192.0.2.1:1"]
seccomp_profile = "SECCOMP"
"#;
const SECCOMP: &str = r#"{"defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["mount"], "action": "SCMP_ACT_ERRNO"}]}"#;
const DROP_INS: &str = "grep -rl localhost:28419 ~/.config/containers 2>/dev/null || true";

#[test]
fn podman_s_own_settings_and_containers() {
    let dev = dev_on("podman");
    let files = dev.scratch();
    let conf = CONTAINERS_CONF.replace("SECCOMP", &files.write("seccomp.json", SECCOMP));
    let odd = dev.clone().env("CONTAINERS_CONF_OVERRIDE", &files.write("containers.conf", conf));
    let cluster = odd.cluster("settings").create("--registry 28419 --port 28420:6443 --wait 3m");
    let shell = cluster.shell();
    shell.eventually("curl -sSk --max-time 5 https://127.0.0.1:28420/readyz | grep ok");
    let privileged = "podman inspect --format '{{.HostConfig.Privileged}}' settings-registry";
    assert_eq!(shell.run(privileged), "false");

    shell.eventually(format!("podman push {BUSYBOX_IMAGE} localhost:28419/app"));
    runs(&cluster, "app", "localhost:28419/app");
    assert_eq!(cluster.kubectl("exec app -- sh -c umask"), "0022");

    assert_ne!(dev.run(DROP_INS), "");
    a_container_in_the_way_of_delete_is_named(&dev, &cluster);
    nothing_is_left(&cluster);
    assert_eq!(dev.run(DROP_INS), "");
}

fn a_container_in_the_way_of_delete_is_named(dev: &Shell, cluster: &Cluster) {
    let _debugger = dev.change(
        format!(
            "podman run -d --name debugger --pids-limit 0 --stop-timeout 0 \
               --network container:settings-control-plane {BUSYBOX_IMAGE} sleep 999"
        ),
        "podman rm --force debugger",
    );
    let refused = cluster.shell().output("rekind delete cluster").failure();
    let refused = refused.says("in use by container debugger");
    let way_out = refused.stderr.split('`').find(|words| words.starts_with("podman rm")).unwrap();
    cluster.shell().run(format!("{way_out}; rekind delete cluster"));
}

/// The daemon is `wide`'s, which no other test uses.
#[test]
fn docker_s_own_settings() {
    let wide = Shell::sandbox("wide");
    let settings = r#"{"init": true, "no-new-privileges": true, "default-cgroupns-mode": "host",
        "log-driver": "syslog", "log-opts": {"syslog-address": "tcp://127.0.0.1:1"}}"#;
    let _daemon = wide.change(
        format!(
            "install -D -m 644 /dev/stdin ~/.config/docker/daemon.json <<<'{settings}'
            systemctl --user restart docker"
        ),
        "systemctl --user stop docker; rm ~/.config/docker/daemon.json",
    );
    wide.run("rekind check provider docker");
}
