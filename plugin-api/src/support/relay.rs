//! A connection to an engine through a program's input and output, as `system dial-stdio` offers.

use std::io;
use std::pin::Pin;
use std::process::Command;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::process::Process;
use crate::{Result, pipe};

/// One connection, which is one process. Dropping it ends the process.
pub struct Relayed {
    reader: Pin<Box<dyn AsyncRead + Send>>,
    /// None once it is shut down: a pipe ends only by being closed.
    writer: Option<Pin<Box<dyn AsyncWrite + Send>>>,
    _process: Process,
}

impl Relayed {
    /// Starts `command`, whose standard error stays as it is set.
    pub fn start(mut command: Command) -> Result<Self> {
        let ((their_input, writer), (reader, their_output)) = (pipe()?, pipe()?);
        command.stdin(their_input).stdout(their_output);
        Ok(Self {
            reader: Box::pin(reader.into_async()?),
            writer: Some(Box::pin(writer.into_async()?)),
            _process: Process::spawn(command)?,
        })
    }
}

impl AsyncRead for Relayed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.reader.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Relayed {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.writer.as_mut().map_or(Poll::Ready(Ok(())), |it| it.as_mut().poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = ready!(self.as_mut().poll_flush(context));
        self.writer = None;
        Poll::Ready(flushed)
    }
}
