//! What must be in place before any container: a fit engine, the images and the network.

use std::collections::{BTreeMap, BTreeSet};

use rekind_plugin_api::message::{EngineInfo, Image, Network, NetworkSpec};
use tracing::instrument;

use super::Creation;
use crate::config::IpFamily;
use crate::doctor::{self, Machine, Stage};
use crate::error::Context;
use crate::host::variable;
use crate::plan::{addresses, containers};
use crate::{Error, Result, Step};

const DEFAULT_NETWORK: &str = "kind";

impl Creation<'_> {
    pub(super) fn network_name(&self) -> String {
        let variable_name =
            format!("KIND_EXPERIMENTAL_{}_NETWORK", self.engine.name().to_uppercase());
        let Some(name) = variable(&variable_name) else { return DEFAULT_NETWORK.into() };
        self.engine.reporter().note(format!("Using network {name:?} due to {variable_name}"));
        name
    }

    /// Facts about the engine and its machine, if they can run the cluster.
    #[instrument(name = "checks", skip_all)]
    pub(super) async fn checked_engine(&self) -> Result<(&EngineInfo, Machine)> {
        let (info, here) = tokio::join!(self.engine.info(), Machine::here());
        let (info, host) = info.map(|info| (info, doctor::on_engines_side(info, here)))?;
        self.check(Stage::BeforeAnything, info, &host).map(|()| (info, host))
    }

    #[instrument(name = "checks in a node", skip_all)]
    pub(super) async fn check_from_node(&self, host: &Machine) -> Result<()> {
        let Some(node) = self.config.nodes.first() else { return Ok(()) };
        // If the node is gone, the bring-up has more to say about it.
        let inside = Machine::around(self.engine, &node.name).await.unwrap_or_default();
        self.check(Stage::InFirstNode, self.engine.info().await?, &host.clone().with(inside))
    }

    fn check(&self, stage: Stage, info: &EngineInfo, machine: &Machine) -> Result<()> {
        if self.options.skip_checks {
            return Ok(());
        }
        doctor::preflight(stage, info, machine, self.config, self.engine.reporter())
    }

    /// Pulls are shown, and so made, one after another: they would only share the line.
    #[instrument(name = "images", skip_all)]
    pub(super) async fn ensure_images(&self) -> Result<BTreeMap<String, (String, Image)>> {
        let nodes: BTreeSet<_> = self.config.nodes.iter().map(|node| &*node.image).collect();
        let node_images = nodes.into_iter().map(|image| (image, Step::EnsureImage(image.into())));
        let envoy = containers::load_balancer_image(self.config)
            .map(|image| (image, Step::Other(format!("Ensuring load balancer image ({image})"))));
        let mut images = BTreeMap::new();
        for (image, step) in node_images.chain(envoy) {
            let ensured =
                self.engine.reporter().step(step, self.engine.ensure_image(image)).await?;
            images.insert(image.to_owned(), ensured);
        }
        Ok(images)
    }

    #[instrument(name = "network", skip_all)]
    pub(super) async fn ensure_network(&self, name: &str) -> Result<Network> {
        let spec = NetworkSpec { name: name.into(), ipv6_subnets: addresses::ipv6_subnets(name) };
        let ensured =
            self.engine.limited(self.engine.provider().ensure_network(spec, self.engine.call()));
        let network = ensured.await.context(format!("cannot set up network {name:?}"))?;
        let has_ipv6 = network.subnets.iter().any(|subnet| subnet.contains(':'));
        if self.config.networking.family != IpFamily::Ipv4 && !has_ipv6 {
            return Err(Error::new(format!("the cluster needs IPv6, and network {name:?} has none"))
                .with_hint("switch IPv6 on where the engine runs and remove that network, or use ipFamily: ipv4"));
        }
        if !network.fixed_addresses {
            self.engine.reporter().warn(
                format!("network {name:?} gives no fixed addresses, so the cluster may not survive a restart"),
                "delete the clusters on it; the network is then made anew",
            );
        }
        Ok(network)
    }
}

pub(super) fn check_architectures(
    engine: &EngineInfo,
    images: &BTreeMap<String, (String, Image)>,
    reporter: &crate::Reporter,
) {
    for (name, (_, image)) in images {
        let (built, runs) = (&image.architecture, &engine.architecture);
        if built != runs && !built.is_empty() && !runs.is_empty() {
            let message = format!(
                "{name} is for {built} and the engine runs on {runs}: under emulation nodes rarely work"
            );
            reporter.warn(message, "remove that image, or name one for this processor");
        }
    }
}
