//! Reaches Podman, no sooner than a call needs it.

mod bridge;
mod endpoint;
mod http;
mod saved;
#[cfg(unix)]
mod service;
#[cfg(unix)]
mod ssh;

use std::process::Command;
use std::time::Duration;

use rekind_plugin_api::message::Location;
use rekind_plugin_api::{Error, ErrorKind, Result};
use tokio::sync::OnceCell;

use self::bridge::Bridge;
use self::endpoint::{Address, Endpoint};
pub(crate) use self::http::{Http, REPLY_LIMIT, TRANSFER_LIMIT, escape, within};
use crate::environment::Environment;
use crate::fault;

const OLDEST_VERSION: (u32, u32) = (4, 3);
/// Long enough for systemd to start the service on a slow machine.
const PING_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Connection {
    environment: Environment,
    endpoint: OnceCell<Endpoint>,
    api: OnceCell<Api>,
}

/// A service that has answered.
pub(crate) struct Api {
    /// For the calls that `podman-api` gets right. Await them through [`Api::call`].
    pub client: podman_api::Podman,
    /// For the rest.
    pub http: Http,
    pub version: String,
    pub endpoint: String,
    /// As far as the address tells.
    pub location: Location,
    _bridge: Option<Bridge>,
    #[cfg(unix)]
    service: Option<service::Service>,
}

impl Connection {
    pub(crate) fn new(environment: Environment) -> Self {
        Self { environment, endpoint: OnceCell::new(), api: OnceCell::new() }
    }

    pub(crate) async fn api(&self) -> Result<&Api> {
        self.api.get_or_try_init(|| self.connect()).await
    }

    /// The `podman` program, if it is sure to be the same engine as the API.
    pub(crate) async fn program(&self) -> Result<Option<Command>> {
        let private = *self.endpoint().await? == Endpoint::Private;
        private.then(|| podman(&self.environment)).transpose()
    }

    /// The program, if the API could only be had by starting a service.
    pub(crate) async fn shortcut(&self) -> Result<Option<Command>> {
        if self.api.initialized() { Ok(None) } else { self.program().await }
    }

    async fn endpoint(&self) -> Result<&Endpoint> {
        self.endpoint.get_or_try_init(|| Endpoint::find(&self.environment)).await
    }

    async fn connect(&self) -> Result<Api> {
        match self.endpoint().await? {
            Endpoint::Direct(address) => {
                Api::open(address, address.to_string(), address.location()).await
            }
            #[cfg(not(unix))]
            Endpoint::Private => Err(Error::other("Podman cannot run on this system")),
            #[cfg(unix)]
            Endpoint::Private => {
                let podman = podman(&self.environment)?;
                let endpoint = format!("{} (private service)", podman.get_program().display());
                let service = service::Service::podman(podman, &self.environment).await?;
                Api::through(service, endpoint, Location::Local).await
            }
            #[cfg(unix)]
            Endpoint::Ssh(target) => {
                let service = ssh::tunnel(target, &self.environment).await?;
                Api::through(service, target.to_string(), target.location()).await
            }
            // Windows' OpenSSH forwards only to a port, which would be open to all.
            #[cfg(not(unix))]
            Endpoint::Ssh(target) => self.bridge(target.to_string(), target.location()).await,
            Endpoint::Pipe(url) => self.bridge(url.clone(), Location::VirtualMachine).await,
        }
    }

    async fn bridge(&self, endpoint: String, location: Location) -> Result<Api> {
        let bridge = Bridge::open(podman(&self.environment)?).await?;
        let api = Api::open(&bridge.address, endpoint, location).await?;
        Ok(Api { _bridge: Some(bridge), ..api })
    }
}

fn podman(environment: &Environment) -> Result<Command> {
    environment.command("podman").map_err(|error| {
        error.with_hint("install Podman, or set CONTAINER_HOST to the address of one")
    })
}

impl Api {
    async fn open(address: &Address, endpoint: String, location: Location) -> Result<Self> {
        let (client, version) = within(PING_LIMIT, greet(address)).await.map_err(|cause| {
            let kind = match cause.kind {
                ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
                _ => ErrorKind::Unavailable,
            };
            Error::new(kind, format!("Podman does not answer at {endpoint}"))
                .caused_by(&cause)
                .with_hint(match location {
                    Location::VirtualMachine => "run `podman machine start`",
                    _ => {
                        "run `systemctl --user enable --now podman.socket` on its machine (as \
                          root, without --user), or unset CONTAINER_HOST and CONTAINER_CONNECTION"
                    }
                })
        })?;
        check_version(&version)?;
        tracing::debug!("Podman {version} answers at {endpoint}");
        Ok(Self {
            client,
            http: Http::new(address.clone()),
            version,
            endpoint,
            location,
            _bridge: None,
            #[cfg(unix)]
            service: None,
        })
    }

    #[cfg(unix)]
    async fn through(
        service: service::Service,
        endpoint: String,
        location: Location,
    ) -> Result<Self> {
        let mut api = Self::open(&Address::Unix(service.socket()), endpoint, location).await?;
        api.service = Some(service);
        Ok(api)
    }

    pub(crate) fn is_at_least(&self, version: (u32, u32)) -> bool {
        release(&self.version).is_some_and(|own| own >= version)
    }

    /// Awaits a call to [`Api::client`], within a limit.
    pub(crate) async fn call<T>(call: impl Future<Output = podman_api::Result<T>>) -> Result<T> {
        within(REPLY_LIMIT, async { call.await.map_err(fault::from_client) }).await
    }
}

/// A client, and the version of the Podman that has answered it.
async fn greet(address: &Address) -> Result<(podman_api::Podman, String)> {
    // Only its default API version gets the reply shapes that podman-api knows.
    let client = match address {
        #[cfg(unix)]
        Address::Unix(path) => podman_api::Podman::unix(path),
        Address::Tcp(host) => podman_api::Podman::tcp(host).map_err(fault::from_client)?,
        Address::Bridge { host, key } => {
            podman_api::Podman::tcp(format!("{host}{key}")).map_err(fault::from_client)?
        }
    };
    match client.ping().await {
        Ok(pong) => Ok((client, pong.libpod_api_version)),
        Err(podman_api::Error::InvalidResponse(_)) => Err(not_podman()),
        Err(podman_api::Error::Fault { code, .. }) if matches!(code.as_u16(), 400 | 404) => {
            Err(not_podman())
        }
        Err(error) => Err(fault::from_client(error)),
    }
}

fn not_podman() -> Error {
    Error::other("what answers there is not Podman")
}

fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next())
}

fn check_version(version: &str) -> Result<()> {
    if release(version).is_some_and(|found| found < OLDEST_VERSION) {
        let (major, minor) = OLDEST_VERSION;
        return Err(Error::new(ErrorKind::Unavailable, format!("Podman {version} is too old"))
            .with_hint(format!("upgrade to Podman {major}.{minor} or later")));
    }
    Ok(())
}

#[cfg(test)]
#[cfg(unix)]
mod tests;
