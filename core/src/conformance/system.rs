//! Requirements on system containers, which is what nodes are.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rekind_plugin_api::ErrorKind;
use rekind_plugin_api::message::{Attachment, ContainerSpec, Location, State, capability};

use super::bench::{PARALLEL, SYSTEM};
use super::{Bench, Checked, Miss, refused, require, same};

/// As process 1, `sleep` is deaf to every signal but SIGKILL.
const SCRIPT: &str = r#"[ -t 1 ] && echo "a terminal"; echo "process $$."; exec sleep 3600"#;
/// How long engines wait between the stop signal and the kill, unless told otherwise.
const USUAL_GRACE: Duration = Duration::from_secs(10);

pub(super) async fn start(bench: &Bench) -> Checked {
    launch(bench, SYSTEM).await?;
    let log = bench.logged(SYSTEM, "process").await?;
    require!(log.contains("process 1."), "an init shim runs in front of its command");
    require!(log.contains("a terminal"), "it has no terminal");
    Ok(())
}

pub(super) async fn mounts(bench: &Bench) -> Checked {
    bench.shell(SYSTEM, "mkdir /inner; mount -n -t tmpfs tmpfs /inner").await.map(drop)
}

/// Or no setuid program would work in it, or in its own containers.
pub(super) async fn new_privileges(bench: &Bench) -> Checked {
    let status = bench.shell(SYSTEM, "cat /proc/1/status").await?;
    require!(!status.contains("NoNewPrivs:\t1"), "it runs with no-new-privileges");
    Ok(())
}

pub(super) async fn cgroups(bench: &Bench) -> Checked {
    let own = bench.shell(SYSTEM, "cat /proc/1/cgroup").await?;
    require!(own.lines().all(|line| line.ends_with(":/")), "it has no cgroup namespace: {own:?}");
    // Under cgroup v1 each controller has a directory of its own.
    let script = "cd /sys/fs/cgroup; [ -e cgroup.controllers ] || cd pids; \
        mkdir inner; rmdir inner; cat pids.max || echo max";
    let limit = bench.shell(SYSTEM, script).await?;
    // Where systemd makes the cgroup, it sets a share of the kernel's limit, far above engines' own.
    let limit = limit.trim().parse().unwrap_or(u64::MAX);
    require!(limit > 2048, "it is limited to {limit} processes");
    Ok(())
}

pub(super) async fn kernel(bench: &Bench) -> Checked {
    if bench.engine.info().await?.location != Location::Local {
        return Err(Miss::Skip("the engine is on another machine"));
    }
    for path in ["/dev/fuse", "/lib/modules"].into_iter().filter(|path| Path::new(path).exists()) {
        let found = bench.shell(SYSTEM, &format!("if [ -e {path} ]; then echo found; fi")).await?;
        require!(!found.is_empty(), "it lacks {path}");
    }
    Ok(())
}

pub(super) async fn remove(bench: &Bench) -> Checked {
    let (name, began) = (bench.container(SYSTEM), Instant::now());
    bench.provider().remove_container(name.as_str().into(), bench.call()).await?;
    let took = began.elapsed();
    require!(took < USUAL_GRACE, "it took {took:.1?}, as if it waited for the container to stop");
    let inspected = bench.provider().inspect_container(name.as_str().into(), bench.call()).await;
    refused("inspecting it afterwards", inspected, ErrorKind::NotFound)
}

pub(super) async fn parallel(bench: &Bench) -> Checked {
    if !bench.engine.can(capability::PARALLEL_START) {
        return Err(Miss::Skip("the provider does not claim \"parallel-start\""));
    }
    let mut addresses = Vec::new();
    // All are awaited, lest one be made after the clearing up.
    for launched in join_all(PARALLEL.map(|part| launch(bench, part))).await {
        let address = launched?.first().and_then(|place| place.ipv4);
        require!(address.is_some(), "one has no address");
        require!(!addresses.contains(&address), "two have the same address");
        addresses.push(address);
    }
    Ok(())
}

/// Creates and starts a system container, and returns where it is.
async fn launch(bench: &Bench, part: &str) -> Checked<Vec<Attachment>> {
    let spec = ContainerSpec {
        command: ["sh", "-c", SCRIPT].map(String::from).into(),
        system: true,
        restart: true,
        tmpfs: vec!["/run".into(), "/tmp".into()],
        network: Some(Attachment { network: bench.name(), ..Attachment::default() }),
        ..bench.spec(part, bench.runnable.get()?)
    };
    let name = spec.name.clone();
    bench.provider().create_container(spec, bench.call()).await?;
    bench.engine.start(&name).await?;
    let details = bench.engine.inspect(&name).await?;
    same("its state", details.state, State::Running)?;
    Ok(details.networks)
}
