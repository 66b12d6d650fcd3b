//! rekind's provider for Docker, which talks to the daemon's API through bollard.

mod config;
mod connection;
mod container;
mod error;
mod exec;
mod image;
mod machine;
#[cfg(test)]
#[cfg(unix)]
mod mock;
mod network;
mod power;
mod settings;
mod size;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod volume;

use rekind_plugin_api::message::*;
use rekind_plugin_api::{Call, Definition, Provider, Result, async_trait, support};
use tokio::sync::OnceCell;

use config::Environment;
use connection::Daemon;

/// The provider, as rekind loads it.
pub const DEFINITION: Definition = Definition {
    name: "docker",
    version: env!("CARGO_PKG_VERSION"),
    capabilities: &[
        capability::COMMIT,
        capability::CONFINE,
        capability::CONNECT,
        capability::DEVICES,
        capability::LIMITS,
        capability::LOGINS,
        capability::PARALLEL_START,
        capability::SIZES,
        capability::SUBNET,
        capability::VOLUMES,
    ],
    open: |_| Ok(Box::new(Docker::new(Environment::new(support::variable)))),
};

struct Docker {
    environment: Environment,
    daemon: OnceCell<Daemon>,
}

impl Docker {
    fn new(environment: Environment) -> Self {
        Self { environment, daemon: OnceCell::new() }
    }

    async fn daemon(&self) -> Result<&Daemon> {
        self.daemon.get_or_try_init(|| Daemon::find(&self.environment)).await
    }
}

#[async_trait]
impl Provider for Docker {
    async fn probe(&self, _: Empty, _: Call) -> Result<Probe> {
        self.daemon().await?.probe().await
    }

    async fn info(&self, _: Empty, _: Call) -> Result<EngineInfo> {
        self.daemon().await?.info().await
    }

    async fn inspect_image(&self, image: Named, _: Call) -> Result<Image> {
        self.daemon().await?.inspect_image(&image.name).await
    }

    async fn find_login(&self, registry: Named, _: Call) -> Result<Credentials> {
        let found = self.daemon().await?.config.credentials.login(&registry.name).await?;
        support::credentials::reply(found, &registry.name, "docker")
    }

    async fn pull_image(&self, image: Named, call: Call) -> Result<Empty> {
        self.daemon().await?.pull_image(&image.name, &call.events).await.map(empty)
    }

    async fn save_image(&self, image: Named, mut call: Call) -> Result<Empty> {
        let output = call.take_output()?;
        self.daemon().await?.save_image(&image.name, output, &call.events).await.map(empty)
    }

    async fn load_image(&self, _: Empty, mut call: Call) -> Result<Empty> {
        self.daemon().await?.load_image(call.take_input()?).await.map(empty)
    }

    async fn remove_image(&self, image: Named, _: Call) -> Result<Empty> {
        self.daemon().await?.remove_image(&image.name).await.map(empty)
    }

    async fn ensure_network(&self, spec: NetworkSpec, call: Call) -> Result<Network> {
        self.daemon().await?.ensure_network(&spec, &call.events).await
    }

    async fn connect_network(&self, connect: Connect, _: Call) -> Result<Empty> {
        self.daemon().await?.connect_network(connect).await.map(empty)
    }

    async fn remove_network(&self, network: Named, _: Call) -> Result<Empty> {
        self.daemon().await?.remove_network(&network.name).await.map(empty)
    }

    async fn ensure_volume(&self, volume: Named, _: Call) -> Result<Empty> {
        self.daemon().await?.ensure_volume(&volume.name).await.map(empty)
    }

    async fn list_volumes(&self, _: Empty, _: Call) -> Result<Volumes> {
        self.daemon().await?.list_volumes().await
    }

    async fn remove_volume(&self, volume: Named, _: Call) -> Result<Empty> {
        self.daemon().await?.remove_volume(&volume.name).await.map(empty)
    }

    async fn create_container(&self, spec: ContainerSpec, call: Call) -> Result<Empty> {
        self.daemon().await?.create_container(spec, &call.events).await.map(empty)
    }

    async fn start_container(&self, container: Named, _: Call) -> Result<Empty> {
        self.daemon().await?.start_container(&container.name).await.map(empty)
    }

    async fn stop_container(&self, stop: Stop, _: Call) -> Result<Empty> {
        self.daemon().await?.stop_container(&stop).await.map(empty)
    }

    async fn remove_container(&self, container: Named, _: Call) -> Result<Empty> {
        self.daemon().await?.remove_container(&container.name).await.map(empty)
    }

    async fn list_containers(&self, filter: Filter, _: Call) -> Result<Containers> {
        self.daemon().await?.list_containers(filter).await
    }

    async fn container_sizes(&self, measure: Measure, _: Call) -> Result<Sizes> {
        self.daemon().await?.container_sizes(&measure.containers).await
    }

    async fn inspect_container(&self, container: Named, _: Call) -> Result<ContainerDetails> {
        self.daemon().await?.inspect_container(&container.name).await
    }

    async fn container_logs(&self, container: Named, mut call: Call) -> Result<Empty> {
        self.daemon().await?.container_logs(&container.name, call.take_output()?).await.map(empty)
    }

    async fn exec(&self, exec: Exec, call: Call) -> Result<Exit> {
        self.daemon().await?.exec(exec, call).await
    }

    async fn commit_container(&self, commit: Commit, _: Call) -> Result<Empty> {
        self.daemon().await?.commit_container(commit).await.map(empty)
    }
}

fn empty((): ()) -> Empty {
    Empty {}
}
