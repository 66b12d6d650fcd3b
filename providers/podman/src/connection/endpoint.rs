//! Decides which Podman the user means.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use hyper::Uri;
use rekind_plugin_api::message::Location;
use rekind_plugin_api::{Error, ErrorKind, Result, process};

use super::saved::Saved;
use super::{REPLY_LIMIT, greet, podman, within};
use crate::environment::Environment;

/// `DOCKER_HOST` is most likely not ours, and a dead one must not hold Podman up.
const DOCKER_HOST_LIMIT: Duration = Duration::from_secs(2);
/// Where a Podman machine on Windows offers its socket to the other WSL distributions.
const WSL_SOCKET: &str = "/mnt/wsl/podman-sockets/podman-machine-default/podman-user.sock";

#[derive(Debug, PartialEq)]
pub(super) enum Endpoint {
    Direct(Address),
    Ssh(SshTarget),
    /// Windows' named pipe, which is left to Podman's own client.
    Pipe(String),
    /// A service that has yet to be started.
    Private,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Address {
    #[cfg(unix)]
    Unix(std::path::PathBuf),
    /// `host:port`.
    Tcp(String),
    /// A [`Bridge`](super::bridge::Bridge), and what the path of each request must start with.
    Bridge { host: String, key: String },
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct SshTarget {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
    pub socket: Option<String>,
    pub identity: Option<String>,
    /// Whether `podman machine` made it.
    pub machine: bool,
}

impl Endpoint {
    pub(super) async fn find(environment: &Environment) -> Result<Self> {
        if let Some(name) = environment.get("CONTAINER_CONNECTION") {
            return Self::saved(&Saved::read(environment), name);
        }
        if let Some(url) = environment.get("CONTAINER_HOST") {
            return Self::parse(url, environment.get("CONTAINER_SSHKEY"), false);
        }
        if let Some(url) = environment.get("DOCKER_HOST")
            && let Ok(Self::Direct(address)) = Self::parse(url, None, false)
            && within(DOCKER_HOST_LIMIT, greet(&address)).await.is_ok()
        {
            return Ok(Self::Direct(address));
        }
        let saved = Saved::read(environment);
        match &saved.default {
            Some(name) if !has_local_engine(environment).await => return Self::saved(&saved, name),
            None if !cfg!(target_os = "linux") => {
                podman(environment)?;
                return Err(unavailable("Podman has no machine")
                    .with_hint("run `podman machine init --now`"));
            }
            None if podman(environment).is_err() && Path::new(WSL_SOCKET).exists() => {
                return Self::parse(&format!("unix://{WSL_SOCKET}"), None, true);
            }
            _ => {}
        }
        #[cfg(unix)]
        if let Some(address) = users_socket(environment)
            && !(environment.configures_podman() && podman(environment).is_ok())
            && within(super::PING_LIMIT, greet(&address)).await.is_ok()
        {
            return Ok(Self::Direct(address));
        }
        Ok(Self::Private)
    }

    fn saved(saved: &Saved, name: &str) -> Result<Self> {
        let destination = saved.connections.get(name).ok_or_else(|| {
            unavailable(format!("Podman has no connection named {name:?}"))
                .with_hint("choose one that `podman system connection list` shows")
        })?;
        // Older versions do not mark a machine's connection.
        let machine = destination.is_machine || name.starts_with("podman-machine-default");
        let identity = destination.identity.as_deref().filter(|path| !path.is_empty());
        Self::parse(&destination.uri, identity, machine)
    }

    pub(super) fn parse(url: &str, identity: Option<&str>, machine: bool) -> Result<Self> {
        // The URL is not quoted: it may hold a password.
        let invalid = || {
            Error::new(ErrorKind::Invalid, "Podman's address is not understood").with_hint(
                "set CONTAINER_HOST to unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST:PORT/PATH",
            )
        };
        #[cfg(unix)]
        if let Some(path) = url.strip_prefix("unix:") {
            let path = path.trim_start_matches('/');
            return Ok(Self::Direct(Address::Unix(format!("/{path}").into())));
        }
        if url.starts_with("npipe:") {
            return Ok(Self::Pipe(url.into()));
        }
        let url: Uri = url.parse().map_err(|_| invalid())?;
        let host = url.host().filter(|host| !host.is_empty()).ok_or_else(invalid)?;
        match (url.scheme_str(), url.port_u16()) {
            (Some("tcp"), Some(port)) => Ok(Self::Direct(Address::Tcp(format!("{host}:{port}")))),
            (Some("ssh"), port) => {
                let login = url.authority().and_then(|all| all.as_str().rsplit_once('@'));
                Ok(Self::Ssh(SshTarget {
                    user: login.and_then(|(login, _)| login.split(':').next()).map(Into::into),
                    host: host.trim_matches(['[', ']']).into(),
                    port,
                    socket: Some(url.path()).filter(|path| path.len() > 1).map(Into::into),
                    identity: identity.map(Into::into),
                    machine,
                }))
            }
            _ => Err(invalid()),
        }
    }
}

/// `podman` heeds its default connection only as a remote client: if it was built as one, or
/// containers.conf says `remote = true`. It then does not offer to be a service.
async fn has_local_engine(environment: &Environment) -> bool {
    let Some(mut help) = podman(environment).ok().filter(|_| cfg!(target_os = "linux")) else {
        return false;
    };
    help.args(["system", "--help"]);
    let is_service = |line: &str| line.trim_start().starts_with("service ");
    let help = within(REPLY_LIMIT, process::output(help)).await;
    // One that is broken says why when it is started.
    help.map_or(true, |text| String::from_utf8_lossy(&text).lines().any(is_service))
}

#[cfg(unix)]
fn users_socket(environment: &Environment) -> Option<Address> {
    // Root's Podman is another engine, with another store, so a user never falls back to it.
    let root = nix::unistd::geteuid().is_root();
    let directory = if root { "/run".into() } else { environment.path("XDG_RUNTIME_DIR")? };
    Some(Address::Unix(directory.join("podman/podman.sock")))
}

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

impl Address {
    /// What the address alone says. A socket or a port here may yet be forwarded.
    pub(super) fn location(&self) -> Location {
        match self {
            Self::Tcp(host) if !is_loopback(host) => Location::Remote,
            _ if cfg!(target_os = "linux") => Location::Local,
            _ => Location::VirtualMachine,
        }
    }
}

fn is_loopback(host_and_port: &str) -> bool {
    let host = host_and_port.rsplit_once(':').map_or(host_and_port, |(host, _)| host);
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

impl SshTarget {
    pub(super) fn location(&self) -> Location {
        if self.machine { Location::VirtualMachine } else { Location::Remote }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            #[cfg(unix)]
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(host) | Self::Bridge { host, .. } => write!(f, "tcp://{host}"),
        }
    }
}

impl fmt::Display for SshTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        write!(f, "ssh://{user}{}{port}{}", self.host, self.socket.as_deref().unwrap_or_default())
    }
}
