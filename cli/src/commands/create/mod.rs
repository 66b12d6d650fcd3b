mod cluster;
mod host_service;
mod node;

use clap::Subcommand;
use rekind_core::model::PortForward;
use rekind_core::{Result, ops};

use crate::app::App;
use crate::args::NameFlag;

#[derive(Subcommand)]
pub(crate) enum Create {
    /// Create a Kubernetes cluster whose nodes are containers
    Cluster(Box<cluster::CreateCluster>),
    /// Create a Service that leads to a port on this machine's loopback
    HostService(host_service::CreateHostService),
    /// Add a node to a cluster that runs
    Node(node::CreateNode),
    /// Publish ports of a node on the host
    Port {
        /// [ADDRESS:]HOST[-LAST][:NODE[-LAST]][/udp], such as 8080:30080; on loopback by default
        #[arg(value_name = "MAPPING", required = true)]
        mappings: Vec<String>,
        /// The node to forward to [default: the first control plane]
        #[arg(long)]
        node: Option<String>,
        #[command(flatten)]
        name: NameFlag,
    },
    /// Save a cluster with all that is in it, for `create cluster --from-snapshot`
    Snapshot {
        /// The snapshot's name [default: the cluster's]
        snapshot: Option<String>,
        /// Replace a snapshot of that name, once the new one is whole
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        name: NameFlag,
    },
}

impl Create {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let (noun, outcome) = match self {
            Self::Cluster(command) => ("cluster", command.run(app).await),
            Self::HostService(command) => {
                ("host service", app.interrupt.cancels(command.run(app)).await)
            }
            Self::Node(command) => ("node", command.run(app).await),
            Self::Port { mappings, node, name } => {
                ("port", app.interrupt.cancels(ports(app, &name.get(), &mappings, node)).await)
            }
            Self::Snapshot { snapshot: given, force, name } => {
                ("snapshot", app.interrupt.cancels(snapshot(app, &name.get(), given, force)).await)
            }
        };
        outcome.map_err(|error| error.context(format!("failed to create {noun}")))
    }
}

async fn ports(app: &App, name: &str, mappings: &[String], node: Option<String>) -> Result<()> {
    let forwards =
        mappings.iter().map(|text| text.parse()).collect::<Result<Vec<PortForward>>>()?;
    let cluster = app.named(name).await?;
    for forward in forwards {
        ops::create_port(&cluster, &forward, node.as_deref()).await?;
        app.terminal.say(format_args!("Published {forward}"));
    }
    Ok(())
}

async fn snapshot(app: &App, name: &str, snapshot: Option<String>, force: bool) -> Result<()> {
    let snapshot = snapshot.as_deref().unwrap_or(name);
    let path = ops::create_snapshot(&app.named(name).await?, snapshot, force).await?;
    app.terminal.say(format_args!("Saved snapshot {snapshot:?} in {}", path.display()));
    Ok(())
}
