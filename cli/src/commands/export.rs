use std::path::PathBuf;

use clap::{Subcommand, ValueEnum};
use rekind_core::{Error, KubernetesVersion, Result};

use crate::app::App;
use crate::args::{ConfigFlags, KubeconfigFlag, NameFlag};

#[derive(Subcommand)]
pub(crate) enum Export {
    /// Write a cluster's logs to a directory, and print its path
    Logs {
        /// Where to; by default a new temporary directory
        directory: Option<PathBuf>,
        #[command(flatten)]
        name: NameFlag,
    },
}

impl Export {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Logs { directory, name } => logs(app, &name.get(), directory).await,
        }
    }
}

async fn logs(app: &App, name: &str, directory: Option<PathBuf>) -> Result<()> {
    let cluster = app.cluster(name, "unknown cluster").await?;
    let directory = directory.map_or_else(temporary_directory, Ok)?;
    app.terminal.say(format_args!("Exporting logs for cluster {name:?} to:"));
    app.terminal.print_lines([directory.display()])?;
    cluster.export_logs(&directory, &app.program.version_line()).await
}

fn temporary_directory() -> Result<PathBuf> {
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
