//! Older and newer releases of each engine than the sandbox has.

use rekind_tests::{Shell, testbed};

use crate::checks::{listed, user_on};
use crate::life::lives;

#[test]
fn podman_4_8() {
    passes(&Installed::new("podman", "4.8.1"));
}

#[test]
fn podman_5_8() {
    passes(&Installed::new("podman", "5.8.2"));
}

#[test]
fn docker_28() {
    passes(&Installed::new("docker", "28"));
}

#[test]
fn docker_29_with_the_containerd_image_store() {
    let docker = Installed::new("docker", "29");
    assert!(docker.0.run("docker info").contains("io.containerd.snapshotter.v1"));
    // As kind makes it. The snapshot needs fixed addresses there.
    let network = docker
        .0
        .run("docker network create kind -o com.docker.network.bridge.enable_ip_masquerade=true");
    passes(&docker);
    docker.0.run(format!("docker network inspect {network}"));
}

#[test]
fn nerdctl_2_4() {
    passes(&Installed::new("nerdctl", "2.4.2"));
}

/// The user who has that release, and is removed on drop.
struct Installed(Shell);

impl Installed {
    #[track_caller]
    fn new(engine: &str, version: &str) -> Self {
        testbed(&["engine", engine, version]);
        let installed = Self(user_on("other", engine));
        let providers = listed(&installed.0, "providers");
        let found = providers.iter().find(|it| it["name"] == engine).unwrap().to_string();
        assert!(found.contains(&format!("\"{version}")), "{found}");
        installed
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // After a failure the user stays, to be looked at.
        if !std::thread::panicking() {
            testbed(&["engine-down"]);
        }
    }
}

#[track_caller]
fn passes(Installed(shell): &Installed) {
    shell.run("rekind check provider $ENGINE");
    lives(&shell.cluster("release").create("--workers 2 --wait 3m"), || {});
}
