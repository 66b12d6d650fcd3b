//! Commands that race for the layer store, or are killed while they fill it.

use rekind_tests::NODE_IMAGE;

use crate::checks::{RESTORE, dev, dev_on, in_node, saved_and_deleted};
use crate::layers::{
    IMAGE, TRUE, await_pruned, large_image, seen_by_pod, shares_layers, store_bytes,
};

const WRITERS: &str = "$ENGINE ps -aq --filter label=dev.rekind.layer-writer";
const ENTRIES: &str = "ls /kind/layers";

#[test]
fn creates_and_loads_that_race_unpack_once() {
    let dev = dev();
    let _image = large_image(&dev);
    let clusters = ["race-a", "race-b"].map(|name| dev.cluster(name));
    dev.run("rekind delete caches");
    std::thread::scope(|scope| {
        for cluster in &clusters {
            let both =
                format!("rekind create cluster --image {NODE_IMAGE}; rekind load image {IMAGE}");
            scope.spawn(|| cluster.shell().run(both));
        }
        scope.spawn(|| dev.run("for _ in {1..5}; do sleep 2; rekind delete caches; done"));
    });
    for cluster in &clusters {
        assert_eq!(seen_by_pod(cluster, "control-plane"), TRUE);
        assert!(shares_layers(cluster, "control-plane"));
    }
    let twice = format!("{ENTRIES} | cut -d . -f 1 | uniq -d");
    assert_eq!(in_node(&clusters[0], "control-plane", &twice), "");
}

#[test]
fn a_create_or_a_load_that_is_cut_short_leaves_it_whole() {
    let dev = dev();
    let (_image, cluster) = (large_image(&dev), dev.cluster("cut-short"));
    let (shell, create) = (cluster.shell(), format!("rekind create cluster --image {NODE_IMAGE}"));
    for moment in [0.4, 0.9, 1.4, 1.9] {
        shell.run("rekind delete cluster; rekind delete caches");
        shell.output(format!("timeout --signal KILL {moment} {create}")).failure();
    }
    let created = shell.output(format!("{create} --wait 2m -v 1")).success();
    shell.run("rekind delete caches");
    assert!(!created.stderr.contains("no-layer-store"), "{created}");
    let (bytes, entries) =
        (store_bytes(shell).unwrap(), in_node(&cluster, "control-plane", ENTRIES));

    for (signal, moment) in
        [("KILL", 0.3), ("INT", 0.6), ("KILL", 0.9), ("INT", 1.2), ("KILL", 1.5)]
    {
        shell.output(format!(
            "timeout --preserve-status --signal {signal} {moment} rekind load image {IMAGE}"
        ));
        shell.run(format!("rekind load image {IMAGE}"));
        assert_eq!(seen_by_pod(&cluster, "control-plane"), TRUE, "{signal} at {moment}");
        in_node(&cluster, "control-plane", &format!("crictl rmi {IMAGE}"));
        await_pruned(shell, bytes);
        assert_eq!(shell.run(WRITERS), "");
    }
    let left = in_node(&cluster, "control-plane", ENTRIES);
    assert!(entries.lines().all(|entry| left.contains(entry)) && !left.contains("work"), "{left}");
}

#[test]
fn a_snapshot_is_whole_when_the_ledger_is_lost() {
    let dev = dev_on("podman");
    let (_image, cluster) = (large_image(&dev), dev.cluster("unrecorded").create(""));
    let (shell, archive) = (cluster.shell(), format!("{}/image.tar", cluster.scratch().path()));
    // Its layers are compressed, and so is the whole.
    shell.run(format!(
        "podman save -q --format oci-archive -o {archive} {IMAGE}; gzip -1 {archive}
        rekind load image-archive {archive}.gz"
    ));
    assert!(shares_layers(&cluster, "control-plane"));
    shell.run("rm -r ~/.cache/rekind/layers/podman");
    let _snapshot = saved_and_deleted(&cluster);
    shell.run(format!("rekind delete caches; {RESTORE} --wait 2m"));
    assert_eq!(seen_by_pod(&cluster, "control-plane"), TRUE);
    in_node(&cluster, "control-plane", &format!("ctr -n k8s.io images export /dev/null {IMAGE}"));
}

#[test]
fn it_can_be_switched_off() {
    let dev = dev().env("REKIND_LAYER_STORE", "false");
    let _image = large_image(&dev);
    dev.run("rekind delete caches");
    let cluster = dev.cluster("unshared").create("");
    cluster
        .shell()
        .run(format!("unset REKIND_LAYER_STORE; rekind load image {IMAGE}; rekind create node"));
    assert_eq!((&*seen_by_pod(&cluster, "worker"), store_bytes(&dev)), (TRUE, None));
}
