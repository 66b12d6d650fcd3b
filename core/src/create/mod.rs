//! Making a cluster. Whatever does not depend on something else runs at once.

mod abandon;
mod addons;
mod containers;
mod kubernetes;
mod nodes;
mod ports;
mod readiness;
mod site;

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::Mutex;
use tracing::instrument;

use crate::cluster::Journal;
use crate::config::Config;
use crate::error::Context;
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
    /// Go on whatever the checks of the machine find.
    pub skip_checks: bool,
}

impl CreateOptions {
    /// Options that neither retain nor wait.
    pub fn new(kubeconfigs: Kubeconfigs) -> Self {
        Self { kubeconfigs, retain: false, wait: None, skip_checks: false }
    }
}

/// One run of `create cluster`.
struct Creation<'a> {
    engine: &'a Engine,
    config: &'a Config,
    options: &'a CreateOptions,
    /// The value of the label that marks its containers.
    id: String,
    /// It is begun before the first container is asked for.
    journal: Mutex<Journal>,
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
        let mut interrupted = pin!(interrupted.map(|()| Error::new("interrupted")));
        let turn = async {
            let mut journal = Journal::open(config.name(), self.reporter()).await?;
            journal.recover(self).await?;
            journal.end();
            Ok::<_, Error>(journal)
        };
        let journal = tokio::select! {
            journal = turn => journal?,
            error = &mut interrupted => return Err(error),
        };
        let creation = Creation {
            engine: self,
            config,
            options,
            id: random_word(12)?,
            journal: Mutex::new(journal),
            unfinished: Default::default(),
        };
        let made = tokio::select! {
            made = creation.run() => made,
            error = interrupted => Err(error),
        };
        let entry = match made {
            Ok(entry) => entry,
            Err(error) => return Err(creation.abandon(error).await),
        };
        let merged = options.kubeconfigs.merge(&entry).await;
        creation.journal.lock().await.end();
        merged.context("the cluster is running, but `export kubeconfig` must be run for it")
    }
}

impl Creation<'_> {
    async fn run(&self) -> Result<crate::kubeconfig::Entry> {
        let launched = self.launch().await?;
        let checked = self.check_from_node(&launched.host);
        Ok(tokio::try_join!(checked, self.start_kubernetes(&launched))?.1)
    }
}

/// Random lower-case letters and digits.
fn random_word(length: usize) -> Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::new("the system has no randomness"))?;
    Ok(bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}
