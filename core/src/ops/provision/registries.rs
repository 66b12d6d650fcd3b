//! Starting a cluster's registry, and the caches that it uses.

use std::fs::File;
use std::net::Ipv4Addr;
use std::time::Duration;

use rekind_plugin_api::message::Protocol;

use super::Provision;
use super::prerequisites::Prerequisites;
use crate::engine::Engine;
use crate::host::dirs;
use crate::host::lock::{self, Access};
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
) -> Result<(Config, Option<File>)> {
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
        let path = dirs::runtime_directory()
            .unwrap_or_else(std::env::temp_dir)
            .join(format!(".rekind.{port}.lock"));
        match lock::acquire(&path, Access::Exclusive, Duration::ZERO).await {
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            held => {
                config.settings.registry_port = Some(port);
                return Ok((config, held.ok()));
            }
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
