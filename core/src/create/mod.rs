//! Making a cluster. Whatever does not depend on something else runs at once.

mod abandon;
mod addons;
mod containers;
mod host_paths;
mod join;
mod kubernetes;
mod nodes;
mod registries;
mod restore;
mod site;

use std::pin::pin;

use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::Mutex;
use tracing::instrument;

use crate::cluster::Journal;
use crate::config::Config;
use crate::error::Context;
use crate::kubeconfig::{Entry, Kubeconfigs};
use crate::plan::{addresses, mounts};
use crate::{Cluster, Engine, Error, Readiness, Result, Snapshot};

/// How a cluster is made, beyond its config.
#[non_exhaustive]
pub struct CreateOptions {
    /// Where its entries are merged.
    pub kubeconfigs: Kubeconfigs,
    /// Keep the containers if it fails.
    pub retain: bool,
    /// Go on whatever the checks of the machine find.
    pub skip_checks: bool,
}

impl CreateOptions {
    /// Options that neither retain nor skip a check.
    pub fn new(kubeconfigs: Kubeconfigs) -> Self {
        Self { kubeconfigs, retain: false, skip_checks: false }
    }
}

/// What containers are made from, beside a config.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Nothing,
    Snapshot(&'a Snapshot),
    /// They are added to this cluster.
    Cluster(&'a Cluster),
}

/// One run of `create cluster` or `create node`.
struct Creation<'a> {
    engine: &'a Engine,
    config: &'a Config,
    options: &'a CreateOptions,
    origin: Origin<'a>,
    /// The value of the label that marks its containers.
    id: String,
    /// It is begun before the first container is asked for.
    journal: &'a Mutex<Journal>,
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
    ) -> Result<Readiness> {
        self.create(config, options, Origin::Nothing, interrupted).await
    }

    async fn create(
        &self,
        config: &Config,
        options: &CreateOptions,
        origin: Origin<'_>,
        interrupted: impl Future<Output = ()>,
    ) -> Result<Readiness> {
        options.kubeconfigs.check_writable()?;
        let mut interrupted = pin!(interrupted);
        let turn = async {
            let mut journal = Journal::open(config.name(), self.reporter()).await?;
            journal.recover(self).await?;
            journal.end();
            Ok::<_, Error>(journal)
        };
        let journal = tokio::select! {
            journal = turn => Mutex::new(journal?),
            () = &mut interrupted => return Err(Error::new("interrupted")),
        };
        let creation = Creation::new(self, config, options, origin, &journal)?;
        let (entry, readiness) = creation.or_abandon(creation.run(), interrupted).await?;
        let merged = options.kubeconfigs.merge(&entry).await;
        journal.lock().await.end();
        merged.context("the cluster is running, but `export kubeconfig` must be run for it")?;
        Ok(readiness)
    }
}

impl<'a> Creation<'a> {
    fn new(
        engine: &'a Engine,
        config: &'a Config,
        options: &'a CreateOptions,
        origin: Origin<'a>,
        journal: &'a Mutex<Journal>,
    ) -> Result<Self> {
        let (id, unfinished) = (random_word(12)?, Default::default());
        Ok(Self { engine, config, options, origin, id, journal, unfinished })
    }

    async fn or_abandon<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        interrupted: impl Future<Output = ()>,
    ) -> Result<T> {
        let error = tokio::select! {
            done = work => match done {
                Ok(value) => return Ok(value),
                Err(error) => error,
            },
            () = interrupted => Error::new("interrupted"),
        };
        let error = self.abandon(error).await;
        if let Some(subnet) = self.config.settings.subnet {
            self.engine.release_network(&addresses::subnet_network(subnet)).await;
        }
        Err(error)
    }

    async fn run(&self) -> Result<(Entry, Readiness)> {
        if let Origin::Snapshot(snapshot) = self.origin {
            return self.restore(snapshot).await;
        }
        mounts::check(self.config)?;
        let launched = self.launch().await?;
        // Commands in one node start one after another, so the most urgent is asked for first.
        let (started, (), ()) = tokio::try_join!(
            self.start_kubernetes(&launched),
            self.check_from_node(&launched.host),
            self.start_registries(&launched),
        )?;
        for forward in &self.config.settings.ports {
            self.cluster().await?.publish(forward, None, &[]).await?;
        }
        Ok(started)
    }

    async fn cluster(&self) -> Result<Cluster> {
        let cluster = self.engine.cluster(self.config.name()).await?;
        cluster
            .ok_or_else(|| Error::new("the cluster's containers are gone").with_hint("try again"))
    }
}

fn bootstrap_token() -> Result<String> {
    Ok(format!("{}.{}", random_word(6)?, random_word(16)?))
}

/// Random lower-case letters and digits.
fn random_word(length: usize) -> Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::new("the system has no randomness"))?;
    Ok(bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}
