//! Making a cluster. Whatever does not depend on something else runs at once.

mod abandon;
mod addons;
mod containers;
mod kubernetes;
mod nodes;
mod ports;
mod readiness;
mod site;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ring::rand::{SecureRandom, SystemRandom};
use tracing::instrument;

use crate::config::Config;
use crate::kubeconfig::Kubeconfigs;
use crate::{Engine, Error, Result};

/// How a cluster is made, beyond its config.
#[non_exhaustive]
pub struct CreateOptions {
    /// Where its entries are merged.
    pub kubeconfigs: Kubeconfigs,
    /// Keep the containers if it fails.
    pub retain: bool,
    /// Wait this long for the nodes and DNS. Running out is a warning.
    pub wait: Option<Duration>,
}

impl CreateOptions {
    /// Options that neither retain nor wait.
    pub fn new(kubeconfigs: Kubeconfigs) -> Self {
        Self { kubeconfigs, retain: false, wait: None }
    }
}

/// One run of `create cluster`.
struct Creation<'a> {
    engine: &'a Engine,
    config: &'a Config,
    /// The value of the label that marks its containers.
    id: String,
    /// Whether it has asked for any container yet.
    has_containers: AtomicBool,
    /// Engine calls that must end before cleaning up: one that is cut off may still take effect.
    unfinished: tokio_util::task::TaskTracker,
}

impl Engine {
    /// Makes a cluster, and merges its entries into the kubeconfig.
    ///
    /// If it fails, or `interrupted` completes first, what it made is removed unless retained.
    #[instrument(name = "create cluster", skip_all)]
    pub async fn create_cluster(
        &self,
        config: &Config,
        options: &CreateOptions,
        interrupted: impl Future<Output = ()>,
    ) -> Result<()> {
        options.kubeconfigs.check_writable()?;
        let creation = Creation {
            engine: self,
            config,
            id: random_word(12)?,
            has_containers: AtomicBool::new(false),
            unfinished: Default::default(),
        };
        let made = tokio::select! {
            made = creation.run(options.wait) => made,
            () = interrupted => Err(Error::new("interrupted")),
        };
        match made {
            Ok(entry) => options.kubeconfigs.merge(&entry).await.map_err(|error| {
                error.context("the cluster is running, but `export kubeconfig` must be run for it")
            }),
            Err(error) => Err(creation.abandon(error, options.retain).await),
        }
    }
}

impl Creation<'_> {
    async fn run(&self, wait: Option<Duration>) -> Result<crate::kubeconfig::Entry> {
        let launched = self.launch().await?;
        self.start_kubernetes(&launched, wait).await
    }
}

/// Random lower-case letters and digits.
fn random_word(length: usize) -> Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::new("the system has no randomness"))?;
    Ok(bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}
