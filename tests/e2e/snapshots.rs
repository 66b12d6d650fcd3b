//! A cluster comes back whole from a snapshot.

use std::time::Instant;

use rekind_tests::{BUSYBOX_IMAGE, Cluster};

use crate::checks::{PAGE, dev, fetch_in_pod, listed, nothing_is_left, pods_talk};
use crate::clones::{cloned, is_apart};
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

    let archive = format!("{path}/saved-worker.tar.gz");
    let damage = shell.change(
        format!(
            "cp -p {archive} {path}/true; printf xyzzy | dd of={archive} bs=1 seek=500 conv=notrunc"
        ),
        format!("mv {path}/true {archive}"),
    );
    shell.output(RESTORE).failure().says("saved-worker.tar.gz does not match its checksum");
    nothing_is_left(&cluster);
    drop(damage);
    shell.output(format!("{RESTORE} --name {}", "x".repeat(50))).failure().says("too long");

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

#[test]
fn an_exported_snapshot_is_cloned_with_its_registry_and_ports_and_grows() {
    let config =
        "nodes: [{extraPortMappings: [{containerPort: 30080, hostPort: 18091}]}, {role: worker}]";
    let original = dev()
        .cluster("first")
        .create_with(config, "--registry=5003 --port 18092:30080 --cloud-provider");
    pods_talk(&original, "worker", "control-plane");
    push(original.shell(), "localhost:5003/kept:1");
    original.kubectl("expose pod web --name outside --port 80 --type LoadBalancer");
    let balancer = |cluster: &Cluster| {
        cluster
            .shell()
            .eventually("kubectl get service outside -o jsonpath={..ingress[0].ip} | grep .")
    };
    let its_own = balancer(&original);
    let file = format!("{}/first.tar.gz", original.scratch().path());
    let _snapshot = original.shell().change(
        format!(
            "rekind create snapshot --force; rekind export snapshot first {file}; rekind delete snapshot first
            rekind import snapshot {file} brought --force"
        ),
        "rekind delete snapshot first brought",
    );
    assert_eq!(original.shell().run(format!("stat -c %a {file}")), "600");

    let clone = cloned("brought", "second");
    let shell = clone.shell();
    assert_ne!(balancer(&clone), its_own);
    is_apart(&original, &clone, "worker");
    let ports = listed(shell, "ports").into_iter().filter(|port| port["containerPort"] == 30080);
    let pages =
        ports.map(|port| shell.eventually(format!("curl -sSf 127.0.0.1:{}", port["hostPort"])));
    assert_eq!(Vec::from_iter(pages), ["second", "second"]);

    let hosting = "-n kube-public get configmap local-registry-hosting -o jsonpath={.data.*}";
    let registry = shell.run(format!(r"kubectl {hosting} | grep -o 'localhost:[0-9]*'"));
    push(shell, &format!("{registry}/new:1"));
    shell.run("rekind delete cluster --name first; rekind create node");
    runs(&clone, "by-new-port", &format!("{registry}/new:1"));
    clone.kubectl("cordon first-worker");
    clone.run_pod("inherited", "sleep 999");
    runs(&clone, "by-old-port", "localhost:5003/kept:1");
    shell.run("rekind delete node worker --force; rekind doctor --name second");
    assert_eq!(clone.kubectl("get nodes -o name"), "node/first-control-plane\nnode/second-worker2");
    shell.run("rekind delete cluster");
    nothing_is_left(&clone);
}
