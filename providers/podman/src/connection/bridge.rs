//! A port on loopback that leads to `podman system dial-stdio`.
//!
//! On Windows only Podman's own client reaches a machine, and podman-api can only dial a port. Every
//! user of the computer can dial it too, so a request has to start with a key.

use std::io;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use rekind_plugin_api::support::relay::Relayed;
use rekind_plugin_api::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Address;

const MAX_HEAD_BYTES: u64 = 64 * 1024;

/// It serves until it is dropped.
pub(super) struct Bridge {
    pub address: Address,
    _server: AbortOnDropHandle<()>,
}

impl Bridge {
    /// `podman` finds its connection as it would for the user.
    pub(super) async fn open(podman: Command) -> Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random)
            .map_err(|cause| Error::other(format!("no random key: {cause}")))?;
        let key = format!("/{}", hex::encode(random));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address =
            Address::Bridge { host: listener.local_addr()?.to_string(), key: key.clone() };
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let mut relay = Command::new(podman.get_program());
                relay.args(["system", "dial-stdio"]).stderr(Stdio::null());
                connections.spawn(carry(client, relay, key.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, _server: AbortOnDropHandle::new(server) })
    }
}

async fn carry(client: TcpStream, relay: Command, key: String) -> Result<()> {
    client.set_nodelay(true)?;
    let (mut client, mut head) = (BufReader::new(client), String::new());
    let mut start = (&mut client).take(MAX_HEAD_BYTES);
    while start.read_line(&mut head).await? > 0 && !head.ends_with("\r\n\r\n") {}
    let request = head
        .split_once(' ')
        .and_then(|(method, rest)| Some((method, rest.strip_prefix(&key)?.strip_suffix("\r\n")?)));
    let (method, rest) = request.ok_or(io::Error::from(io::ErrorKind::PermissionDenied))?;
    let mut podman = Relayed::start(relay)?;
    // A second request on this connection would keep its key, so there is to be none. The header
    // comes last, since Podman looks for an upgrade only in the first of that name.
    podman.write_all(format!("{method} {rest}Connection: close\r\n\r\n").as_bytes()).await?;
    copy_bidirectional(&mut client, &mut podman).await?;
    Ok(())
}
