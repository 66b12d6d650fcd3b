//! What a cluster holds survives every command that promises to keep it.

use rekind_tests::{BUSYBOX_IMAGE, NODE_IMAGE};
use serde_json::json;

use crate::checks::{HEADER, RESTORE, dev, in_node, patch, saved_and_deleted, try_create};

const MARK: &str = "kubectl create configmap mark";
const HAS_MARK: &str = "kubectl get configmap mark";

#[test]
fn etcd_in_memory_outlasts_a_snapshot_and_a_stop_and_its_loss_is_told() {
    let config = patch("ClusterConfiguration", "etcd: {local: {dataDir: /tmp/etcd}}");
    let cluster = dev().cluster("memory").create_with(&config, "");
    let shell = cluster.shell();
    shell.run(MARK);
    in_node(&cluster, "control-plane", "echo kept >/tmp/volume");
    let _snapshot = saved_and_deleted(&cluster);
    for comes_back in [
        RESTORE,
        "rekind stop cluster; rekind start cluster",
        // As a dashboard or a reboot does it.
        "$ENGINE stop -t 60 memory-control-plane; rekind start cluster",
    ] {
        shell.run(format!("{comes_back}; {HAS_MARK}"));
        assert_eq!(in_node(&cluster, "control-plane", "cat /tmp/volume"), "kept");
    }

    shell.run("$ENGINE kill memory-control-plane; $ENGINE wait memory-control-plane");
    for command in ["start cluster", "create node", "create snapshot empty"] {
        shell
            .output(format!("rekind {command}"))
            .failure()
            .says("etcd's data in /tmp/etcd is gone");
    }
    in_node(&cluster, "control-plane", "test ! -e /tmp/etcd/member");
}

#[test]
fn state_on_the_host_is_in_a_snapshot_and_a_restore_leaves_the_host_alone() {
    let cluster = dev().cluster("mounted");
    let path = cluster.scratch().path().to_owned();
    let config = format!(
        "nodes:
- extraMounts: [{{hostPath: {path}/host/etcd, containerPath: /var/lib/etcd}}, {{hostPath: {path}/host/own, containerPath: /var/lib/own}}]
- {{role: worker, extraMounts: [{{hostPath: {path}/host/var, containerPath: /var}}]}}"
    );
    let _files = cluster.shell().change(
        format!("mkdir -p {path}/host/{{etcd,own,var}}"),
        format!("podman unshare rm -rf {path}/host"),
    );
    let cluster = cluster.create_with(&config, "");
    let shell = cluster.shell();
    shell.run(format!("{MARK}; echo then | tee {path}/host/{{own,var}}/file"));
    let _snapshot = saved_and_deleted(&cluster);

    shell
        .run(format!("echo now | tee {path}/host/{{own,var}}/file; rm -r {path}/host/etcd/member"));
    let files =
        format!("podman unshare find {path}/host -printf '%p %s %C@\\n' | sort | sha256sum");
    let before = shell.run(&files);
    shell.run(format!("{RESTORE} --wait 2m; {HAS_MARK}"));
    assert_eq!(in_node(&cluster, "worker", "cat /var/file"), "then");
    assert_eq!(in_node(&cluster, "control-plane", "cat /var/lib/own/file"), "now");
    assert_eq!(shell.run(&files), before);
}

#[test]
fn what_was_deleted_stays_deleted_and_host_ports_come_back() {
    let config = "nodes: [{extraPortMappings: [{containerPort: 80}]}]";
    let cluster = dev().cluster("pruned").create_with(config, "");
    let shell = cluster.shell();
    in_node(&cluster, "control-plane", "rm -r /etc/issue /etc/apt /etc/skel; ln -s apt /etc/skel");
    let ports = shell.run("rekind get ports");
    let _snapshot = saved_and_deleted(&cluster);
    shell.run(RESTORE);
    in_node(&cluster, "control-plane", "test ! -e /etc/issue -a ! -e /etc/apt -a -L /etc/skel");
    assert_eq!(shell.run("rekind get ports"), ports);
}

#[test]
fn no_node_is_read_for_a_snapshot_until_all_are_stopped() {
    let cluster = dev().cluster("frozen").create("--workers 1");
    // The worker's script is late, and notes whether the other's archive has been begun by then.
    let slow = "mv /bin/bash /bin/real-bash; install /dev/stdin /bin/bash <<'END'
#!/bin/real-bash
if [[ $2 == *'kill -STOP -1'* ]]; then : >/run/late; until [[ -e /run/go ]]; do sleep 0.1; done; fi
exec /bin/real-bash \"$@\"
END";
    in_node(&cluster, "worker", slow);
    let shell = cluster.shell().clone().env("XDG_DATA_HOME", cluster.scratch().path());
    let storage = "mkdir -p $XDG_DATA_HOME; ln -s ~/.local/share/containers $XDG_DATA_HOME/";
    let early = shell.run(format!(
        "{storage}; rekind create snapshot &
        until $ENGINE exec frozen-worker test -e /run/late; do kill -0 $!; sleep 0.1; done
        sleep 3
        find $XDG_DATA_HOME/rekind -name '*.tar.gz' -size +0
        $ENGINE exec frozen-worker touch /run/go
        wait $!"
    ));
    assert_eq!(early, "");
    shell.run("find $XDG_DATA_HOME/rekind -name '*.tar.gz' -size +0 | grep control-plane");
}

#[test]
fn a_node_is_not_deleted_with_the_only_copy_of_a_volume_or_a_pod() {
    let cluster = dev().cluster("holder").create("--workers 1");
    let shell = cluster.shell();
    cluster.load_busybox();
    cluster.apply(&format!(
        "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: disk}}, spec: {{storageClassName: own,
          capacity: {{storage: 1Mi}}, accessModes: [ReadWriteOnce], local: {{path: /var/local}}, nodeAffinity: {{required:
            {{nodeSelectorTerms: [{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [holder-worker]}}]}}]}}}}}}}}
---
{{apiVersion: apps/v1, kind: StatefulSet, metadata: {{name: db}}, spec: {{selector: {{matchLabels: {{app: db}}}},
  template: {{metadata: {{labels: {{app: db}}}}, spec: {{terminationGracePeriodSeconds: 0, containers:
    [{{name: db, image: '{BUSYBOX_IMAGE}', command: [sleep, '999'], volumeMounts: [{{name: data, mountPath: /data}}]}}]}}}},
  volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {{storageClassName: own, accessModes: [ReadWriteOnce],
    resources: {{requests: {{storage: 1Mi}}}}}}}}]}}}}"
    ));
    cluster.run_pod_with("bare", "sleep 999", json!({ "nodeName": "holder-worker" }));
    cluster.kubectl("rollout status statefulset db");

    shell
        .output("rekind delete node worker")
        .failure()
        .says("default/data-db-0")
        .says("default/bare");
    shell.run("kubectl exec db-0 -- true; rekind delete node worker --force");
    shell.eventually("test $(kubectl get pvc data-db-0 -o jsonpath={.status.phase}) = Pending");
    assert_eq!(cluster.kubectl("get pv -o name"), "");
}

#[test]
fn an_interrupted_wait_leaves_the_cluster() {
    let cluster = dev().cluster("patient");
    let config = patch("ClusterConfiguration", "dns: {imageTag: absent}");
    let config = cluster.scratch().write("config.yaml", format!("{HEADER}{config}"));
    let log = format!("{}/log", cluster.scratch().path());
    let interrupted = cluster.shell().output(format!(
        "rekind create cluster --image {NODE_IMAGE} --config {config} --wait 4m 2>{log} &
        until grep -qs Waiting {log}; do kill -0 $!; sleep 0.2; done
        kill -INT $!; wait $! || {{ cat {log} >&2; false; }}"
    ));
    interrupted.failure().says("interrupted");
    cluster.kubectl("get nodes");
    try_create(&cluster, "", "").failure().says("already exist");
}

#[test]
fn an_etcd_member_whose_data_differs_is_caught_at_a_start() {
    let cluster = dev().cluster("damaged").create("--control-planes 3");
    let shell = cluster.shell();
    shell.run(format!("{MARK} --from-literal key=unmistakable-A"));
    let places = "grep -abo unmistakable-A /var/lib/etcd/member/snap/db | cut -d : -f 1";
    shell.eventually(format!("$ENGINE exec damaged-control-plane2 bash -o pipefail -c '{places}'"));
    in_node(
        &cluster,
        "control-plane2",
        &format!(
            "systemctl stop kubelet; pkill -KILL -x etcd
            for at in $({places}); do
              printf B | dd of=/var/lib/etcd/member/snap/db bs=1 seek=$((at + 13)) conv=notrunc
            done"
        ),
    );
    shell.run("rekind stop cluster");
    shell.output("rekind start cluster").failure().says("damaged-control-plane2");
    shell.run("rekind delete node control-plane2 --force; rekind start cluster");
    assert_eq!(cluster.kubectl("get configmap mark -o jsonpath={.data.key}"), "unmistakable-A");
}
