//! What the sandbox cannot show: real cgroup controllers, real root, other file systems, and an
//! engine on another machine. Emulation is slow, so `tests/run vm` runs only the first test.

mod remote;

use std::time::Instant;

use rekind_tests::{BUSYBOX_IMAGE, Cluster, NODE_IMAGE, Shell};
use serde_json::json;

use crate::checks::{RESTORE, all_ready, saved_and_deleted};

const MEMORY_LIMIT: &str = "67108864";

fn node_image() -> String {
    std::env::var("TESTBED_NODE_IMAGE").unwrap_or_else(|_| NODE_IMAGE.into())
}

fn engine(user: &str, provider: &str) -> Shell {
    Shell::vm(user).env("REKIND_PROVIDER", provider)
}

fn create_command() -> String {
    format!("rekind create cluster --image {} -v 1", node_image())
}

/// Requires one warning with each of these texts, and no other.
#[track_caller]
fn assert_warnings(log: &str, expected: &[&str]) {
    let warnings: Vec<_> = log.lines().filter(|line| line.starts_with("WARNING")).collect();
    let same = warnings.iter().zip(expected).all(|(warning, text)| warning.contains(text));
    assert!(same && warnings.len() == expected.len(), "expected {expected:?} in\n{log}");
}

#[track_caller]
fn one_node(shell: &Shell, warnings: &[&str]) -> Cluster {
    created(shell, "", warnings)
}

#[track_caller]
#[allow(clippy::print_stdout, reason = "for whoever runs these by hand")]
fn created(shell: &Shell, flags: &str, warnings: &[&str]) -> Cluster {
    let (cluster, start) = (shell.cluster("vm"), Instant::now());
    let log = cluster.shell().output(format!("{} {flags}", create_command())).success().stderr;
    println!("{log}Created in {:.0?}", start.elapsed());
    assert_warnings(&log, warnings);
    cluster
}

/// Runs a script in a pod that has a memory limit, and returns the one line that it prints.
#[track_caller]
fn line_from_pod(cluster: &Cluster, host_users: bool, script: &str) -> String {
    cluster.load_busybox();
    let container = json!({
        "name": "probe",
        "image": BUSYBOX_IMAGE,
        "command": ["sh", "-c", format!("echo $({script}); exec sleep 86400")],
        "resources": {"limits": {"memory": MEMORY_LIMIT}},
    });
    let spec = json!({"hostUsers": host_users, "containers": [container]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": spec});
    cluster.apply(&pod.to_string());
    let line = "kubectl logs probe | grep . || { kubectl describe pod probe; sleep 10; false; }";
    cluster.shell().eventually(line)
}

#[test]
fn rootless_podman_enforces_limits_through_systemd() {
    let cluster = created(&engine("dev", "podman"), "--cpus 1.9 --memory 3Gi", &[]);
    let of_node = "podman exec vm-control-plane cat /sys/fs/cgroup/{cpu,memory}.max";
    assert_eq!(cluster.shell().run(of_node), "190000 100000\n3221225472");
    let allocatable = "kubectl get nodes -o jsonpath={..allocatable.cpu},{..allocatable.memory}";
    assert_eq!(cluster.shell().eventually(allocatable), "1900m,3Gi");

    assert_eq!(line_from_pod(&cluster, true, "cat /sys/fs/cgroup/memory.max"), MEMORY_LIMIT);
    // Only the systemd driver makes slices and scopes.
    let scopes = "/sys/fs/cgroup/kubelet.slice/*/*burstable.slice/*/cri-containerd-*.scope";
    let limits = format!("podman exec vm-control-plane sh -c 'cat {scopes}/memory.max'");
    let limits = cluster.shell().eventually(limits);
    assert!(limits.lines().any(|limit| limit == MEMORY_LIMIT), "{limits}");
}

/// The pod has a user namespace of its own, which a rootless node has too few IDs for.
#[track_caller]
fn rootful(provider: &str) {
    let cluster = one_node(&engine("root", provider), &[]);
    let line = line_from_pod(&cluster, false, "cat /proc/self/uid_map /sys/fs/cgroup/memory.max");
    let words: Vec<_> = line.split(' ').collect();
    assert!(matches!(words[..], ["0", outside, "65536", MEMORY_LIMIT] if outside != "0"), "{line}");
}

/// As on most outer clusters, and unlike in the sandbox, the pod has real root and cgroup controllers.
#[test]
#[ignore = "takes a quarter of an hour"]
fn a_node_that_is_a_pod_has_its_limits() {
    let outer = one_node(&engine("root", "podman"), &[]);
    outer.shell().run(format!("rekind load image {}; kubectl create namespace farm", node_image()));
    let user = engine("root", "kubernetes")
        .env("REKIND_KUBERNETES_KUBECONFIG", &outer.shell().run("echo $KUBECONFIG"))
        .env("REKIND_KUBERNETES_CONTEXT", "kind-vm")
        .env("REKIND_KUBERNETES_NAMESPACE", "farm");
    let inner = user.cluster("inner").create(&format!("--image {} --memory 2Gi", node_image()));
    let of_node =
        outer.kubectl("-n farm exec inner-control-plane-0 -- cat /sys/fs/cgroup/memory.max");
    assert_eq!(of_node, "2147483648");
    assert_eq!(
        inner.shell().eventually("kubectl get nodes -o jsonpath={..allocatable.memory}"),
        "2Gi"
    );
    assert_eq!(line_from_pod(&inner, true, "cat /sys/fs/cgroup/memory.max"), MEMORY_LIMIT);
}

/// A pod on the worker keeps its limit, and the worker its data, through a restart and a snapshot.
#[track_caller]
fn two_nodes(shell: &Shell) {
    let cluster = created(shell, "--workers 1", &[]);
    let shell = cluster.shell();
    assert_eq!(line_from_pod(&cluster, true, "cat /sys/fs/cgroup/memory.max"), MEMORY_LIMIT);
    shell.run("$REKIND_PROVIDER exec vm-worker sh -c 'echo kept >/var/local/data'");
    let is_back_after = |command: &str| {
        shell.run(format!("{command} --wait 20m"));
        all_ready(&cluster, 2);
        let limit = shell.eventually("kubectl exec probe -- cat /sys/fs/cgroup/memory.max");
        assert_eq!(limit, MEMORY_LIMIT);
        assert_eq!(shell.run("$REKIND_PROVIDER exec vm-worker cat /var/local/data"), "kept");
    };
    is_back_after("rekind stop cluster; rekind start cluster");
    let _snapshot = saved_and_deleted(&cluster);
    is_back_after(RESTORE);
}

#[test]
#[ignore = "slow"]
fn two_nodes_with_delegated_controllers() {
    two_nodes(&engine("dev", "podman"));
}

#[test]
#[ignore = "slow"]
fn two_nodes_on_rootful_docker() {
    Shell::vm("root").run("systemctl start docker");
    two_nodes(&engine("root", "docker"));
}

#[test]
#[ignore = "slow"]
fn rootful_podman() {
    rootful("podman");
}

#[test]
#[ignore = "slow"]
fn rootful_docker() {
    Shell::vm("root").run("systemctl start docker");
    rootful("docker");
}

#[test]
#[ignore = "slow"]
fn rootful_nerdctl() {
    Shell::vm("root").run("systemctl start containerd");
    rootful("nerdctl");
}

#[test]
#[ignore = "slow"]
fn rootless_docker_on_btrfs() {
    let _storage = Shell::vm("root").change(
        "systemctl --user -M dev@ stop docker
        truncate -s 8G /var/tmp/btrfs
        mkfs.btrfs -q --rootdir ~dev/.local/share/docker /var/tmp/btrfs
        mount /var/tmp/btrfs ~dev/.local/share/docker
        chown dev: ~dev/.local/share/docker",
        "systemctl --user -M dev@ stop docker; umount ~dev/.local/share/docker; rm /var/tmp/btrfs",
    );
    let dev = engine("dev", "docker").env("DOCKER_HOST", "unix:///run/user/1000/docker.sock");
    dev.run("systemctl --user start docker");
    let cluster = one_node(&dev, &[]);
    assert_eq!(dev.run("docker exec vm-control-plane stat -fc %T /var"), "btrfs");
    assert_eq!(line_from_pod(&cluster, true, "cat /sys/fs/cgroup/memory.max"), MEMORY_LIMIT);
}

#[test]
#[ignore = "slow"]
fn rootless_podman_without_the_cpu_controller() {
    let _delegation = Shell::vm("root").change(
        r"printf '[Service]\nDelegate=\nDelegate=memory pids\n' |
          install -D -m 644 /dev/stdin /run/systemd/system/user@.service.d/partial.conf
        systemctl daemon-reload; systemctl restart user@1000",
        "rm -r /run/systemd/system/user@.service.d
        systemctl daemon-reload; systemctl restart user@1000",
    );
    let cluster = one_node(&engine("dev", "podman"), &["cgroups lack cpu"]);
    assert_eq!(line_from_pod(&cluster, true, "hostname"), "probe");
}

/// It also has a large image come from the engine, and does so on a slow machine.
#[test]
#[ignore = "slow"]
fn metrics_reach_kubectl_top_and_an_autoscaler() {
    let cluster = created(&engine("dev", "podman"), "--metrics --engine-images --wait 25m", &[]);
    let shell = cluster.shell();
    assert!(cluster.kubectl("top nodes").contains("vm-control-plane"));
    assert!(
        !cluster
            .kubectl("-n kube-system get deployment metrics-server -o yaml")
            .contains("insecure")
    );
    shell.run(format!(
        "kubectl create deployment hungry --replicas 0 --image {BUSYBOX_IMAGE} -- sh -c 'while sleep 1; do :; done'
        kubectl set resources deployment hungry --requests cpu=1m
        kubectl scale deployment hungry --replicas 1
        kubectl autoscale deployment hungry --cpu 10% --max 2"
    ));
    shell.eventually(
        "kubectl wait deployment hungry --for jsonpath={.spec.replicas}=2 --timeout 5m",
    );
    assert!(shell.eventually("kubectl top pods").contains("hungry"));
}

#[test]
#[ignore = "slow, and it needs `testbed metrics-image`"]
fn metrics_and_limits_go_on_and_off() {
    let cluster = created(&engine("dev", "podman"), "--engine-images", &[]);
    let shell = cluster.shell();
    let limits = "podman exec vm-control-plane cat /sys/fs/cgroup/{cpu,memory}.max";
    let is_allocatable = |test: &str| {
        shell.eventually(format!(
            "[[ $(kubectl get nodes -o jsonpath={{..allocatable.cpu}},{{..allocatable.memory}}) {test} ]]"
        ))
    };
    shell.run("rekind update cluster --cpus 1.9 --memory 3Gi --metrics --wait 25m");
    assert_eq!(shell.run(limits), "190000 100000\n3221225472");
    is_allocatable("== 1900m,3Gi");
    assert!(shell.eventually("kubectl top nodes").contains("vm-control-plane"));

    shell.run("rekind update cluster --without cpus --without memory --without metrics");
    assert_eq!(shell.run(limits), "max 100000\nmax");
    is_allocatable("== 2,*Ki");
    assert!(!cluster.kubectl("get apiservices,deployments --all-namespaces").contains("metrics"));
}
