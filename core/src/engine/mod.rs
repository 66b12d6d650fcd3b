//! A container engine, as the rest of core uses it: with time limits, and with its events reported.

mod admit;
mod exec;
pub mod plugin;
mod pull;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ipnet::Ipv4Net;
use rekind_plugin_api::message::{
    Attachment, Connect, Container, ContainerDetails, ContainerSpec, Credentials, Empty,
    EngineInfo, Filter, Forward, Image, Measure, Network, NetworkSpec, SaveExcept, Stop,
    capability,
};
use rekind_plugin_api::{Call, Input, Output, Provider};
use semver::Version;
use tokio::sync::OnceCell;

use crate::model::{addresses, labels};
use crate::util::error::Context;
use crate::{Error, ErrorKind, Reporter, Result};

pub(crate) use exec::{Command, Finished, capture};

/// The longest that an engine may take over a call that moves no image.
/// Under emulation, starting a container takes a minute.
const CALL_LIMIT: Duration = Duration::from_secs(300);

/// The longest that one archive may take.
pub(crate) const TRANSFER_LIMIT: Duration = Duration::from_secs(2 * 60 * 60);

/// A container engine, reached through its provider.
#[derive(Clone)]
pub struct Engine {
    name: Arc<str>,
    capabilities: Arc<[String]>,
    /// The version that its plugin speaks. None stands for the current one.
    protocol: Option<Version>,
    provider: Arc<dyn Provider>,
    info: Arc<OnceCell<EngineInfo>>,
    reporter: Reporter,
}

impl Engine {
    pub(crate) fn new(
        name: &str,
        capabilities: &[String],
        provider: Arc<dyn Provider>,
        reporter: Reporter,
    ) -> Self {
        let (name, capabilities) = (name.into(), capabilities.into());
        Self { name, capabilities, protocol: None, provider, info: Arc::default(), reporter }
    }

    fn speaking(self, protocol: Version) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    /// The provider's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own == capability)
    }

    /// Whether the provider keeps the promises of that version of the protocol.
    pub(crate) fn speaks(&self, version: &Version) -> bool {
        self.protocol.as_ref().is_none_or(|own| own >= version)
    }

    pub(crate) fn provider(&self) -> &dyn Provider {
        &*self.provider
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    /// A call with no streams, whose events are reported.
    pub(crate) fn call(&self) -> Call {
        Call { events: self.reporter.provider_events(), ..Call::default() }
    }

    /// Waits for a call that moves no image, but not for ever.
    pub(crate) async fn limited<T>(
        &self,
        call: impl Future<Output = rekind_plugin_api::Result<T>>,
    ) -> Result<T> {
        match tokio::time::timeout(CALL_LIMIT, call).await {
            Ok(result) => Ok(result?),
            Err(_) => Err(Error::of(
                ErrorKind::TimedOut,
                format!("{} gave no answer in {CALL_LIMIT:?}", self.name),
            )
            .with_hint("restart the engine, then try again")),
        }
    }

    /// Facts about the engine, which is asked once.
    pub(crate) async fn info(&self) -> Result<&EngineInfo> {
        let ask = || self.limited(self.provider.info(Empty {}, self.call()));
        self.info
            .get_or_try_init(ask)
            .await
            .context(format!("cannot ask {} about itself", self.name))
    }

    /// The image of that name, if the engine has it.
    pub(crate) async fn image(&self, name: &str) -> Result<Option<Image>> {
        found(self.limited(self.provider.inspect_image(name.into(), self.call())).await)
            .context(format!("cannot inspect image {name:?}"))
    }

    /// Writes an archive, which may lack the blobs of `layers`, given with their sizes.
    pub(crate) async fn save_image(
        &self,
        name: &str,
        layers: BTreeMap<String, u64>,
        output: Output,
    ) -> Result<()> {
        let call = Call { output: Some(output), ..self.call() };
        let save = match self.can(capability::SAVE_EXCEPT) && !layers.is_empty() {
            true => self.provider.save_image_except(SaveExcept { name: name.into(), layers }, call),
            false => self.provider.save_image(name.into(), call),
        };
        let saved = tokio::time::timeout(TRANSFER_LIMIT, save).await.context("cannot save it")?;
        saved.map(drop).context(format!("{} cannot save it", self.name))
    }

    /// Needs [`capability::LOGINS`].
    pub(crate) async fn login(&self, registry: &str) -> Result<Credentials> {
        self.limited(self.provider.find_login(registry.into(), self.call())).await
    }

    /// What containers can be made from, for the image of that ID.
    pub(crate) async fn image_name(&self, id: &str) -> Result<Option<String>> {
        Ok(self.image(id).await?.map(|it| it.names.into_iter().next().unwrap_or(it.id)))
    }

    /// Sorted by name.
    pub(crate) async fn containers(
        &self,
        label: &str,
        value: Option<&str>,
    ) -> Result<Vec<Container>> {
        let filter = Filter { label: label.into(), value: value.map(Into::into) };
        let listed = self.limited(self.provider.list_containers(filter, self.call())).await;
        let mut containers = listed.context("cannot list containers")?.containers;
        // An engine may take the value for a pattern.
        containers.retain(|it| {
            value.is_none_or(|value| it.labels.get(label).is_some_and(|it| it == value))
        });
        containers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(containers)
    }

    pub(crate) async fn inspect(&self, container: &str) -> Result<ContainerDetails> {
        self.limited(self.provider.inspect_container(container.into(), self.call()))
            .await
            .context(format!("cannot inspect container {container:?}"))
    }

    pub(crate) async fn inspect_if_present(
        &self,
        container: &str,
    ) -> Result<Option<ContainerDetails>> {
        found(self.inspect(container).await)
    }

    /// Where this machine sees a running container's files, if it does.
    pub(crate) async fn root(&self, container: &str) -> Result<Option<PathBuf>> {
        if !self.can(capability::ROOT) {
            return Ok(None);
        }
        let root = self.limited(self.provider.container_root(container.into(), self.call()));
        Ok(root.await?.path.map(PathBuf::from))
    }

    /// The bytes that each container has to itself, if the provider can tell.
    pub(crate) async fn sizes(
        &self,
        containers: Vec<String>,
    ) -> Result<Option<BTreeMap<String, u64>>> {
        if !self.can(capability::SIZES) || containers.is_empty() {
            return Ok(None);
        }
        let sizes =
            self.limited(self.provider.container_sizes(Measure { containers }, self.call()));
        Ok(Some(sizes.await.context(format!("{} cannot measure its containers", self.name))?.bytes))
    }

    /// The network that a cluster has to itself, if each has one. Commands on several machines would
    /// hand out the same addresses on one that they shared.
    pub(crate) fn own_network(&self, cluster: &str) -> Option<String> {
        self.can(capability::OVERLAY).then(|| cluster.into())
    }

    /// `subnet` counts only if the network has to be made.
    pub(crate) async fn ensure_network(
        &self,
        name: &str,
        subnet: Option<Ipv4Net>,
    ) -> Result<Network> {
        let spec = NetworkSpec {
            name: name.into(),
            ipv4_subnet: subnet.map(|subnet| subnet.to_string()),
            ipv6_subnets: addresses::ipv6_subnets(name),
        };
        let ensured = self.limited(self.provider.ensure_network(spec, self.call())).await;
        ensured.context(format!("cannot set up network {name:?}"))
    }

    /// Needs [`capability::VOLUMES`].
    pub(crate) async fn ensure_volume(&self, name: &str) -> Result<()> {
        let ensured = self.limited(self.provider.ensure_volume(name.into(), self.call()));
        ensured.await.map(drop).context(format!("cannot create volume {name:?}"))
    }

    /// Their names. A provider without [`capability::VOLUMES`] has none.
    pub(crate) async fn volumes(&self) -> Result<Vec<String>> {
        if !self.can(capability::VOLUMES) {
            return Ok(Vec::new());
        }
        let listed = self.limited(self.provider.list_volumes(Empty {}, self.call()));
        Ok(listed.await.context("cannot list volumes")?.names)
    }

    /// It fails if a container mounts it.
    pub(crate) async fn remove_volume(&self, name: &str) -> Result<()> {
        let removed = self.limited(self.provider.remove_volume(name.into(), self.call()));
        removed.await.map(drop).context(format!("cannot remove volume {name:?}"))
    }

    /// Unless it is a system container, it holds only the Linux capabilities that it asks for.
    pub(crate) async fn create_container(&self, mut spec: ContainerSpec) -> Result<()> {
        let asked = spec.linux_capabilities.take().unwrap_or_default();
        if !self.can(capability::CONFINE) {
            // Such a provider can add only all of them.
            spec.system |= !asked.is_empty();
        } else if !spec.system {
            spec.linux_capabilities = Some(asked);
        }
        let what = format!("cannot create {}", spec.name);
        self.limited(self.provider.create_container(spec, self.call()))
            .await
            .map(drop)
            .context(what)
    }

    pub(crate) async fn start(&self, container: &str) -> Result<()> {
        let started = self.limited(self.provider.start_container(container.into(), self.call()));
        started.await.map(drop).context(format!("cannot start container {container:?}"))
    }

    pub(crate) async fn stop(&self, container: &str, grace_seconds: u32) -> Result<()> {
        let request = Stop { name: container.into(), grace_seconds };
        let stopped = self.limited(self.provider.stop_container(request, self.call()));
        stopped.await.map(drop).context(format!("cannot stop container {container:?}"))
    }

    /// Removes a container and its volumes. It is no fault if it is gone already.
    pub(crate) async fn remove(&self, container: &str) -> Result<()> {
        let removed = self.limited(self.provider.remove_container(container.into(), self.call()));
        found(removed.await).map(drop).context(format!("cannot remove container {container:?}"))
    }

    /// Removes all at once, and goes on past a failure.
    pub(crate) async fn remove_all(&self, containers: &[String]) -> Result<()> {
        Error::gather_from(join_all(containers.iter().map(|name| self.remove(name))).await)
    }

    /// Puts a container back on its network. Needs [`capability::CONNECT`].
    pub(crate) async fn connect(&self, container: &str, attachment: Attachment) -> Result<()> {
        let what = format!("cannot connect {container} to network {:?}", attachment.network);
        let request = Connect { container: container.into(), attachment };
        self.limited(self.provider.connect_network(request, self.call()))
            .await
            .map(drop)
            .context(what)
    }

    /// Removes a network that was made for a subnet, if none of rekind's containers is on it.
    /// It would stand in the way of a subnet that overlaps.
    pub(crate) async fn release_network(&self, name: &str) -> Result<()> {
        if !name.starts_with(addresses::SUBNET_NETWORK)
            || !self.containers(labels::NETWORK, Some(name)).await?.is_empty()
        {
            return Ok(());
        }
        match self.limited(self.provider.remove_network(name.into(), self.call())).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            // It is gone, or the user has containers on it.
            Err(error) => tracing::debug!("network {name} is not removed: {error}"),
            Ok(_) => {}
        }
        Ok(())
    }

    /// The addresses that rekind's containers have, whether or not they run.
    pub(crate) async fn reserved_addresses(&self) -> Result<BTreeSet<IpAddr>> {
        let holders = self.containers(labels::ADDRESSES, None).await?;
        Ok(holders.iter().flat_map(|holder| labels::addresses(&holder.labels)).collect())
    }

    /// The names of the containers whose label has that value, sorted.
    pub(crate) async fn names_with(&self, label: &str, value: &str) -> Result<Vec<String>> {
        let containers = self.containers(label, Some(value)).await?;
        Ok(containers.into_iter().map(|container| container.name).collect())
    }

    /// Carries one connection to a container's port. Needs [`capability::FORWARD`].
    pub(crate) async fn forward(&self, to: Forward, input: Input, output: Output) -> Result<()> {
        let what = format!("cannot reach port {} of {}", to.port, to.container);
        let call = Call { input: Some(input), output: Some(output), ..self.call() };
        self.provider.forward_port(to, call).await.map(drop).context(what)
    }

    /// The end of a container's log.
    pub(crate) async fn log(&self, container: &str) -> Result<String> {
        let (reader, writer) = rekind_plugin_api::pipe()?;
        let call = Call { output: Some(writer), ..self.call() };
        let logs = self.limited(self.provider.container_logs(container.into(), call));
        let (_, text) = tokio::try_join!(logs, capture(reader))?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

/// Turns "not found" into `None`.
fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
