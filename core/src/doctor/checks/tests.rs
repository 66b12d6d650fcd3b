use rekind_plugin_api::message::{EngineInfo, Location};

use super::*;
use crate::Reporter;
use crate::config::Overrides;
use crate::doctor::Status::{self, Fatal, Warning};
use crate::doctor::machine::{Host, Kernel, Node, Route};

/// How a machine differs from a healthy one.
type Change = fn(&mut Kernel, &mut Host, &mut Node);

const HEALTHY: Change = |_, _, _| {};

fn machine(change: Change) -> Machine {
    let mut kernel = Kernel {
        release: "6.12".into(),
        inotify_instances: Some(128),
        inotify_watches: Some(100_000),
        max_keys: Some(200),
        max_processes: Some(60_000),
        available_kib: Some(8_000_000),
        has_ipv6: true,
        ..Kernel::default()
    };
    let mut host = Host {
        has_systemd: true,
        is_lingering: true,
        controllers: Some("cpu memory pids".into()),
        used_inotify_instances: 20,
        lowest_unprivileged_port: Some(1024),
        ..Host::default()
    };
    let mut node = Node {
        ids: 65_537,
        controllers: None,
        free_kib: Some(50_000_000),
        storage: Some(("ext4".into(), "rw".into())),
    };
    change(&mut kernel, &mut host, &mut node);
    Machine { kernel: Some(kernel), host: Some(host), node: Some(node), is_in_container: false }
}

fn rootless() -> EngineInfo {
    EngineInfo {
        rootless: true,
        cgroup_version: Some(2),
        memory_bytes: Some(16 << 30),
        ..Default::default()
    }
}

/// What is not in order, but for the proxies of whoever runs this.
fn faults(engine: &EngineInfo, machine: &Machine, config: &str) -> Vec<Finding> {
    let text = format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n{config}");
    let config =
        crate::config::parse(text.as_bytes(), "", &Overrides::default(), &Reporter::default())
            .unwrap();
    let case = Case { engine, machine, config: Some(&config) };
    let findings = CHECKS.iter().map(|check| check.run(&case));
    findings.filter(|it| it.status != Status::Ok && it.name != "proxies").collect()
}

#[track_caller]
fn assert_only(faults: &[Finding], name: &str, status: Status, remedy: &str) {
    let [fault] = faults else { panic!("expected {name} alone: {faults:#?}") };
    assert_eq!((fault.name, fault.status), (name, status));
    assert!(
        fault.consequence.is_some() && fault.remedy.as_ref().unwrap().contains(remedy),
        "{fault:#?}"
    );
}

#[test]
fn a_healthy_machine_has_no_fault() {
    assert_eq!(
        faults(&rootless(), &machine(HEALTHY), "nodes: [{}, {role: worker}, {role: worker}]"),
        []
    );
}

#[test]
fn each_fault_is_found_by_one_check_with_its_remedy() {
    let ingress = "nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 80}]}]";
    let bpf = "nodes: [{extraMounts: [{hostPath: /sys/fs/bpf, containerPath: /bpf}]}]";
    let (ipvs, dual) = ("networking: {kubeProxyMode: ipvs}", "networking: {ipFamily: dual}");
    let three = "nodes: [{}, {}, {}]";
    #[rustfmt::skip]
    let cases: [(Change, _, _, _, _); _] = [
        (|_, _, node| node.controllers = Some("memory pids".into()), "", "delegation", Warning, "Delegate=cpu"),
        (|_, _, node| node.ids = 1, "", "subordinate-ids", Fatal, "--add-subuids 100000000-100065535"),
        (|_, _, node| node.ids = 1001, "", "subordinate-ids", Warning, "usermod"),
        (|_, host, _| host.used_inotify_instances = 102, "", "inotify", Warning, "max_user_instances=1024"),
        (|_, host, _| host.used_inotify_instances = 100, three, "inotify", Fatal, "sysctl --system"),
        (|_, host, _| host.max_processes = Some(300), "", "process-limits", Warning, "TasksMax"),
        (|_, _, node| node.storage = Some(("ext4".into(), "rw,noacl".into())), "", "storage", Warning, "native"),
        (|_, _, node| node.storage = Some(("nfs4".into(), "rw".into())), "", "storage", Warning, "local"),
        (|kernel, _, _| kernel.absent_modules = ["xt_recent"].into(), "", "kernel-modules", Warning, "nftables"),
        (|kernel, _, _| kernel.absent_modules = ["ip_vs"].into(), ipvs, "kernel-modules", Warning, "iptables"),
        (|kernel, _, _| kernel.has_ipv6 = false, dual, "ipv6", Fatal, "ipv6.disable"),
        (|_, host, _| host.is_ipv6_disabled = true, dual, "ipv6", Warning, "disable_ipv6=0"),
        (HEALTHY, ingress, "low-ports", Fatal, "hostPort 8080"),
        (|_, host, _| host.has_port_helper = true, ingress, "low-ports", Warning, "port_start=80"),
        (|kernel, _, _| kernel.available_kib = Some(300_000), "", "memory", Warning, "fewer nodes"),
        (|_, _, node| node.free_kib = Some(100_000), "", "disk", Fatal, "remove images"),
        (HEALTHY, bpf, "real-root", Warning, "rootful"),
        (|_, host, _| host.is_lingering = false, "", "lingering", Warning, "enable-linger"),
    ];
    for (change, config, name, status, remedy) in cases {
        assert_only(&faults(&rootless(), &machine(change), config), name, status, remedy);
    }
    let contained = Machine { is_in_container: true, ..machine(HEALTHY) };
    assert_only(&faults(&rootless(), &contained, ""), "reachability", Warning, "--internal");
}

#[test]
fn what_the_cluster_does_not_use_is_no_fault() {
    let spare = machine(|kernel, _, _| {
        kernel.has_ipv6 = false;
        kernel.absent_modules = ["ip_vs", "ip_tables"].into();
    });
    assert_eq!(faults(&rootless(), &spare, ""), []);
}

#[test]
fn advice_on_cgroups_fits_the_system() {
    let old = EngineInfo { cgroup_version: Some(1), ..rootless() };
    let wsl = machine(|kernel, _, _| kernel.release = "5.15.0-microsoft-standard-WSL2".into());
    assert_only(&faults(&old, &wsl, ""), "cgroups", Fatal, ".wslconfig");
    let rootful = EngineInfo { rootless: false, ..old };
    let alpine = machine(|kernel, _, _| kernel.has_openrc = true);
    assert_only(&faults(&rootful, &alpine, ""), "cgroups", Warning, "rc.conf");
    let void = machine(|_, host, _| (host.has_systemd, host.controllers) = (false, None));
    assert_only(&faults(&rootless(), &void, ""), "delegation", Warning, "chown");
}

#[test]
fn a_small_virtual_machine_is_refused_on_the_engines_word() {
    let engine = EngineInfo {
        location: Location::VirtualMachine,
        memory_bytes: Some(1 << 30),
        ..rootless()
    };
    let mut found = faults(&engine, &Machine::default(), "nodes: [{}, {}, {}]");
    found.retain(|finding| finding.status != Status::Unknown);
    assert_only(&found, "memory", Fatal, "virtual machine");
}

#[test]
fn a_port_that_is_listened_on_is_busy() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let found =
        faults(&rootless(), &machine(HEALTHY), &format!("networking: {{apiServerPort: {port}}}"));
    assert_only(&found, "busy-ports", Fatal, &format!(":{port}"));
}

#[test]
fn a_route_into_the_nodes_subnet_is_shadowed_unless_it_is_their_bridge() {
    let shadowed = |destination: &str, rootless| {
        let (destination, gateway) = (destination.parse().unwrap(), [0; 4].into());
        let routes = vec![Route { interface: "tun0".into(), destination, gateway }];
        let machine =
            Machine { host: Some(Host { routes, ..Host::default() }), ..Machine::default() };
        let found = shadowed_route(&machine, &["10.89.0.0/24".parse().unwrap()], rootless);
        found.map(|(subnet, interface)| format!("{subnet} {interface}"))
    };
    assert_eq!(shadowed("10.89.0.0/24", true).unwrap(), "10.89.0.0/24 tun0");
    assert_eq!(shadowed("10.89.0.0/24", false), None);
    assert_eq!(shadowed("0.0.0.0/0", true), None);
}
