use clap::{Args, value_parser};
use rekind_core::{Result, ops};

use crate::app::App;
use crate::args::ServiceFlags;

#[derive(Args)]
pub(crate) struct CreateHostService {
    #[command(flatten)]
    service: ServiceFlags,

    /// The TCP port on this machine's loopback
    #[arg(value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    host_port: u16,

    /// The Service's own port, such as 443 for a webhook [default: PORT]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    service_port: Option<u16>,
}

impl CreateHostService {
    pub(super) async fn run(self, app: &App) -> Result<()> {
        let Self { service, host_port, service_port } = self;
        let (named, port) = (service.named()?, service_port.unwrap_or(host_port));
        ops::create_host_service(
            &app.named(&service.cluster.get()).await?,
            &named,
            port,
            host_port,
        )
        .await?;
        let ServiceFlags { service, namespace, .. } = service;
        app.terminal
            .say(format_args!("{service}.{namespace}:{port} leads to localhost:{host_port}"));
        Ok(())
    }
}
