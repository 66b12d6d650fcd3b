//! `get disk`, and the commands that take `--all`.

use rekind_tests::Shell;

use crate::checks::{dev, in_node, listed};

#[track_caller]
fn mebibytes(shell: &Shell, kind: &str, name: &str) -> u64 {
    let all = listed(shell, "disk");
    let entry = all.iter().find(|it| it["kind"] == kind && it["name"] == name);
    entry.unwrap()["bytes"].as_u64().unwrap() >> 20
}

#[test]
fn all_clusters_are_measured_stopped_and_started() {
    let dev = dev();
    let (full, _other) = (dev.cluster("full").create(""), dev.cluster("other").create(""));
    full.shell().run("rekind create snapshot first; rekind create snapshot second");
    in_node(&full, "control-plane", "head -c 100M /dev/zero | tee /data >/var/data");
    let states = || Vec::from_iter(listed(&dev, "clusters").iter().map(|it| it["state"].clone()));
    dev.run("rekind stop cluster --all");
    assert_eq!(states(), ["stopped"; 2]);

    let more = mebibytes(&dev, "cluster", "full") - mebibytes(&dev, "cluster", "other");
    assert!((190..210).contains(&more), "{more}");
    assert!(
        mebibytes(&dev, "cache", "layer-store") > 100 && mebibytes(&dev, "snapshot", "first") < 50
    );

    dev.output("rekind start cluster --all --name full").failure();
    dev.run("rekind start cluster --all");
    assert_eq!(states(), ["running"; 2]);
    dev.output("rekind delete snapshot").failure().says("--all");
    assert_eq!(dev.run("rekind delete snapshot --all; rekind get snapshots"), "");
}
