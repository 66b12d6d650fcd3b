//! `--engine-images`: pods run what the engine has, with no load.

use rekind_tests::{BUSYBOX_IMAGE, Change, Cluster, Shell};

use crate::checks::{RESTORE, dev_on, in_node, nothing_is_left, saved_and_deleted};
use crate::registries::{push, runs};

const SERVER: &str = "pgrep -f \"[r]un engine-images.*$KIND_CLUSTER_NAME\"";

/// Removes on drop what [`build`] makes.
pub(crate) fn builds(shell: &Shell) -> Change {
    shell.change(
        "true",
        "[[ $ENGINE == podman ]] || $ENGINE rmi built
        podman images -q --filter label=rekind-test=built | sort -u | xargs -r podman rmi -f",
    )
}

/// Gives the engine `built`, under the name that its own builder would, with this text in `/edit`.
/// Only Podman can build here.
#[track_caller]
fn build(cluster: &Cluster, text: &str) {
    let files = cluster.scratch();
    files.write(
        "image/Containerfile",
        format!("FROM {BUSYBOX_IMAGE}\nCOPY edit /\nCMD [\"cat\", \"/edit\"]\n"),
    );
    files.write("image/edit", text);
    cluster.shell().run(format!(
        "build() {{ podman build --quiet --layers=false --label rekind-test=built --tag $1 {}/image; }}
        if [[ $ENGINE == podman ]]; then build built; exit; fi
        build docker.io/library/built; podman save built | $ENGINE load",
        files.path()
    ));
}

/// Builds anew, and requires that a pod with these flags runs that at its first attempt.
#[track_caller]
pub(crate) fn runs_a_new_build(cluster: &Cluster, flags: &str) {
    let edit = cluster.shell().run("echo edit-$RANDOM");
    build(cluster, &edit);
    let printed = cluster.shell().run(format!(
        "kubectl run {edit} --image built --restart Never {flags} >&2
        kubectl wait pod {edit} --for jsonpath={{.status.phase}}=Succeeded --timeout 90s >&2 ||
          {{ kubectl describe pod {edit}; cat ~/.local/state/rekind/*.engine-images.log; false; }} >&2
        kubectl events --for pod/{edit} | sed -n /ErrImagePull/p; kubectl logs {edit}"
    ));
    assert_eq!(printed, edit);
}

fn serves_each_build(engine: &str, flags: &str, more: impl Fn(&Cluster)) {
    let dev = dev_on(engine);
    let _images = builds(&dev);
    let cluster = dev.cluster("built").create(&format!("--engine-images {flags}"));
    let shell = cluster.shell();
    runs_a_new_build(&cluster, "");
    runs_a_new_build(&cluster, "");
    runs(&cluster, "whole-name", BUSYBOX_IMAGE);
    assert_eq!(shell.run(format!("server=$({SERVER}); ss -Hlntup | sed -n /pid=$server,/p")), "");

    shell.run(format!("rekind stop cluster; if {SERVER}; then false; fi; rekind start cluster"));
    runs_a_new_build(&cluster, "");
    more(&cluster);
    shell.run("rekind delete cluster");
    nothing_is_left(&cluster);
    shell.eventually(format!("! {SERVER}"));
    assert_eq!(shell.run("find ~/.local/state/rekind -name 'built.*'"), "");
}

#[test]
fn on_docker() {
    serves_each_build("docker", "", |_| {});
}

#[test]
fn on_nerdctl() {
    serves_each_build("nerdctl", "", |_| {});
}

#[test]
fn on_podman() {
    serves_each_build("podman", "--registry", |cluster| {
        let shell = cluster.shell();
        push(shell, "localhost:5001/pushed:1");
        runs(cluster, "pushed", "localhost:5001/pushed:1");
        let loaded = shell.output("rekind load image built").success();
        assert!(!loaded.stderr.contains("ignores"), "{loaded}");

        shell.run("rekind create node");
        runs_a_new_build(cluster, r#"--overrides '{"spec": {"nodeName": "built-worker"}}'"#);
        shell.run("rekind delete node worker --force");

        shell.run(format!("kill -KILL $({SERVER})"));
        shell.eventually(
            "{ rekind doctor --name built || true; } | grep 'server of engine images is not running'",
        );
        shell.run("cd $(mktemp -d); rekind start cluster; rmdir $PWD");
        runs_a_new_build(cluster, "");
        let refused =
            "curl -s -o /dev/null -w %{http_code} -X POST 127.0.0.1:61000/v2/built/blobs/uploads/";
        assert_eq!(in_node(cluster, "control-plane", refused), "405");

        let _snapshot = saved_and_deleted(cluster);
        shell.run(RESTORE);
        runs_a_new_build(cluster, "");
    });
}
