//! The layer store. `TESTBED_ENGINE` names the engine.

use rekind_tests::{BUSYBOX_IMAGE, Change, Cluster, NODE_IMAGE, Shell};

use crate::checks::{RESTORE, dev, in_node, listed, saved_and_deleted};

pub(crate) const IMAGE: &str = "localhost/layered:1";
/// A deleted file stays deleted, and an owner stays the owner.
pub(crate) const TRUE: &str = "true 70:71 no-wget";
const SNAPSHOTS: &str = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots";

#[test]
fn a_changed_layer_reaches_no_later_cluster_and_one_in_use_is_not_pruned() {
    let dev = dev();
    let _image = large_image(&dev);
    dev.run("rekind delete caches");
    assert_eq!(store_bytes(&dev), None);

    let first = dev.cluster("tamperer").create("");
    let preloaded = store_bytes(&dev).unwrap();
    first.shell().run(format!("rekind load image {IMAGE}"));
    assert_eq!(seen_by_pod(&first, "control-plane"), TRUE);
    in_node(
        &first,
        "control-plane",
        "! touch /kind/layers/file || exit; mount -o remount,bind,rw /kind/layers; cd /kind/layers
        for file in layer-*/mark; do touch -r $file /tmp/then; echo fake >$file; touch -r /tmp/then $file; done
        mv $(find layer-* -name coredns -type f) /tmp",
    );
    assert_eq!(seen_by_pod(&first, "control-plane"), TRUE.replace("true", "fake"));

    let second = dev.cluster("later");
    let shell = second.shell();
    let created = shell.output(format!("rekind create cluster --image {NODE_IMAGE} --wait 2m"));
    created.success().says("The layer store has been changed");
    shell.run(format!("rekind load image {IMAGE}; rekind create node"));
    for node in ["control-plane", "worker"] {
        assert_eq!(seen_by_pod(&second, node), TRUE);
        assert!(shares_layers(&second, node));
    }
    in_node(&second, "worker", &format!("ctr -n k8s.io images export /dev/null {IMAGE}"));

    let both = store_bytes(&dev).unwrap();
    first.shell().run("rekind delete cluster; rekind delete caches");
    shell.run("rekind stop cluster; rekind delete caches");
    assert!((preloaded + (80 << 20)..both).contains(&store_bytes(&dev).unwrap()));
    shell.run("rekind start cluster --wait 2m");
    assert_eq!(seen_by_pod(&second, "worker"), TRUE);

    a_snapshot_has_the_image_once_and_outlives_the_store(&second);
    for node in ["control-plane", "worker"] {
        in_node(&second, node, &format!("crictl rmi {IMAGE}"));
    }
    await_pruned(shell, preloaded);
}

fn a_snapshot_has_the_image_once_and_outlives_the_store(cluster: &Cluster) {
    let (shell, _snapshot) = (cluster.shell(), saved_and_deleted(cluster));
    let saved = listed(shell, "snapshots").into_iter().find(|it| it["name"] == cluster.name());
    assert!((40 << 20..60 << 20).contains(&saved.unwrap()["bytes"].as_u64().unwrap()));
    shell.run("rekind delete caches");
    assert_eq!(shell.run("$ENGINE volume ls -q | sed -n /^rekind-layers/p"), "");
    shell.run(format!("{RESTORE} --wait 2m"));
    assert_eq!(seen_by_pod(cluster, "worker"), TRUE);
    assert!(shares_layers(cluster, "worker"));
}

/// Gives the engine [`IMAGE`], which is large enough to be shared, until the result is dropped.
pub(crate) fn large_image(shell: &Shell) -> Change {
    shell.change(
        format!(
            "cd $(mktemp -d); trap 'rm -r $PWD' EXIT
            head -c 40M /dev/urandom >noise; echo true >mark
            printf '%s\\n' 'FROM {BUSYBOX_IMAGE}' 'COPY noise mark /' \\
                'RUN rm /bin/wget && chown 70:71 /mark' >Containerfile
            podman build --quiet --layers=false --network none --tag {IMAGE} .
            [[ $ENGINE == podman ]] || {{ podman save {IMAGE} | $ENGINE load; podman rmi {IMAGE}; }}"
        ),
        format!("$ENGINE rmi {IMAGE}"),
    )
}

#[track_caller]
pub(crate) fn seen_by_pod(cluster: &Cluster, node: &str) -> String {
    let spec = format!(r#"{{"spec": {{"nodeName": "{}-{node}"}}}}"#, cluster.name());
    cluster.shell().run(format!(
        "pod=seer-$RANDOM$RANDOM
        kubectl run $pod --image {IMAGE} --restart Never --overrides '{spec}' --command -- \
            sh -c 'echo $(cat /mark) $(stat -c %u:%g /mark) $(ls /bin/wget 2>/dev/null || echo no-wget)' >&2
        kubectl wait pod/$pod --for jsonpath={{.status.phase}}=Succeeded --timeout 90s >&2 ||
            kubectl describe pod/$pod >&2
        kubectl logs $pod; kubectl delete pod $pod >&2"
    ))
}

/// Whether the node has its preloaded images and [`IMAGE`] from the store.
#[track_caller]
pub(crate) fn shares_layers(cluster: &Cluster, node: &str) -> bool {
    let mounted = in_node(cluster, node, "findmnt -rno FSROOT,TARGET | grep /layer- || true");
    let files = format!("{SNAPSHOTS}/*/loaded/noise {SNAPSHOTS}/*/preloaded/pause");
    in_node(cluster, node, &format!("ls {files} | wc -l")) == "2" && mounted.contains(SNAPSHOTS)
}

/// Prunes until the store has about `bytes`. An image's last container holds it for a while.
#[track_caller]
pub(crate) fn await_pruned(shell: &Shell, bytes: u64) {
    let is_small = format!(".[] | select(.bytes).bytes < {}", bytes + (1 << 20));
    shell.eventually(format!(
        "rekind delete caches; rekind get caches -o json | jq -e '{is_small}'"
    ));
}

pub(crate) fn store_bytes(shell: &Shell) -> Option<u64> {
    listed(shell, "caches").iter().find_map(|cache| cache["bytes"].as_u64())
}
