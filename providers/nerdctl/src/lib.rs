//! rekind's provider for nerdctl, which has no API: it runs the program and reads its JSON.

mod container;
mod diagnostics;
mod exec;
mod image;
mod login;
mod machine;
mod network;
mod program;
mod record;
mod restart;
mod settings;
mod spool;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod volume;

use rekind_plugin_api::message::*;
use rekind_plugin_api::support::credentials;
use rekind_plugin_api::{Call, Definition, Provider, Result, async_trait};
use tokio::sync::OnceCell;

use machine::Machine;
use program::Program;

/// The provider, as rekind loads it.
pub const DEFINITION: Definition = Definition {
    name: "nerdctl",
    version: env!("CARGO_PKG_VERSION"),
    // Not `PARALLEL_START`: concurrent starts race in the CNI plugins (containerd/nerdctl#2908).
    // Not `CONNECT`: nerdctl can neither connect nor disconnect a container that exists.
    capabilities: &[
        capability::COMMIT,
        capability::CONFINE,
        capability::DEVICES,
        capability::LIMITS,
        capability::LOGINS,
        capability::SIZES,
        capability::SUBNET,
        capability::VOLUMES,
    ],
    open: |open| Ok(Box::new(Nerdctl::new(Program::choose(open.variant.as_deref())?))),
};

struct Nerdctl {
    program: Program,
    version: OnceCell<String>,
    machine: OnceCell<Machine>,
}

impl Nerdctl {
    fn new(program: Program) -> Self {
        Self { program, version: OnceCell::new(), machine: OnceCell::new() }
    }

    async fn version(&self) -> Result<&String> {
        self.version.get_or_try_init(|| machine::version(&self.program)).await
    }

    async fn machine(&self) -> Result<&Machine> {
        self.machine.get_or_try_init(|| Machine::ask(&self.program)).await
    }
}

#[async_trait]
impl Provider for Nerdctl {
    async fn probe(&self, _: Empty, _: Call) -> Result<Probe> {
        Ok(Probe { version: self.version().await?.clone(), endpoint: self.program.name.clone() })
    }

    async fn info(&self, _: Empty, _: Call) -> Result<EngineInfo> {
        let (version, machine) = tokio::try_join!(self.version(), self.machine())?;
        Ok(EngineInfo { version: version.clone(), ..machine.info.clone() })
    }

    async fn inspect_image(&self, image: Named, _: Call) -> Result<Image> {
        image::inspect(&self.program, &image.name).await
    }

    async fn find_login(&self, registry: Named, _: Call) -> Result<Credentials> {
        credentials::reply(login::find(&registry.name).await?, &registry.name, &self.program.name)
    }

    async fn pull_image(&self, image: Named, _: Call) -> Result<Empty> {
        image::pull(&self.program, &image.name).await.map(empty)
    }

    async fn save_image(&self, image: Named, mut call: Call) -> Result<Empty> {
        image::save(&self.program, &image.name, call.take_output()?).await.map(empty)
    }

    async fn load_image(&self, _: Empty, mut call: Call) -> Result<Empty> {
        image::load(&self.program, call.take_input()?).await.map(empty)
    }

    async fn remove_image(&self, image: Named, _: Call) -> Result<Empty> {
        self.program.run(&["rmi", "--", &image.name]).await.map(empty)
    }

    async fn ensure_network(&self, spec: NetworkSpec, call: Call) -> Result<Network> {
        network::ensure(&self.program, self.machine().await?, &spec, &call.events).await
    }

    async fn remove_network(&self, network: Named, _: Call) -> Result<Empty> {
        self.program.run(&["network", "rm", "--", &network.name]).await.map(empty)
    }

    async fn ensure_volume(&self, volume: Named, _: Call) -> Result<Empty> {
        volume::ensure(&self.program, &volume.name).await.map(empty)
    }

    async fn list_volumes(&self, _: Empty, _: Call) -> Result<Volumes> {
        volume::list(&self.program).await
    }

    async fn remove_volume(&self, volume: Named, _: Call) -> Result<Empty> {
        self.program.run(&["volume", "rm", "--", &volume.name]).await.map(empty)
    }

    async fn create_container(&self, spec: ContainerSpec, call: Call) -> Result<Empty> {
        container::create(&self.program, self.machine().await?, spec, &call.events).await.map(empty)
    }

    async fn start_container(&self, container: Named, call: Call) -> Result<Empty> {
        let machine = self.machine().await?;
        container::start(&self.program, machine, &container.name, &call.events).await.map(empty)
    }

    async fn stop_container(&self, stop: Stop, _: Call) -> Result<Empty> {
        container::stop(&self.program, &stop).await.map(empty)
    }

    async fn remove_container(&self, container: Named, _: Call) -> Result<Empty> {
        container::remove(&self.program, &container.name).await.map(empty)
    }

    async fn list_containers(&self, filter: Filter, _: Call) -> Result<Containers> {
        container::list(&self.program, &filter).await
    }

    async fn container_sizes(&self, measure: Measure, _: Call) -> Result<Sizes> {
        container::sizes(&self.program, &measure.containers).await
    }

    async fn inspect_container(&self, container: Named, _: Call) -> Result<ContainerDetails> {
        Ok(record::one(&self.program, &container.name).await?.details())
    }

    async fn container_logs(&self, container: Named, mut call: Call) -> Result<Empty> {
        container::logs(&self.program, &container.name, call.take_output()?).await.map(empty)
    }

    async fn exec(&self, exec: Exec, call: Call) -> Result<Exit> {
        exec::exec(&self.program, exec, call).await
    }

    async fn commit_container(&self, commit: Commit, _: Call) -> Result<Empty> {
        container::commit(&self.program, &commit).await.map(empty)
    }
}

fn empty((): ()) -> Empty {
    Empty {}
}
