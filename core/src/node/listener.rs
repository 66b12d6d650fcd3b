//! A port in a node whose connections come to this process. The host's side of `scripts/listen`.
//!
//! No port is opened here, and it works wherever the engine is.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::{BoxFuture, pending};
use futures_util::{FutureExt, StreamExt, stream};
use rekind_plugin_api::{Output, pipe};
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Lines,
};

use crate::engine::{Command, Engine};
use crate::{Error, ErrorKind, Result};

const SCRIPT: &str = include_str!("scripts/listen");
/// Each takes an exec and several file descriptors. Any more wait their turn.
const MOST_CONNECTIONS: usize = 100;
const CHUNK_BYTES: usize = 64 * 1024;

pub(crate) struct Listener {
    port: Port,
    accepted: Lines<BufReader<Box<dyn AsyncRead + Send + Unpin>>>,
    /// The command that listens, and why it has ended.
    running: BoxFuture<'static, Error>,
    /// The command ends with its input.
    _input: Output,
}

#[derive(Clone)]
struct Port {
    engine: Engine,
    node: String,
    number: u16,
}

/// One that has been accepted, and waits to be carried.
pub(crate) struct Connection {
    port: Port,
    id: String,
}

impl Listener {
    /// Returns once it listens. It takes the place of an earlier one on that port.
    pub(crate) async fn open(engine: &Engine, node: &str, address: SocketAddr) -> Result<Self> {
        let port = Port { engine: engine.clone(), node: node.into(), number: address.port() };
        let ((input, _input), (accepted, output), own) = (pipe()?, pipe()?, port.clone());
        let mut running = async move {
            let listen = own.script("listen", &address.to_string()).input_from(input);
            let ended =
                || Error::of(ErrorKind::NotRunning, format!("{} has stopped listening", own.node));
            listen.output_to(output).run().await.err().unwrap_or_else(ended)
        }
        .boxed();
        let accepted: Box<dyn AsyncRead + Send + Unpin> = Box::new(accepted.into_async()?);
        let mut accepted = BufReader::new(accepted).lines();
        tokio::select! {
            error = &mut running => Err(error),
            Ok(Some(_)) = accepted.next_line() => Ok(Self { port, accepted, running, _input }),
        }
    }

    /// Gives each connection to `handle`. Returns why it has ended, as it does when the node stops.
    pub(crate) async fn serve<F: Future<Output = ()>>(
        self,
        handle: impl FnMut(Connection) -> F,
    ) -> Error {
        let Self { port, accepted, running, _input } = self;
        let connections = stream::unfold((port, accepted), |(port, mut accepted)| async {
            let id = accepted.next_line().await.ok()??;
            Some((Connection { port: port.clone(), id }, (port, accepted)))
        });
        let handled = connections.for_each_concurrent(MOST_CONNECTIONS, handle);
        tokio::select! {
            error = running => error,
            never = handled.then(|()| pending()) => never,
        }
    }
}

impl Port {
    fn script(&self, verb: &str, argument: &str) -> Command<'_> {
        let words = ["/bin/bash", "-c", SCRIPT, "listen", verb, &self.number.to_string(), argument];
        let label = format!("listening on port {}", self.number);
        self.engine.command(&self.node, words).label(label).limit(Duration::MAX)
    }
}

impl Connection {
    /// Joins it to `server`, until that has closed or the client is gone.
    pub(crate) async fn carry_to(self, server: impl AsyncRead + AsyncWrite) -> Result<()> {
        let ((input, to_client), (from_client, output), (count, errors)) =
            (pipe()?, pipe()?, pipe()?);
        let carry = self.port.script("carry", &self.id);
        let carry = carry.input_from(input).output_to(output).errors_to(errors).finish();
        let (from_server, to_server) = tokio::io::split(server);
        let (mut to_client, mut count) =
            (to_client.into_async()?, BufReader::new(count.into_async()?).lines());
        let answer = async move {
            let mut from_server = BufReader::with_capacity(CHUNK_BYTES, from_server);
            drop(tokio::io::copy_buf(&mut from_server, &mut to_client).await);
            drop(to_client);
            pending().await
        };
        let total = async { count.next_line().await.ok()??.trim().parse().ok() };
        let ask = copy_counted(from_client.into_async()?, to_server, total);
        tokio::select! {
            (carried, _) = async { tokio::join!(carry, ask) } => carried.map(drop),
            never = answer => never,
        }
    }
}

/// Copies to the end of `from`, or until `total` is known and reached. Then it shuts `to` down.
async fn copy_counted(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    total: impl Future<Output = Option<u64>>,
) -> std::io::Result<()> {
    let (mut total, mut limit) = (std::pin::pin!(total.fuse()), u64::MAX);
    let (mut buffer, mut copied) = (vec![0; CHUNK_BYTES], 0);
    while copied < limit {
        tokio::select! {
            Some(known) = &mut total => limit = known,
            count = from.read(&mut buffer) => match count? {
                0 => break,
                count => {
                    to.write_all(&buffer[..count]).await?;
                    copied += count as u64;
                }
            },
        }
    }
    to.shutdown().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_count_that_overtakes_its_bytes_ends_the_stream_only_after_them() {
        let ((mut client, from), (to, mut server)) = (tokio::io::duplex(1), tokio::io::duplex(1));
        let mut received = String::new();
        tokio::try_join!(
            copy_counted(from, to, async { Some(5) }),
            client.write_all(b"hello"),
            server.read_to_string(&mut received)
        )
        .unwrap();
        assert_eq!(received, "hello");
    }
}
