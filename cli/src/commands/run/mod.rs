mod cloud_provider;
mod cluster;

use std::process::ExitCode;

use clap::Subcommand;
use rekind_core::Result;

use crate::app::App;

#[derive(Subcommand)]
pub(crate) enum Run {
    /// Serve LoadBalancer Services, Gateways and Ingresses, in the foreground
    CloudProvider(Box<cloud_provider::CloudProvider>),
    /// Create a cluster, run a command with its kubeconfig, delete the cluster, and exit as the command did
    Cluster(Box<cluster::RunCluster>),
}

impl Run {
    pub(crate) async fn run(self, app: &App) -> Result<ExitCode> {
        match self {
            Self::CloudProvider(command) => command.run(app).await.map(|()| ExitCode::SUCCESS),
            Self::Cluster(command) => command.run(app).await,
        }
    }
}
