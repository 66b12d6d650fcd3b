mod cloud_provider;
mod cluster;

use std::process::ExitCode;

use clap::Subcommand;
use rekind_core::Result;
use rekind_core::ops::{self, HostService};

use crate::app::App;
use crate::args::NameFlag;

#[derive(Subcommand)]
pub(crate) enum Run {
    /// Serve LoadBalancer Services, Gateways and Ingresses, in the foreground
    CloudProvider(Box<cloud_provider::CloudProvider>),
    /// Create a cluster, run a command with its kubeconfig, delete the cluster, and exit as the command did
    Cluster(Box<cluster::RunCluster>),
    // rekind starts these three itself, in the background.
    #[command(hide = true)]
    EngineImages(NameFlag),
    #[command(hide = true)]
    Forwarder(NameFlag),
    #[command(hide = true)]
    HostService {
        namespace: String,
        service: String,
        #[command(flatten)]
        name: NameFlag,
    },
}

impl Run {
    pub(crate) async fn run(self, app: &App) -> Result<ExitCode> {
        let served = match self {
            Self::Cluster(command) => return command.run(app).await,
            Self::CloudProvider(command) => command.run(app).await,
            Self::EngineImages(name) => {
                let serve =
                    async { ops::serve_engine_images(&app.named(&name.get()).await?).await };
                app.interrupt.cancels(serve).await
            }
            Self::Forwarder(name) => {
                let serve = async { ops::serve_forwards(&app.named(&name.get()).await?).await };
                app.interrupt.cancels(serve).await
            }
            Self::HostService { namespace, service, name } => {
                let service = HostService::new(&namespace, &service)?;
                let serve = async {
                    ops::serve_host_service(&app.named(&name.get()).await?, &service).await
                };
                app.interrupt.cancels(serve).await
            }
        };
        served.map(|()| ExitCode::SUCCESS)
    }
}
