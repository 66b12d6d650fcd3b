//! The user's own command, which shares the terminal and gets the signal that rekind does.

use std::ffi::OsString;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use rekind_core::{Error, Result};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::interrupt::Interrupt;

/// How long it has to end after a signal.
const GRACE: Duration = Duration::from_secs(10);

/// Fails now if the program is missing, and not after a cluster has been made for it.
pub(crate) fn prepare(words: &[OsString]) -> Result<Command> {
    let (name, arguments) = words.split_first().ok_or_else(|| Error::new("there is no command"))?;
    let program = which::which(name).map_err(|_| {
        Error::new(format!("there is no program {name:?} that can be run")).with_hint(
            "check its name, its mode and the PATH; run a line of shell as `-- sh -c LINE`",
        )
    })?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

pub(crate) async fn run(command: &mut Command, interrupt: &Interrupt) -> Result<ExitStatus> {
    let mut child =
        command.spawn().map_err(|error| Error::from(error).context("cannot run the command"))?;
    tokio::select! {
        status = child.wait() => return Ok(status?),
        () = interrupt.received() => pass_on(&child, interrupt),
    }
    if timeout(GRACE, child.wait()).await.is_err() {
        child.kill().await?;
    }
    Ok(child.wait().await?)
}

#[cfg(unix)]
fn pass_on(child: &Child, interrupt: &Interrupt) {
    use nix::sys::signal::{Signal, kill};
    use nix::unistd::{Pid, getpgrp, tcgetpgrp};

    let signal = interrupt.signal().and_then(|number| Signal::try_from(number).ok());
    // Ctrl-C has reached it already, and many programs take a second for "do not clean up".
    let terminal = std::fs::File::open("/dev/tty");
    let is_typed =
        signal == Some(Signal::SIGINT) && terminal.is_ok_and(|it| tcgetpgrp(it) == Ok(getpgrp()));
    if let Some(id) = child.id().filter(|_| !is_typed) {
        let _ = kill(Pid::from_raw(id.cast_signed()), signal);
    }
}

/// A console sends Ctrl-C to all of its processes.
#[cfg(windows)]
fn pass_on(_: &Child, _: &Interrupt) {}

/// As a shell reports it.
pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    #[cfg(unix)]
    let code = status
        .code()
        .or(std::os::unix::process::ExitStatusExt::signal(&status).map(|number| 128 + number));
    #[cfg(windows)]
    let code = status.code();
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
