//! Nodes and ports are added to a cluster that runs, and taken out of it.

use rekind_tests::{Cluster, KUBERNETES, Shell};
use serde_json::json;

use crate::checks::{PAGE, all_ready, dev, fetch_in_pod, listed, nothing_is_left, pods_talk};

#[test]
fn workers_and_control_planes_come_and_go() {
    let cluster = dev().cluster("grown").create("--workers 1");
    let shell = cluster.shell();
    shell.output("rekind delete node control-plane").failure().says("the cluster would be lost");
    shell.output("rekind delete node worker9").failure().says("grown-worker");
    shell
        .output("rekind create node --image localhost/rekind/busybox:1")
        .failure()
        .says("Deleted nodes");

    cluster.load_busybox();
    shell.output("rekind create node").success().says("Copying images from grown-worker");
    all_ready(&cluster, 3);
    cluster.run_pod_with("inherited", "sleep 999", json!({ "nodeName": "grown-worker2" }));
    pods_talk(&cluster, "worker", "worker2");
    let direct = cluster.kubectl("get pod web -o jsonpath={.status.podIP}");
    assert_eq!(fetch_in_pod(&cluster, &direct), PAGE);
    ports_come_and_go(&cluster);

    shell.run("rekind create node --role control-plane");
    all_ready(&cluster, 4);
    shell.run("rekind create port 18080:30080");
    shell.output("rekind delete node control-plane").success().says("Deleted the port");
    cluster.kubectl("create configmap written-after");
    all_ready(&cluster, 3);
    // These take the controller manager, the scheduler, kube-proxy and DNS.
    cluster
        .kubectl("create deployment later --image localhost/rekind/busybox:1 -- sh -c 'httpd -h /etc; trap exit TERM; sleep 999 & wait'");
    shell.run("kubectl expose deployment later --port 80; kubectl rollout status deployment later");
    assert!(fetch_in_pod(&cluster, "later.default/passwd").starts_with("root:"));

    shell.run("rekind delete node grown-worker --force; kubectl rollout status deployment later");
    assert_eq!(
        cluster.kubectl("get nodes -o name"),
        "node/grown-control-plane2\nnode/grown-worker2"
    );
    shell.run("rekind stop cluster");
    assert_eq!(listed(shell, "clusters")[0]["state"], "stopped");
    shell.output("rekind create node").failure().says("rekind start cluster");
    shell.run("rekind start cluster; kubectl get configmap written-after; rekind delete cluster");
    nothing_is_left(&cluster);
}

/// Needs the node port 30080.
fn ports_come_and_go(cluster: &Cluster) {
    let shell = cluster.shell();
    cluster.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: dns, namespace: kube-system}, spec: {type: NodePort,
          selector: {k8s-app: kube-dns}, ports: [{port: 53, protocol: UDP, nodePort: 30053}]}}",
    );
    shell.run("rekind create port 18078-18081:30078-30081 18053:30053/udp --node worker");
    assert_eq!(shell.eventually("curl -sSf 127.0.0.1:18080"), PAGE);
    shell.eventually(
        "timeout -s KILL 2 busybox nslookup -type=a web.default.svc.cluster.local 127.0.0.1:18053",
    );
    let added = || listed(shell, "ports").iter().filter(|port| port["added"] == true).count();
    assert_eq!(added(), 5);
    shell.output("rekind create port 18081:1").failure().says("published already");
    let busy = shell.web_server(false, "");
    shell.output(format!("rekind create port {}:1", busy.port())).failure().says("already in use");

    shell.run("rekind delete port 18079 18053/udp");
    shell.output("curl -sS 127.0.0.1:18080").failure();
    assert_eq!(added(), 0);
}

#[test]
fn settings_choose_the_subnet_and_devices_and_listings_tell_of_them() {
    let cluster = dev().cluster("chosen");
    // Rootless Docker and this nerdctl know no CDI.
    let has_cdi = cluster.shell().run("echo $ENGINE") == "podman";
    let _spec = Shell::sandbox("root").change(
        r#"install -D -m 644 /dev/stdin /etc/cdi/test.json <<<'{"cdiVersion": "0.5.0", "kind": "example.test/gadget",
          "devices": [{"name": "one", "containerEdits": {"mounts":
            [{"containerPath": "/dev/gadget", "hostPath": "/dev/zero", "options": ["bind"]}]}}]}'"#,
        "rm /etc/cdi/test.json",
    );
    let device = if has_cdi { "example.test/gadget=one" } else { "/dev/full" };
    let settings = format!(
        "---\n{{apiVersion: rekind.dev/v1alpha1, kind: Settings, subnet: 10.77.3.0/26, ports: ['18250:10250'],
          nodes: {{control-plane: {{devices: [/dev/zero, '{device}']}}}}}}"
    );
    let cluster = cluster.create_with(&settings, "");
    let shell = cluster.shell();
    let path = if has_cdi { "/dev/gadget" } else { device };
    shell.run(format!("$ENGINE exec chosen-control-plane test -c {path}"));
    assert_eq!(shell.eventually("curl -sk https://127.0.0.1:18250"), "404 page not found");

    let node = &listed(shell, "nodes")[0];
    assert_eq!(
        (&node["addresses"][0], &node["role"]),
        (&"10.77.3.24".into(), &"control-plane".into())
    );
    assert!(node["ageSeconds"].as_u64().is_some_and(|age| age < 600), "{node}");
    assert_eq!(node["ports"][0]["containerPort"], 6443);
    let server = cluster.kubectl("config view -o jsonpath={..server}");
    let wide =
        shell.run("rekind get clusters -o wide | awk '$1 == \"chosen\" { print $2, $4, $7 }'");
    assert_eq!(wide, format!("running {KUBERNETES} {server}"));
    shell.run("rekind get kubeconfig -o json >$KUBECONFIG; kubectl get nodes; rekind get providers -o yaml | grep limits");

    let overlapping = "rekind create cluster --name other --subnet 10.77.3.0/24 --image localhost/rekind/busybox:1";
    shell.output(overlapping).failure().says("10.77.3.0/24");
    let has_network = || shell.run("$ENGINE network ls").contains("10.77.3");
    assert!(has_network());
    shell.run("rekind delete cluster");
    assert!(!has_network());
}
