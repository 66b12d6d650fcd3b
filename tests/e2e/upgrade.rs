//! What the last release has made, today's build takes over.
//!
//! `testbed last-release` puts that release in the sandbox.

use std::time::Duration;

use rekind_tests::{BUSYBOX_IMAGE, Change, Cluster, NEXT_IMAGE, NODE_IMAGE};

use crate::checks::{PAGE, all_ready, dev_on, fetch_in_pod, listed, nothing_is_left, pods_talk};
use crate::clones::cloned;
use crate::registries::{push, runs};
use crate::versions::{NEXT, versions};

/// It has the program and its providers.
const RELEASE: &str = "/share/last-release";
const PUSHED: &str = "localhost:5006/kept:1";

#[test]
fn a_cluster_and_its_snapshot_stay_whole() {
    let (cluster, release) = on_the_last_release("inherited");
    let forget = "rekind delete snapshot before; rekind delete snapshot grown";
    let _snapshots = cluster.shell().change(forget, forget);
    let cluster = cluster.create("--workers 2 --registry=5006 --wait 2m");
    let shell = cluster.shell();
    pods_talk(&cluster, "worker", "worker2");
    // The label gives it an ID of its own, so that no node has it already.
    shell.eventually(format!(
        "podman build --label pushed=1 --tag {PUSHED} - <<<'FROM {BUSYBOX_IMAGE}'
        podman push --tls-verify=false {PUSHED}; podman rmi {PUSHED}"
    ));
    shell.run(
        "rekind create port 18180:30080
        kubectl create configmap kept --from-literal word=etcd
        podman exec inherited-worker sh -c 'echo root >/kept; echo volume >/var/local/kept'
        rekind create snapshot before",
    );
    drop(release);

    shell.run("rekind stop cluster; rekind start cluster");
    is_whole(&cluster, 3);

    shell.run("rekind create node; rekind create node --role control-plane");
    is_whole(&cluster, 5);

    shell.run("rekind create snapshot grown; rekind delete cluster");
    let clone = cloned("before", "heir");
    assert_eq!(clone.kubectl("get configmap kept -o jsonpath={.data.word}"), "etcd");
    assert_eq!(fetch_in_pod(&clone, "web.default"), PAGE);
    runs(&clone, "pulled", PUSHED);
    drop(clone);

    for (snapshot, nodes) in [("grown", 5), ("before", 3)] {
        shell.run("rekind delete cluster");
        nothing_is_left(&cluster);
        shell.run(format!("rekind create cluster --from-snapshot {snapshot} --wait 3m"));
        is_whole(&cluster, nodes);
        let is_listed = || listed(shell, "snapshots").iter().any(|it| it["name"] == snapshot);
        assert!(is_listed());
        shell.run(format!("rekind delete snapshot {snapshot}"));
        assert!(!is_listed());
    }
    shell.run("rekind delete cluster");
    nothing_is_left(&cluster);
}

#[test]
fn its_cluster_is_updated_and_upgraded() {
    let (cluster, release) = on_the_last_release("renewed");
    let cluster = cluster.create("--workers 1 --wait 2m");
    let (shell, path) =
        (cluster.shell().clone().limit(Duration::from_secs(1200)), cluster.scratch().path());
    pods_talk(&cluster, "worker", "control-plane");
    drop(release);

    cluster.scratch().write("word", "mounted");
    shell.run(format!(
        "rekind update cluster --image {NEXT_IMAGE} --mount {path}:/src --registry=5006 --wait 5m"
    ));
    assert_eq!(versions(&cluster), format!("{NEXT} {NEXT} / {NEXT}"));
    assert_eq!(shell.run("podman exec renewed-worker cat /src/word"), "mounted");
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
    push(&shell, "localhost:5006/mine:1");
    runs(&cluster, "mine", "localhost:5006/mine:1");
}

#[track_caller]
fn is_whole(cluster: &Cluster, nodes: usize) {
    let shell = cluster.shell();
    shell.eventually("kubectl wait --for condition=Ready nodes --all --timeout 10s");
    all_ready(cluster, nodes);
    assert_eq!(cluster.kubectl("get configmap kept -o jsonpath={.data.word}"), "etcd");
    assert_eq!(shell.run("podman exec inherited-worker cat /kept /var/local/kept"), "root\nvolume");
    assert_eq!(fetch_in_pod(cluster, "web.default"), PAGE);
    assert_eq!(shell.eventually("curl -sSf -m 5 127.0.0.1:18180"), PAGE);
    runs(cluster, "pulled", PUSHED);
    cluster.kubectl("delete pod pulled --now");
}

#[test]
fn a_cluster_that_it_stopped_starts() {
    let (cluster, release) = on_the_last_release("asleep");
    let cluster = cluster.create("");
    pods_talk(&cluster, "control-plane", "control-plane");
    cluster.shell().run("rekind stop cluster");
    drop(release);

    cluster.shell().run("rekind start cluster");
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
}

#[test]
fn its_journal_leads_to_what_a_killed_create_has_left() {
    let (cluster, release) = on_the_last_release("cut-short");
    let shell = cluster.shell();
    let create = format!("rekind create cluster --image {NODE_IMAGE}");
    let journal = "~/.local/state/rekind/cut-short.journal";
    shell.run(format!(
        "{create} --workers 1 &
        until podman container exists cut-short-worker; do kill -0 $!; sleep 0.1; done
        kill -KILL $!; test -s {journal}"
    ));
    drop(release);

    shell.output(create).success().says("Removed what an interrupted command had left");
    assert_eq!(shell.run("rekind get nodes"), "cut-short-control-plane");
    shell.run(format!("test ! -e {journal}"));
}

#[test]
fn its_providers_conform_and_carry_a_cluster() {
    for engine in ["podman", "docker", "nerdctl"] {
        let dev = dev_on(engine).env("REKIND_PLUGIN_PATH", RELEASE);
        let library = format!("{RELEASE}/librekind_provider_{engine}.so");
        let providers = listed(&dev, "providers");
        assert!(providers.iter().any(|provider| provider["origin"] == library), "{providers:?}");
        dev.run(format!("rekind check provider {engine}"));

        let cluster = dev.cluster(&format!("plugged-{engine}")).create("");
        pods_talk(&cluster, "control-plane", "control-plane");
        cluster.shell().run("rekind stop cluster; rekind start cluster");
        assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
        cluster.shell().run("rekind delete cluster");
        nothing_is_left(&cluster);
    }
}

/// A cluster's name, in whose shell `rekind` is the last release until the change is dropped.
fn on_the_last_release(name: &str) -> (Cluster, Change) {
    let dev = dev_on("podman");
    let link = dev.run(format!("echo $XDG_RUNTIME_DIR/{name}-bin"));
    let release = dev.change(format!("ln -sfn {RELEASE} {link}"), format!("rm {link}"));
    let path = dev.run(format!("echo {link}:$PATH"));
    let cluster = dev.env("PATH", &path).cluster(name);
    cluster.shell().run(format!("test $(command -v rekind) -ef {RELEASE}/rekind"));
    (cluster, release)
}
