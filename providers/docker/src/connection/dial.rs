//! Opens a byte stream to the daemon.

use std::path::{Path, PathBuf};

use rekind_plugin_api::support::http::{self, Stream};
use rekind_plugin_api::{Error, ErrorKind, Result, async_trait};
use tokio::net::TcpStream;

use super::Address;
use super::relay::Relay;
use super::tls::Tls;
use crate::config::TlsFiles;
use crate::error;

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

    /// Why a relay program failed, if it said.
    pub(super) fn complaint(&self) -> Option<String> {
        if let Self::Relay(relay) = self { relay.complaint() } else { None }
    }

    async fn open(&self) -> Result<Box<dyn Stream>> {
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

#[async_trait]
impl http::Dialer for Dialer {
    /// Over ssh each is a session, of which a server allows ten to a login.
    const MAX_IDLE: usize = 4;

    async fn dial(&self) -> Result<Box<dyn Stream>> {
        self.open().await.map_err(|mut error| {
            error.kind = ErrorKind::Unavailable;
            error
        })
    }

    fn cut_off(cause: &dyn std::error::Error) -> Error {
        error::cut_off(cause)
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
