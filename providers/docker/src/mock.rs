//! A daemon that answers as a test tells it to.

use std::sync::{Arc, Mutex};

use rekind_plugin_api::{Call, Event, Events};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::Docker;
use crate::config::Environment;

#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// As `GET /info`, without the API version.
    pub line: String,
    pub head: String,
    pub body: Value,
}

pub(crate) struct Mock {
    pub docker: Docker,
    pub directory: TempDir,
    requests: Arc<Mutex<Vec<Request>>>,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Mock {
    /// `answer` gives the bytes of a reply, after which the connection is closed.
    pub(crate) fn new(answer: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> Self {
        Self::greeting("Api-Version: 1.45\r\nServer: Docker/26.1.5 (linux)", answer)
    }

    pub(crate) fn greeting(
        headers: &'static str,
        mut answer: impl FnMut(&Request) -> Vec<u8> + Send + 'static,
    ) -> Self {
        let directory = TempDir::new().unwrap();
        let socket = directory.path().join("docker.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let record = Arc::clone(&requests);
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let request = read(&mut stream).await;
                let reply = match &*request.line {
                    "GET /_ping" => reply(200, headers, "OK"),
                    _ => answer(&request),
                };
                record.lock().unwrap().push(request);
                stream.write_all(&reply).await.unwrap();
            }
        });
        let docker = Docker::new(Environment::new(|name| match name {
            "DOCKER_HOST" => Some(format!("unix://{}", socket.display())),
            "DOCKER_CONFIG" => Some(directory.path().display().to_string()),
            "DOCKER_DEFAULT_PLATFORM" => Some("linux/amd64".into()),
            _ => None,
        }));
        Self { docker, directory, requests, events: Arc::default() }
    }

    pub(crate) fn call(&self) -> Call {
        let events = Arc::clone(&self.events);
        Call { events: Events::new(move |it| events.lock().unwrap().push(it)), ..Call::default() }
    }

    pub(crate) fn requests(&self, start: &str) -> Vec<Request> {
        let all = self.requests.lock().unwrap();
        all.iter().filter(|request| request.line.starts_with(start)).cloned().collect()
    }

    pub(crate) fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    pub(crate) fn quirks(&self) -> Vec<String> {
        let name = |event| if let Event::Quirk { name, .. } = event { Some(name) } else { None };
        self.events().into_iter().filter_map(name).collect()
    }
}

pub(crate) fn ok(body: impl ToString) -> Vec<u8> {
    reply(200, "Server: mock", &body.to_string())
}

pub(crate) fn refuse(status: u16, message: &str) -> Vec<u8> {
    reply(status, "Server: mock", &serde_json::json!({ "message": message }).to_string())
}

fn reply(status: u16, headers: &str, body: &str) -> Vec<u8> {
    let framing = format!("Connection: close\r\nContent-Length: {}", body.len());
    format!("HTTP/1.1 {status} -\r\n{headers}\r\n{framing}\r\n\r\n{body}").into()
}

async fn read(stream: &mut UnixStream) -> Request {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await.unwrap() > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await.unwrap();
    let (method, rest) = head.split_once(' ').unwrap();
    let path = rest.split(' ').next().unwrap();
    let line = format!("{method} {}", if path.starts_with("/v1.") { &path[6..] } else { path });
    Request { line, body: serde_json::from_slice(&body).unwrap_or_default(), head }
}
