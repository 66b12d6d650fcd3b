//! Facts about the machine that an engine runs on, as this program and a node see it.

mod files;
mod host;
mod kernel;
#[cfg(target_os = "linux")]
mod linux;
mod node;
#[cfg(test)]
mod tests;

use rekind_plugin_api::message::{ContainerSpec, State, Volume};

use self::files::Files;
use crate::Result;
use crate::engine::Engine;

pub(super) use self::host::{Host, Route};
pub(super) use self::kernel::Kernel;
pub(super) use self::node::Node;

const PROBE: &str = include_str!("probe");
/// Marks the short-lived container that facts are read in.
const PROBE_LABEL: &str = "dev.rekind.probe";

/// A part is None if it was not seen.
#[derive(Debug, Clone, Default)]
pub(crate) struct Machine {
    pub(super) kernel: Option<Kernel>,
    pub(super) host: Option<Host>,
    pub(super) node: Option<Node>,
    pub(super) is_in_container: bool,
}

impl Machine {
    /// The machine that this program runs on. What cannot be read is left out.
    pub(crate) async fn here() -> Self {
        #[cfg(target_os = "linux")]
        {
            // Reading another process's files in `/proc` hangs if that process does.
            let limit = std::time::Duration::from_secs(20);
            let reading = tokio::task::spawn_blocking(linux::machine);
            if let Ok(Ok(machine)) = tokio::time::timeout(limit, reading).await {
                return machine;
            }
        }
        Self::default()
    }

    /// The machine as a running node sees it.
    pub(crate) async fn around(engine: &Engine, node: &str) -> Result<Self> {
        let output = engine.command(node, probe()).label("the probe").run().await?;
        Ok(Self::from_probe(&String::from_utf8_lossy(&output)))
    }

    fn from_probe(output: &str) -> Self {
        let files = Files::parse(output);
        Self { kernel: Kernel::read(&files), node: Node::read(&files), ..Self::default() }
    }

    /// The machine as a node made from `image` would see it.
    pub(super) async fn around_new_node(engine: &Engine, image: &str) -> Result<Self> {
        // Those of runs that were killed have stopped by themselves.
        let left = engine.containers(PROBE_LABEL, None).await?;
        for container in left.iter().filter(|it| it.state != State::Running) {
            engine.remove(&container.name).await?;
        }
        let name = format!("rekind-probe-{}", std::process::id());
        let spec = ContainerSpec {
            name: name.clone(),
            image: image.into(),
            command: vec!["sleep".into(), "120".into()],
            labels: [(PROBE_LABEL.into(), "1".into())].into(),
            system: true,
            volumes: vec![Volume { target: "/var".into(), may_be_empty: true }],
            ..ContainerSpec::default()
        };
        let probed = async {
            engine.create_container(spec).await?;
            engine.start(&name).await?;
            Self::around(engine, &name).await
        };
        let machine = probed.await;
        engine.remove(&name).await.and(machine)
    }

    /// Where both know a fact, `nearer` is believed.
    pub(crate) fn with(self, nearer: Self) -> Self {
        Self {
            kernel: self.kernel.into_iter().chain(nearer.kernel).reduce(Kernel::with),
            host: nearer.host.or(self.host),
            node: nearer.node.or(self.node),
            is_in_container: self.is_in_container || nearer.is_in_container,
        }
    }

    pub(crate) fn is_in_container(&self) -> bool {
        self.is_in_container
    }

    /// The cgroup controllers that nodes get.
    pub(super) fn controllers(&self) -> Option<&str> {
        let seen = self.node.as_ref().and_then(|node| node.controllers.as_deref());
        seen.or_else(|| self.host.as_ref()?.controllers.as_deref())
    }

    /// How many user IDs a rootless node gets besides the user's own.
    pub(super) fn subordinate_ids(&self) -> Option<u64> {
        let seen = self.node.as_ref().map(|node| node.ids.saturating_sub(1));
        seen.or_else(|| self.host.as_ref()?.subordinate_ids)
    }

    pub(super) fn lacks_systemd(&self) -> bool {
        self.host.as_ref().is_some_and(|host| !host.has_systemd)
    }
}

fn probe() -> Vec<&'static str> {
    ["/bin/sh", "-c", PROBE, "probe"]
        .into_iter()
        .chain(Kernel::paths())
        .chain(Node::PATHS)
        .collect()
}
