//! Runs a command in a container.

use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::{ExecConfig, ExecInspectResponse};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use rekind_plugin_api::message::{Exec, Exit};
use rekind_plugin_api::{Call, Error, Input, Output, Result};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::connection::Daemon;
use crate::error::{checked, translate};

/// The size of a pipe.
pub(crate) const CHUNK_BYTES: usize = 64 * 1024;

impl Daemon {
    pub(crate) async fn exec(&self, exec: Exec, call: Call) -> Result<Exit> {
        // Without a terminal, Docker looks for no detach keys and alters no byte.
        let config = ExecConfig {
            cmd: Some(exec.command),
            attach_stdin: Some(call.input.is_some()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let id =
            self.api.create_exec(checked(&exec.container)?, config).await.map_err(translate)?.id;
        let options = StartExecOptions { output_capacity: Some(CHUNK_BYTES), ..Default::default() };
        let started = self.api.start_exec(checked(&id)?, Some(options)).await.map_err(translate)?;
        let StartExecResults::Attached { output: frames, mut input } = started else {
            return Err(Error::other("Docker did not attach to the command"));
        };
        let last = tokio::select! {
            last = receive(frames, call.output, call.errors) => last?,
            error = feed(call.input, &mut input, self.settle(&id)) => return Err(error),
        };

        // The streams can end a moment before the daemon has recorded the status.
        match self.state_when(&id, |state| state.running != Some(true)).await? {
            ExecInspectResponse { running: Some(true), .. } => {
                Err(Error::other("the connection to Docker was cut off while the command ran"))
            }
            ExecInspectResponse { pid: Some(1..), exit_code: Some(code), .. } => {
                Ok(Exit { code: code.try_into().unwrap_or(i32::MAX) })
            }
            // It never had a process. Docker makes up a status, and writes why to the output.
            _ => {
                let mut error = Error::other("Docker could not start the command");
                error.causes.extend(last.map(|text| String::from_utf8_lossy(&text).trim().into()));
                Err(error)
            }
        }
    }

    /// Waits until the command has been running for a moment.
    async fn settle(&self, id: &str) {
        let _ = self.state_when(id, |state| state.pid > Some(0)).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }

    /// The command's state once it is as `wanted`, or after two seconds.
    async fn state_when(
        &self,
        id: &str,
        wanted: fn(&ExecInspectResponse) -> bool,
    ) -> Result<ExecInspectResponse> {
        let mut pause = Duration::from_millis(2);
        loop {
            let state = self.api.inspect_exec(id).await.map_err(translate)?;
            if wanted(&state) || pause > Duration::from_secs(1) {
                return Ok(state);
            }
            tokio::time::sleep(pause).await;
            pause *= 2;
        }
    }
}

/// Passes the input on, and returns only if it cannot be read.
async fn feed(
    input: Option<Input>,
    command: &mut Pin<Box<dyn AsyncWrite + Send>>,
    settled: impl Future<Output = ()>,
) -> Error {
    let copy = async {
        let Some(input) = input else { return Ok(()) };
        let (mut input, mut chunk) = (input.into_async()?, vec![0; CHUNK_BYTES]);
        let mut empty = true;
        // A write fails when the command has ended, which its output will show.
        while let count @ 1.. = input.read(&mut chunk).await? {
            empty = false;
            if command.write_all(&chunk[..count]).await.is_err() || command.flush().await.is_err() {
                break;
            }
        }
        // With nothing to write, Docker can close the command's FIFO before the runtime has opened
        // it, and the command would never see the end.
        if empty {
            settled.await;
        }
        let _ = command.shutdown().await;
        Ok(())
    };
    match copy.await {
        Ok(()) => pending().await,
        Err(error) => error,
    }
}

/// Passes both outputs on until they end, and returns the last piece.
async fn receive(
    mut frames: impl Stream<Item = std::result::Result<LogOutput, bollard::errors::Error>> + Unpin,
    output: Option<Output>,
    errors: Option<Output>,
) -> Result<Option<Bytes>> {
    let mut output = output.map(Output::into_async).transpose()?;
    let mut errors = errors.map(Output::into_async).transpose()?;
    let mut last = None;
    // A command that leaves input unread ends with a reset. So an error here is only an end, and
    // whether it came too soon shows in the command's state.
    while let Some(Ok(frame)) = frames.next().await {
        let (sink, bytes) = match frame {
            LogOutput::StdOut { message } => (&mut output, message),
            LogOutput::StdErr { message } => (&mut errors, message),
            // This is how bollard hands over the stump of a frame.
            _ => return Err(Error::other("the command's output was cut off")),
        };
        if let Some(sink) = sink {
            sink.write_all(&bytes).await?;
            sink.flush().await?;
        }
        last = Some(bytes);
    }
    Ok(last)
}
