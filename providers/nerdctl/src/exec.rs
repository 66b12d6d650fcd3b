//! Runs a command in a container.

use std::future::pending;

use rekind_plugin_api::message::{Exec, Exit};
use rekind_plugin_api::process::Process;
use rekind_plugin_api::{Call, Error, Input, Output, Result, pipe};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

use crate::diagnostics::{self, STARTED};
use crate::program::Program;
use crate::spool::{self, CHUNK_BYTES};

pub(crate) async fn exec(program: &Program, exec: Exec, call: Call) -> Result<Exit> {
    let mut command = program.command(&["exec"]);
    let mut feeding = None;
    if let Some(input) = call.input {
        // An end of input is lost, and the command waits for ever, if it comes before the command has
        // started (nerdctl up to 2.3) or before containerd's shim has opened its pipe. So a line goes
        // first, and a shell says when that has arrived.
        let announce = format!("read -r _; printf %s '{STARTED}' >&2; exec \"$@\"");
        let (their_input, writer) = pipe()?;
        command.args(["--interactive", "--", &exec.container, "sh", "-c", &announce, "sh"]);
        command.stdin(their_input);
        feeding = Some((input, writer));
    } else {
        command.args(["--", &exec.container]);
    }
    let (errors, their_errors) = pipe()?;
    command.args(&exec.command).stderr(their_errors);
    let mut draining = None;
    if let Some(output) = call.output {
        let (reader, their_output) = pipe()?;
        command.stdout(their_output);
        draining = Some((reader, output));
    }

    let (announce, started) = oneshot::channel();
    let announce = move || announce.send(()).unwrap_or_default();
    let mut running = Running(None);
    let process = running.0.insert(Process::spawn(command)?);
    let ended = async {
        tokio::try_join!(
            diagnostics::watch(process, errors, call.errors, announce),
            drain(draining)
        )
    };
    let (status, diagnostics) = tokio::select! {
        ended = ended => ended?.0,
        error = feed(feeding, started) => return Err(error),
    };
    running.0 = None;
    match status.success().then_some(0).or_else(|| diagnostics.exit_code()) {
        Some(code) => Ok(Exit { code }),
        None => Err(diagnostics.error(&program.name, status)),
    }
}

/// Passes the output on. Up to 2.1, nerdctl drops what it has not been able to write by the time
/// that the command ends, and nothing tells when that will be. So it is never held up.
async fn drain(ends: Option<(Input, Output)>) -> Result<()> {
    let Some((nerdctl, caller)) = ends else { return Ok(()) };
    let copied = spool::copy(nerdctl.into_async()?, caller.into_async()?).await;
    copied.map_err(|cause| Error::other("cannot pass the output on").caused_by(&cause))
}

/// Passes the input on, and returns only if it cannot be read.
async fn feed(ends: Option<(Input, Output)>, started: oneshot::Receiver<()>) -> Error {
    let copy = async {
        let Some((input, command)) = ends else { return Ok(()) };
        let (input, mut command) = (input.into_async()?, command.into_async()?);
        let mut input = b"\n".chain(input);
        let mut chunk = vec![0; CHUNK_BYTES];
        // A write fails when nerdctl has ended, which its status will show.
        while let count @ 1.. = input.read(&mut chunk).await? {
            if command.write_all(&chunk[..count]).await.is_err() || command.flush().await.is_err() {
                break;
            }
        }
        let _ = started.await;
        Ok(())
    };
    match copy.await {
        Ok(()) => pending().await,
        Err(error) => error,
    }
}

/// If nerdctl is killed, its command stays in the container with an input that never ends. So when
/// the call is cancelled, nerdctl gets a signal that it passes on, and a moment to do so.
struct Running(Option<Process>);

#[cfg(unix)]
impl Drop for Running {
    fn drop(&mut self) {
        use nix::sys::signal::{Signal, kill};
        let Some(process) = self.0.take().filter(Process::is_running) else { return };
        // Both fail harmlessly: it has just ended, or is killed at once for want of a thread.
        let _ = kill(nix::unistd::Pid::from_raw(process.id().cast_signed()), Signal::SIGTERM);
        let _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            drop(process);
        });
    }
}
