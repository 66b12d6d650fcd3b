use clap::{Args, Subcommand};
use rekind_core::cluster::Cluster;
use rekind_core::cluster::search::{self, Found};
use rekind_core::ops::{self, go_list};
use rekind_core::{Error, Result};

use crate::app::App;
use crate::args::{AutostartFlag, NameFlag, NamedNodes, WaitFlag};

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
    /// Start nodes that are stopped
    #[command(alias = "nodes")]
    Node {
        #[command(flatten)]
        which: NamedNodes,
        #[command(flatten)]
        wait: WaitFlag,
    },
}

#[derive(Subcommand)]
pub(crate) enum Stop {
    /// Stop a cluster's nodes, and keep all that is in them
    #[command(alias = "clusters")]
    Cluster(Which),
    /// Stop nodes without telling Kubernetes, and keep all that is in them
    #[command(alias = "nodes")]
    Node {
        #[command(flatten)]
        which: NamedNodes,
        /// Cut their power, so that nothing in them shuts down
        #[arg(long)]
        kill: bool,
    },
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
        let (which, autostart, wait) = match self {
            Self::Cluster { which, autostart, wait } => (which, autostart, wait),
            Self::Node { which, wait } => return start_nodes(app, which, &wait).await,
        };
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
        let which = match self {
            Self::Cluster(which) => which,
            Self::Node { which, kill } => return stop_nodes(app, which, kill).await,
        };
        let stop = async |cluster: &Cluster| {
            app.terminal.say(format_args!("Stopping cluster {:?} ...", cluster.name()));
            ops::stop_cluster(cluster)
                .await
                .map_err(|error| error.context("failed to stop cluster"))
        };
        which.each(app, "stop", stop).await
    }
}

async fn start_nodes(
    app: &App,
    NamedNodes { nodes, cluster }: NamedNodes,
    wait: &WaitFlag,
) -> Result<()> {
    let cluster = app.named(&cluster.get()).await?;
    let (names, readiness) = ops::start_nodes(&cluster, &nodes, wait.given()).await?;
    app.terminal.say(format_args!("Started nodes: {}", go_list(&names)));
    match readiness {
        Some(readiness) => wait.until(app, readiness).await,
        None => Ok(()),
    }
}

async fn stop_nodes(
    app: &App,
    NamedNodes { nodes, cluster }: NamedNodes,
    kill: bool,
) -> Result<()> {
    let names = ops::stop_nodes(&app.named(&cluster.get()).await?, &nodes, kill).await?;
    app.terminal.say(format_args!("Stopped nodes: {}", go_list(&names)));
    Ok(())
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
