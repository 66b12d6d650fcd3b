//! Runs an engine's command-line program.
//!
//! `tokio::process` may install a handler for SIGCHLD, and signals belong to the host. So a child
//! is waited for on a thread of its own.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};

use tokio::io::AsyncReadExt;
use tokio::sync::oneshot;

use crate::{Error, ErrorKind, Result};

/// How much of the end of a failed program's standard error is kept.
const KEPT_ERROR_BYTES: usize = 8 * 1024;
/// More output than this is not a reply that anyone meant to parse.
const MAX_OUTPUT_BYTES: u64 = 64 * 1024 * 1024;

/// A running child, which is killed if this is dropped before it ends.
#[derive(Debug)]
pub struct Process {
    id: u32,
    exit: oneshot::Receiver<io::Result<ExitStatus>>,
}

impl Process {
    /// Starts `command` with the streams that are set on it, and closes this side's copies.
    ///
    /// A program that is not installed gives [`ErrorKind::Unavailable`].
    pub fn spawn(mut command: Command) -> Result<Self> {
        // In the terminal's process group, Ctrl-C would end it before the host has cleaned up.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let program = command.get_program().to_string_lossy().into_owned();
        // Later arguments can hold proxy passwords.
        tracing::trace!(program, verb = ?command.get_args().next(), "running");
        let child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Error::new(ErrorKind::Unavailable, format!("{program} is not on the PATH"))
            }
            _ => Error::other(format!("cannot run {program}")).caused_by(&error),
        })?;
        Self::watch(child)
    }

    fn watch(mut child: Child) -> Result<Self> {
        let id = child.id();
        let (sender, exit) = oneshot::channel();
        std::thread::Builder::new().spawn(move || sender.send(child.wait()))?;
        Ok(Self { id, exit })
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Whether it has not ended yet.
    pub fn is_running(&self) -> bool {
        self.exit.is_empty() && !self.exit.is_terminated()
    }

    /// Waits for it to end. This can be cancelled and called again, but answers only once.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        let lost = || Error::other("lost track of a child process");
        if self.exit.is_terminated() {
            return Err(lost());
        }
        Ok((&mut self.exit).await.map_err(|_| lost())??)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.exit.try_recv().is_err_and(|e| e == oneshot::error::TryRecvError::Empty) {
            kill_group(self.id);
        }
    }
}

#[cfg(unix)]
fn kill_group(id: u32) {
    use nix::sys::signal::{Signal, killpg};
    // It fails only if the group has just ended.
    let _ = killpg(nix::unistd::Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
}

#[cfg(windows)]
fn kill_group(id: u32) {
    let _ = Command::new("taskkill").args(["/F", "/T", "/PID", &id.to_string()]).output();
}

/// Runs `command` with the input and output that are set on it.
///
/// If it fails, the error's message is the end of its standard error.
pub async fn run(mut command: Command) -> Result<()> {
    let (errors, errors_end) = io::pipe()?;
    command.stderr(errors_end);
    let program = command.get_program().to_string_lossy().into_owned();
    let mut process = Process::spawn(command)?;
    let (sender, tail) = oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(read_tail(errors)))?;
    let status = process.wait().await?;
    if status.success() {
        return Ok(());
    }
    // A daemon that the program left behind may hold the pipe open.
    let tail = tokio::time::timeout(std::time::Duration::from_secs(2), tail).await;
    match tail {
        Ok(Ok(tail)) if !tail.is_empty() => Err(Error::other(tail)),
        _ => Err(Error::other(format!("{program} failed with {status}"))),
    }
}

/// As [`run`], with no input, returning the standard output.
pub async fn output(mut command: Command) -> Result<Vec<u8>> {
    let (reader, writer) = crate::pipe()?;
    command.stdin(Stdio::null()).stdout(writer);
    let read = async {
        let mut output = Vec::new();
        reader.into_async()?.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await?;
        if output.len() as u64 > MAX_OUTPUT_BYTES {
            return Err(Error::other("the engine's reply is over 64 MiB"));
        }
        Ok(output)
    };
    Ok(tokio::try_join!(run(command), read)?.1)
}

fn read_tail(mut source: impl Read) -> String {
    let mut tail = Vec::new();
    let mut chunk = [0; 4096];
    while let Ok(count @ 1..) = source.read(&mut chunk) {
        tail.extend_from_slice(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(KEPT_ERROR_BYTES));
    }
    String::from_utf8_lossy(&tail).trim().to_owned()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[tokio::test]
    async fn output_is_returned() {
        assert_eq!(output(shell("echo out; echo noise >&2")).await.unwrap(), b"out\n");
    }

    #[tokio::test]
    async fn a_failure_quotes_the_end_of_standard_error() {
        let error = output(shell("seq 100000 >&2; exit 3")).await.unwrap_err();
        assert!(error.message.ends_with("99999\n100000"));
        assert!(error.message.len() <= KEPT_ERROR_BYTES);
    }

    #[tokio::test]
    async fn a_missing_program_is_an_unavailable_engine() {
        let error = output(Command::new("no-such-engine")).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unavailable);
    }

    #[tokio::test]
    async fn dropping_kills_the_child_and_its_children() {
        let (reader, writer) = crate::pipe().unwrap();
        let mut command = shell("sleep 600 & sleep 600");
        command.stdout(writer);
        drop(Process::spawn(command).unwrap());
        let mut reader = reader.into_async().unwrap();
        let end =
            tokio::time::timeout(std::time::Duration::from_secs(60), reader.read(&mut [0])).await;
        assert_eq!(end.unwrap().unwrap(), 0);
    }
}
