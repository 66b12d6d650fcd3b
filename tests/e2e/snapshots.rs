//! A cluster comes back whole from a snapshot.

use std::time::Instant;

use rekind_tests::BUSYBOX_IMAGE;

use crate::checks::{PAGE, dev, fetch_in_pod, listed, nothing_is_left, pods_talk};
use crate::registries::{push, runs};

const RESTORE: &str = "rekind create cluster --from-snapshot whole";

#[test]
#[allow(clippy::print_stdout, reason = "for whoever compares the two")]
fn three_nodes_come_back_with_workloads_images_data_registry_and_ports() {
    let dev = dev();
    let _snapshot = dev.change("rekind delete snapshot whole", "rekind delete snapshot whole");
    let (cluster, began) = (dev.cluster("saved"), Instant::now());
    let cluster = cluster.create("--workers 2 --registry=5002");
    let (shell, created) = (cluster.shell(), began.elapsed());
    pods_talk(&cluster, "worker", "worker2");
    push(shell, "localhost:5002/kept:1");
    shell.run(format!(
        "kubectl create deployment kept --replicas 2 --image {BUSYBOX_IMAGE} -- sleep 9999
        kubectl rollout status deployment kept
        rekind create port 18080:30080
        $ENGINE exec saved-worker sh -c 'mkdir /data; echo root >/data/a; echo var >/var/local/b; chown 7:8 /data/a'
        rekind create snapshot whole"
    ));
    // One that is interrupted leaves no file, and no process paused.
    let interrupt = "rekind create snapshot cut &
        until [[ $(find ~/.local/share/rekind/snapshots/.partial-* -size +1M) ]]; do sleep 0.02; done
        kill $!; wait $!";
    shell.output(interrupt).failure().says("interrupted");
    assert_eq!(shell.run("ls -A ~/.local/share/rekind/snapshots"), "whole");
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
    shell.output("rekind create snapshot whole").failure().says("already");
    shell.output(RESTORE).failure().says("already exist");
    let path = listed(shell, "snapshots")[0]["path"].as_str().unwrap().to_owned();
    assert_eq!(shell.run(format!("find {path} -perm /077")), "");
    shell.run("rekind delete cluster");

    let flip = format!("printf x | dd of={path}/saved-worker.tar bs=1 seek=500 conv=notrunc");
    let damage = shell.change(&flip, flip.replace("printf x", "head -c 1 /dev/zero"));
    shell.output(RESTORE).failure().says("saved-worker.tar does not match its checksum");
    nothing_is_left(&cluster);
    drop(damage);
    shell.output(format!("{RESTORE} --name other")).failure().says("give --name saved");

    // Another cluster is not given the addresses.
    let other = dev.cluster("between").create("");
    other.shell().run("rekind stop cluster");

    let began = Instant::now();
    shell.run(RESTORE);
    println!("created in {created:.1?}, restored in {:.1?}", began.elapsed());
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
    shell
        .eventually("kubectl exec deployment/kept -- true; kubectl rollout status deployment kept");
    let data = "$ENGINE exec saved-worker sh -c 'cat /data/a /var/local/b; stat -c %u:%g /data/a'";
    assert_eq!(shell.run(data), "root\nvar\n7:8");
    assert_eq!(shell.eventually("curl -sSf 127.0.0.1:18080"), PAGE);
    runs(&cluster, "pulled", "localhost:5002/kept:1");
}
