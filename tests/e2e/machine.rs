//! An engine with which rekind shares only a forwarded socket and forwarded ports.

use rekind_tests::{Shell, testbed};
use serde_json::json;

use crate::cloud::{answers, backend, balance, url};
use crate::engine_images::{builds, runs_a_new_build};
use crate::host_services::echoes;
use crate::life::lives;
use crate::registries::{push, runs};

const SOCKET: &str = "unix:///share/machine.sock";

#[test]
fn podman_by_its_default_connection() {
    let dev = on_the_machine("podman");
    let files = dev.scratch();
    let settings = files.write("containers.conf", "[engine]\nremote = true\n");
    let dev = dev
        .env("CONTAINERS_CONF_OVERRIDE", &settings)
        .env("PODMAN_CONNECTIONS_CONF", &format!("{}/connections.json", files.path()));
    dev.run(format!("podman system connection add --default machine {SOCKET}"));
    serves_a_whole_life(&dev);
}

#[test]
fn docker() {
    serves_a_whole_life(&on_the_machine("docker").env("DOCKER_HOST", SOCKET));
}

/// What Windows' named pipe takes, with Podman's own `dial-stdio`. Only the pipe is a socket here.
#[test]
fn podman_through_its_client() {
    let dev = on_the_machine("podman");
    let files = dev.scratch();
    let client = files.write(
        "podman",
        format!("#!/bin/sh\nCONTAINER_HOST={SOCKET} exec /usr/bin/podman \"$@\"\n"),
    );
    let path = dev.run(format!("chmod +x {client}; echo {}:$PATH", files.path()));
    let dev =
        dev.env("PATH", &path).env("CONTAINER_HOST", "npipe:////./pipe/podman-machine-default");
    dev.run("rekind check provider podman");
    let cluster = dev.cluster("piped").create("--wait 3m");
    cluster.load_busybox();
    cluster.run_pod("web", "httpd -f");
}

fn on_the_machine(engine: &str) -> Shell {
    testbed(&["machine-up", engine]);
    Shell::sandbox("dev").env("REKIND_PROVIDER", engine).env("ENGINE", engine)
}

#[track_caller]
fn serves_a_whole_life(dev: &Shell) {
    dev.run("rekind check provider $ENGINE");
    let cluster = dev
        .cluster("far")
        .create("--workers 2 --cloud-provider --registry --engine-images --wait 3m");
    let shell = cluster.shell();
    let diagnosis = shell.run("rekind doctor");
    assert!(diagnosis.contains("in a virtual machine"), "{diagnosis}");
    assert_eq!(shell.run("pgrep -c -x kubelet || true"), "0");

    push(shell, "localhost:5001/mine:1");
    runs(&cluster, "mine", "localhost:5001/mine:1");
    cluster.load_busybox();
    backend(&cluster, "one", json!({}));
    balance(&cluster, "lb", "one", json!({}));
    let (_images, echo) = (builds(shell), shell.echo_server());
    lives(&cluster, || {
        runs_a_new_build(&cluster, "");
        shell.run(format!("rekind create host-service db {} --service-port 1", echo.port()));
        echoes(&cluster, "db.default 1");
        answers(&cluster, &url(&cluster, "lb", 80), "one");
        assert!(shell.eventually("curl -sSf localhost:5001/v2/_catalog").contains("mine"));
    });
}
