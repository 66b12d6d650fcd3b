//! Requirements on system containers, which is what nodes are.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rekind_plugin_api::ErrorKind;
use rekind_plugin_api::message::{Attachment, ContainerSpec, Location, State, capability};
use semver::Version;

use super::fixture::{PARALLEL, SYSTEM};
use super::{Checked, Fixture, Miss, refused, require, same};

/// It logs the image's stop signal, and goes on until it is killed.
const SCRIPT: &str = r#"trap 'echo "told to stop"' 37; [ -t 1 ] && echo "a terminal"
    echo "process $$."; sleep 3600 & until wait; do :; done"#;
/// How long engines wait between the stop signal and the kill, unless told otherwise.
const USUAL_GRACE: Duration = Duration::from_secs(10);

pub(super) async fn start(fixture: &Fixture) -> Checked {
    launch(fixture, SYSTEM).await?;
    let log = fixture.logged(SYSTEM, "process").await?;
    require!(log.contains("process 1."), "an init shim runs in front of its command");
    require!(log.contains("a terminal"), "it has no terminal");
    Ok(())
}

pub(super) async fn mounts(fixture: &Fixture) -> Checked {
    fixture.shell(SYSTEM, "mkdir /inner; mount -n -t tmpfs tmpfs /inner").await.map(drop)
}

/// Or no setuid program would work in it, or in its own containers.
pub(super) async fn new_privileges(fixture: &Fixture) -> Checked {
    let status = fixture.shell(SYSTEM, "cat /proc/1/status").await?;
    require!(!status.contains("NoNewPrivs:\t1"), "it runs with no-new-privileges");
    Ok(())
}

pub(super) async fn cgroups(fixture: &Fixture) -> Checked {
    let own = fixture.shell(SYSTEM, "cat /proc/1/cgroup").await?;
    require!(own.lines().all(|line| line.ends_with(":/")), "it has no cgroup namespace: {own:?}");
    // Under cgroup v1 each controller has a directory of its own.
    let script = "cd /sys/fs/cgroup; [ -e cgroup.controllers ] || cd pids; \
        mkdir inner; rmdir inner; cat pids.max || echo max";
    let limit = fixture.shell(SYSTEM, script).await?;
    // Where systemd makes the cgroup, it sets a share of the kernel's limit, far above engines' own.
    let limit = limit.trim().parse().unwrap_or(u64::MAX);
    require!(limit > 2048, "it is limited to {limit} processes");
    Ok(())
}

pub(super) async fn kernel(fixture: &Fixture) -> Checked {
    if fixture.engine.info().await?.location != Location::Local {
        return Err(Miss::Skip("the engine is on another machine"));
    }
    for path in ["/dev/fuse", "/lib/modules"].into_iter().filter(|path| Path::new(path).exists()) {
        let found =
            fixture.shell(SYSTEM, &format!("if [ -e {path} ]; then echo found; fi")).await?;
        require!(!found.is_empty(), "it lacks {path}");
    }
    Ok(())
}

pub(super) async fn start_while_stopping(fixture: &Fixture) -> Checked {
    if !fixture.engine.speaks(&Version::new(1, 4, 0)) {
        return Err(Miss::Skip("the provider was written for a protocol before 1.4"));
    }
    let name = fixture.container(SYSTEM);
    fixture.shell(SYSTEM, ": >/run/first-run").await?;
    tokio::select! {
        stopped = fixture.engine.stop(&name, 3) => stopped?,
        log = fixture.logged(SYSTEM, "told to stop") => drop(log?),
    }
    fixture.engine.start(&name).await?;
    let left = fixture.shell(SYSTEM, "if [ -e /run/first-run ]; then echo left; fi").await?;
    require!(left.is_empty(), "the call returned while the container was still stopping");
    Ok(())
}

pub(super) async fn remove(fixture: &Fixture) -> Checked {
    let (name, began) = (fixture.container(SYSTEM), Instant::now());
    fixture.provider().remove_container(name.as_str().into(), fixture.call()).await?;
    let took = began.elapsed();
    require!(took < USUAL_GRACE, "it took {took:.1?}, as if it waited for the container to stop");
    let inspected =
        fixture.provider().inspect_container(name.as_str().into(), fixture.call()).await;
    refused("inspecting it afterwards", inspected, ErrorKind::NotFound)
}

pub(super) async fn parallel(fixture: &Fixture) -> Checked {
    if !fixture.engine.can(capability::PARALLEL_START) {
        return Err(Miss::Skip("the provider does not claim \"parallel-start\""));
    }
    let mut addresses = Vec::new();
    // All are awaited, lest one be made after the clearing up.
    for launched in join_all(PARALLEL.map(|part| launch(fixture, part))).await {
        let address = launched?.first().and_then(|place| place.ipv4);
        require!(address.is_some(), "one has no address");
        require!(!addresses.contains(&address), "two have the same address");
        addresses.push(address);
    }
    Ok(())
}

/// Creates and starts a system container, and returns where it is.
async fn launch(fixture: &Fixture, part: &str) -> Checked<Vec<Attachment>> {
    let spec = ContainerSpec {
        command: ["sh", "-c", SCRIPT].map(String::from).into(),
        system: true,
        restart: true,
        tmpfs: vec!["/run".into(), "/tmp".into()],
        network: Some(Attachment { network: fixture.name(), ..Attachment::default() }),
        ..fixture.spec(part, fixture.runnable.get()?)
    };
    let name = spec.name.clone();
    fixture.provider().create_container(spec, fixture.call()).await?;
    fixture.engine.start(&name).await?;
    let details = fixture.engine.inspect(&name).await?;
    same("its state", details.state, State::Running)?;
    Ok(details.networks)
}
