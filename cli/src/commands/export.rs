use std::path::PathBuf;

use clap::{Subcommand, ValueEnum};
use rekind_core::host::Snapshot;
use rekind_core::model::KubernetesVersion;
use rekind_core::{Error, Result, ops};

use super::get::Credentials;
use crate::app::App;
use crate::args::{ConfigFlags, KubeconfigFlag, NameFlag};

#[derive(Subcommand)]
pub(crate) enum Export {
    /// Validate a config, and print it with each node's kubeadm documents; needs no engine
    Config {
        #[command(flatten)]
        config: Box<ConfigFlags>,
        /// The version of every node, such as v1.36.1, instead of that in its image's tag
        #[arg(long, value_name = "VERSION")]
        kubernetes_version: Option<String>,
        /// The format
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
        output: Format,
    },
    /// Put a cluster into the kubeconfig, as its current context
    Kubeconfig {
        #[command(flatten)]
        wanted: Credentials,
        #[command(flatten)]
        kubeconfig: KubeconfigFlag,
    },
    /// Write a cluster's logs to a directory, and print its path
    Logs {
        /// Where to; by default a new temporary directory
        directory: Option<PathBuf>,
        #[command(flatten)]
        name: NameFlag,
    },
    /// Write a snapshot to one compressed file, for `import snapshot`
    Snapshot {
        /// Its name
        snapshot: String,
        /// The file, which will hold the cluster's keys [default: SNAPSHOT.tar.gz]
        file: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Yaml,
    Json,
}

impl Export {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Config { config, kubernetes_version, output } => {
                let version = kubernetes_version.filter(|version| !version.is_empty());
                let version = version.map(|it| it.parse::<KubernetesVersion>()).transpose()?;
                let config = config.load(app).await?;
                let reporter = app.terminal.reporter();
                let mut described = ops::describe(&config, version.as_ref(), &reporter)?;
                ops::redact(&config, &mut described, &reporter);
                match output {
                    Format::Yaml => app.terminal.print(rekind_core::util::to_yaml(&described)?),
                    Format::Json => app.terminal.print(format!("{described:#}\n")),
                }
            }
            Self::Kubeconfig { wanted, kubeconfig } => {
                let kubeconfigs = kubeconfig.locate()?;
                let entry = wanted.fetch(app).await?;
                kubeconfigs.merge(&entry).await?;
                app.terminal.say(format_args!("Set kubectl context to {:?}", entry.context()));
                Ok(())
            }
            Self::Logs { directory, name } => logs(app, &name.get(), directory).await,
            Self::Snapshot { snapshot, file } => {
                let file = file.unwrap_or_else(|| format!("{snapshot}.tar.gz").into());
                Snapshot::open(&snapshot)?.export(&file).await?;
                app.terminal
                    .say(format_args!("Exported snapshot {snapshot:?} to {}", file.display()));
                Ok(())
            }
        }
    }
}

async fn logs(app: &App, name: &str, directory: Option<PathBuf>) -> Result<()> {
    let cluster = app.cluster(name, "unknown cluster").await?;
    let directory = directory.map_or_else(temporary_directory, Ok)?;
    app.terminal.say(format_args!("Exporting logs for cluster {name:?} to:"));
    app.terminal.print_lines([directory.display()])?;
    ops::export_logs(&cluster, &directory, &app.program.version_line()).await
}

pub(super) fn temporary_directory() -> Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    // Logs can hold secrets, and the temporary directory is everyone's.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let directory = builder.prefix("rekind-logs-").tempdir().map_err(|error| {
        Error::from(error)
            .context("cannot make a temporary directory")
            .with_hint("name a directory")
    })?;
    Ok(directory.keep())
}
