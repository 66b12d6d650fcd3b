//! A wait that has ended well means that the cluster is ready.

use rekind_tests::BUSYBOX_IMAGE;

use crate::checks::{RESTORE, dev, in_node, patch, saved_and_deleted, try_create};

#[test]
fn a_wait_that_runs_out_fails_with_the_cause_but_not_under_the_name_kind() {
    let cluster = dev().cluster("late");
    let config = patch("ClusterConfiguration", "dns: {imageTag: absent}");
    try_create(&cluster, &config, "--wait 15s")
        .failure()
        .says("timed out")
        .says("kube-system/coredns");
    let shell = cluster.shell();
    shell.run("kubectl get nodes");
    shell.output("rekind create node --wait 1s").failure().says("timed out");
    assert_eq!(cluster.kubectl("get nodes -o name | wc -l"), "2");
    let as_kind = shell.output("exec -a kind $(command -v rekind) start cluster --wait 1s");
    as_kind.success().says("timed out");
}

#[test]
fn a_node_that_cannot_become_ready_fails_a_create_that_does_not_wait() {
    let cluster = dev().cluster("unready");
    let config = r#"containerdConfigPatches: ['plugins."io.containerd.grpc.v1.cri".cni.conf_dir = "/nowhere"']"#;
    try_create(&cluster, config, "").failure().says("unready-control-plane is not Ready");
    cluster.kubectl("get nodes");
}

#[test]
fn what_the_config_rules_out_is_not_waited_for() {
    let external = "nodeRegistration: {kubeletExtraArgs: {cloud-provider: external}}";
    for config in ["networking: {disableDefaultCNI: true}", &patch("InitConfiguration", external)] {
        let cluster = dev().cluster("ruled-out");
        let created = try_create(&cluster, config, "--wait 1m").success().says("Ready after");
        assert_eq!(created.stderr.contains("--cloud-provider"), config.contains("external"));
    }
}

#[test]
fn no_pod_claims_to_be_ready_before_it_is() {
    let cluster = dev().cluster("honest").create("--wait 2m");
    let shell = cluster.shell();
    cluster.load_busybox();
    cluster.apply(&format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{selector: {{matchLabels: {{app: web}}}},
          template: {{metadata: {{labels: {{app: web}}}}, spec: {{terminationGracePeriodSeconds: 0, containers: [{{name: web,
            image: '{BUSYBOX_IMAGE}', command: [sh, -c, 'sleep 6; exec httpd -f -h /etc'],
            readinessProbe: {{tcpSocket: {{port: 80}}, periodSeconds: 1}}}}]}}}}}}}}"
    ));
    shell.run("kubectl expose deployment web --port 80; kubectl rollout status deployment web");
    let address = cluster.kubectl("get service web -o jsonpath={.spec.clusterIP}");
    let serves = || in_node(&cluster, "control-plane", &format!("curl -sSf -m 2 {address}/passwd"));

    let _snapshot = saved_and_deleted(&cluster);
    shell.run(format!("{RESTORE} --wait 2m"));
    serves();

    let claims = shell.run(
        "rekind stop cluster; rekind start cluster
        kubectl get pods,deployments -o json | jq -c '[.items[].status.conditions[] |
          select(.type == \"Ready\" or .type == \"Available\") | .status]'",
    );
    assert_eq!(claims, r#"["False","False"]"#);
    shell.run("rekind start cluster --wait 2m");
    serves();
}

#[test]
fn an_earlier_clusters_data_is_told_of_and_not_taken_for_readiness() {
    let cluster = dev().cluster("heir");
    let path = cluster.scratch().write("etcd/.keep", "").replace("/.keep", "");
    let config =
        format!("nodes: [{{extraMounts: [{{hostPath: {path}, containerPath: /var/lib/etcd}}]}}]");
    let first = try_create(&cluster, &config, "--wait 2m").success();
    assert!(!first.stderr.contains("earlier cluster"), "{first}");
    cluster.shell().run("kubectl create configmap mark; rekind delete cluster");

    try_create(&cluster, &config, "--wait 2m").success().says("an earlier cluster's data");
    in_node(&cluster, "control-plane", "timeout 2 bash -c ': <>/dev/tcp/10.96.0.10/53'");
    cluster.kubectl("get configmap mark");
}

#[test]
fn a_cluster_with_no_worker_takes_pods() {
    let cluster = dev().cluster("workerless").create("");
    let taints = || cluster.kubectl("get nodes -o jsonpath={..taints[*].key}");
    cluster
        .shell()
        .run("rekind create node --role control-plane; rekind delete node control-plane");
    assert!(!taints().contains("control-plane"), "{}", taints());
    cluster.load_busybox();
    cluster.run_pod("placed", "sleep 999");
}
