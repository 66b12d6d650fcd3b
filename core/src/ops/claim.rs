//! How a cluster comes to be the user's, whether it is new or restored: from its name to its context.

use std::sync::Arc;

use rekind_plugin_api::message::capability;
use tracing::instrument;

use super::{daemons, interrupted};
use crate::cluster::{Cluster, search};
use crate::engine::Engine;
use crate::engine::plugin::Providers;
use crate::host::autostart::Autostart;
use crate::host::kubeconfig::{Entry, Kubeconfigs};
use crate::host::{Ephemeral, Journal};
use crate::model::{Config, labels};
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

/// How a cluster or a node is made, beyond its config.
#[non_exhaustive]
pub struct CreateOptions {
    /// Where its entries are merged.
    pub kubeconfigs: Kubeconfigs,
    /// Keep the containers if it fails.
    pub retain: bool,
    /// Go on whatever the checks of the machine find.
    pub skip_checks: bool,
    /// Install a systemd unit that starts the cluster at boot.
    pub autostart: bool,
    /// The mark of a cluster that is to go with this process.
    pub ephemeral: Option<Arc<Ephemeral>>,
}

impl CreateOptions {
    /// Options that are all off.
    pub fn new(kubeconfigs: Kubeconfigs) -> Self {
        Self { kubeconfigs, retain: false, skip_checks: false, autostart: false, ephemeral: None }
    }
}

/// A name that no cluster has, and its lock.
pub(super) struct Claim {
    pub engine: Engine,
    pub journal: Journal,
    autostart: Option<Autostart>,
}

impl Claim {
    /// A namesake on another engine counts too, since the two would share their kubeconfig entries.
    /// `hint` is for a name that is taken.
    #[instrument(name = "choose engine", skip_all)]
    pub(super) async fn take(
        providers: &Providers,
        engine: impl Future<Output = Result<Engine>>,
        name: &str,
        options: &CreateOptions,
        hint: &str,
    ) -> Result<Self> {
        let taken = |holder: &Engine| {
            let message = format!("node(s) already exist for a cluster with the name {name:?}");
            Error::of(ErrorKind::AlreadyExists, message)
                .with_hint(format!("it is on {}: {hint}", holder.name()))
        };
        let autostart = options.autostart.then(|| Autostart::prepare(name)).transpose()?;
        interrupted::settle(providers, name).await?;
        let (engine, namesake) =
            tokio::try_join!(engine, search::by_name(providers, name, Some(&options.kubeconfigs)))?;
        // The namesake may be the very cluster that this engine is reached through.
        let namesake = match namesake {
            None if engine.can(capability::ON_REQUEST) => {
                search::namesake(providers, name, Some(&options.kubeconfigs)).await
            }
            found => found,
        };
        if let Some(cluster) = namesake {
            return Err(taken(cluster.engine()));
        }
        engine.reporter().note(format!("Creating cluster {name:?} ..."));
        options.kubeconfigs.check_writable()?;

        let mut journal = Journal::open(name, engine.reporter()).await?;
        interrupted::clear(&engine, name, &mut journal).await?;
        journal.end();
        let (namesake, left) = tokio::try_join!(
            Cluster::find(&engine, name),
            engine.names_with(labels::SERVES, name)
        )?;
        if namesake.is_some() {
            return Err(taken(&engine));
        }
        // Nothing is inherited from a namesake that kind has deleted.
        daemons::forget(name).await;
        engine.remove_all(&left).await?;
        Ok(Self { engine, journal, autostart })
    }

    /// From here the cluster stays, whatever fails.
    pub(super) async fn hand_over(
        mut self,
        config: &Config,
        entry: &Entry,
        options: &CreateOptions,
    ) -> Result<()> {
        if let Some((mark, made)) = options.ephemeral.as_ref().zip(self.journal.unfinished()) {
            mark.record(made)?;
        }
        let merged = options.kubeconfigs.merge(entry).await;
        self.journal.end();
        drop(self.journal);
        merged.context("the cluster is running, but `export kubeconfig` must be run for it")?;
        if config.has_cloud_provider() || self.engine.can(capability::FORWARD) {
            daemons::start_all(&Cluster::named(&self.engine, config.name()).await?, Some(config))
                .await?;
        }
        self.autostart.map_or(Ok(()), |it| it.install(self.engine.name(), self.engine.reporter()))
    }
}
