//! Brings a socket from another machine to this one, with the user's OpenSSH and its settings.

use std::process::Command;

use rekind_plugin_api::{Error, ErrorKind, Result, process};

use super::endpoint::SshTarget;
use super::service::Service;
use super::{REPLY_LIMIT, within};
use crate::environment::Environment;

pub(super) async fn tunnel(target: &SshTarget, environment: &Environment) -> Result<Service> {
    let open = async {
        let remote = match &target.socket {
            Some(socket) => socket.clone(),
            None => ask_for_socket(target, environment).await?,
        };
        let mut ssh = command(target, environment)?;
        Service::start(&format!("a tunnel to {target}"), environment, |local| {
            // A shared master would keep the forwarding after we have gone.
            ssh.args(["-oControlPath=none", "-oExitOnForwardFailure=yes", "-L"]);
            ssh.arg(format!("{}:{remote}", local.display()));
            // Unlike -N, `cat` ends with its input, which ends with us.
            ssh.args(["--", &target.host, "cat"]);
            ssh
        })
        .await
    };
    open.await.map_err(|error| {
        error.with_hint(if target.machine {
            "run `podman machine start`".into()
        } else {
            format!("make sure that ssh reaches {} without asking anything", target.host)
        })
    })
}

async fn ask_for_socket(target: &SshTarget, environment: &Environment) -> Result<String> {
    let mut ssh = command(target, environment)?;
    ssh.args(["--", &target.host, "podman info --format '{{.Host.RemoteSocket.Path}}'"]);
    let answer = within(REPLY_LIMIT, process::output(ssh)).await.map_err(|cause| {
        Error::new(ErrorKind::Unavailable, format!("cannot find Podman's socket at {target}"))
            .caused_by(&cause)
    })?;
    Ok(String::from_utf8_lossy(&answer).trim().trim_start_matches("unix://").into())
}

fn command(target: &SshTarget, environment: &Environment) -> Result<Command> {
    let mut ssh = environment.command("ssh")?;
    // Outside the terminal's process group, a question would stop it for good.
    ssh.args(["-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=30"]);
    if target.machine {
        // A machine is on loopback, and has a new key each time that it is made.
        ssh.args(["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]);
    }
    if target.identity.is_some() {
        // Or it first offers every key of the agent, and a server hangs up after a few.
        ssh.arg("-oIdentitiesOnly=yes");
    }
    let port = target.port.map(|port| port.to_string());
    for (flag, value) in [("-l", &target.user), ("-p", &port), ("-i", &target.identity)] {
        if let Some(value) = value {
            ssh.args([flag, value]);
        }
    }
    Ok(ssh)
}
