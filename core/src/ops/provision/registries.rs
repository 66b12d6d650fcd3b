//! Starting a cluster's registry, and the caches that it uses.

use std::net::Ipv4Addr;

use rekind_plugin_api::message::Protocol;

use super::Provision;
use super::prerequisites::Prerequisites;
use crate::engine::Engine;
use crate::host::lock::{self, Reservation};
use crate::host::ports::HostPorts;
use crate::model::{Config, labels};
use crate::ops::caches;
use crate::plan::{http_proxy, registry};
use crate::{ErrorKind, Reporter, Result};

const PORTS_TO_TRY: usize = 100;

/// Moves a registry whose port the user has not chosen to the first that is free. The lock keeps that
/// from other creates until its container has it.
pub(crate) async fn with_free_port(
    engine: &Engine,
    config: &Config,
) -> Result<(Config, Option<Reservation>)> {
    let mut config = config.clone();
    let Some(first) = config.registry_port().filter(|_| config.settings.registry_may_move) else {
        return Ok((config, None));
    };
    let (others, info) =
        tokio::try_join!(engine.containers(labels::REGISTRY_PORT, None), engine.info())?;
    for port in (first..=u16::MAX).take(PORTS_TO_TRY) {
        let is_taken =
            others.iter().any(|it| it.labels.get(labels::REGISTRY_PORT) == Some(&port.to_string()));
        if is_taken
            || HostPorts::new(info.location)
                .check((Ipv4Addr::LOCALHOST, port).into(), Protocol::Tcp)
                .is_err()
        {
            continue;
        }
        if let Some(reservation) = lock::reserve(&port.to_string()).await {
            config.settings.registry_port = Some(port);
            return Ok((config, Some(reservation)));
        }
    }
    Ok((config, None))
}

/// One at a time, since not every engine can do more.
pub(crate) async fn start(
    provision: &Provision<'_>,
    config: &Config,
    prerequisites: &Prerequisites,
) -> Result<()> {
    let Some((image, _)) = registry::image(config).and_then(|it| prerequisites.images.get(it))
    else {
        return Ok(());
    };
    let proxy =
        http_proxy::variables(config, &prerequisites.host(&provision.id), &Reporter::default());
    for mut spec in registry::specs(config, image, &prerequisites.network_name, &proxy) {
        let (name, is_shared) = (spec.name.clone(), spec.labels.contains_key(labels::CACHE));
        if !is_shared {
            spec.labels.insert(labels::CREATION.into(), provision.id.clone());
        }
        match provision.run(spec, ()).await {
            Err(error) if is_shared && error.kind() == ErrorKind::AlreadyExists => {
                caches::start(provision.engine, &name).await?;
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
