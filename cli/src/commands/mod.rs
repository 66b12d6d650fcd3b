//! One file for each verb: its arguments, and what it prints.

mod build;
mod check;
mod completion;
mod connect;
mod create;
mod delete;
mod doctor;
mod export;
mod get;
mod import;
mod load;
mod power;
mod run;
mod update;
mod version;

use std::process::ExitCode;

use clap::Subcommand;
use futures_util::FutureExt;
use rekind_core::{Result, ops};

use crate::app::App;

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "a process has only one")]
pub(crate) enum Command {
    /// Build a node image
    #[command(subcommand)]
    Build(build::Build),
    /// Check a provider
    #[command(subcommand)]
    Check(check::Check),
    /// Print a shell's completion script
    #[command(subcommand)]
    Completion(completion::Completion),
    /// Connect clusters to each other, or nodes again
    #[command(subcommand)]
    Connect(connect::Connect),
    /// Create a cluster, a node, a port or a snapshot
    #[command(subcommand)]
    Create(create::Create),
    /// Delete clusters, nodes, images, ports, snapshots or caches
    #[command(subcommand)]
    Delete(delete::Delete),
    /// Cut nodes or clusters off from each other
    #[command(subcommand)]
    Disconnect(connect::Disconnect),
    /// Check that this machine can run a cluster, or find what is wrong with one
    Doctor(doctor::Doctor),
    /// Export a kubeconfig, logs, a config or a snapshot
    #[command(subcommand)]
    Export(export::Export),
    /// List clusters, nodes and more, or print a kubeconfig
    #[command(subcommand)]
    Get(get::Get),
    /// Import a snapshot
    #[command(subcommand)]
    Import(import::Import),
    /// Load images into nodes
    #[command(subcommand)]
    Load(load::Load),
    /// Run a command in a cluster of its own, or the cloud provider
    #[command(subcommand)]
    Run(run::Run),
    /// Start a cluster or nodes again
    #[command(subcommand)]
    Start(power::Start),
    /// Stop a cluster or nodes
    #[command(subcommand)]
    Stop(power::Stop),
    /// Change or upgrade a cluster
    #[command(subcommand)]
    Update(update::Update),
    /// Print the version; with --quiet, only its number
    Version(version::Version),
}

impl Command {
    pub(crate) fn wants_timings(&self) -> bool {
        match self {
            Self::Create(create::Create::Cluster(command)) => command.cluster.timings,
            Self::Run(run::Run::Cluster(command)) => command.cluster.timings,
            Self::Update(update::Update::Cluster(command)) => command.cluster.timings,
            _ => false,
        }
    }

    /// A command that has something to clean up watches for signals itself.
    pub(crate) async fn run(self, app: &App) -> Result<ExitCode> {
        let interrupt = &app.interrupt;
        // These two are run by shells' start-up files and by version checks, which must not wait.
        if !matches!(self, Self::Completion(_) | Self::Version(_)) {
            interrupt.cancels(ops::delete_orphans(&app.providers).map(Ok)).await?;
        }
        let outcome = match self {
            Self::Build(command) => command.run(app).await,
            Self::Check(command) => command.run(app).await,
            Self::Completion(command) => command.run(app),
            Self::Connect(command) => interrupt.cancels(command.run(app)).await,
            Self::Create(command) => command.run(app).await,
            Self::Delete(command) => interrupt.cancels(command.run(app)).await,
            Self::Disconnect(command) => interrupt.cancels(command.run(app)).await,
            Self::Doctor(command) => interrupt.cancels(command.run(app)).await,
            Self::Export(command) => interrupt.cancels(command.run(app)).await,
            Self::Get(command) => interrupt.cancels(command.run(app)).await,
            Self::Import(command) => interrupt.cancels(command.run(app)).await,
            Self::Load(command) => command.run(app).await,
            Self::Run(command) => return command.run(app).await,
            Self::Start(command) => interrupt.cancels(command.run(app)).await,
            Self::Stop(command) => interrupt.cancels(command.run(app)).await,
            Self::Update(command) => command.run(app).await,
            Self::Version(command) => command.run(app),
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}
