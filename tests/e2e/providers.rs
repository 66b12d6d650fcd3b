//! Every provider meets the protocol, and one that rekind has never seen can carry a cluster.

use std::path::Path;
use std::process::Command;

use rekind_tests::{Scratch, Shell};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/examples");

#[test]
fn podman_conforms() {
    conforms(&Shell::sandbox("dev"), "podman", "podman");
}

#[test]
fn docker_conforms() {
    let dev = Shell::sandbox("dev");
    dev.run("systemctl --user start docker");
    conforms(&dev, "docker", "docker --host unix://$XDG_RUNTIME_DIR/docker.sock");
}

#[test]
fn nerdctl_conforms() {
    let dev = Shell::sandbox("dev");
    dev.run("systemctl --user start containerd");
    conforms(&dev, "nerdctl", "nerdctl");
}

/// They log whole requests, with any credentials in them.
#[test]
fn a_library_is_heard_without_its_http_client() {
    let log = Shell::sandbox("dev").output("rekind get providers -v 3").success();
    assert!(
        log.stderr.contains("DEBUG: rekind_plugin_api") && !log.stderr.contains("hyper"),
        "{log}"
    );
}

#[test]
fn the_rust_example_conforms() {
    // The workspace's versions and intermediate files spare a download and most of the build.
    let example = format!("{CHECKOUT}/docs/examples/rust");
    std::fs::copy(format!("{CHECKOUT}/Cargo.lock"), format!("{example}/Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(example).args(["build", "--quiet", "--target-dir", BUILT]);
    cargo.env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    assert!(cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").status().unwrap().success());

    let (dev, _plugins) = install("debug", "example_rust");
    conforms(&dev, "example_rust", "podman");
}

/// It is built with its own copy of the first header, and so stands for old plugins.
#[test]
fn the_c_example_conforms_and_carries_a_cluster() {
    std::fs::create_dir_all(BUILT).unwrap();
    let mut make = Command::new("make");
    make.current_dir(format!("{CHECKOUT}/docs/examples/c"));
    make.args(["--quiet", "--always-make", "CFLAGS=-O2 -Wall -Wextra -Werror"]).env("OUT", BUILT);
    assert!(make.status().unwrap().success());

    let (dev, _plugins) = install(".", "example_c");
    conforms(&dev, "example_c", "podman");

    let cluster = dev.env("REKIND_PROVIDER", "example_c").cluster("example-c").create("--wait 3m");
    // The first-party provider finds the same containers, but would have put its own name here.
    let id = cluster.kubectl("get nodes -o jsonpath='{.items[*].spec.providerID}'");
    assert_eq!(id, "kind://example_c/example-c/example-c-control-plane");
    cluster.load_busybox();
    cluster.run_pod("web", "httpd -f");
}

#[test]
fn a_faulty_engine_fails_the_check_and_is_cleared_up() {
    let dev = Shell::sandbox("dev");
    dev.run("systemctl --user start containerd");
    let scratch = dev.scratch();
    let forgetful = format!(
        "#!/bin/bash\nexec {} \"${{@/ip_default_ttl=77/ip_default_ttl=64}}\"\n",
        dev.run("command -v nerdctl")
    );
    let wrapper = scratch.write("nerdctl", forgetful);
    let check =
        format!("chmod +x {wrapper}; PATH={}:$PATH rekind check provider nerdctl", scratch.path());

    let before = leftovers(&dev, "nerdctl");
    let output = dev.output(check).failure().says("provider nerdctl fails 1 of");
    let fault = r#"net.ipv4.ip_default_ttl is "64", but should be "77""#;
    assert!(output.to_string().contains(fault), "{output}");
    assert_eq!(leftovers(&dev, "nerdctl"), before);
}

/// Requires a pass that leaves nothing behind, as seen by the engine's own `client`.
#[track_caller]
fn conforms(shell: &Shell, provider: &str, client: &str) {
    let before = leftovers(shell, client);
    let output = shell.output(format!("rekind check provider {provider}")).success();
    assert!(output.stdout.contains("container.exec: can be cancelled"), "{output}");
    assert_eq!(leftovers(shell, client), before);
}

fn leftovers(shell: &Shell, client: &str) -> String {
    shell.run(format!(
        "{{ {client} ps --all --format '{{{{.Names}}}}'; {client} images --format '{{{{.Repository}}}}'
        {client} network ls --format '{{{{.Name}}}}'; }} | sed -n /rekind-check/p | sort"
    ))
}

/// Copies a library that was built into the sandbox, and returns a shell that finds it.
fn install(directory: &str, provider: &str) -> (Shell, Scratch) {
    let (dev, file) = (Shell::sandbox("dev"), format!("librekind_provider_{provider}.so"));
    let plugins = dev.scratch();
    plugins.write(&file, std::fs::read(format!("{BUILT}/{directory}/{file}")).unwrap());
    (dev.env("REKIND_PLUGIN_PATH", plugins.path()), plugins)
}
