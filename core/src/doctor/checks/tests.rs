use rekind_plugin_api::message::{EngineInfo, Location};

use super::*;
use crate::Reporter;
use crate::config::Overrides;
use crate::doctor::Status::{self, Fatal, Warning};

const HEALTHY: &str = "kernel 6.12\ninotify-instances 128\ninotify-watches 100000\ninotify-used 20\nkeys 200\n\
    memory-available 8000000\nprocesses 60000\nuser ann\nsystemd yes\nlingering yes\ncontrollers cpu memory pids\n\
    ids 65537\nlowest-port 1024\ndisk-free 50000000\nfile-system ext4\nmount-options rw\n";

fn rootless() -> EngineInfo {
    EngineInfo {
        rootless: true,
        cgroup_version: Some(2),
        memory_bytes: Some(16 << 30),
        ..Default::default()
    }
}

/// What is not in order, but for the proxies of whoever runs this.
fn faults(engine: &EngineInfo, facts: &str, config: &str) -> Vec<Finding> {
    let text = format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n{config}");
    let config =
        crate::config::parse(text.as_bytes(), "", &Overrides::default(), &Reporter::default())
            .unwrap();
    let case = Case { engine, machine: &Machine::parse(facts), config: Some(&config) };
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
    assert_eq!(faults(&rootless(), HEALTHY, "nodes: [{}, {role: worker}, {role: worker}]"), []);
}

#[test]
fn each_fault_is_found_by_one_check_with_its_remedy() {
    let ingress = "nodes: [{extraPortMappings: [{containerPort: 80, hostPort: 80}]}]";
    let bpf = "nodes: [{extraMounts: [{hostPath: /sys/fs/bpf, containerPath: /bpf}]}]";
    for (facts, config, name, status, remedy) in [
        ("controllers memory pids", "", "delegation", Warning, "Delegate=cpu"),
        ("ids 1", "", "subordinate-ids", Fatal, "--add-subuids 100000000-100065535"),
        ("ids 1001", "", "subordinate-ids", Warning, "usermod"),
        ("inotify-used 102", "", "inotify", Warning, "max_user_instances=1024"),
        ("inotify-used 100", "nodes: [{}, {}, {}]", "inotify", Fatal, "sysctl --system"),
        ("processes 300", "", "process-limits", Warning, "TasksMax"),
        ("mount-options rw,noacl", "", "storage", Warning, "native"),
        ("file-system nfs4", "", "storage", Warning, "local"),
        ("absent-module xt_recent", "", "kernel-modules", Warning, "nftables"),
        (
            "absent-module ip_vs",
            "networking: {kubeProxyMode: ipvs}",
            "kernel-modules",
            Warning,
            "iptables",
        ),
        ("ipv6 absent", "networking: {ipFamily: dual}", "ipv6", Fatal, "ipv6.disable"),
        ("", ingress, "low-ports", Fatal, "hostPort 8080"),
        ("port-helper yes", ingress, "low-ports", Warning, "port_start=80"),
        ("memory-available 300000", "", "memory", Warning, "fewer nodes"),
        ("disk-free 100000", "", "disk", Fatal, "remove images"),
        ("in-container yes", "", "reachability", Warning, "--internal"),
        ("", bpf, "real-root", Warning, "rootful"),
    ] {
        assert_only(
            &faults(&rootless(), &format!("{HEALTHY}{facts}"), config),
            name,
            status,
            remedy,
        );
    }
}

#[test]
fn what_the_cluster_does_not_use_is_no_fault() {
    let facts = format!("{HEALTHY}ipv6 absent\nabsent-module ip_vs\nabsent-module ip_tables");
    assert_eq!(faults(&rootless(), &facts, ""), []);
}

#[test]
fn advice_on_cgroups_fits_the_system() {
    let old = EngineInfo { cgroup_version: Some(1), ..rootless() };
    let wsl = format!("{HEALTHY}kernel 5.15.0-microsoft-standard-WSL2");
    assert_only(&faults(&old, &wsl, ""), "cgroups", Fatal, ".wslconfig");
    let rootful = EngineInfo { rootless: false, ..old };
    assert_only(
        &faults(&rootful, &format!("{HEALTHY}openrc yes"), ""),
        "cgroups",
        Warning,
        "rc.conf",
    );
    let void = HEALTHY.replace("systemd yes\n", "").replace("controllers cpu memory pids\n", "");
    assert_only(&faults(&rootless(), &void, ""), "delegation", Warning, "chown");
}

#[test]
fn a_small_virtual_machine_is_refused_on_the_engines_word() {
    let engine = EngineInfo {
        location: Location::VirtualMachine,
        memory_bytes: Some(1 << 30),
        ..rootless()
    };
    let mut found = faults(&engine, "", "nodes: [{}, {}, {}]");
    found.retain(|finding| finding.status != Status::Unknown);
    assert_only(&found, "memory", Fatal, "virtual machine");
}

#[test]
fn a_port_that_is_listened_on_is_busy() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let found = faults(&rootless(), HEALTHY, &format!("networking: {{apiServerPort: {port}}}"));
    assert_only(&found, "busy-ports", Fatal, &format!(":{port}"));
}

#[test]
fn a_route_into_the_nodes_subnet_is_shadowed_unless_it_is_their_bridge() {
    let hex = |address: [u8; 4]| format!("{:08X}", u32::from_ne_bytes(address));
    let shadowed = |destination, mask, rootless| {
        let route = format!("route tun0 {} 00000000 {}", hex(destination), hex(mask));
        let found =
            shadowed_route(&Machine::parse(&route), &["10.89.0.0/24".parse().unwrap()], rootless);
        found.map(|(subnet, interface)| format!("{subnet} {interface}"))
    };
    assert_eq!(shadowed([10, 89, 0, 0], [255, 255, 255, 0], true).unwrap(), "10.89.0.0/24 tun0");
    assert_eq!(shadowed([10, 89, 0, 0], [255, 255, 255, 0], false), None);
    assert_eq!(shadowed([0; 4], [0; 4], true), None);
}
