use clap::{Args, Subcommand};
use futures_util::future::try_join_all;
use rekind_core::Result;
use rekind_core::cluster::Cluster;
use rekind_core::ops::{self, go_list};

use crate::app::App;
use crate::args::NamedNodes;

#[derive(Subcommand)]
pub(crate) enum Connect {
    /// Route the pods and Services of clusters to each other
    Clusters(Clusters),
    /// End the isolation of nodes
    #[command(alias = "nodes")]
    Node(NamedNodes),
}

#[derive(Subcommand)]
pub(crate) enum Disconnect {
    /// End the routes between clusters
    Clusters(Clusters),
    /// Cut nodes off from the others, as a network partition would
    #[command(alias = "nodes")]
    Node {
        #[command(flatten)]
        which: NamedNodes,
        /// Only from these nodes, separated by commas
        #[arg(long, value_name = "NODES", value_delimiter = ',')]
        from: Vec<String>,
    },
}

#[derive(Args)]
pub(crate) struct Clusters {
    /// Two or more
    #[arg(value_name = "CLUSTER", required = true, num_args = 2..)]
    names: Vec<String>,
}

impl Clusters {
    async fn find(&self, app: &App) -> Result<Vec<Cluster>> {
        try_join_all(self.names.iter().map(|name| app.named(name))).await
    }
}

impl Connect {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Clusters(clusters) => {
                ops::connect_clusters(&clusters.find(app).await?).await?;
                app.terminal.say(format_args!("Connected clusters: {}", go_list(&clusters.names)));
            }
            Self::Node(NamedNodes { nodes, cluster }) => {
                let names = ops::connect_nodes(&app.named(&cluster.get()).await?, &nodes).await?;
                app.terminal.say(format_args!("Connected nodes: {}", go_list(&names)));
            }
        }
        Ok(())
    }
}

impl Disconnect {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Clusters(clusters) => {
                ops::disconnect_clusters(&clusters.find(app).await?).await?;
                app.terminal
                    .say(format_args!("Disconnected clusters: {}", go_list(&clusters.names)));
            }
            Self::Node { which: NamedNodes { nodes, cluster }, from } => {
                let names =
                    ops::disconnect_nodes(&app.named(&cluster.get()).await?, &nodes, &from).await?;
                app.terminal.say(format_args!("Disconnected nodes: {}", go_list(&names)));
            }
        }
        Ok(())
    }
}
