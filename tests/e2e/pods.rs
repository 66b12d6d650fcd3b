//! The Kubernetes provider, on an outer cluster of three nodes and with only the shipped Role.

use std::collections::BTreeSet;

use rekind_tests::{Change, Cluster, NODE_IMAGE, Shell};
use serde_json::{Value, json};

use crate::checks::{
    PAGE, all_ready, dev_on, fetch_in_pod, flags_of, patch, pods_talk, try_create,
};

const STORAGE_CLASS: &str = "REKIND_KUBERNETES_STORAGE_CLASS";
const ALL_KINDS: &str = "pods,statefulsets,controllerrevisions,jobs,services,endpointslices,pvc";

/// The fields are dropped in this order.
struct Farm {
    outer: Cluster,
    _disks: Change,
    /// Its `rekind` makes clusters in the namespace.
    user: Shell,
}

impl Farm {
    fn new() -> Self {
        let (dev, directory) = (dev_on("podman"), "/var/tmp/rekind-farm");
        let outer = dev.cluster("outer");
        let remove = format!("podman unshare rm -rf {directory}");
        let _disks = dev.change(&remove, &remove);
        outer.shell().run(format!(
            "/share/libexec/outer-cluster outer {directory} /share/libexec/role.yaml \
                {NODE_IMAGE} {NODE_IMAGE} docker.io/envoyproxy/envoy:v1.36.2
            cp {directory}/admin $KUBECONFIG"
        ));
        let disks = json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..10).map(disk)) });
        outer.apply(&disks.to_string());
        let user = Shell::sandbox("dev")
            .env("REKIND_PROVIDER", "kubernetes")
            .env("REKIND_KUBERNETES_KUBECONFIG", &format!("{directory}/user"))
            .env("REKIND_KUBERNETES_CONTEXT", "farm")
            .env("REKIND_KUBERNETES_NAMESPACE", "farm");
        Self { outer, _disks, user }
    }

    fn with_disks(&self) -> Shell {
        self.user.clone().env(STORAGE_CLASS, "shared")
    }

    #[track_caller]
    fn machine_of(&self, node: &str) -> String {
        self.outer.kubectl(&format!("get pod {node}-0 -o jsonpath={{.spec.nodeName}}"))
    }

    /// Garbage is collected a moment after its owner has gone.
    #[track_caller]
    fn is_empty(&self) {
        self.outer.shell().eventually(format!("! kubectl get {ALL_KINDS} -o name | grep ."));
    }
}

/// All machines mount its directory, so a pod can take it along.
fn disk(number: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": { "name": format!("disk-{number}") },
        "spec": {
            "storageClassName": "shared",
            "capacity": { "storage": "20Gi" },
            "accessModes": ["ReadWriteOnce"],
            "hostPath": { "path": format!("/disks/{number}"), "type": "DirectoryOrCreate" },
        },
    })
}

#[test]
fn clusters_span_machines_and_outlast_their_pods() {
    let farm = Farm::new();
    let kept = farm.with_disks().cluster("kept").create("--workers 2 --wait 3m");
    let machines =
        ["control-plane", "worker", "worker2"].map(|it| farm.machine_of(&format!("kept-{it}")));
    assert_eq!(BTreeSet::from(machines.clone()).len(), 3, "{machines:?}");
    pods_talk(&kept, "worker", "worker2");
    assert_eq!(farm.outer.kubectl("get services -o jsonpath={.items[*].spec.clusterIP}"), "None");

    // A second one has the same pod and Service subnets, and no storage class.
    let brief = farm.user.cluster("brief").create("--workers 1 --subnet 10.77.0.0/24 --wait 3m");
    pods_talk(&brief, "worker", "control-plane");
    assert!(brief.kubectl("get nodes -o wide").contains(" 10.77.0."));
    assert_eq!(farm.user.run("rekind get clusters"), "brief\nkept");
    brief.shell().output("rekind stop cluster").failure().says(STORAGE_CLASS);

    // The one worker comes back by itself on another machine, with its files and its images.
    farm.outer.kubectl("exec kept-worker-0 -- sh -c 'echo precious | tee /etc/mark /var/mark'");
    farm.outer.kubectl(&format!("cordon {}", machines[1]));
    farm.outer.kubectl("delete pod kept-worker-0 brief-worker-0");
    assert_eq!(fetch_in_pod(&kept, "web.default"), PAGE);
    assert_ne!(farm.machine_of("kept-worker"), machines[1]);
    assert_eq!(
        farm.outer.kubectl("exec kept-worker-0 -- cat /etc/mark /var/mark"),
        "precious\nprecious"
    );
    kept.shell().eventually("rekind doctor --name kept");

    // A container that crashes finds its pod's links and rules still there.
    let crash = "crictl stop -t 0 $(crictl ps -q --label io.kubernetes.pod.name=kept-worker2-0)";
    farm.outer.shell().run(format!("podman exec {} sh -c '{crash}'", machines[2]));
    assert_eq!(fetch_in_pod(&kept, "web.default"), PAGE);

    // The other worker comes back empty.
    brief.shell().output("rekind start cluster --wait 3m").success().says("without its files");
    assert_eq!(fetch_in_pod(&brief, "web.default"), PAGE);

    // Its only control plane does too, and nothing can make up for that.
    farm.outer.kubectl("delete pod brief-control-plane-0");
    brief.shell().output("rekind start cluster").failure().says("has no control plane left");

    farm.user.run("rekind delete clusters --all");
    farm.is_empty();
}

#[test]
fn it_conforms_and_skips_only_what_it_declares() {
    let farm = Farm::new();
    let report =
        farm.with_disks().run(format!("rekind check provider kubernetes --image {NODE_IMAGE}"));
    let declared =
        ["claim", "on another machine", "needs \"image.load", "needs \"volume.", "shares a volume"];
    for line in report.lines().filter(|it| !it.starts_with("PASS")) {
        assert!(line.starts_with("SKIP") && declared.iter().any(|it| line.contains(it)), "{line}");
    }
    farm.is_empty();
}

#[test]
fn the_commands_work_on_a_config_with_patches_and_ports() {
    let farm = Farm::new();
    let config = format!(
        "networking: {{ipFamily: dual}}
{}
nodes:
- role: control-plane
- role: worker
  extraPortMappings: [{{containerPort: 30080, hostPort: 18080, listenAddress: 127.0.0.1}}]",
        patch("ClusterConfiguration", "apiServer: {extraArgs: {event-ttl: 2h}}")
    );
    let cluster = farm.with_disks().cluster("life").create_with(&config, "--wait 3m");
    let shell = cluster.shell();
    assert!(flags_of(&cluster, "kube-apiserver").contains(&"--event-ttl=2h".into()));
    pods_talk(&cluster, "worker", "worker");
    assert_eq!(shell.eventually("curl -fsm 5 127.0.0.1:18080"), PAGE);

    // A second control plane brings a load balancer, which keeps its configuration too.
    shell.run("rekind create node --role control-plane; rekind create port 18081:30080");
    shell.run("rekind stop cluster");
    assert_eq!(farm.outer.kubectl("get pods -o name"), "");
    shell.run("rekind start cluster --wait 3m");
    all_ready(&cluster, 3);
    farm.outer.kubectl("delete pod life-external-load-balancer-0");
    shell.eventually("kubectl get --raw /readyz");
    assert_eq!(shell.eventually("curl -fsm 5 127.0.0.1:18081"), PAGE);

    let refused =
        shell.output("rekind update cluster --mount /tmp:/a").failure().says("cannot mount");
    assert!(!refused.stderr.contains("Saving"), "{refused}");
    shell.run("rekind delete node control-plane2; rekind delete port 18081");
    shell.output("curl -fsm 5 127.0.0.1:18081").failure();
    all_ready(&cluster, 2);
    let logs = cluster.scratch().path();
    shell.run(format!("rekind export logs {logs}; grep -q kubelet {logs}/life-worker/journal.log"));

    // Another machine of the farm has neither the forwarder nor the kubeconfig.
    shell.run("kill $(<~/.local/state/rekind/life.forwarder.pid); rm $KUBECONFIG");
    shell.eventually("! test -e ~/.local/state/rekind/life.forwarder.pid");
    shell.run("rekind export kubeconfig; kubectl get nodes");
    drop(cluster);
    farm.is_empty();
}

#[test]
fn a_forgotten_cluster_goes_when_its_time_is_up() {
    let farm = Farm::new();
    let user = farm.with_disks().env("REKIND_KUBERNETES_TTL", "75s");
    let cluster = user.cluster("forgotten").create("");
    cluster
        .shell()
        .run("REKIND_KUBERNETES_TTL= REKIND_KUBERNETES_STORAGE_CLASS= rekind create node");
    assert_eq!(farm.outer.kubectl("get pvc -o name").lines().count(), 2);

    // Only a command that names the provider asks it.
    let unnamed = cluster.shell().clone().env("REKIND_PROVIDER", "");
    assert!(!unnamed.run("rekind get clusters").contains("forgotten"));
    unnamed.output("rekind delete cluster").failure().says("give --provider kubernetes");

    farm.is_empty();
    user.eventually("! test -e ~/.local/state/rekind/forgotten.forwarder.pid");
}

#[test]
fn a_refusal_names_its_cause_and_leaves_nothing() {
    let farm = Farm::new();
    let (outer, cluster) = (&farm.outer, farm.user.cluster("refused"));
    let refuses = |config: &str, flags: &str, words: [&str; 2]| {
        try_create(&cluster, config, flags).failure().says(words[0]).says(words[1]);
        farm.is_empty();
    };
    let with = |variable: &str, words: [&str; 2]| {
        let create =
            format!("REKIND_KUBERNETES_{variable} rekind create cluster --image {NODE_IMAGE}");
        cluster.shell().output(create).failure().says(words[0]).says(words[1]);
        farm.is_empty();
    };
    let node = |fields| format!("nodes: [{{role: control-plane, {fields}}}]");

    farm.user.run(format!("rekind doctor --image {NODE_IMAGE}"));
    with("CONTEXT=", ["no context", "the current context is never used"]);
    with("CONTEXT=other", ["no context \"other\"", "get-contexts"]);
    with("NAMESPACE=default", ["cannot list resource", "role.yaml"]);
    with("NODE_SELECTOR=pool=none", ["no machine can run its pod", "NODE_SELECTOR"]);
    with("STORAGE_CLASS=none", ["\"none\" not found", STORAGE_CLASS]);
    refuses(
        &node("extraMounts: [{hostPath: /tmp, containerPath: /a}]"),
        "",
        ["cannot mount /tmp", "node image"],
    );
    refuses(
        &node("extraPortMappings: [{containerPort: 53, protocol: UDP}]"),
        "",
        ["53/udp", "only TCP"],
    );
    refuses(
        &node("extraPortMappings: [{containerPort: 80, hostPort: 80}]"),
        "",
        ["privileged", "8080"],
    );
    refuses("", "--registry", ["cannot run a --registry", "another provider"]);
    refuses("", "--cloud-provider", ["no --cloud-provider", "another provider"]);
    refuses("", "--cpus 999", ["Insufficient cpu", "smaller nodes"]);
    let create = "rekind create cluster --image localhost:1/absent:1";
    cluster.shell().output(create).failure().says("cannot pull").says("imagePullSecrets");

    cluster.shell().output("rekind build node-image v1.36.3").failure().says("cannot make images");

    outer.kubectl("create quota small --hard requests.memory=3Gi");
    outer.shell().eventually("kubectl get quota small -o jsonpath={.status.hard} | grep Gi");
    refuses(
        "",
        "--workers 3 --memory 1Gi",
        ["Gi of requests.memory left, and this takes 4Gi", "quota raised"],
    );
    outer.kubectl("label namespace farm pod-security.kubernetes.io/enforce=baseline");
    refuses("", "", ["violates PodSecurity", "enforce=privileged"]);
    assert!(farm.user.output("rekind doctor").failure().stdout.contains("violates PodSecurity"));

    let without_exec = r#"[{"op": "remove", "path": "/rules/3"}]"#;
    outer.kubectl(&format!("patch role rekind --type json -p '{without_exec}'"));
    refuses("", "", ["you may not get pods/exec, create pods/exec", "role.yaml"]);

    // Its kubeconfig entries would replace those that lead to the outer cluster.
    let create = format!("rekind create cluster --name outer --image {NODE_IMAGE}");
    farm.user.output(create).failure().says("it is on podman");
}
