//! Commands and connections. Each is a WebSocket, whose messages start with the number of a channel.
//!
//! kube's own loops for these do not read while they write, which hangs a command that does both.

use std::pin::pin;
use std::time::Duration;

use futures_util::{Sink, SinkExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::Resource;
use kube::api::{AttachParams, Request};
use rekind_plugin_api::message::{Exec, Exit, Forward};
use rekind_plugin_api::{Call, Error, ErrorKind, Input, Output, Result};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::{self, Bytes, Message};

use crate::epilogue::Epilogue;
use crate::fault::explain;
use crate::outer::Outer;
use crate::record::Record;
use crate::{names, pod};

const INPUT: u8 = 0;
const OUTPUT: u8 = 1;
const ERRORS: u8 = 2;
const STATUS: u8 = 3;
/// A message on it closes the channel that it names.
const CLOSE: u8 = 255;
/// A forwarded port has one channel both ways, and one for its failure.
const DATA: u8 = 0;
const CHUNK_BYTES: usize = 64 * 1024;
/// Load balancers drop a connection that is silent for a minute.
const PING_PERIOD: Duration = Duration::from_secs(20);
/// A runtime does not put a command in the cgroup namespace that a container has made for itself.
const IN_SYSTEM: [&str; 5] = ["nsenter", "--target=1", "--cgroup", "--net", "--"];

pub(crate) async fn exec(outer: &Outer, exec: Exec, call: Call) -> Result<Exit> {
    let name = &exec.container;
    let noted = outer.notes().is_system.get(name).copied();
    let is_system = match noted {
        Some(is_system) => is_system,
        None => Record::get(outer, name).await?.0.system,
    };
    let wrapper = IN_SYSTEM.into_iter().filter(|_| is_system).map(String::from);
    let mut epilogue = call.input.as_ref().map(|_| Epilogue::new());
    let command = wrapper.chain(epilogue.iter().flat_map(Epilogue::shell)).chain(exec.command);
    let params = AttachParams::default().container(pod::CONTAINER).stdin(call.input.is_some());
    let request = pods(outer).exec(&names::pod(name), command, &params);
    let connection = outer.client.connect(request.map_err(malformed)?).await;
    let (mut sink, mut source) = match connection {
        Ok(connection) => connection.into_stream().split(),
        Err(fault) => return Err(unreachable(outer, name, fault).await),
    };

    let ended = Notify::new();
    let send = async {
        if let Some(input) = call.input {
            tokio::select! {
                sent = send_all(input, INPUT, &mut sink) => sent?,
                () = ended.notified() => {}
            }
            // If the connection has broken, the other half says so.
            let _ = sink.send(Message::binary(vec![CLOSE, INPUT])).await;
        }
        loop {
            tokio::time::sleep(PING_PERIOD).await;
            let _ = sink.send(Message::Ping(Bytes::new())).await;
        }
    };
    let receive = async {
        let (mut output, mut errors) = (writer(call.output)?, writer(call.errors)?);
        while let Some(message) = source.next().await {
            match payload(message)?.split_first() {
                Some((&OUTPUT, bytes)) => pass_on(bytes, &mut output).await?,
                Some((&ERRORS, bytes)) => {
                    let (own, is_end) =
                        epilogue.as_mut().map_or((bytes.into(), false), |it| it.sift(bytes));
                    pass_on(&own, &mut errors).await?;
                    if is_end {
                        ended.notify_one();
                    }
                }
                Some((&STATUS, status @ [_, ..])) => return exit(status),
                _ => {}
            }
        }
        Err(Error::other("the connection closed before the command had ended"))
    };
    tokio::select! {
        failed = send => failed,
        exit = receive => exit,
    }
}

pub(crate) async fn forward(outer: &Outer, forward: &Forward, mut call: Call) -> Result<()> {
    let (input, mut output) = (call.take_input()?, writer(call.output)?);
    let request = pods(outer).portforward(&names::pod(&forward.container), &[forward.port]);
    let (mut sink, source) = match outer.client.connect(request.map_err(malformed)?).await {
        Ok(connection) => connection.into_stream().split(),
        Err(fault) => return Err(unreachable(outer, &forward.container, fault).await),
    };
    let receive = async {
        // Each of the two channels opens with the port's number.
        let mut messages = pin!(source.filter(|it| std::future::ready(!is_control(it))).skip(2));
        while let Some(message) = messages.next().await {
            match payload(message)?.split_first() {
                Some((&DATA, bytes)) => pass_on(bytes, &mut output).await?,
                Some((_, cause)) => return Err(Error::other(String::from_utf8_lossy(cause))),
                None => {}
            }
        }
        Ok(())
    };
    // The protocol cannot close one direction alone.
    let send = async {
        send_all(input, DATA, &mut sink).await?;
        let _ = sink.close().await;
        Ok(())
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    }
}

fn pods(outer: &Outer) -> Request {
    Request::new(Pod::url_path(&(), Some(&outer.settings.namespace)))
}

fn malformed(fault: kube::core::request::Error) -> Error {
    Error::new(ErrorKind::Invalid, "Kubernetes cannot be asked for that").caused_by(&fault)
}

/// A container that is stopped has no pod, but is there.
async fn unreachable(outer: &Outer, name: &str, fault: kube::Error) -> Error {
    match explain(fault) {
        Error { kind: ErrorKind::NotFound, .. } => {
            let missing = Record::get(outer, name).await.err();
            missing.unwrap_or_else(|| Error::other(format!("{name} is not running")))
        }
        other => other,
    }
}

/// Returns at the end of the input, or when the other side is gone.
async fn send_all(
    input: Input,
    channel: u8,
    sink: &mut (impl Sink<Message> + Unpin),
) -> Result<()> {
    let (mut input, mut buffer) = (input.into_async()?, vec![channel; 1 + CHUNK_BYTES]);
    loop {
        let message = match timeout(PING_PERIOD, input.read(&mut buffer[1..])).await {
            Ok(Ok(0)) => return Ok(()),
            Ok(length) => Message::binary(buffer[..=length?].to_vec()),
            Err(_) => Message::Ping(Bytes::new()),
        };
        if sink.send(message).await.is_err() {
            return Ok(());
        }
    }
}

type Writer = Box<dyn AsyncWrite + Send + Unpin>;

fn writer(output: Option<Output>) -> Result<Writer> {
    Ok(match output {
        Some(output) => Box::new(output.into_async()?),
        None => Box::new(tokio::io::sink()),
    })
}

async fn pass_on(bytes: &[u8], writer: &mut Writer) -> Result<()> {
    writer.write_all(bytes).await?;
    Ok(writer.flush().await?)
}

fn is_control(message: &tungstenite::Result<Message>) -> bool {
    message.as_ref().is_ok_and(|it| !it.is_binary())
}

fn payload(message: tungstenite::Result<Message>) -> Result<Bytes> {
    match message {
        Ok(Message::Binary(bytes)) => Ok(bytes),
        Ok(_) => Ok(Bytes::new()),
        Err(fault) => Err(Error::other(format!("the connection to the pod broke: {fault}"))),
    }
}

fn exit(status: &[u8]) -> Result<Exit> {
    let status: Status = serde_json::from_slice(status).unwrap_or_default();
    if status.status.as_deref() == Some("Success") {
        return Ok(Exit { code: 0 });
    }
    let mut causes = status.details.and_then(|it| it.causes).into_iter().flatten();
    let code = causes.find(|it| it.reason.as_deref() == Some("ExitCode"));
    let code = code.and_then(|it| it.message?.parse().ok()).map(|code| Exit { code });
    code.ok_or_else(|| Error::other(status.message.unwrap_or("the command was lost".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_ran_has_an_exit_status() {
        let failed =
            br#"{"status":"Failure","details":{"causes":[{"reason":"ExitCode","message":"7"}]}}"#;
        assert_eq!(exit(failed).unwrap().code, 7);
        assert_eq!(exit(br#"{"status":"Success"}"#).unwrap().code, 0);
        assert_eq!(exit(br#"{"status":"Failure","message":"no"}"#).unwrap_err().message, "no");
        assert!(exit(b"{").is_err());
    }
}
