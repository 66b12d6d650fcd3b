//! Failures on request.

use rekind_tests::{BUSYBOX_IMAGE, Cluster};

use crate::checks::{all_ready, dev, in_node, listed, patch};

/// The checks of `doctor` that are about the cluster and find fault.
#[track_caller]
fn faulty_checks(cluster: &Cluster) -> String {
    cluster.shell().run(
        "{ rekind doctor --name $KIND_CLUSTER_NAME -o json || true; } | jq -r '.checks | .[(map(.name) | index(\"containers\")):] |
          map(select(.status | IN(\"warning\", \"fatal\")).name) - [\"pods\"] | join(\" \")'",
    )
}

#[track_caller]
fn failures(cluster: &Cluster) -> Vec<String> {
    listed(cluster.shell(), "nodes")
        .iter()
        .filter_map(|it| it["failure"].as_str().map(Into::into))
        .collect()
}

#[test]
fn etcd_elects_another_leader_and_writes_go_on() {
    let cluster = dev().cluster("quorum").create("--control-planes 3 --wait 3m");
    let shell = cluster.shell();
    let leaders = "for node in $(rekind get nodes | grep control-plane); do
        if $ENGINE exec $node curl -s 127.0.0.1:2381/metrics | grep -x 'etcd_server_is_leader 1' >/dev/null; then echo $node; fi; done";
    let leader = shell.run(leaders);
    shell.run(format!("rekind disconnect node {leader}"));
    assert_eq!(failures(&cluster), ["disconnected"]);
    let next = shell.eventually(format!(
        "leader=$({leaders}); [[ $leader && $leader != *{leader} ]]; echo $leader"
    ));
    assert!(!next.contains(' '), "{next}");
    shell.eventually("kubectl create configmap written --request-timeout 5s --dry-run=client -o yaml | kubectl apply -f - --request-timeout 5s");
    assert_eq!(faulty_checks(&cluster), "failures");
    shell
        .output("rekind create node")
        .failure()
        .says("disconnected on request")
        .says("connect node");

    shell.run(format!("rekind connect node {leader}"));
    shell.eventually(format!(
        "$ENGINE exec {leader} kubectl --server https://127.0.0.1:6443 get configmap written"
    ));
    shell.eventually("kubectl wait --for condition=Ready nodes --all --timeout 10s");
    assert_eq!(failures(&cluster), [""; 0]);
}

#[test]
fn a_worker_that_is_cut_off_loses_its_pods_and_one_that_is_stopped_comes_back() {
    let hasty = patch(
        "ClusterConfiguration",
        "controllerManager: {extraArgs: {node-monitor-grace-period: 25s}}",
    );
    let cluster = dev().cluster("parted").create_with(&hasty, "--workers 2 --wait 3m");
    let shell = cluster.shell();
    cluster.load_busybox();
    cluster.kubectl("cordon parted-worker2");
    cluster.apply(&format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: app}}, spec: {{selector: {{matchLabels: {{app: app}}}},
          template: {{metadata: {{labels: {{app: app}}}}, spec: {{terminationGracePeriodSeconds: 0,
            tolerations: [{{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}}],
            containers: [{{name: app, image: '{BUSYBOX_IMAGE}', command: [httpd, -f]}}]}}}}}}}}"
    ));
    shell.run(
        "kubectl rollout status deployment/app --timeout 90s; kubectl uncordon parted-worker2",
    );
    let pod = cluster.kubectl("get pods -o jsonpath={.items[0].status.podIP}");
    let reaches = |node: &str| {
        in_node(&cluster, node, &format!("curl -sm 2 -o /dev/null {pod} || echo lost")).is_empty()
    };

    shell.run("rekind disconnect node worker --from worker2");
    assert_eq!((reaches("control-plane"), reaches("worker2")), (true, false));
    assert!(shell.run("rekind get nodes -o wide").contains("disconnected:parted-worker2"));
    shell.run("rekind stop node worker2 --kill");
    assert_eq!(failures(&cluster), ["disconnected:parted-worker2", "stopped"]);
    assert_eq!(faulty_checks(&cluster), "failures");
    shell.run("rekind start node worker2 --wait 2m");
    assert!(!reaches("worker2"), "a restart does not heal it");
    shell.run("rekind connect node worker2");
    assert!(reaches("worker2"));

    shell.run("rekind disconnect node worker");
    shell.eventually("kubectl get node parted-worker | grep NotReady");
    shell.eventually("kubectl get pods --field-selector spec.nodeName=parted-worker2,status.phase=Running -o name | grep app");
    assert_eq!(faulty_checks(&cluster), "failures");
    shell.run("rekind connect node worker");
    shell.eventually("kubectl wait --for condition=Ready nodes --all --timeout 10s");

    shell.run("rekind stop node worker; $ENGINE kill parted-worker2");
    assert!(faulty_checks(&cluster).starts_with("containers"), "nobody has asked for the second");
    shell.run("rekind start cluster --wait 2m");
    all_ready(&cluster, 3);
    assert_eq!(failures(&cluster), [""; 0]);
}
