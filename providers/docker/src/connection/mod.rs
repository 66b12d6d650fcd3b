//! Finds the daemon and carries requests to it.
//!
//! bollard's own transports are not used. They know neither contexts nor a daemon without a client
//! certificate, open a connection for each request, and handle signals for ssh.

mod address;
mod dial;
mod relay;
mod tls;
mod transport;

use std::sync::{Arc, Once};
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, ClientVersion};
use bytes::Bytes;
use hyper::{HeaderMap, Request};
use rekind_plugin_api::message::Probe;
use rekind_plugin_api::support::http::Client;
use rekind_plugin_api::{Error, ErrorKind, Result};
use tokio::sync::{Mutex, OnceCell};

pub(crate) use address::Address;
use dial::Dialer;

use crate::config::{ConfigFile, Endpoint, Environment};
use crate::error::{refusal, translate};
use crate::machine::Machine;

/// Docker 20.10, the first with cgroup namespaces.
const OLDEST_API: ClientVersion = ClientVersion { major_version: 1, minor_version: 41 };
/// How long the daemon has to begin a reply.
const REPLY_LIMIT: Duration = Duration::from_secs(120);

/// A daemon that has answered. Each module adds the methods of its topic.
pub(crate) struct Daemon {
    pub api: bollard::Docker,
    pub host: String,
    pub address: Address,
    pub config: ConfigFile,
    pub default_platform: Option<String>,
    pub platform_noted: Once,
    pub machine: OnceCell<Machine>,
    pub making_network: Mutex<()>,
    http: Arc<Client<Dialer>>,
    version: Option<String>,
}

impl Daemon {
    /// The first daemon that answers. Failing that, the most telling of the errors.
    pub(crate) async fn find(environment: &Environment) -> Result<Self> {
        let config = environment.config_file()?;
        let mut failure: Option<Error> = None;
        for endpoint in environment.endpoints(&config)? {
            let address = Address::parse(&endpoint.host, endpoint.tls.is_some())?;
            match greet(&endpoint, &address).await {
                Ok((api, http, version)) => {
                    return Ok(Self {
                        api,
                        host: endpoint.host,
                        address,
                        config,
                        default_platform: environment.default_platform.clone(),
                        platform_noted: Once::new(),
                        machine: OnceCell::new(),
                        making_network: Mutex::new(()),
                        http,
                        version,
                    });
                }
                Err(_) if failure.is_some() && address.is_missing() => {}
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| unavailable("there is nowhere to look for Docker")))
    }

    pub(crate) async fn probe(&self) -> Result<Probe> {
        let version = match &self.version {
            Some(version) => version.clone(),
            None => self.api.version().await.map_err(translate)?.version.unwrap_or_default(),
        };
        Ok(Probe { version, endpoint: self.host.clone() })
    }

    /// For a reply that bollard cannot read.
    pub(crate) async fn get(&self, target: &str) -> Result<Bytes> {
        Ok(get(&self.http, target).await?.1)
    }

    /// A client for a call whose reply begins only when long work is done.
    pub(crate) fn patient(&self, work: Duration) -> bollard::Docker {
        self.api.clone().with_timeout(work + REPLY_LIMIT)
    }
}

/// Checks that Docker is what answers. Returns a client for an API version that both sides speak,
/// what carries it, and the daemon's version if it gives it.
async fn greet(
    endpoint: &Endpoint,
    address: &Address,
) -> Result<(bollard::Docker, Arc<Client<Dialer>>, Option<String>)> {
    let host = &endpoint.host;
    let dialer = Arc::new(Dialer::new(address, endpoint.tls.as_ref())?);
    let http = Arc::new(Client::new(Arc::clone(&dialer)));
    let limit = address.greeting_limit();
    let silence = |_| Err(Error::other(format!("no reply in {} s", limit.as_secs())));
    // bollard's `ping` drops the headers, and for its `version` the daemon runs several programs.
    let reply = tokio::time::timeout(limit, get(&http, "/_ping")).await.unwrap_or_else(silence);
    let (headers, _) = reply.map_err(|cause| {
        let mut error = unavailable(format!("Docker does not answer at {host}"));
        error.causes.push(dialer.complaint().unwrap_or_else(|| cause.to_string()));
        error.with_hint(cause.hint.unwrap_or_else(|| address.remedy().into()))
    })?;

    if headers.contains_key("libpod-api-version") {
        return Err(unavailable(format!("{host} is served by Podman, not Docker"))
            .with_hint("use the podman provider, with CONTAINER_HOST set to that address"));
    }
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let api = header("api-version").and_then(parse_version);
    let api = api.ok_or_else(|| unavailable(format!("what answers at {host} is not Docker")))?;
    if api < OLDEST_API {
        return Err(unavailable(format!("Docker at {host} is too old: its API is {api}"))
            .with_hint("upgrade to Docker 20.10 or later"));
    }
    if header("ostype") == Some("windows") {
        return Err(unavailable(format!("Docker at {host} runs Windows containers"))
            .with_hint("switch it to Linux containers"));
    }
    let shared = if api < *API_DEFAULT_VERSION { api } else { *API_DEFAULT_VERSION };
    let version = header("server").and_then(|it| it.strip_prefix("Docker/")?.split(' ').next());
    Ok((transport::api(Arc::clone(&http), shared)?, http, version.map(Into::into)))
}

async fn get(http: &Client<Dialer>, target: &str) -> Result<(HeaderMap, Bytes)> {
    let (head, body) = http.send(target, Request::default()).await?.into_parts();
    let body = http.collect(body).await?;
    if head.status.is_success() {
        return Ok((head.headers, body));
    }
    let text = String::from_utf8_lossy(&body);
    Err(refusal(head.status.as_u16(), text.lines().next().unwrap_or_default()))
}

fn parse_version(text: &str) -> Option<ClientVersion> {
    let (major, minor) = text.split_once('.')?;
    Some(ClientVersion { major_version: major.parse().ok()?, minor_version: minor.parse().ok()? })
}

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}
