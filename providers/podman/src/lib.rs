//! rekind's provider for Podman, rootless or rootful, through its REST API.
//!
//! `connection` finds or starts a service, `container`, `image`, `network` and `volume` make the
//! calls, and `fault` turns Podman's refusals into errors with hints.

mod connection;
mod container;
mod containers_conf;
mod environment;
mod fault;
mod host;
mod image;
mod info;
mod json;
#[cfg(test)]
#[cfg(unix)]
mod mock;
mod network;
mod registries_conf;
mod volume;

use rekind_plugin_api::message::*;
use rekind_plugin_api::support::credentials;
use rekind_plugin_api::{Call, Definition, Events, Provider, Result, async_trait};
use tokio::sync::OnceCell;

use crate::connection::{Api, Connection};
use crate::environment::Environment;
use crate::host::Host;
use crate::info::Info;
use crate::registries_conf::DropIns;

/// The provider, for `export_provider!` and `provider_entry!`.
pub const DEFINITION: Definition = Definition {
    name: "podman",
    version: env!("CARGO_PKG_VERSION"),
    capabilities: &[
        capability::COMMIT,
        capability::CONFINE,
        capability::CONNECT,
        capability::DEVICES,
        capability::LIMITS,
        capability::LOGINS,
        capability::PARALLEL_START,
        capability::ROOT,
        capability::SAVE_EXCEPT,
        capability::SIZES,
        capability::SUBNET,
        capability::VOLUMES,
    ],
    open: |_| Ok(Box::new(Podman::new(Environment::current()))),
};

struct Podman {
    environment: Environment,
    connection: Connection,
    info: OnceCell<Info>,
}

impl Podman {
    fn new(environment: Environment) -> Self {
        let connection = Connection::new(environment.clone());
        Self { environment, connection, info: OnceCell::new() }
    }

    async fn api(&self) -> Result<&Api> {
        self.connection.api().await
    }

    /// Podman asks the package manager about each of its helpers, so this is slow.
    async fn cached_info(&self) -> Result<&Info> {
        self.info.get_or_try_init(|| async { Info::fetch(self.api().await?).await }).await
    }

    async fn location(&self) -> Result<Location> {
        Ok(self.cached_info().await?.location(self.api().await?))
    }

    async fn host(&self) -> Result<Host> {
        let (api, info) = (self.api().await?, self.cached_info().await?);
        let host = match info.location(api) {
            Location::Local if Host::may_need_backing_device() => {
                Host::local().with_volumes_at(&info.store.volume_path)
            }
            Location::Local => Host::local(),
            _ => Host::described_by(info),
        };
        Ok(Host { clamps_ulimits: info.host.security.rootless && api.is_at_least((5, 0)), ..host })
    }

    fn drop_ins(&self) -> Option<DropIns> {
        self.environment.home.as_deref().map(DropIns::of)
    }

    /// Lets Podman push to the container, if it is a registry without TLS.
    async fn admit_registry(&self, spec: &ContainerSpec, events: &Events) -> Result<()> {
        // A Podman on another machine reads that machine's files.
        let is_wanted =
            !spec.plain_registries.is_empty() && self.location().await? == Location::Local;
        let Some(drop_ins) = self.drop_ins().filter(|_| is_wanted) else { return Ok(()) };
        let store = &self.cached_info().await?.store.volume_path;
        match drop_ins.add(&spec.name, store, &spec.plain_registries) {
            Ok(path) => events.quirk(
                "plain-registry",
                format!("Podman wants TLS even on loopback, unless {} says no", path.display()),
            ),
            Err(error) => events.warn(format!("a push needs --tls-verify=false: {error}")),
        }
        Ok(())
    }

    /// Takes that back for every registry that is gone, also if someone else has removed it.
    async fn dismiss_registries(&self) -> Result<()> {
        let Some(drop_ins) = self.drop_ins() else { return Ok(()) };
        for drop_in in drop_ins.list() {
            if !container::exists(self.api().await?, &drop_in.container).await?
                && drop_in.store == self.cached_info().await?.store.volume_path
                && self.location().await? == Location::Local
            {
                drop_ins.remove(&drop_in)?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Provider for Podman {
    async fn probe(&self, _: Empty, _: Call) -> Result<Probe> {
        let api = self.api().await?;
        Ok(Probe { version: api.version.clone(), endpoint: api.endpoint.clone() })
    }

    async fn info(&self, _: Empty, call: Call) -> Result<EngineInfo> {
        let mut info = self.cached_info().await?.describe(self.api().await?, &call.events);
        if info.location == Location::Local {
            info.proxies = containers_conf::proxies(&self.environment);
        }
        Ok(info)
    }

    async fn inspect_image(&self, image: Named, call: Call) -> Result<Image> {
        image::inspect(self.api().await?, &image.name, &call.events).await
    }

    async fn find_login(&self, registry: Named, call: Call) -> Result<Credentials> {
        let found = image::find_login(&self.environment, &registry.name, &call.events).await;
        credentials::reply(found, &registry.name, "podman")
    }

    async fn pull_image(&self, image: Named, call: Call) -> Result<Empty> {
        let api = self.api().await?;
        image::pull(api, &self.environment, &image.name, &call.events).await.map(done)
    }

    async fn save_image(&self, image: Named, mut call: Call) -> Result<Empty> {
        image::save(&self.connection, &image.name, call.take_output()?).await.map(done)
    }

    async fn save_image_except(&self, request: SaveExcept, mut call: Call) -> Result<Empty> {
        let scratch = self.environment.get("TMPDIR").unwrap_or("/var/tmp");
        let saved =
            image::save_except(&self.connection, request, scratch.as_ref(), call.take_output()?);
        saved.await.map(done)
    }

    async fn load_image(&self, _: Empty, mut call: Call) -> Result<Empty> {
        image::load(self.api().await?, call.take_input()?.into_async()?).await.map(done)
    }

    async fn remove_image(&self, image: Named, _: Call) -> Result<Empty> {
        image::remove(self.api().await?, &image.name).await.map(done)
    }

    async fn ensure_network(&self, spec: NetworkSpec, call: Call) -> Result<Network> {
        let uplink = host::Uplink::at(self.location().await?);
        network::ensure(self.api().await?, &spec, uplink, &call.events).await
    }

    async fn connect_network(&self, connect: Connect, call: Call) -> Result<Empty> {
        let places =
            self.inspect_container(connect.container.as_str().into(), call).await?.networks;
        network::connect(self.api().await?, &connect, &places).await.map(done)
    }

    async fn remove_network(&self, network: Named, _: Call) -> Result<Empty> {
        network::remove(self.api().await?, &network.name).await.map(done)
    }

    async fn ensure_volume(&self, volume: Named, _: Call) -> Result<Empty> {
        volume::ensure(self.api().await?, &volume.name).await.map(done)
    }

    async fn list_volumes(&self, _: Empty, _: Call) -> Result<Volumes> {
        volume::list(self.api().await?).await
    }

    async fn remove_volume(&self, volume: Named, _: Call) -> Result<Empty> {
        volume::remove(self.api().await?, &volume.name).await.map(done)
    }

    async fn create_container(&self, spec: ContainerSpec, call: Call) -> Result<Empty> {
        let host = self.host().await?;
        container::create(self.api().await?, &spec, host, &call.events).await?;
        self.admit_registry(&spec, &call.events).await.map(done)
    }

    async fn start_container(&self, container: Named, _: Call) -> Result<Empty> {
        container::start(self.api().await?, &container.name).await.map(done)
    }

    async fn stop_container(&self, stop: Stop, _: Call) -> Result<Empty> {
        container::stop(self.api().await?, &stop).await.map(done)
    }

    async fn remove_container(&self, container: Named, call: Call) -> Result<Empty> {
        let removed = container::remove(self.api().await?, &container.name, &call.events).await;
        if let Err(error) = self.dismiss_registries().await {
            call.events.warn(error.to_string());
        }
        removed.map(done)
    }

    async fn list_containers(&self, filter: Filter, _: Call) -> Result<Containers> {
        container::list(&self.connection, &filter).await
    }

    async fn container_sizes(&self, measure: Measure, _: Call) -> Result<Sizes> {
        container::sizes(self.api().await?, &measure.containers).await
    }

    async fn inspect_container(&self, container: Named, _: Call) -> Result<ContainerDetails> {
        container::inspect(self.api().await?, &container.name).await
    }

    async fn container_root(&self, container: Named, _: Call) -> Result<Root> {
        container::root(self.api().await?, &container.name).await
    }

    async fn container_logs(&self, container: Named, mut call: Call) -> Result<Empty> {
        container::logs(self.api().await?, &container.name, call.take_output()?).await.map(done)
    }

    async fn exec(&self, exec: Exec, call: Call) -> Result<Exit> {
        container::exec(self.api().await?, &exec, call).await
    }

    async fn commit_container(&self, commit: Commit, _: Call) -> Result<Empty> {
        image::commit(self.api().await?, &commit).await.map(done)
    }
}

fn done((): ()) -> Empty {
    Empty {}
}
