//! The node image that users run, with kindnetd and local-path-provisioner.
//!
//! `testbed stock-image` brings it into the sandbox.

use rekind_tests::{Cluster, STOCK_IMAGE};
use serde_json::json;

use crate::checks::{PAGE, all_ready, dev_on, fetch_in_pod, nothing_is_left, pods_talk};
use crate::engine_images::{builds, runs_a_new_build};
use crate::host_services::echoes;
use crate::layers::{IMAGE, TRUE, large_image, seen_by_pod, shares_layers};

#[test]
fn one_node_resolves_names_binds_a_claim_and_reaches_the_host() {
    let cluster = create("stock-one", "--engine-images");
    all_ready(&cluster, 1);
    pods_talk(&cluster, "control-plane", "control-plane");
    claim_on(&cluster, "control-plane");
    write(&cluster, "bound");
    assert_eq!(read(&cluster), "bound");
    started_once(&cluster, "", 1);
    let _images = builds(cluster.shell());
    runs_a_new_build(&cluster, "");
    let echo = cluster.shell().echo_server();
    cluster.shell().run(format!("rekind create host-service db {} --service-port 1", echo.port()));
    echoes(&cluster, "db.default 1");
    cluster.kubectl("exec client -- nslookup -type=a host.docker.internal.");
}

#[test]
fn three_nodes_keep_a_claim_through_a_restart_a_snapshot_and_a_change_of_workers() {
    let cluster = create("stock-three", "--workers 2");
    let shell = cluster.shell();
    all_ready(&cluster, 3);
    pods_talk(&cluster, "worker", "worker2");
    claim_on(&cluster, "worker");
    started_once(&cluster, "", 3);

    let _image = large_image(shell);
    shell.run(format!("rekind load image {IMAGE}"));

    write(&cluster, "stopped");
    shell.run("rekind stop cluster; rekind start cluster");
    assert_eq!(read(&cluster), "stopped");
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);

    write(&cluster, "saved");
    let _snapshot = shell.change(
        "rekind delete snapshot stock; rekind create snapshot stock",
        "rekind delete snapshot stock",
    );
    shell.run("rekind delete cluster; rekind create cluster --from-snapshot stock --wait 3m");
    assert_eq!(read(&cluster), "stopped\nsaved");
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);

    shell.run("rekind create node; kubectl delete pod client; rekind delete node worker2");
    all_ready(&cluster, 3);
    cluster.run_pod_with("client", "sleep 9999", json!({"nodeName": "stock-three-worker3"}));
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
    started_once(&cluster, "spec.nodeName=stock-three-worker3", 1);
    for node in ["worker", "worker3"] {
        assert_eq!(seen_by_pod(&cluster, node), TRUE);
        assert!(shares_layers(&cluster, node));
    }
    assert_eq!(read(&cluster), "stopped\nsaved");

    shell.run("rekind delete cluster");
    nothing_is_left(&cluster);
}

#[track_caller]
pub(crate) fn create(name: &str, flags: &str) -> Cluster {
    dev_on("podman").cluster(name).create(&format!("--image {STOCK_IMAGE} --wait 3m {flags}"))
}

/// Requires that the pods with these fields are ready and were never restarted, and that `kindnets`
/// of them are kindnetd.
#[track_caller]
fn started_once(cluster: &Cluster, fields: &str, kindnets: usize) {
    let pods = format!("pods --all-namespaces --field-selector 'status.phase!=Succeeded,{fields}'");
    cluster.shell().eventually(format!("kubectl wait {pods} --for condition=Ready --timeout 20s"));
    let names = cluster.kubectl(&format!("get {pods} --selector app=kindnet -o name"));
    assert_eq!(names.lines().count(), kindnets, "{names}");
    let restarted = "{..containerStatuses[?(@.restartCount>0)].name}";
    assert_eq!(cluster.kubectl(&format!("get {pods} -o jsonpath='{restarted}'")), "");
}

/// Starts the pod `keeper`, with a volume of the default class at `/data`.
#[track_caller]
pub(crate) fn claim_on(cluster: &Cluster, node: &str) {
    cluster.apply(
        "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}",
    );
    // `nodeName` would pass over the scheduler, which the provisioner waits for.
    let spec = json!({
        "nodeSelector": {"kubernetes.io/hostname": format!("{}-{node}", cluster.name())},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "containers": [{"volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    });
    cluster.run_pod_with("keeper", "sleep 9999", spec);
}

#[track_caller]
pub(crate) fn write(cluster: &Cluster, line: &str) {
    cluster.kubectl(&format!("exec keeper -- sh -c 'echo {line} >>/data/lines'"));
}

#[track_caller]
pub(crate) fn read(cluster: &Cluster) -> String {
    cluster.shell().eventually("kubectl exec keeper -- cat /data/lines")
}
