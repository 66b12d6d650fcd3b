//! Real faults of the machine are named by `doctor`, and stop `create cluster` before it starts.

use rekind_tests::{NODE_IMAGE, Output, Shell};
use serde_json::Value;

use crate::checks::{HEADER, dev_on, nothing_is_left};

/// An image whose pull would fail in other words.
const ABSENT: &str = "localhost:1/absent";

#[track_caller]
fn with_config(shell: &Shell, command: &str, config: &str) -> Output {
    shell.command(format!("{command} --config -")).stdin(format!("{HEADER}{config}")).output()
}

/// Requires this status of a check, and returns its finding and remedy.
#[track_caller]
fn found(report: &Output, name: &str, status: &str) -> String {
    let json: Value = serde_json::from_str(&report.stdout).unwrap_or_else(|_| panic!("{report}"));
    let checks = json["checks"].as_array().unwrap();
    let check = checks.iter().find(|check| check["name"] == name).unwrap();
    assert_eq!(check["status"], status, "{report}");
    let is_stopped = checks.iter().any(|check| check["status"] == "fatal");
    assert_eq!(report.status, i32::from(is_stopped), "{report}");
    format!("{} {}", check["finding"], check["remedy"])
}

#[track_caller]
fn examine(shell: &Shell, config: &str) -> Output {
    with_config(shell, &format!("rekind doctor -o json --image {NODE_IMAGE}"), config)
}

#[track_caller]
fn is_refused(shell: &Shell, config: &str, check: &str, remedy: &str) {
    assert!(found(&examine(shell, config), check, "fatal").contains(remedy));
    let refused = with_config(shell, &format!("rekind create cluster --image {ABSENT}"), config);
    assert!(!refused.stderr.contains("Ensuring"), "{refused}");
    refused.failure().says(remedy);
}

#[test]
fn it_knows_every_fact_on_each_engine_and_changes_nothing() {
    for engine in ["podman", "docker", "nerdctl"] {
        let dev = dev_on(engine);
        // nerdctl makes its default network along with its first container.
        let state = "$ENGINE ps -aq | sort; $ENGINE volume ls -q | sort
            $ENGINE network ls --format '{{.Name}}' | grep -vx bridge | sort";
        let before = dev.run(state);
        let report = examine(&dev, "").success();
        assert!(found(&report, "engine", "ok").contains(engine));
        assert!(found(&report, "delegation", "warning").contains("Delegate="));
        assert!(
            found(&report, "subordinate-ids", "ok").contains("--add-subuids 100000000-107274495")
        );
        assert!(!report.stdout.contains("unknown"), "{report}");
        assert_eq!(dev.run(state), before);
    }
}

#[test]
fn a_dead_engine() {
    let dev =
        Shell::sandbox("dev").env("REKIND_PROVIDER", "docker").env("DOCKER_HOST", "unix:///absent");
    assert!(found(&examine(&dev, ""), "engine", "fatal").contains("/absent"));
}

#[test]
fn low_and_busy_ports() {
    // Its helpers may bind low ports, but only in their own namespace.
    drop(dev_on("docker"));
    let dev = dev_on("podman");
    let mapping = |port: &str| {
        format!("nodes: [{{extraPortMappings: [{{containerPort: 80, hostPort: {port}}}]}}]")
    };
    is_refused(&dev, &mapping("80"), "low-ports", "ip_unprivileged_port_start=80");
    let server = dev.web_server(false, "");
    is_refused(&dev, &mapping(server.port()), "busy-ports", "choose another hostPort");
}

#[test]
fn too_few_inotify_instances() {
    let cluster = dev_on("podman").cluster("inotify");
    // This is the limit of the sandbox's own user namespace.
    let file = "/proc/sys/user/max_inotify_instances";
    let root = Shell::sandbox("root");
    let _limit = root.change(
        format!("echo 8 >{file}"),
        format!("echo {} >{file}", root.run(format!("cat {file}"))),
    );
    is_refused(cluster.shell(), "", "inotify", "fs.inotify.max_user_instances");
    let unchecked =
        cluster.shell().output(format!("rekind create cluster --image {NODE_IMAGE} --skip-checks"));
    unchecked.failure().says("run out of inotify instances");
    nothing_is_left(&cluster);
}

#[test]
fn too_few_subordinate_ids_for_pods_namespaces() {
    let settings = "---\n{apiVersion: rekind.dev/v1alpha1, kind: Settings, userNamespaces: true}";
    is_refused(&dev_on("podman"), settings, "subordinate-ids", "100000000-107274495");
}

#[test]
fn limits_without_controllers() {
    let settings = "---\n{apiVersion: rekind.dev/v1alpha1, kind: Settings, memory: 2Gi}";
    is_refused(&dev_on("podman"), settings, "node-limits", "Delegate=");
}

#[test]
fn no_subordinate_ids() {
    let _user = Shell::sandbox("root").change(
        "useradd -m -K SUB_UID_COUNT=0 -K SUB_GID_COUNT=0 fresh; loginctl enable-linger fresh",
        "loginctl disable-linger fresh; systemctl stop user-$(id -u fresh).slice; userdel -rf fresh",
    );
    let fresh = Shell::sandbox("fresh").env("REKIND_PROVIDER", "podman");
    fresh.eventually("true");
    is_refused(&fresh, "", "subordinate-ids", "usermod --add-subuids");
}

#[test]
fn a_full_disk() {
    const PRUNE: &str = "rekind delete caches layer-store";
    let cluster = dev_on("podman").cluster("full");
    let shell = cluster.shell();
    let volumes = shell.run("podman info --format '{{.Store.VolumePath}}'");
    let small = shell.change(
        format!("{PRUNE}; podman unshare mount -t tmpfs -o size=100m small {volumes}"),
        format!("{PRUNE}; podman unshare umount {volumes}"),
    );
    found(&examine(shell, ""), "disk", "fatal");
    let create = format!("rekind create cluster --image {NODE_IMAGE}");
    shell.output(&create).failure().says("MiB are free").says("enlarge");
    shell.output(format!("{create} --skip-checks")).failure().says("disk is full");
    nothing_is_left(&cluster);
    assert_eq!(shell.run(format!("{PRUNE}; podman unshare ls {volumes}")), "");
    drop(small);
}

#[test]
fn what_only_hampers_a_cluster_is_a_warning() {
    let dev = dev_on("podman");
    let proxied = examine(&dev.clone().env("HTTPS_PROXY", "http://me:s3cret@127.0.0.1:1"), "");
    assert!(found(&proxied, "proxies", "warning").contains("another address"));
    assert!(!proxied.to_string().contains("s3cret"));
    let limited = dev.output("ulimit -u 400; rekind doctor -o json");
    assert!(found(&limited, "process-limits", "warning").contains("ulimit"));
}

#[test]
fn a_network_that_hides_a_route_is_warned_of_and_ipv6_can_be_off() {
    let cluster = dev_on("podman").cluster("routes");
    let shell = cluster.shell().clone().env("KIND_EXPERIMENTAL_PODMAN_NETWORK", "routes");
    let ipv6 = |off| format!("sysctl -q net.ipv6.conf.default.disable_ipv6={off}");
    let root = Shell::sandbox("root");
    let _off = root.change(ipv6(1), ipv6(0));
    let _network = shell.change("true", "rekind delete cluster; podman network rm -f routes");
    let dual = with_config(
        &shell,
        &format!("rekind create cluster --image {NODE_IMAGE}"),
        "networking: {ipFamily: dual}",
    );
    dual.failure().says("disable_ipv6=0").says("needs IPv6");

    let subnet =
        shell.run("podman network inspect routes --format '{{range .Subnets}}{{.Subnet}}{{end}}'");
    let route = format!("{} via 192.0.2.254", subnet.replace("0/24", "64/26"));
    let _route = root.change(format!("ip route add {route}"), format!("ip route delete {route}"));
    shell
        .output(format!("rekind create cluster --image {NODE_IMAGE}"))
        .success()
        .says("64/26 on eth0");
}

#[test]
fn a_sick_cluster_is_diagnosed() {
    let cluster =
        dev_on("podman").cluster("sick").create_with("nodes: [{}, {role: worker}]", "--wait 2m");
    let shell = cluster.shell();
    let diagnose = || shell.output("rekind doctor --name sick -o json");
    for check in ["containers", "services", "endpoint", "api", "nodes"] {
        found(&diagnose(), check, "ok");
    }

    // A registry whose certificate the node does not trust, as behind a proxy that signs traffic.
    let server = shell.web_server(true, "");
    cluster.kubectl(&format!("run web --image host.containers.internal:{}/web", server.port()));
    shell.eventually("kubectl get events | grep x509");
    let pods = found(&diagnose(), "pods", "warning");
    assert!(pods.contains("default/web") && pods.contains("--ca-certificate"), "{pods}");

    shell.run("podman exec sick-worker systemctl stop kubelet");
    assert!(
        found(&diagnose(), "services", "fatal").contains("sick-worker: kubelet is not running")
    );
    shell.run("podman kill sick-worker");
    assert!(found(&diagnose(), "containers", "fatal").contains("rekind start cluster --name sick"));
    shell.run("rekind start cluster");
    shell.eventually("rekind doctor --name sick");
}
