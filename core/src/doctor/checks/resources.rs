//! What nodes use up. A check is fatal only below what they cannot start without.

use rekind_plugin_api::message::Location;

use super::{Case, Finding};

const MIB: u64 = 1 << 20;
/// The boot script spares the kernel's keys below this quota.
const AMPLE_KEYS: u64 = 2000;

pub(super) fn inotify(case: &Case) -> Option<Finding> {
    let kernel = case.machine.kernel.as_ref()?;
    let (limit, watches) = (kernel.inotify_instances?, kernel.inotify_watches?);
    // They are counted by user, and a rootful engine's are root's.
    let host = case.machine.host.as_ref().filter(|host| case.engine.rootless || host.is_root);
    let free = limit.saturating_sub(host.map_or(0, |host| host.used_inotify_instances));
    // An idle control plane holds 27 and a worker 14, and all but a few are needed to start.
    let (least, wanted) = (case.need(22, 11), case.need(30, 16).max(8));
    if free >= wanted && watches >= 8192 {
        return Some(Finding::ok(format!("{free} of {limit} instances are free")));
    }
    let instances = format!("fs.inotify.max_user_instances={}", (limit + wanted).max(1024));
    let watching = format!("fs.inotify.max_user_watches={}", watches.max(524_288));
    let finding = format!(
        "{free} of {limit} inotify instances are free, with {watches} watches, and the nodes want {wanted} instances"
    );
    Some(
        Finding::fault(free < least, finding)
            .so("nodes and pods fail with \"too many open files\"")
            .remedy(case.sysctl("inotify", &[&instances, &watching])),
    )
}

pub(super) fn keyrings(case: &Case) -> Option<Finding> {
    if !case.engine.rootless {
        return Some(Finding::ok("root's quota of keys applies"));
    }
    let quota = case.machine.kernel.as_ref()?.max_keys?;
    let finding = Finding::ok(format!("the user may own {quota} keys"));
    if quota >= AMPLE_KEYS {
        return Some(finding);
    }
    let remedy =
        case.sysctl("keys", &["kernel.keys.maxkeys=20000", "kernel.keys.maxbytes=2000000"]);
    Some(finding.so("a node's pods share one keyring, or they would use these up").remedy(remedy))
}

pub(super) fn processes(case: &Case) -> Option<Finding> {
    let host = case.machine.host.as_ref();
    let limits =
        [case.machine.kernel.as_ref()?.max_processes, host.and_then(|it| it.max_processes)];
    let Some(limit) = limits.into_iter().flatten().min().filter(|_| case.engine.rootless) else {
        return Some(Finding::ok("nodes have no limit on processes"));
    };
    let free = limit.saturating_sub(host.and_then(|it| it.used_processes).unwrap_or(0));
    let wanted = case.need(500, 300).max(200);
    let finding = format!("the user may start {free} more processes and threads");
    if free >= wanted {
        return Some(Finding::ok(finding));
    }
    Some(
        Finding::warning(format!("{finding}, and the nodes want {wanted}"))
            .so("pods hang, or cannot start threads")
            .remedy(
                "run `sudo systemctl set-property user-$(id -u).slice TasksMax=infinity`, and raise \
                 nproc in /etc/security/limits.conf if `ulimit -u` is low",
            ),
    )
}

pub(super) fn storage(case: &Case) -> Option<Finding> {
    let (kind, options) = case.machine.node.as_ref()?.storage.as_ref()?;
    let finding = format!("the engine's volumes are on {kind}");
    Some(if options.split(',').any(|option| option == "noacl") {
        Finding::warning(format!("{finding}, mounted noacl"))
            .so("pods may fail with \"operation not supported\"")
            .remedy("mount it with `acl`, or set KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER=native")
    } else if ["nfs", "nfs4", "cifs", "9p", "vboxsf", "ecryptfs"].contains(&kind.as_str()) {
        Finding::warning(finding)
            .so("it lacks the owners and attributes that images have, so pods may not start")
            .remedy("move the engine's storage to a local ext4, xfs or btrfs file system")
    } else {
        Finding::ok(finding)
    })
}

pub(super) fn memory(case: &Case) -> Option<Finding> {
    let total = case.engine.memory_bytes.filter(|bytes| *bytes > 0)? / MIB;
    let available = case.machine.kernel.as_ref().and_then(|kernel| kernel.available_kib);
    let available = available.map_or(total, |kib| kib / 1024);
    let wanted = case.need(700, 200).max(100);
    let finding = format!("{available} of {total} MiB of memory are available");
    if available >= wanted {
        return Some(Finding::ok(finding));
    }
    Some(
        Finding::fault(
            total < case.need(400, 100),
            format!("{finding}, and the nodes want {wanted}"),
        )
        .so("the control plane times out, or pods are killed")
        .remedy(match case.engine.location {
            Location::VirtualMachine => {
                "give the engine's virtual machine more memory, or ask for fewer nodes"
            }
            _ => "delete clusters that are not needed, or ask for fewer nodes",
        }),
    )
}

pub(super) fn disk(case: &Case) -> Option<Finding> {
    let free = case.machine.node.as_ref()?.free_kib? / 1024;
    let wanted = case.need(1024, 512).max(512);
    let finding = format!("{free} MiB are free for the engine's volumes");
    if free >= wanted {
        return Some(Finding::ok(finding));
    }
    Some(
        Finding::fault(
            free < case.need(300, 50).max(20),
            format!("{finding}, and the nodes want {wanted}"),
        )
        .so("images cannot be unpacked, and etcd stops")
        .remedy("remove images and volumes that are not needed, or enlarge the engine's disk"),
    )
}
