use clap::Subcommand;
use rekind_core::{Cluster, Result};

use crate::app::App;
use crate::args::{AutostartFlag, NameFlag};

#[derive(Subcommand)]
pub(crate) enum Start {
    /// Start a cluster that was stopped, or is down after a reboot, and wait for its API
    Cluster {
        #[command(flatten)]
        name: NameFlag,
        #[command(flatten)]
        autostart: AutostartFlag,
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
        let Self::Cluster { name, autostart } = self;
        let name = name.get();
        let autostart = autostart.prepare(&name)?;
        let cluster = find(app, &name).await?;
        app.terminal.say(format_args!("Starting cluster {name:?} ..."));
        cluster.start().await.map_err(|error| error.context("failed to start cluster"))?;
        autostart.map_or(Ok(()), |autostart| autostart.install(app, cluster.engine().name()))
    }
}

impl Stop {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Cluster { name } = self;
        let cluster = find(app, &name.get()).await?;
        app.terminal.say(format_args!("Stopping cluster {:?} ...", cluster.name()));
        cluster.stop().await.map_err(|error| error.context("failed to stop cluster"))
    }
}

async fn find(app: &App, name: &str) -> Result<Cluster> {
    app.cluster(name, "there is no cluster named").await
}
