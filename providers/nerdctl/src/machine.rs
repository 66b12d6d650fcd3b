//! What nerdctl says of itself and its machine, which is asked once.

use std::path::{Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, Xdg};
use rekind_plugin_api::message::{EngineInfo, Location};
use rekind_plugin_api::support::storage::Backing;
use rekind_plugin_api::{ErrorKind, Result, support};
use serde_json::Value;

use crate::program::Program;
use crate::record::{list, text};

#[derive(Debug, Clone, Default)]
pub(crate) struct Machine {
    /// All but the version.
    pub info: EngineInfo,
    pub lacks_modules: bool,
    pub lacks_fuse: bool,
    pub lacks_ipv6: bool,
    pub needs_system_path: bool,
    /// Whether containerd can restart a container that has a terminal.
    pub restarts_terminals: bool,
    /// The block device that a node must see, and the name under which it is mounted.
    pub device: Option<(String, String)>,
}

/// nerdctl's version. It gives it only if containerd answers.
pub(crate) async fn version(program: &Program) -> Result<String> {
    let reply = describe(program, "version").await?;
    // Rootless, it succeeds with no containerd. Any other command says what is wrong.
    if reply.get("Server").is_some_and(Value::is_null) {
        describe(program, "info").await?;
    }
    Ok(text(&reply["Client"]["Version"]).trim_start_matches('v').into())
}

impl Machine {
    pub(crate) async fn ask(program: &Program) -> Result<Self> {
        let reply = describe(program, "info").await?;
        let mut options =
            list(&reply["SecurityOptions"]).flat_map(|option| text(option).split(','));
        let local = program.is_local();
        let info = EngineInfo {
            architecture: support::architecture(text(&reply["Architecture"])).into(),
            rootless: options.any(|option| option == "name=rootless"),
            location: if local { Location::Local } else { Location::VirtualMachine },
            cgroup_version: text(&reply["CgroupVersion"]).parse().ok(),
            memory_bytes: reply["MemTotal"].as_u64(),
            // Everywhere but on Windows, the virtual machine is Lima's.
            host_name: (!local && cfg!(unix)).then(|| "host.lima.internal".into()),
            report: format!("{reply:#}\n"),
            // kind's name for it.
            report_file: Some("docker-info.txt".into()),
            ..EngineInfo::default()
        };
        let restarts_terminals =
            !text(&reply["ServerVersion"]).trim_start_matches('v').starts_with("1.");
        if !local {
            return Ok(Self { info, restarts_terminals, ..Self::default() });
        }
        let backing = data_root(info.rootless).and_then(|root| Backing::of(&root));
        Ok(Self {
            lacks_modules: !Path::new("/lib/modules").exists(),
            lacks_fuse: !Path::new("/dev/fuse").exists(),
            lacks_ipv6: lacks_ipv6(info.rootless),
            needs_system_path: program.needs_system_path(),
            device: backing.and_then(|it| Some((it.needed_device()?.to_str()?.into(), it.source))),
            restarts_terminals,
            info,
        })
    }
}

async fn describe(program: &Program, topic: &str) -> Result<Value> {
    let reply = program.ask(&[topic, "--format", "{{json .}}"]).await;
    reply.and_then(|mut values| values.pop().ok_or_else(|| program.garbled())).map_err(
        |mut error| {
            error.kind = ErrorKind::Unavailable;
            error
        },
    )
}

/// Where nerdctl keeps volumes unless it is told otherwise.
fn data_root(rootless: bool) -> Option<PathBuf> {
    let data = if rootless { Xdg::new().ok()?.data_dir() } else { "/var/lib".into() };
    Some(data.join("nerdctl"))
}

/// A rootless engine has a network namespace of its own, which the machine's switch does not reach.
fn lacks_ipv6(rootless: bool) -> bool {
    match std::fs::read_to_string("/proc/sys/net/ipv6/conf/default/disable_ipv6") {
        Ok(disabled) => !rootless && disabled.trim() == "1",
        Err(_) => true,
    }
}
