//! Commands in containers.

use hyper::Method;
use podman_api::opts::ExecCreateOpts;
use rekind_plugin_api::message::{Exec, Exit};
use rekind_plugin_api::{Call, Error, ErrorKind, Input, Output, Result};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::frames;
use crate::connection::{Api, escape};
use crate::json;

const BUFFER_BYTES: usize = 256 * 1024;

/// Podman watches for detach keys even with no terminal, and takes none to mean its default pair.
/// It matches only keys that arrive one byte at a time, so these never turn up by chance.
const DETACH_KEYS: &str = "ctrl-^,q,ctrl-],7,ctrl-_,Z,ctrl-f,k,ctrl-u,3,ctrl-y,W,ctrl-b,x,ctrl-o,9";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Session {
    running: bool,
    exit_code: Option<i32>,
}

pub(crate) async fn exec(api: &Api, exec: &Exec, call: Call) -> Result<Exit> {
    if exec.command.is_empty() {
        return Err(Error::new(ErrorKind::Invalid, "there is no command to run"));
    }
    let options = ExecCreateOpts::builder()
        .command(&exec.command)
        .attach_stdin(call.input.is_some())
        .attach_stdout(true)
        .attach_stderr(true)
        .detach_keys(DETACH_KEYS)
        .build();
    let container = api.client.containers().get(escape(&exec.container));
    let session = Api::call(container.create_exec(&options)).await?;

    // podman-api cannot be trusted with the frames.
    let start = format!("exec/{}/start", escape(session.id().as_ref()));
    let connection = api.http.libpod(Method::POST, start).json(&json!({})).upgrade().await?;
    let (from_podman, to_podman) = tokio::io::split(connection);
    let from_podman = BufReader::with_capacity(BUFFER_BYTES, from_podman);
    let input = call.input.map(Input::into_async).transpose()?;
    // The command is over when its output is, however much input is left.
    tokio::select! {
        outcome = frames::split(from_podman, sink(call.output)?, sink(call.errors)?) => outcome?,
        Err(error) = feed(input, to_podman) => return Err(error),
    }

    // Podman holds the connection open until it has recorded the status.
    let record = Api::call(session.inspect()).await.map_err(|error| match error.kind {
        ErrorKind::NotFound => {
            Error::new(error.kind, format!("{} went away during the command", exec.container))
        }
        _ => error,
    })?;
    match json::read(record)? {
        Session { running: false, exit_code: Some(code) } => Ok(Exit { code }),
        _ => Err(Error::other("Podman closed the connection before the command had ended")),
    }
}

async fn feed(
    input: Option<impl AsyncRead + Unpin>,
    mut podman: impl AsyncWrite + Unpin,
) -> Result<()> {
    let Some(mut input) = input else { return Ok(()) };
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    // A command may stop reading. Its status says whether that is bad.
    while input.read_buf(&mut buffer).await? > 0 && podman.write_all(&buffer).await.is_ok() {
        buffer.clear();
    }
    let _ = podman.shutdown().await;
    Ok(())
}

fn sink(output: Option<Output>) -> Result<Box<dyn AsyncWrite + Send + Unpin>> {
    Ok(match output {
        Some(output) => Box::new(output.into_async()?),
        None => Box::new(tokio::io::sink()),
    })
}
