//! A socket that answers as it is told to, for the faults that a real Podman will not show.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rekind_plugin_api::{Call, Event, Events};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::Podman;
use crate::environment::Environment;

pub(crate) enum Reply {
    Json(u16, Value),
    /// These bytes, and then the connection closes.
    Raw(Vec<u8>),
    /// A command that writes its input to its output.
    Echo,
    Silence,
}

pub(crate) const UPGRADED: &[u8] =
    b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n";

#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// The method and the target.
    pub line: String,
    pub headers: String,
    pub body: Value,
}

struct State {
    /// Each is used once, by the first request whose line holds its text.
    script: Vec<(&'static str, Reply)>,
    requests: Vec<Request>,
}

pub(crate) struct Mock {
    pub directory: TempDir,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub(crate) fn new(script: impl IntoIterator<Item = (&'static str, Reply)>) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(directory.path().join("sock")).unwrap();
        let state = State { script: script.into_iter().collect(), requests: Vec::new() };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(stream), shared.clone()));
            }
        });
        Self { directory, state }
    }

    pub(crate) fn url(&self) -> String {
        format!("unix://{}/sock", self.directory.path().display())
    }

    pub(crate) fn provider(&self) -> Podman {
        Podman::new(Environment::from_iter([("CONTAINER_HOST", self.url())]))
    }

    /// The requests whose line holds `text`.
    pub(crate) fn requests(&self, text: &str) -> Vec<Request> {
        let state = self.state.lock().unwrap();
        state.requests.iter().filter(|request| request.line.contains(text)).cloned().collect()
    }
}

async fn serve(mut stream: BufReader<UnixStream>, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let (mut line, mut headers) = (String::new(), String::new());
    stream.read_line(&mut line).await?;
    while stream.read_line(&mut headers).await? > 2 {}
    let length = headers.lines().find_map(|header| header.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await?;

    let reply = {
        let mut state = state.lock().unwrap();
        let body = serde_json::from_slice(&body).unwrap_or_default();
        state.requests.push(Request { line: line.clone(), headers, body });
        match state.script.iter().position(|(text, _)| line.contains(text)) {
            Some(index) => state.script.remove(index).1,
            None if line.contains("_ping") => pong("5.4.2"),
            None => refuse(404, "not in the script"),
        }
    };
    match reply {
        Reply::Json(status, body) => {
            let reply = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}\n");
            stream.write_all(reply.as_bytes()).await
        }
        Reply::Raw(bytes) => stream.write_all(&bytes).await,
        Reply::Echo => {
            stream.write_all(UPGRADED).await?;
            let mut buffer = [0; 8192];
            while let count @ 1.. = stream.read(&mut buffer).await? {
                stream.write_all(&frame(1, &buffer[..count])).await?;
            }
            Ok(())
        }
        Reply::Silence => std::future::pending().await,
    }
}

pub(crate) fn pong(version: &str) -> Reply {
    let others = "Api-Version: 1.41\r\nLibpod-Buildah-Version: 1\r\nDocker-Experimental: true\r\n\
                  Cache-Control: no-cache\r\nPragma: no-cache";
    Reply::Raw(
        format!("HTTP/1.1 200 OK\r\nLibpod-Api-Version: {version}\r\n{others}\r\n\r\n").into(),
    )
}

pub(crate) fn ok(body: Value) -> Reply {
    Reply::Json(200, body)
}

pub(crate) fn refuse(status: u16, message: &str) -> Reply {
    let cause = message.rsplit(": ").next();
    Reply::Json(status, json!({ "message": message, "cause": cause, "response": status }))
}

pub(crate) fn frame(stream: u8, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&[stream, 0, 0, 0], &length, payload].concat()
}

/// Writes a shell script that stands in for a program.
pub(crate) fn program(directory: &Path, name: &str, script: &str) {
    // A file that this process has open for writing cannot be run, and other tests' children
    // would inherit it for a moment. So another process writes it.
    let path = directory.join(name);
    let mut write = std::process::Command::new("sh");
    write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#]).arg(&path).arg(script);
    assert!(write.status().unwrap().success());
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

/// The events of calls.
#[derive(Clone, Default)]
pub(crate) struct Heard(Arc<Mutex<Vec<Event>>>);

impl Heard {
    pub(crate) fn call(&self) -> Call {
        let heard = self.0.clone();
        Call { events: Events::new(move |e| heard.lock().unwrap().push(e)), ..Call::default() }
    }

    pub(crate) fn events(&self) -> Vec<Event> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn quirks(&self) -> Vec<String> {
        let name = |event| if let Event::Quirk { name, .. } = event { Some(name) } else { None };
        self.events().into_iter().filter_map(name).collect()
    }
}
