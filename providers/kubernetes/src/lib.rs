//! rekind's provider for Kubernetes. A container is the one pod of a StatefulSet, in a namespace of
//! the outer cluster, and a network is a VXLAN between such pods.

mod admission;
mod container;
mod epilogue;
mod fault;
mod image;
mod names;
mod network;
mod outer;
mod pod;
mod power;
mod quota;
mod record;
mod settings;
mod stream;

use rekind_plugin_api::message::*;
use rekind_plugin_api::{Call, Definition, Error, ErrorKind, Provider, Result, async_trait};
use tokio::sync::OnceCell;

use outer::Outer;
use settings::Settings;

/// The provider, as rekind loads it.
pub const DEFINITION: Definition = Definition {
    name: "kubernetes",
    version: env!("CARGO_PKG_VERSION"),
    capabilities: &[
        capability::ADMIT,
        capability::CONFINE,
        capability::FORWARD,
        capability::LIMITS,
        capability::ON_REQUEST,
        capability::OVERLAY,
        capability::PARALLEL_START,
        capability::PULL_ONLY,
        capability::SUBNET,
    ],
    open: |_| Ok(Box::new(Kubernetes(OnceCell::new()))),
};

struct Kubernetes(OnceCell<Outer>);

impl Kubernetes {
    async fn outer(&self) -> Result<&Outer> {
        self.0.get_or_try_init(async || Outer::connect(Settings::from_env()?).await).await
    }
}

#[async_trait]
impl Provider for Kubernetes {
    async fn probe(&self, _: Empty, _: Call) -> Result<Probe> {
        let outer = self.outer().await?;
        Ok(Probe { version: outer.version().await?.git_version.clone(), endpoint: outer.place() })
    }

    async fn info(&self, _: Empty, _: Call) -> Result<EngineInfo> {
        self.outer().await?.info().await
    }

    async fn inspect_image(&self, image: Named, _: Call) -> Result<Image> {
        image::inspect(self.outer().await?, &image.name).await
    }

    async fn pull_image(&self, image: Named, _: Call) -> Result<Empty> {
        image::pull(self.outer().await?, &image.name).await.map(empty)
    }

    async fn ensure_network(&self, spec: NetworkSpec, _: Call) -> Result<Network> {
        network::ensure(self.outer().await?, &spec).await
    }

    async fn remove_network(&self, network: Named, _: Call) -> Result<Empty> {
        let name = network.name;
        Err(match network::members(self.outer().await?, &name).await?.first() {
            Some(member) => Error::other(format!("{} is on network {name:?}", member.name)),
            None => Error::new(ErrorKind::NotFound, format!("there is no network {name:?}")),
        })
    }

    async fn admit_containers(&self, admit: Admit, _: Call) -> Result<Empty> {
        admission::admit(self.outer().await?, &admit.containers).await.map(empty)
    }

    async fn create_container(&self, spec: ContainerSpec, _: Call) -> Result<Empty> {
        container::create(self.outer().await?, spec).await.map(empty)
    }

    async fn start_container(&self, container: Named, _: Call) -> Result<Empty> {
        power::start(self.outer().await?, &container.name).await.map(empty)
    }

    async fn stop_container(&self, stop: Stop, _: Call) -> Result<Empty> {
        power::stop(self.outer().await?, &stop).await.map(empty)
    }

    async fn remove_container(&self, container: Named, _: Call) -> Result<Empty> {
        power::remove(self.outer().await?, &container.name).await.map(empty)
    }

    async fn list_containers(&self, filter: Filter, _: Call) -> Result<Containers> {
        container::list(self.outer().await?, &filter).await
    }

    async fn inspect_container(&self, container: Named, _: Call) -> Result<ContainerDetails> {
        container::inspect(self.outer().await?, &container.name).await
    }

    async fn container_logs(&self, container: Named, mut call: Call) -> Result<Empty> {
        container::logs(self.outer().await?, &container.name, call.take_output()?).await.map(empty)
    }

    async fn exec(&self, exec: Exec, call: Call) -> Result<Exit> {
        stream::exec(self.outer().await?, exec, call).await
    }

    async fn forward_port(&self, forward: Forward, call: Call) -> Result<Empty> {
        stream::forward(self.outer().await?, &forward, call).await.map(empty)
    }
}

fn empty((): ()) -> Empty {
    Empty {}
}
