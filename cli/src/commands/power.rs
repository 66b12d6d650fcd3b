use clap::Subcommand;
use rekind_core::{Result, ops};

use crate::app::App;
use crate::args::{AutostartFlag, NameFlag, WaitFlag};

#[derive(Subcommand)]
pub(crate) enum Start {
    /// Start a cluster that is stopped or damaged, repair it, and wait for its API
    Cluster {
        #[command(flatten)]
        name: NameFlag,
        #[command(flatten)]
        autostart: AutostartFlag,
        #[command(flatten)]
        wait: WaitFlag,
    },
}

#[derive(Subcommand)]
pub(crate) enum Stop {
    /// Stop a cluster's nodes, and keep all that is in them
    Cluster {
        #[command(flatten)]
        name: NameFlag,
    },
}

impl Start {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Cluster { name, autostart, wait } = self;
        let name = name.get();
        let cluster = app.named(&name).await?;
        app.terminal.say(format_args!("Starting cluster {name:?} ..."));
        let readiness = ops::start_cluster(&cluster, autostart.autostart)
            .await
            .map_err(|error| error.context("failed to start cluster"))?;
        wait.until(app, readiness).await
    }
}

impl Stop {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Cluster { name } = self;
        let cluster = app.named(&name.get()).await?;
        app.terminal.say(format_args!("Stopping cluster {:?} ...", cluster.name()));
        ops::stop_cluster(&cluster).await.map_err(|error| error.context("failed to stop cluster"))
    }
}
