//! Docker over ssh. The client runs outside the virtual machine, so they share no file and no port.

#![allow(clippy::unwrap_used, reason = "this is test code")]

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs};

use rekind_tests::{BUSYBOX_IMAGE, Shell, quote, retry};
use tempfile::TempDir;

use super::{assert_warnings, create_command, engine};

/// A home with the testbed's programs, and an `ssh` that takes every host for the virtual machine.
struct Client(TempDir);

/// Ended on drop.
struct Tunnel(Child);

impl Client {
    fn new() -> Self {
        let testbed = PathBuf::from(env::var("TESTBED_DIR").unwrap_or("/var/tmp/testbed".into()));
        let port = env::var("TESTBED_SSH_PORT").unwrap_or("2222".into());
        let home = tempfile::tempdir().unwrap();
        // Copies, since the loader refuses a library that belongs to the sandbox's root.
        for file in ["rekind", "librekind_provider_docker.so", "kubectl"] {
            fs::copy(testbed.join("share/bin").join(file), home.path().join(file)).unwrap();
        }
        let ssh = format!(
            "#!/bin/sh\nexec /usr/bin/ssh -q -F none -i {} -p {port} -o User=root -o HostName=127.0.0.1 \
             -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \"$@\"\n",
            quote(&testbed.join("key").to_string_lossy()),
        );
        write_program(&home.path().join("ssh"), &ssh);
        Self(home)
    }

    fn command(&self, line: &str) -> Command {
        let home = self.0.path();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("exec {line}")]).env_clear().envs([
            ("HOME", &*home.to_string_lossy()),
            ("PATH", &format!("{}:/usr/bin", home.display())),
            ("DOCKER_HOST", "ssh://testbed"),
            ("REKIND_PROVIDER", "docker"),
            ("KIND_CLUSTER_NAME", "vm"),
        ]);
        command
    }

    /// All that the command printed, as the error if it failed.
    fn run(&self, line: &str) -> Result<String, String> {
        let output = self.command(line).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(text) } else { Err(text) }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

fn write_program(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
#[ignore = "slow"]
fn docker_over_ssh() {
    let root = Shell::vm("root");
    root.run("systemctl start docker");
    let _deleted_on_drop = engine("root", "docker").cluster("vm");
    let client = Client::new();
    let run = |line: &str| client.run(line).unwrap_or_else(|log| panic!("{line}: {log}"));

    let start = Instant::now();
    let log = run(&create_command());
    println!("{log}Created in {:.0?}", start.elapsed());
    assert_warnings(&log, &["another machine"]);

    let ready = "kubectl wait --for condition=Ready node/vm-control-plane";
    assert!(client.run(ready).is_err_and(|log| log.contains("refused")));
    let advice = log.split('`').find(|quoted| quoted.starts_with("ssh ")).unwrap();
    let _tunnel = Tunnel(client.command(advice).spawn().unwrap());
    retry(Duration::from_secs(300), || client.run(ready));

    run(&format!("rekind load image {BUSYBOX_IMAGE}"));
    root.run(format!("docker exec vm-control-plane crictl inspecti {BUSYBOX_IMAGE}"));
    run("rekind delete cluster");
    assert_eq!(root.run("docker ps --all --quiet --filter name=vm-control-plane"), "");
}
