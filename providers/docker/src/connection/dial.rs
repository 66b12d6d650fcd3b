//! Opens a byte stream to the daemon.

use std::path::{Path, PathBuf};

use rekind_plugin_api::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::Address;
use super::relay::Relay;
use super::tls::Tls;
use crate::config::TlsFiles;

/// Shutting it down ends only the writing half, which is how a command's input ends.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) enum Dialer {
    Socket(PathBuf),
    Tcp { host: String, port: u16, tls: Option<Tls> },
    Relay(Relay),
}

impl Dialer {
    pub(super) fn new(address: &Address, tls: Option<&TlsFiles>) -> Result<Self> {
        Ok(match address {
            Address::Socket(path) => Self::Socket(path.clone()),
            Address::Tcp { host, port } => {
                let tls = tls.map(|files| Tls::new(host, files)).transpose()?;
                Self::Tcp { host: host.clone(), port: *port, tls }
            }
            Address::Pipe(url) => Self::Relay(Relay::pipe(url)?),
            Address::Ssh { user, host, port, socket } => {
                Self::Relay(Relay::ssh(user.as_deref(), host, *port, socket.as_deref())?)
            }
        })
    }

    pub(super) async fn dial(&self) -> Result<Box<dyn Stream>> {
        match self {
            Self::Socket(path) => socket(path).await,
            Self::Tcp { host, port, tls } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                // A tunnel's small writes must not wait for one another.
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => Ok(Box::new(tls.secure(stream).await?)),
                    None => Ok(Box::new(stream)),
                }
            }
            Self::Relay(relay) => Ok(Box::new(relay.start()?)),
        }
    }
}

#[cfg(unix)]
async fn socket(path: &Path) -> Result<Box<dyn Stream>> {
    match tokio::net::UnixStream::connect(path).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            Err(Error::from(error)
                .with_hint("join the group `docker` and log in again, or use a rootless engine"))
        }
        Err(error) => Err(error.into()),
    }
}

#[cfg(not(unix))]
async fn socket(_: &Path) -> Result<Box<dyn Stream>> {
    Err(Error::other("this system has no Unix sockets"))
}
