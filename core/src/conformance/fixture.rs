//! What the requirements share: names, what earlier ones have found, and the clearing up.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::OnceLock;

use rekind_plugin_api::message::{ContainerSpec, Network, Port, capability};
use rekind_plugin_api::{Call, Provider};
use ring::rand::{SystemRandom, generate};
use tempfile::TempDir;

use super::Checked;
use super::test_image::TestImage;
use crate::engine::Engine;
use crate::model::DEFAULT_IMAGE;
use crate::{Error, ErrorKind, Result};

/// Every container has this label, with its part as the value.
const LABEL_PREFIX: &str = "io.rekind.check";

/// The parts that containers play, which end their names.
pub(super) const PLAIN: &str = "plain";
pub(super) const SYSTEM: &str = "system";
pub(super) const MISSING: &str = "missing";
pub(super) const WRITER: &str = "writer";
pub(super) const READER: &str = "reader";
pub(super) const PARALLEL: [&str; 3] = ["first", "second", "third"];

pub(super) struct Fixture {
    pub engine: Engine,
    /// Sets this run apart from all others.
    pub id: [u8; 4],
    /// A loopback port that nothing listens on, so that no image's name leads to a registry.
    closed_port: u16,
    /// The directory to mount.
    pub directory: TempDir,
    pub test_image: Found<TestImage>,
    /// What containers are made from if the test image will not do.
    pub node_image: String,
    /// The image that containers are made from.
    pub runnable: Found<String>,
    pub network: Found<Network>,
    /// What the plain container was asked to be.
    pub plain: Found<ContainerSpec>,
    /// Its ports when it first ran.
    pub ports: OnceLock<Vec<Port>>,
}

/// Something that one requirement finds and later ones use.
pub(super) struct Found<T>(OnceLock<T>);

impl<T> Found<T> {
    fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(super) fn keep(&self, value: T) -> &T {
        self.0.get_or_init(|| value)
    }

    pub(super) fn get(&self) -> Result<&T> {
        self.0.get().ok_or_else(|| Error::new("an earlier requirement is not met"))
    }
}

impl Fixture {
    pub(super) fn new(engine: &Engine) -> Result<Self> {
        let id = generate(&SystemRandom::new()).map_err(|_| Error::new("no random numbers"))?;
        Ok(Self {
            engine: engine.clone(),
            id: id.expose(),
            closed_port: free_port()?,
            // The space and the comma find out a provider that does not quote them.
            directory: TempDir::with_prefix("rekind-check, mount ")?,
            test_image: Found::new(),
            node_image: DEFAULT_IMAGE.into(),
            runnable: Found::new(),
            network: Found::new(),
            plain: Found::new(),
            ports: OnceLock::new(),
        })
    }

    pub(super) fn provider(&self) -> &dyn Provider {
        self.engine.provider()
    }

    pub(super) fn call(&self) -> Call {
        self.engine.call()
    }

    /// The network's and the volume's name, and the start of all others.
    pub(super) fn name(&self) -> String {
        format!("rekind-check-{:08x}", u32::from_be_bytes(self.id))
    }

    /// The network that a container is connected to afterwards.
    pub(super) fn second_network(&self) -> String {
        format!("{}-second", self.name())
    }

    pub(super) fn label(&self) -> String {
        format!("{LABEL_PREFIX}.{:08x}", u32::from_be_bytes(self.id))
    }

    pub(super) fn container(&self, part: &str) -> String {
        format!("{}-{part}", self.name())
    }

    /// The test image's names: one with no registry, and one whose registry has a port.
    pub(super) fn image_names(&self) -> [String; 2] {
        [format!("{}:short", self.name()), self.image("long")]
    }

    pub(super) fn image(&self, tag: &str) -> String {
        format!("127.0.0.1:{}/{}:{tag}", self.closed_port, self.name())
    }

    /// A container with only a name, a label and an image.
    pub(super) fn spec(&self, part: &str, image: &str) -> ContainerSpec {
        ContainerSpec {
            name: self.container(part),
            image: image.into(),
            labels: [(self.label(), part.into())].into(),
            ..ContainerSpec::default()
        }
    }

    /// Runs a shell script in a container, and returns its output.
    pub(super) async fn shell(&self, part: &str, script: &str) -> Checked<String> {
        let command = self.engine.command(&self.container(part), ["sh", "-ec", script]);
        let output = command.label(format!("`{script}`")).run().await?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// Waits until a container has logged `word`, and returns its log.
    pub(super) async fn logged(&self, part: &str, word: &str) -> Checked<String> {
        let mut log = String::new();
        for attempt in 1..=20 {
            log = self.engine.log(&self.container(part)).await?;
            if log.contains(word) {
                return Ok(log);
            }
            tokio::time::sleep(std::time::Duration::from_millis(50) * attempt).await;
        }
        Err(Error::new(format!("the log lacks {word:?}")).with_evidence("Log", &log).into())
    }

    /// Removes every container that a requirement may have made. It goes by names rather than by
    /// a list, which may be the very thing that is broken.
    pub(super) async fn remove_containers(&self) -> Result<()> {
        let mut result = Ok(());
        for part in [PLAIN, SYSTEM, MISSING, WRITER, READER].into_iter().chain(PARALLEL) {
            result = result.and(self.engine.remove(&self.container(part)).await);
        }
        result
    }

    /// Removes all that may be left, and warns of what stays.
    pub(super) async fn clear(self) {
        let (engine, name) = (&self.engine, self.name());
        let mut results = vec![self.remove_containers().await];
        if engine.can(capability::VOLUMES) {
            results.push(engine.remove_volume(&name).await);
        }
        for network in [self.name(), self.second_network()] {
            let network = self.provider().remove_network(network.as_str().into(), self.call());
            results.push(engine.limited(network).await.map(drop));
        }
        for image in [self.image("committed")].into_iter().chain(self.image_names()) {
            let image = self.provider().remove_image(image.as_str().into(), self.call());
            results.push(engine.limited(image).await.map(drop));
        }
        let nothing_there = [ErrorKind::NotFound, ErrorKind::Unavailable, ErrorKind::Unsupported];
        for error in results.into_iter().filter_map(Result::err) {
            if !nothing_there.contains(&error.kind()) {
                let hint =
                    format!("remove the containers, networks, volumes and images named {name}");
                engine.reporter().warn(format!("cannot clear up: {error}"), hint);
            }
        }
    }
}

pub(super) fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}
