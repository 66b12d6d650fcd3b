//! What the system grants the user.

use rekind_plugin_api::message::Location;

use super::{Case, Finding, Machine};

/// What images need.
const USUAL_IDS: u64 = 65_536;
/// The node's own, and as many again for each of the 110 pods that a kubelet takes.
const IDS_FOR_POD_NAMESPACES: u64 = 111 * USUAL_IDS;

pub(super) fn cgroups(case: &Case) -> Option<Finding> {
    if case.engine.cgroup_version? != 1 {
        return Some(Finding::ok("cgroup v2"));
    }
    let kernel = case.machine.kernel.as_ref();
    let remedy = if kernel.is_some_and(|it| it.release.to_lowercase().contains("microsoft")) {
        "put `kernelCommandLine = cgroup_no_v1=all` under [wsl2] in .wslconfig, and run `wsl --shutdown`"
    } else if kernel.is_some_and(|it| it.has_openrc) {
        "set rc_cgroup_mode=\"unified\" in /etc/rc.conf on the engine's machine, and reboot it"
    } else {
        "boot the engine's machine with systemd.unified_cgroup_hierarchy=1"
    };
    let finding = match case.engine.rootless {
        true => {
            Finding::fatal("the machine has cgroup v1").so("a rootless engine requires cgroup v2")
        }
        false => Finding::warning("cgroup v1 is deprecated").so("Kubernetes is dropping it"),
    };
    Some(finding.remedy(remedy))
}

/// What follows when nodes have no cgroup controllers.
pub(crate) const NO_DELEGATION: &str =
    "pods' CPU, memory and process limits are not enforced, and their memory use is reported as 0";

pub(super) fn delegation(case: &Case) -> Option<Finding> {
    let granted = match case.machine.controllers() {
        _ if !case.engine.rootless && case.machine.node.is_none() => "cpu memory pids",
        None if case.engine.cgroup_version == Some(1) => {
            return Some(Finding::ok("cgroup v1 has none"));
        }
        None if case.machine.lacks_systemd() => "",
        granted => granted?,
    };
    let missing: Vec<_> = ["cpu", "memory", "pids"]
        .into_iter()
        .filter(|wanted| !granted.split(' ').any(|name| name == *wanted))
        .collect();
    if missing.is_empty() {
        return Some(Finding::ok("nodes get the cpu, memory and pids controllers"));
    }
    Some(
        Finding::warning(format!("the nodes' cgroups lack {}", missing.join(", ")))
            .so(NO_DELEGATION)
            .remedy(delegation_remedy(case.machine)),
    )
}

pub(super) fn node_limits(case: &Case) -> Option<Finding> {
    let mut wanted = case.nodes().iter().flat_map(|node| node.resources.controllers()).peekable();
    if wanted.peek().is_none() {
        return Some(Finding::ok("no limit is asked for"));
    }
    let granted = if case.engine.rootless { case.machine.controllers()? } else { "cpu memory" };
    Some(match wanted.find(|wanted| !granted.split(' ').any(|name| name == *wanted)) {
        None => Finding::ok("the engine can limit the nodes"),
        Some(name) => Finding::fatal(format!("the user's cgroups lack the {name} controller"))
            .so("the engine cannot limit a node")
            .remedy(format!("leave the limits out, or, {}", delegation_remedy(case.machine))),
    })
}

/// metrics-server drops every sample whose memory use is 0.
pub(super) fn metrics(case: &Case) -> Option<Finding> {
    if !case.config.is_some_and(|config| config.settings.metrics) {
        return Some(Finding::ok("no metrics are asked for"));
    }
    if !case.engine.rootless || case.machine.controllers()?.split(' ').any(|it| it == "memory") {
        return Some(Finding::ok("the nodes can measure memory"));
    }
    Some(
        Finding::fatal("the user's cgroups lack the memory controller")
            .so("metrics-server would report nothing, and pods' limits are not enforced")
            .remedy(format!("leave out --metrics, or, {}", delegation_remedy(case.machine))),
    )
}

pub(crate) fn delegation_remedy(machine: &Machine) -> &'static str {
    if machine.lacks_systemd() {
        return "to enforce them, run this in the shell that starts the engine: g=/sys/fs/cgroup; \
                echo '+cpu +memory +pids' | sudo tee $g/cgroup.subtree_control && sudo mkdir -p $g/$USER/shell && \
                echo '+cpu +memory +pids' | sudo tee $g/$USER/cgroup.subtree_control && \
                sudo chown -R $USER $g/$USER && echo $$ | sudo tee $g/$USER/shell/cgroup.procs";
    }
    "to enforce them, run this and log in again: sudo mkdir -p /etc/systemd/system/user@.service.d && \
     printf '[Service]\\nDelegate=cpu cpuset io memory pids\\n' | \
     sudo tee /etc/systemd/system/user@.service.d/delegate.conf && sudo systemctl daemon-reload"
}

pub(super) fn subordinate_ids(case: &Case) -> Option<Finding> {
    if !case.engine.rootless {
        return Some(Finding::ok("a rootful engine needs none"));
    }
    let count = case.machine.subordinate_ids()?;
    let finding = format!("the user has {count} subordinate IDs");
    let grant = |count: u64| {
        let range = format!("100000000-{}", 100_000_000 + count - 1);
        format!(
            "run `sudo usermod --add-subuids {range} --add-subgids {range} $USER`, with a range that \
             /etc/subuid does not list yet, and restart the engine (Podman: `podman system migrate`)"
        )
    };
    Some(if count < USUAL_IDS - 1 {
        Finding::fault(count == 0, finding)
            .so(format!("images have files of other users, and need {USUAL_IDS}"))
            .remedy(grant(USUAL_IDS))
    } else if count < IDS_FOR_POD_NAMESPACES {
        let wanted = case.config.is_some_and(|config| config.settings.user_namespaces);
        let finding = if wanted { Finding::fatal(finding) } else { Finding::ok(finding) };
        finding
            .so(format!(
                "pods with hostUsers: false cannot run, as they need {IDS_FOR_POD_NAMESPACES}"
            ))
            .remedy(grant(IDS_FOR_POD_NAMESPACES))
    } else {
        Finding::ok(format!("{finding}, enough for --user-namespaces"))
    })
}

pub(super) fn real_root(case: &Case) -> Option<Finding> {
    if !case.engine.rootless {
        return Some(Finding::ok("nodes have real root"));
    }
    let remedy = "use a rootful engine for those";
    let mut sources = case.nodes().iter().flat_map(|node| &node.mounts).map(|mount| &mount.source);
    let for_root = ["/sys/fs/bpf", "/dev/loop", "/dev/sd", "/dev/vd", "/dev/nvme", "/dev/mapper/"];
    if let Some(source) = sources.find(|it| for_root.iter().any(|start| it.starts_with(start))) {
        let finding = Finding::warning(format!("{source} is mounted into a rootless node"));
        return Some(
            finding.so("only real root can load eBPF or mount a block device").remedy(remedy),
        );
    }
    let finding = Finding::ok("nodes are rootless");
    Some(
        finding
            .so("eBPF networks such as Cilium, and NFS and block volumes, do not work")
            .remedy(remedy),
    )
}

pub(super) fn lingering(case: &Case) -> Option<Finding> {
    if !case.engine.rootless || case.engine.location != Location::Local {
        return Some(Finding::ok("the engine does not depend on this login"));
    }
    let host = case.machine.host.as_ref()?;
    Some(if host.is_lingering || !host.has_systemd {
        Finding::ok("clusters outlive the user's logout")
    } else {
        Finding::warning("the user does not linger")
            .so("clusters stop at the last logout, and --autostart waits for the first login")
            .remedy("run `loginctl enable-linger`")
    })
}
