//! Making containers, for a new cluster, a restored one, or one that runs.

mod abandon;
pub(super) mod boot;
pub(super) mod containerd;
pub(super) mod host_paths;
pub(super) mod join;
pub(super) mod lender;
pub(super) mod logins;
pub(super) mod prerequisites;
pub(super) mod registries;
pub(super) mod subnets;
pub(super) mod watch;

use std::fs::File;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use rekind_plugin_api::message::{Attachment, ContainerSpec, Port, capability};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, info_span};

use self::lender::Lender;
use self::prerequisites::Prerequisites;
use crate::engine::Engine;
use crate::host::ports::HostPorts;
use crate::host::{Journal, last_provider};
use crate::model::{Config, PortMapping};
use crate::plan::{containers, layers};
use crate::util::error::Context;
use crate::util::random::random_word;
use crate::{ErrorKind, Result};

/// The containers that one run of a command makes.
pub(super) struct Provision<'a> {
    pub engine: &'a Engine,
    cluster: &'a str,
    /// The value of the label that marks them.
    pub id: String,
    /// Engine calls that must end before cleaning up: one that is cut off may still take effect.
    pending: TaskTracker,
}

impl<'a> Provision<'a> {
    pub(super) fn new(engine: &'a Engine, cluster: &'a str) -> Result<Self> {
        Ok(Self { engine, cluster, id: random_word(12)?, pending: TaskTracker::new() })
    }

    /// From now until its end, the journal tells the next command of these containers.
    pub(super) fn begin(&self, journal: &mut Journal, network: &str) {
        last_provider::note(self.cluster, self.engine.name(), network);
        journal.begin(self.engine.name(), vec![self.id.clone()]);
    }

    /// The config's nodes in order, and then the load balancer if `places` has a place for it too.
    /// Each gets back those of its `former_ports` that are free.
    pub(super) fn specs<'p>(
        &self,
        config: &Config,
        prerequisites: &Prerequisites,
        places: Vec<Attachment>,
        former_ports: impl Fn(&str) -> &'p [Port],
    ) -> Result<Vec<ContainerSpec>> {
        let mut ports = HostPorts::new(prerequisites.info.location);
        let choose = |container: &str, mapping: &PortMapping| {
            ports.reclaim(mapping, former_ports(container))
        };
        containers::specs(
            config,
            &prerequisites.host(&self.id),
            places,
            choose,
            self.engine.reporter(),
        )
    }

    /// Makes and starts the containers, and has `fill` give each its files.
    ///
    /// `address_lock` is given up once every container exists, with its addresses in its labels.
    pub(super) async fn launch<T>(
        &self,
        mut specs: Vec<ContainerSpec>,
        address_lock: Option<File>,
        lender: &Lender,
        fill: impl AsyncFn(&ContainerSpec) -> Result<T>,
    ) -> Result<Vec<T>> {
        host_paths::make_missing(
            &mut specs,
            self.engine.info().await?.location,
            self.engine.reporter(),
        );
        lender.mount(&mut specs);
        let at_once = if self.engine.can(capability::PARALLEL_START) { specs.len() } else { 1 };
        let slots = Semaphore::new(at_once);
        let locks = std::iter::repeat_n(Arc::new(address_lock), specs.len());
        let launches = specs.iter().zip(locks).map(|(spec, lock)| {
            let launch = async {
                let slot = slots.acquire().await;
                self.run(spec.clone(), lock).await?;
                drop(slot);
                fill(spec).await
            };
            launch.instrument(info_span!("launch", node = spec.name))
        });
        Ok(tokio::try_join!(try_join_all(launches), lender.prepare(&specs).map(Ok))?.0)
    }

    /// Makes and starts one container. `lock` is held until it exists.
    async fn run(&self, spec: ContainerSpec, lock: impl Send + 'static) -> Result<()> {
        let (engine, name) = (self.engine.clone(), spec.name.clone());
        let run = async move {
            engine.create_container(spec).instrument(info_span!("create")).await?;
            drop(lock);
            engine.start(&name).instrument(info_span!("start")).await
        };
        let outcome = self.pending.spawn(run.in_current_span()).await.context("a task was lost")?;
        outcome.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                error.with_hint("another container has that name: choose another --name")
            }
            _ if error.to_string().contains(layers::VOLUME_PREFIX) => error
                .with_hint("run `rekind delete caches layer-store`, or give --layer-store false"),
            _ => error,
        })
    }
}
