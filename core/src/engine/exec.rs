//! Commands in containers.

use std::time::Duration;

use rekind_plugin_api::message::Exec;
use rekind_plugin_api::{Call, Input, Output, pipe};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Engine;
use crate::util::error::Context;
use crate::util::text::last_lines;
use crate::{Error, ErrorKind, Result};

/// Of a captured stream, only this much of the end is kept.
const CAPTURED_BYTES: usize = 16 * 1024 * 1024;
const DEFAULT_LIMIT: Duration = Duration::from_secs(600);
const EVIDENCE_LINES: usize = 25;

/// A command that is about to be run in a container.
#[must_use]
pub(crate) struct Command<'a> {
    engine: &'a Engine,
    request: Exec,
    label: String,
    input: Option<Source>,
    output: Option<Output>,
    errors: Option<Output>,
    limit: Duration,
    meaning: Option<(i32, ErrorKind)>,
}

enum Source {
    Bytes(Vec<u8>),
    Pipe(Input),
}

/// A command that has ended, well or not.
pub(crate) struct Finished {
    pub code: i32,
    /// Empty if the output was sent elsewhere.
    pub output: Vec<u8>,
    pub errors: String,
}

impl Engine {
    pub(crate) fn command<I>(&self, container: &str, command: I) -> Command<'_>
    where
        I: IntoIterator<Item: Into<String>>,
    {
        let command: Vec<String> = command.into_iter().map(Into::into).collect();
        Command {
            engine: self,
            label: command.first().cloned().unwrap_or_default(),
            request: Exec { container: container.into(), command },
            input: None,
            output: None,
            errors: None,
            limit: DEFAULT_LIMIT,
            meaning: None,
        }
    }
}

impl Command<'_> {
    /// What errors and logs call the command, instead of its program's name.
    pub(crate) fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    pub(crate) fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(Source::Bytes(bytes.into())), ..self }
    }

    pub(crate) fn input_from(self, pipe: Input) -> Self {
        Self { input: Some(Source::Pipe(pipe)), ..self }
    }

    pub(crate) fn output_to(self, pipe: Output) -> Self {
        Self { output: Some(pipe), ..self }
    }

    pub(crate) fn errors_to(self, pipe: Output) -> Self {
        Self { errors: Some(pipe), ..self }
    }

    pub(crate) fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Gives the error for that status a kind.
    pub(crate) fn status_means(self, code: i32, kind: ErrorKind) -> Self {
        Self { meaning: Some((code, kind)), ..self }
    }

    /// Runs it and returns its output. Any status but 0 is an error.
    pub(crate) async fn run(self) -> Result<Vec<u8>> {
        let (what, meaning) = (self.describe(), self.meaning);
        let Finished { code, output, errors } = self.finish().await?;
        if code == 0 {
            return Ok(output);
        }
        let kind = meaning.filter(|it| it.0 == code).map_or(ErrorKind::Other, |(_, kind)| kind);
        // The output is not shown: it may be a kubeconfig.
        Err(Error::of(kind, format!("{what} failed with status {code}"))
            .with_evidence("Command Output", last_lines(&errors, EVIDENCE_LINES)))
    }

    /// Runs it, whatever its status.
    pub(crate) async fn finish(self) -> Result<Finished> {
        let what = self.describe();
        let Self { engine, request, input, output, errors, limit, .. } = self;
        tracing::trace!("running {what}");
        let mut call: Call = engine.call();

        let mut feed = None;
        call.input = match input {
            Some(Source::Bytes(bytes)) => {
                let (reader, writer) = pipe()?;
                feed = Some((writer.into_async()?, bytes));
                Some(reader)
            }
            Some(Source::Pipe(reader)) => Some(reader),
            None => None,
        };
        let feed = async {
            if let Some((mut writer, bytes)) = feed {
                // A command may end without reading its input. Its status says if that is bad.
                let _ = writer.write_all(&bytes).await.and(writer.flush().await);
            }
            Ok(())
        };

        let (output_reader, output_writer) = pipe()?;
        let (errors_reader, errors_writer) = pipe()?;
        call.output = Some(output.unwrap_or(output_writer));
        call.errors = Some(errors.unwrap_or(errors_writer));
        let exec = async { Ok(engine.provider.exec(request, call).await?) };

        let all =
            async { tokio::try_join!(exec, feed, capture(output_reader), capture(errors_reader)) };
        let (exit, (), output, errors) = tokio::time::timeout(limit, all)
            .await
            .map_err(|_| {
                Error::of(ErrorKind::TimedOut, format!("{what} did not end in {limit:?}"))
            })?
            .context(format!("cannot run {what}"))?;
        Ok(Finished { code: exit.code, output, errors: String::from_utf8_lossy(&errors).into() })
    }

    fn describe(&self) -> String {
        format!("{} in {}", self.label, self.request.container)
    }
}

/// Reads a pipe to its end, and keeps at most the last [`CAPTURED_BYTES`].
pub(crate) async fn capture(pipe: Input) -> Result<Vec<u8>> {
    let mut reader = pipe.into_async()?;
    let mut bytes = Vec::new();
    while reader.read_buf(&mut bytes).await? > 0 {
        if bytes.len() > CAPTURED_BYTES {
            bytes.drain(..CAPTURED_BYTES / 2);
        }
    }
    Ok(bytes)
}
