use clap::{Args, Subcommand};
use rekind_core::cluster::Cluster;
use rekind_core::cluster::search::{self, Found};
use rekind_core::ops::{self, go_list};
use rekind_core::{Error, Result};

use crate::app::App;
use crate::args::{AutostartFlag, NameFlag, WaitFlag};

#[derive(Subcommand)]
pub(crate) enum Start {
    /// Start a cluster that is stopped or damaged, repair it, and wait for its API
    #[command(alias = "clusters")]
    Cluster {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        autostart: AutostartFlag,
        #[command(flatten)]
        wait: WaitFlag,
    },
}

#[derive(Subcommand)]
pub(crate) enum Stop {
    /// Stop a cluster's nodes, and keep all that is in them
    #[command(alias = "clusters")]
    Cluster(Which),
}

#[derive(Args)]
pub(crate) struct Which {
    #[command(flatten)]
    name: NameFlag,
    /// Every cluster, one after another
    #[arg(short = 'A', long, conflicts_with = "name")]
    all: bool,
}

impl Start {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Cluster { which, autostart, wait } = self;
        let start = async |cluster: &Cluster| {
            app.terminal.say(format_args!("Starting cluster {:?} ...", cluster.name()));
            let readiness = ops::start_cluster(cluster, autostart.autostart)
                .await
                .map_err(|error| error.context("failed to start cluster"))?;
            wait.until(app, readiness).await
        };
        which.each(app, "start", start).await
    }
}

impl Stop {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Cluster(which) = self;
        let stop = async |cluster: &Cluster| {
            app.terminal.say(format_args!("Stopping cluster {:?} ...", cluster.name()));
            ops::stop_cluster(cluster)
                .await
                .map_err(|error| error.context("failed to stop cluster"))
        };
        which.each(app, "stop", stop).await
    }
}

impl Which {
    /// One that fails does not keep the others from it.
    async fn each(
        &self,
        app: &App,
        verb: &str,
        act: impl AsyncFn(&Cluster) -> Result<()>,
    ) -> Result<()> {
        if !self.all {
            return act(&app.named(&self.name.get()).await?).await;
        }
        let Found { clusters, unreachable, .. } = search::all(&app.providers, None).await?;
        if clusters.is_empty() && unreachable.is_empty() {
            app.terminal.say("No kind clusters found.");
        }
        let mut failed = Vec::new();
        let mut fail = |name: String, error| {
            app.terminal.error(&error);
            failed.push(name);
        };
        unreachable.into_iter().for_each(|(name, silence)| fail(name, silence));
        for cluster in clusters {
            act(&cluster).await.unwrap_or_else(|error| fail(cluster.name().into(), error));
        }
        if failed.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("failed to {verb} clusters: {}", go_list(&failed)))
            .with_hint("follow the hints above, and run it again"))
    }
}
