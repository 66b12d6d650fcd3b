//! What an engine can be known to refuse of a config, before anything is pulled or made.

use std::collections::BTreeMap;

use rekind_plugin_api::message::{Admit, Attachment, Image, Protocol, capability};

use super::Engine;
use crate::model::{Config, PortMapping};
use crate::plan::{Host, containers};
use crate::util::env::variable;
use crate::{Error, ErrorKind, Reporter, Result};

impl Engine {
    pub(crate) async fn admit(&self, config: &Config) -> Result<()> {
        self.check_capabilities(config)?;
        if !self.can(capability::ADMIT) {
            return Ok(());
        }
        let images = config.nodes.iter().map(|it| &*it.image);
        let images = images.chain(containers::load_balancer_image(config));
        let unknown = |name: &str| (name.to_owned(), (name.to_owned(), Image::default()));
        let host = Host {
            engine: self.info().await?,
            network: "",
            subnets: &[],
            images: &BTreeMap::from_iter(images.map(unknown)),
            variable: &variable,
            creation: "",
        };
        let places = vec![Attachment::default(); config.nodes.len() + 1];
        let any_port = |_: &str, _: &PortMapping| Ok(0);
        // Its warnings come when the containers are planned in earnest.
        let containers = containers::specs(config, &host, places, any_port, &Reporter::default())?;
        self.limited(self.provider.admit_containers(Admit { containers }, self.call())).await?;
        Ok(())
    }

    /// A provider would pass over what it does not know.
    fn check_capabilities(&self, config: &Config) -> Result<()> {
        let (settings, resources) =
            (&config.settings, || config.nodes.iter().map(|it| &it.resources));
        let needs = [
            (capability::LIMITS, resources().any(|it| it.controllers().next().is_some())),
            (capability::DEVICES, resources().any(|it| !it.devices.is_empty())),
            (capability::LOGINS, !settings.registry_logins.is_empty()),
            (capability::SUBNET, settings.subnet.is_some()),
        ];
        if let Some((lacking, _)) = needs.iter().find(|(name, needed)| *needed && !self.can(name)) {
            return Err(self.unsupported(&format!("lacks the capability {lacking:?}")));
        }
        let has_udp = settings.ports.iter().any(|it| it.protocol != Protocol::Tcp);
        let has_caches = !settings.registry_caches.is_empty();
        let conflicts = [
            (capability::PULL_ONLY, settings.engine_images, "has no images for --engine-images"),
            (capability::FORWARD, has_udp, "forwards only TCP ports"),
            (capability::OVERLAY, settings.registry_port.is_some(), "cannot run a --registry"),
            (capability::OVERLAY, has_caches, "cannot run a --registry-cache"),
        ];
        if let Some((.., why)) = conflicts.iter().find(|(name, asked, _)| *asked && self.can(name))
        {
            return Err(self.unsupported(why));
        }
        if config.has_cloud_provider() { self.admit_cloud_provider() } else { Ok(()) }
    }

    /// Its proxies come and go by themselves, and nothing would forward their ports.
    pub(crate) fn admit_cloud_provider(&self) -> Result<()> {
        if self.can(capability::FORWARD) {
            return Err(self.unsupported("cannot publish proxies, so there is no --cloud-provider"));
        }
        Ok(())
    }

    fn unsupported(&self, why: &str) -> Error {
        Error::of(ErrorKind::Unsupported, format!("provider {} {why}", self.name))
            .with_hint("leave that setting out, or use another provider")
    }
}
