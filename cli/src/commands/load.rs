use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use rekind_core::ops::{Loaded, Loader};
use rekind_core::{Error, Result};

use crate::app::App;
use crate::args::{NodesFlags, duration};

#[derive(Subcommand)]
pub(crate) enum Load {
    /// Load images from the container engine, whichever it is
    #[command(visible_alias = "image")]
    DockerImage {
        /// Names, digest references or IDs
        #[arg(value_name = "IMAGE")]
        images: Vec<String>,
        #[command(flatten)]
        targets: Targets,
    },
    /// Load images from Docker or OCI archives, plain or gzipped
    ImageArchive {
        /// Files, or - for standard input
        #[arg(value_name = "FILE")]
        archives: Vec<PathBuf>,
        #[command(flatten)]
        targets: Targets,
    },
}

#[derive(Args)]
pub(crate) struct Targets {
    #[command(flatten)]
    of: NodesFlags,
    /// Restart the workloads that use the images, and wait for their rollouts
    #[arg(long)]
    restart: bool,
    /// With --restart, wait at most this long; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    #[arg(requires = "restart")]
    wait: Duration,
}

impl Load {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::DockerImage { images, targets } => {
                if images.is_empty() {
                    return Err(Error::new("a list of image names is required")
                        .with_hint("name an image that the engine has"));
                }
                targets.load(app, async |loader| loader.images(&images, &app.providers).await).await
            }
            Self::ImageArchive { archives, targets } => {
                if archives.is_empty() {
                    return Err(Error::new("name of image archive is required")
                        .with_hint("give a file, or - for standard input"));
                }
                archives.iter().try_for_each(|path| check_archive(path))?;
                let load = async |loader: &Loader<'_>| {
                    let mut names = Vec::new();
                    for path in &archives {
                        names.extend(loader.archive(path).await?);
                    }
                    Ok(names.into())
                };
                targets.load(app, load).await
            }
        }
    }
}

impl Targets {
    async fn load(
        self,
        app: &App,
        load: impl AsyncFnOnce(&Loader<'_>) -> Result<Loaded>,
    ) -> Result<()> {
        let (name, interrupt) = (self.of.cluster(), &app.interrupt);
        let cluster = interrupt.cancels(app.cluster(&name, "no nodes found for cluster")).await?;
        let loader = Loader::new(&cluster, &self.of.nodes())?;
        let restart = self.restart.then_some(self.wait);
        let outcome = interrupt.cancels(loader.follow(load(&loader), restart)).await;
        if interrupt.has_come() {
            loader.clear_up().await;
        }
        outcome
    }
}

/// Finds a mistyped path before any archive is loaded.
fn check_archive(path: &Path) -> Result<()> {
    if path == "-" {
        let piped = !std::io::stdin().is_terminal();
        return piped.then_some(()).ok_or_else(|| {
            Error::new("standard input is a terminal").with_hint("pipe an archive into the command")
        });
    }
    let checked = match path.metadata() {
        Ok(found) if found.is_dir() => Err(Error::new("it is a directory")
            .with_hint("for an OCI layout, pipe `tar -C DIRECTORY -c .` into the command")),
        found => found.map(drop).map_err(Error::from),
    };
    checked.map_err(|error| error.context(format!("cannot open {}", path.display())))
}
