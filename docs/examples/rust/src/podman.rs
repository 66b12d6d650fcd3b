//! Runs podman.

use std::process::{Command, Stdio};

use rekind_plugin_api::message::Empty;
use rekind_plugin_api::{Error, ErrorKind, Result, process};
use serde_json::Value;

/// A command that keeps away from rekind's own input and output.
pub fn podman<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new("podman");
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

pub async fn run(command: Command) -> Result<Empty> {
    process::run(command).await.map_err(classify)?;
    Ok(Empty {})
}

/// The JSON that a command prints.
pub async fn query(command: Command) -> Result<Value> {
    let output = process::output(command).await.map_err(classify)?;
    serde_json::from_slice(&output)
        .map_err(|e| Error::other("podman printed bad JSON").caused_by(&e))
}

/// What podman says of one container, image or network.
pub async fn inspect(kind: &str, name: &str) -> Result<Value> {
    Ok(query(podman([kind, "inspect", "--", name])).await?[0].clone())
}

/// rekind acts on an error's kind, and podman tells the kinds apart only in words.
fn classify(mut error: Error) -> Error {
    let says = |words| error.message.contains(words);
    if says("no such container") || says("image not known") || says("network not found") {
        error.kind = ErrorKind::NotFound;
    } else if says("is already in use by") {
        error.kind = ErrorKind::AlreadyExists;
    }
    error
}
