use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use rekind_core::Result;
use rekind_core::cloud::{self, Channel, Options};

use crate::app::App;
use crate::args::flag_or_variable;
use crate::commands::export::temporary_directory;

#[derive(Args)]
pub(crate) struct CloudProvider {
    #[command(subcommand)]
    query: Option<Query>,

    /// Serve this cluster alone, and end when it is stopped or deleted [default: all, for ever]
    #[arg(short, long)]
    name: Option<String>,

    /// standard, experimental, or disabled, which turns Ingress off too
    #[arg(long, value_name = "CHANNEL", default_value = "standard")]
    gateway_channel: Channel,

    /// Install this release of the Gateway API, such as v1.5.1 [env: REKIND_GATEWAY_API_VERSION]
    #[arg(long, value_name = "VERSION")]
    gateway_api_version: Option<String>,

    /// Read the Gateway API's CRDs from here, and download nothing [env: REKIND_GATEWAY_API_DIR]
    #[arg(long, value_name = "DIRECTORY", value_hint = clap::ValueHint::DirPath)]
    gateway_api_dir: Option<String>,

    /// Make its IngressClass the default, if no other is [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = crate::args::parse_bool)]
    enable_default_ingress: Option<bool>,

    /// The host's address on which ports are published
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    listen_address: IpAddr,

    /// Envoy's image [env: REKIND_LOAD_BALANCER_IMAGE] [default: the cluster's]
    #[arg(long, value_name = "IMAGE")]
    load_balancer_image: Option<String>,

    /// Accepted for cloud-provider-kind's sake: ports are always published
    #[arg(long)]
    enable_lb_port_mapping: bool,

    /// Save a proxy's log when it is removed
    #[arg(long)]
    enable_log_dumping: bool,

    /// Where those logs go [default: a new temporary directory]
    #[arg(long, value_name = "DIRECTORY")]
    logs_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Query {
    /// Print the image that proxies run
    ListImages,
    /// Print the version
    Version,
}

impl CloudProvider {
    pub(super) async fn run(self, app: &App) -> Result<()> {
        let mut options = self.options();
        match self.query {
            Some(Query::Version) => return app.terminal.print_lines([app.program.version_line()]),
            Some(Query::ListImages) => {
                return app
                    .terminal
                    .print_lines([options.image.as_deref().unwrap_or(cloud::DEFAULT_IMAGE)]);
            }
            None => {}
        }
        if self.enable_log_dumping {
            let directory = self.logs_dir.map_or_else(temporary_directory, Ok)?;
            app.terminal.say(format_args!("Saving proxies' logs in {}", directory.display()));
            options.logs_directory = Some(directory);
        }
        match self.name.filter(|name| !name.is_empty()) {
            Some(name) => {
                let cluster = app.interrupt.cancels(app.named(&name)).await?;
                cloud::run_for(&cluster, &options, app.interrupt.received()).await
            }
            None => {
                app.terminal.say("Serving every cluster that runs. Proxies stay when this ends.");
                cloud::run(
                    &app.providers,
                    &options,
                    &app.terminal.reporter(),
                    app.interrupt.received(),
                )
                .await
            }
        }
    }

    fn options(&self) -> Options {
        let mirrored =
            flag_or_variable(&None, "CLOUD_PROVIDER_KIND_REGISTRY_URL").map(|registry| {
                cloud::DEFAULT_IMAGE.replacen("docker.io", registry.trim_end_matches('/'), 1)
            });
        let mut options = Options::default();
        options.channel = self.gateway_channel;
        options.bundle = flag_or_variable(&self.gateway_api_version, "REKIND_GATEWAY_API_VERSION");
        options.bundle_directory =
            flag_or_variable(&self.gateway_api_dir, "REKIND_GATEWAY_API_DIR").map(Into::into);
        options.bundle_mirror = flag_or_variable(&None, "REKIND_GATEWAY_API_MIRROR");
        options.default_ingress = self.enable_default_ingress.unwrap_or(true);
        options.image =
            flag_or_variable(&self.load_balancer_image, "REKIND_LOAD_BALANCER_IMAGE").or(mirrored);
        options.listen_address = self.listen_address;
        options
    }
}
