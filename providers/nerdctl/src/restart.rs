//! Restart policies, which containerd applies by looking at every container every ten seconds.
//!
//! Only `unless-stopped` brings a container back after a reboot. But if containerd looks while such
//! a container is starting, it kills it to start it itself. And `on-failure` undoes a stop. So the
//! policy is lifted for those moments, and `unless-stopped` is given once the container runs.

use rekind_plugin_api::{Events, Result};

use crate::machine::Machine;
use crate::program::Program;
use crate::record::Record;

/// Harmless until the first start, and makes nerdctl store what a restart needs.
pub(crate) const AT_CREATION: &str = "on-failure:1";
const NEVER: &str = "no";
const UNLESS_STOPPED: &str = "unless-stopped";

pub(crate) async fn before_start(program: &Program, record: &Record) -> Result<()> {
    match policy(record) {
        "" | NEVER => Ok(()),
        AT_CREATION if record.exit_code().is_none() => Ok(()),
        _ => lift(program, record.name()).await,
    }
}

pub(crate) async fn after_start(
    program: &Program,
    machine: &Machine,
    record: &Record,
    events: &Events,
) -> Result<()> {
    if policy(record).is_empty() {
        Ok(())
    } else if machine.restarts_terminals {
        set(program, record.name(), UNLESS_STOPPED).await
    } else {
        events.quirk("no-restart", "containerd 1 cannot start a node again after a reboot");
        Ok(())
    }
}

pub(crate) async fn before_stop(program: &Program, record: &Record) -> Result<()> {
    match policy(record) {
        "" | NEVER | UNLESS_STOPPED => Ok(()),
        _ => lift(program, record.name()).await,
    }
}

pub(crate) async fn lift(program: &Program, name: &str) -> Result<()> {
    set(program, name, NEVER).await
}

async fn set(program: &Program, name: &str, policy: &str) -> Result<()> {
    program.run(&["update", "--restart", policy, "--", name]).await
}

fn policy(record: &Record) -> &str {
    record.label("containerd.io/restart.policy")
}
