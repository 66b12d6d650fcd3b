//! Facts about the machine that an engine runs on, as the script `probe` prints them.

use std::process::{Command, Stdio};
use std::time::Duration;

use rekind_plugin_api::message::{ContainerSpec, State, Volume};

use crate::Result;
use crate::engine::Engine;

const PROBE: &str = include_str!("probe");
/// Marks the short-lived container that facts are read in.
const PROBE_LABEL: &str = "dev.rekind.probe";
/// Reading another process's files in `/proc` hangs if that process does.
const LIMIT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Default)]
pub(crate) struct Machine(Vec<(String, String)>);

impl Machine {
    pub(super) fn parse(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Self(pairs.map(|(name, value)| (name.into(), value.trim().into())).collect())
    }

    /// The machine that this program runs on. What cannot be read is left out.
    pub(crate) async fn here() -> Self {
        if !cfg!(target_os = "linux") {
            return Self::default();
        }
        let run = tokio::task::spawn_blocking(|| {
            Command::new("/bin/sh")
                .args(["-c", PROBE, "probe", "host"])
                .stdin(Stdio::null())
                .output()
        });
        match tokio::time::timeout(LIMIT, run).await {
            Ok(Ok(Ok(output))) => Self::parse(&String::from_utf8_lossy(&output.stdout)),
            _ => Self::default(),
        }
    }

    /// The machine as a running node sees it.
    pub(crate) async fn around(engine: &Engine, node: &str) -> Result<Self> {
        let probe = engine.command(node, ["/bin/sh", "-c", PROBE, "probe", "node"]);
        Ok(Self::parse(&String::from_utf8_lossy(&probe.label("the probe").run().await?)))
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
    pub(crate) fn with(mut self, nearer: Self) -> Self {
        self.0.extend(nearer.0);
        self
    }

    pub(super) fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn text<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).last()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub(crate) fn is_in_container(&self) -> bool {
        self.has("in-container")
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    /// The lowest of several limits.
    pub(super) fn least(&self, name: &str) -> Option<u64> {
        self.all(name).filter_map(|value| value.parse().ok()).min()
    }
}
