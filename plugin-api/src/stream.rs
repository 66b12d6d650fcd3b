//! The ends of operating-system pipes, through which archives and a command's streams travel.

use std::io::{self, PipeReader, PipeWriter};
use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncWrite};

/// Makes a pipe: what is written to the [`Output`] is read from the [`Input`].
pub fn pipe() -> io::Result<(Input, Output)> {
    let (reader, writer) = io::pipe()?;
    Ok((Input(reader), Output(writer)))
}

/// The reading end of a pipe.
#[derive(Debug)]
pub struct Input(pub PipeReader);

/// The writing end of a pipe. Dropping it ends the stream.
#[derive(Debug)]
pub struct Output(pub PipeWriter);

impl Input {
    /// Reads it on the current tokio runtime.
    pub fn into_async(self) -> io::Result<impl AsyncRead + Send + Sync + Unpin + 'static> {
        #[cfg(unix)]
        return tokio::net::unix::pipe::Receiver::from_owned_fd(self.0.into());
        #[cfg(windows)]
        return Ok(threaded(self.0));
    }
}

impl Output {
    /// Writes it on the current tokio runtime. Flush before dropping.
    pub fn into_async(self) -> io::Result<impl AsyncWrite + Send + Sync + Unpin + 'static> {
        #[cfg(unix)]
        return tokio::net::unix::pipe::Sender::from_owned_fd(self.0.into());
        #[cfg(windows)]
        return Ok(threaded(self.0));
    }
}

/// Windows cannot poll an anonymous pipe, so it is served by threads, as files are.
#[cfg(windows)]
fn threaded(end: impl Into<std::os::windows::io::OwnedHandle>) -> tokio::fs::File {
    std::fs::File::from(end.into()).into()
}

impl From<Input> for Stdio {
    fn from(input: Input) -> Self {
        input.0.into()
    }
}

impl From<Output> for Stdio {
    fn from(output: Output) -> Self {
        output.0.into()
    }
}
