//! Upgrades of Kubernetes, from the image that users run.

use std::time::Duration;

use rekind_tests::{
    BUSYBOX_IMAGE, Cluster, KUBERNETES, NEXT_IMAGE, NODE_IMAGE, STOCK_IMAGE, Shell,
};

use crate::checks::{PAGE, all_ready, dev_on, fetch_in_pod, in_node, pods_talk, saved_and_deleted};
use crate::clones::cloned;

pub(crate) const NEXT: &str = "v1.37.3";

fn patient() -> Shell {
    dev_on("podman").limit(Duration::from_secs(1800))
}

/// Those of the kubelets, and then those of the API servers' images.
#[track_caller]
pub(crate) fn versions(cluster: &Cluster) -> String {
    cluster.shell().run(
        "echo $(kubectl get nodes -o jsonpath={..kubeletVersion}) / \
        $(kubectl -n kube-system get pods -l component=kube-apiserver -o jsonpath='{.items[*].spec.containers[0].image}' | sed 's/[^ ]*://g')",
    )
}

#[test]
fn three_nodes_keep_a_stateful_sets_data() {
    let cluster = patient()
        .cluster("stateful")
        .create(&format!("--image {STOCK_IMAGE} --workers 2 --wait 3m"));
    let (shell, upgrade) = (cluster.shell(), format!("rekind update cluster --image {NEXT_IMAGE}"));
    pods_talk(&cluster, "worker", "worker2");
    cluster.apply(&format!(
        "{{apiVersion: apps/v1, kind: StatefulSet, metadata: {{name: db}}, spec: {{replicas: 2, selector: {{matchLabels: {{app: db}}}},
          volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Mi}}}}}}}}],
          template: {{metadata: {{labels: {{app: db}}}}, spec: {{terminationGracePeriodSeconds: 0, containers: [
            {{name: db, image: '{BUSYBOX_IMAGE}', command: [sleep, '9999'], volumeMounts: [{{name: data, mountPath: /data}}]}}]}}}}}}}}"
    ));
    shell.eventually(
        "for pod in db-0 db-1; do kubectl exec $pod -- sh -c 'hostname >/data/own'; done",
    );
    let has_data = |cluster: &Cluster| {
        assert_eq!(
            cluster.shell().eventually(
                "kubectl exec db-0 -- cat /data/own; kubectl exec db-1 -- cat /data/own"
            ),
            "db-0\ndb-1"
        );
        assert_eq!(fetch_in_pod(cluster, "web.default"), PAGE);
    };
    shell.output(format!("{upgrade} --nodes worker")).failure().says("every control plane first");
    shell
        .output(format!("rekind update cluster --image {BUSYBOX_IMAGE}"))
        .failure()
        .says(BUSYBOX_IMAGE);
    assert_eq!(shell.run("$ENGINE ps -aq --filter label=dev.rekind.serves=stateful"), "");

    // It is killed while kubeadm runs.
    let some = format!("{upgrade} --nodes control-plane,worker --wait 5m");
    shell.run(format!(
        "{some} & until $ENGINE exec stateful-control-plane grep -qs Moving /var/log/kubeadm-upgrade.log; do kill -0 $!; sleep 1; done
        kill -KILL $!; {some}"
    ));
    assert_eq!(versions(&cluster), format!("{NEXT} {NEXT} {KUBERNETES} / {NEXT}"));
    has_data(&cluster);

    shell.run(format!("{upgrade} --workers 3 --wait 5m"));
    assert_eq!(versions(&cluster), format!("{NEXT} {NEXT} {NEXT} {NEXT} / {NEXT}"));
    assert!(!cluster.kubectl("get nodes").contains("SchedulingDisabled"));
    shell.run("kubectl -n kube-system rollout status daemonset/kube-proxy --timeout 2m; rekind update cluster --workers 2");
    has_data(&cluster);
    shell
        .output(format!("rekind update cluster --image {NODE_IMAGE}"))
        .failure()
        .says("only upgrades");

    let _snapshot = saved_and_deleted(&cluster);
    let clone = cloned("stateful", "copied");
    assert_eq!(versions(&clone), format!("{NEXT} {NEXT} {NEXT} / {NEXT}"));
    has_data(&clone);
}

#[test]
fn three_control_planes_answer_throughout() {
    let cluster = patient().cluster("throughout").create("--control-planes 3 --wait 3m");
    let log = format!("{}/requests", cluster.scratch().path());
    cluster.shell().run(format!(
        "kubectl create configmap beat
        while sleep 0.5; do
          if kubectl annotate --overwrite configmap beat at=$SECONDS --request-timeout 30s >/dev/null; then echo ok; fi
        done &>{log} &
        trap \"kill $!\" EXIT
        rekind update cluster --image {NEXT_IMAGE} --wait 5m"
    ));
    let answers = cluster.shell().run(format!("sort {log} | uniq -c"));
    assert!(answers.ends_with(" ok") && answers.lines().count() == 1, "{answers}");
    assert_eq!(versions(&cluster), format!("{NEXT} {NEXT} {NEXT} / {NEXT} {NEXT} {NEXT}"));
    all_ready(&cluster, 3);
}

#[test]
fn one_that_fails_leaves_a_cluster_that_works() {
    let cluster = patient().cluster("refusing").create("--wait 2m");
    let (shell, upgrade) =
        (cluster.shell(), format!("rekind update cluster --image {NEXT_IMAGE} --wait 3m"));
    // kubeadm has replaced etcd by the time that it misses this.
    in_node(
        &cluster,
        "control-plane",
        "mv /etc/kubernetes/pki/apiserver-kubelet-client.crt /root/kept.crt",
    );
    shell.output(&upgrade).failure().says("kubeadm upgrade").says("should run on");
    assert_eq!(versions(&cluster), format!("{KUBERNETES} / {KUBERNETES}"));
    in_node(
        &cluster,
        "control-plane",
        "mv /root/kept.crt /etc/kubernetes/pki/apiserver-kubelet-client.crt",
    );
    pods_talk(&cluster, "control-plane", "control-plane");
    shell.run(upgrade);
    assert_eq!(versions(&cluster), format!("{NEXT} / {NEXT}"));
}
