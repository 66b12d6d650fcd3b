//! Decides which Podman the user means.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use hyper::Uri;
use rekind_plugin_api::message::Location;
use rekind_plugin_api::{Error, ErrorKind, Result, process};
use serde::Deserialize;

use super::{REPLY_LIMIT, greet, podman, within};
use crate::environment::Environment;
use crate::json;

/// `DOCKER_HOST` is most likely not ours, and a dead one must not hold Podman up.
const DOCKER_HOST_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub(super) enum Endpoint {
    Direct(Address),
    Ssh(SshTarget),
    /// A service that has yet to be started.
    Private,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Address {
    #[cfg(unix)]
    Unix(std::path::PathBuf),
    /// `host:port`.
    Tcp(String),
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

/// An entry of `podman system connection list`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Saved {
    name: String,
    #[serde(rename = "URI")]
    uri: String,
    identity: String,
    is_machine: bool,
    default: bool,
}

impl Endpoint {
    pub(super) async fn find(environment: &Environment) -> Result<Self> {
        if let Some(name) = environment.get("CONTAINER_CONNECTION") {
            return Self::saved(environment, Some(name)).await;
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
        if !cfg!(target_os = "linux") {
            return Self::saved(environment, None).await;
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

    /// The saved connection of that name, or else the default one.
    async fn saved(environment: &Environment, name: Option<&str>) -> Result<Self> {
        let mut list = podman(environment)?;
        list.args(["system", "connection", "list", "--format=json"]);
        list.env_remove("CONTAINER_CONNECTION");
        let all: Vec<Saved> = json::parse(&within(REPLY_LIMIT, process::output(list)).await?)?;
        let Some(saved) = all.iter().find(|saved| name.map_or(saved.default, |n| n == saved.name))
        else {
            return Err(match name {
                Some(name) => unavailable(format!("Podman has no connection named {name:?}"))
                    .with_hint("set CONTAINER_CONNECTION from `podman system connection list`"),
                None => unavailable("Podman has no machine")
                    .with_hint("run `podman machine init --now`"),
            });
        };
        // Older versions do not mark a machine's connection.
        let machine = saved.is_machine || saved.name.starts_with("podman-machine-default");
        Self::parse(&saved.uri, Some(&*saved.identity).filter(|path| !path.is_empty()), machine)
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

#[cfg(not(unix))]
pub(super) fn needs_tcp() -> Error {
    unavailable("on Windows, Podman can only be reached over TCP").with_hint(
        "run rekind inside WSL, or use the docker provider, which reaches a Podman machine's pipe",
    )
}

impl Address {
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

#[cfg(unix)]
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
            Self::Tcp(host) => write!(f, "tcp://{host}"),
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
