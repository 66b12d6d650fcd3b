//! The GitHub Action's script, with the environment that a runner gives it.

use rekind_tests::{NODE_IMAGE, Scratch, Shell};

use crate::checks::{HEADER, linked_as_kind, nothing_is_left};
use crate::registries::{push, runs};

/// The script, and a runner that has neither the internet nor sudo.
fn runner(dev: Shell, files: &Scratch) -> Shell {
    files.write("cli/action/run", include_str!("../../cli/action/run"));
    files.write("bin/sudo", "#!/bin/sh\nexec \"$@\"\n");
    let home = files.path();
    files.write(
        "bin/curl",
        format!("#!/bin/bash\nexec /usr/bin/curl \"${{@/#https:*release/file://{home}}}\"\n"),
    );
    let path = dev.run(format!(
        "cd {home}; chmod +x bin/* cli/action/run; echo {home}/cli/action:{home}/bin:$PATH"
    ));
    let dev = dev.env("PATH", &path).env("RUNNER_TEMP", home);
    ["GITHUB_PATH", "GITHUB_STATE", "GITHUB_OUTPUT"]
        .iter()
        .fold(dev, |dev, name| dev.env(name, &format!("{home}/{name}")))
}

const POST: &str = "env $(sed s/^/STATE_/ $GITHUB_STATE) run";

#[test]
fn it_makes_a_cluster_on_docker_with_a_named_registry_and_deletes_it() {
    let (dev, files) = linked_as_kind();
    let _hosts = Shell::sandbox("root").change(
        "cp /etc/hosts /etc/hosts.before; chmod a+w /etc/hosts",
        "mv /etc/hosts.before /etc/hosts",
    );
    let cluster = runner(dev, &files).cluster("chart-testing");
    let config = files.write("a config.yaml", format!("{HEADER}nodes: [{{}}, {{role: worker}}]"));
    let step = [
        ("CONFIG", &*config),
        ("NODE_IMAGE", NODE_IMAGE),
        ("REGISTRY", "True"),
        ("REGISTRY_PORT", "5007"),
    ]
    .iter()
    .fold(cluster.shell().clone(), |step, (name, value)| step.env(&format!("INPUT_{name}"), value));
    step.run("run");
    assert_eq!(step.run("cat $GITHUB_OUTPUT"), "LOCAL_REGISTRY=kind-registry:5007");
    assert!(step.run("$(cat $GITHUB_PATH)/kind version").starts_with("kind v"));

    // Rootless Docker has the /etc/hosts of its start, and so cannot push by that name.
    push(&step, "localhost:5007/app:1");
    assert!(step.run("/usr/bin/curl -sSf kind-registry:5007/v2/_catalog").contains("app"));
    runs(&cluster, "app", "kind-registry:5007/app:1");
    cluster.kubectl("get node chart-testing-worker");
    // Garden tells a kind cluster by this.
    cluster.kubectl("-n kube-system rollout status daemonset/kindnet");
    // Scripts read this.
    assert!(
        step.run("docker network inspect kind --format '{{(index .IPAM.Config 0).Gateway}}'")
            .ends_with(".1")
    );

    step.run(POST);
    nothing_is_left(&cluster);
}

#[test]
fn it_installs_a_checked_kubectl_and_refuses_what_it_cannot_honour() {
    let (dev, files) = linked_as_kind();
    let dev = runner(dev, &files);
    let kubectl = files.write("v1.2.3/bin/linux/amd64/kubectl", "#!/bin/sh\necho downloaded\n");
    let install = "INPUT_INSTALL_ONLY=true INPUT_KUBECTL_VERSION=v1.2.3 run";
    dev.output(format!("printf %064d 0 >{kubectl}.sha256; {install}"))
        .failure()
        .says("did NOT match");
    dev.run(format!("sha256sum {kubectl} | cut -c -64 >{kubectl}.sha256; {install}; {POST}"));
    assert_eq!(dev.run("$(tail -n 1 $GITHUB_PATH)/kubectl"), "downloaded");

    dev.output("INPUT_VERSION=v0.31.0 run").failure().says("kindest/node:v1.35.0");
    dev.output("INPUT_VERSION=v0.1.0 run").failure().says("set node_image");
    assert!(
        dev.output("INPUT_REGISTRY=yes run").failure().stdout.contains("neither true nor false")
    );
}
