//! Containers that serve a cluster and are none of its nodes: proxies, and its registry.
//!
//! They lack kind's labels, so that `get nodes` and `load` do not take them for nodes.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::net::IpAddr;
use std::time::Duration;

use rekind_plugin_api::message::{Container, ContainerSpec, State};

use super::labels;
use crate::host::variable;
use crate::{Engine, Result};

#[derive(Debug, Clone)]
pub(crate) struct Companion(Container);

impl Companion {
    /// What all companions have in common.
    pub(crate) fn spec(name: &str, cluster: &str, purpose: &str) -> ContainerSpec {
        let labels = [
            (labels::SERVES, cluster),
            (labels::PURPOSE, purpose),
            (labels::FORMAT, labels::CURRENT_FORMAT),
        ];
        ContainerSpec {
            name: name.into(),
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            restart: true,
            ..ContainerSpec::default()
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn label(&self, key: &str) -> &str {
        self.0.labels.get(key).map_or("", String::as_str)
    }

    pub(crate) fn purpose(&self) -> &str {
        self.label(labels::PURPOSE)
    }

    /// The first word of its purpose.
    pub(crate) fn kind(&self) -> &str {
        self.purpose().split('/').next().unwrap_or_default()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.state == State::Running
    }

    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        labels::addresses(&self.0.labels)
    }
}

impl Engine {
    /// Sorted by purpose.
    pub(crate) async fn companions(&self, cluster: &str) -> Result<Vec<Companion>> {
        let listed = self.containers(labels::SERVES, Some(cluster)).await?.into_iter();
        let mut own: Vec<_> =
            listed.map(Companion).filter(|it| it.label(labels::SERVES) == cluster).collect();
        own.sort_by(|a, b| a.purpose().cmp(b.purpose()));
        Ok(own)
    }

    /// Removes the companions of a cluster, which may itself be gone.
    pub(crate) async fn remove_companions(&self, cluster: &str) -> Result<()> {
        let companions = self.companions(cluster).await?;
        self.remove_all(&Vec::from_iter(companions.into_iter().map(|it| it.0.name))).await
    }

    /// The addresses that rekind's containers have, whether or not they run.
    pub(crate) async fn reserved_addresses(&self) -> Result<BTreeSet<IpAddr>> {
        let holders = self.containers(labels::ADDRESSES, None).await?;
        Ok(holders.iter().flat_map(|holder| labels::addresses(&holder.labels)).collect())
    }
}

/// Keeps this user's other runs from choosing the same addresses, until it is dropped.
///
/// Without it the worst is that the engine refuses one of them, so it is never insisted on.
pub(crate) async fn address_lock() -> Option<File> {
    let directory = variable("XDG_RUNTIME_DIR").map(Into::into).or_else(std::env::home_dir)?;
    let file = File::create(directory.join(".rekind.lock")).ok()?;
    for _ in 0..3000 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
            _ => break,
        }
    }
    Some(file)
}
