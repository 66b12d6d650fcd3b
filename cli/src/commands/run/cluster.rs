use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;

use clap::Args;
use rekind_core::cluster::search;
use rekind_core::host::Ephemeral;
use rekind_core::{Error, ErrorKind, Result, ops};
use tokio::process::Command;

use crate::app::App;
use crate::args::{ClusterFlags, Wanted};
use crate::child;

#[derive(Args)]
#[command(mut_arg("name", |it| it.help("The cluster's name [default: a free one]")))]
#[command(mut_arg("wait", |it| it.default_value("5m")))]
#[command(mut_arg("retain", |it| it.help("Keep the cluster if it or the command fails, for debugging")))]
pub(crate) struct RunCluster {
    #[command(flatten)]
    pub cluster: ClusterFlags,

    /// Export the cluster's logs to this directory if the command fails
    #[arg(long, value_name = "DIRECTORY", value_hint = clap::ValueHint::DirPath)]
    logs_dir: Option<PathBuf>,

    /// The command and its arguments, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl RunCluster {
    pub(super) async fn run(self, app: &App) -> Result<ExitCode> {
        let command = child::prepare(&self.command)?;
        // A name from the config or the environment would be the same for runs in parallel.
        let given = self.cluster.config.name_flag();
        let name = given.map_or_else(Ephemeral::free_name, |it| Ok(it.into()))?;
        let wanted = self.cluster.load(app, Some(name)).await?;

        let mark = Arc::new(Ephemeral::mark(wanted.name())?);
        let outcome = self.make_and_run(app, &wanted, &mark, command).await;
        let has_failed = !outcome.as_ref().is_ok_and(ExitStatus::success);
        let is_anothers = outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::AlreadyExists);
        let ended = self.end(app, &mark, has_failed && !is_anothers).await;
        match ended {
            // The first failure gives the exit code.
            Err(error) if has_failed => app.terminal.error(&error),
            ended => ended?,
        }
        outcome.map(child::exit_code)
    }

    async fn make_and_run(
        &self,
        app: &App,
        wanted: &Wanted,
        mark: &Arc<Ephemeral>,
        mut command: Command,
    ) -> Result<ExitStatus> {
        let making = &self.cluster.making;
        let mut options = making.options(mark.kubeconfigs()?);
        options.ephemeral = Some(mark.clone());
        wanted.make(app, &options, &making.wait).await.map_err(|error| {
            match app.interrupt.has_come() {
                true => Error::interrupted(),
                false => error.context("failed to create cluster"),
            }
        })?;
        command
            .env("KUBECONFIG", options.kubeconfigs.path())
            .env("KIND_CLUSTER_NAME", wanted.name())
            .envs(app.providers.asked_for().map(|name| ("REKIND_PROVIDER", name)));
        child::run(&mut command, &app.interrupt).await
    }

    async fn end(&self, app: &App, mark: &Ephemeral, has_failed: bool) -> Result<()> {
        let name = mark.cluster();
        let failed = match has_failed {
            true => search::by_name(&app.providers, name, None).await?,
            false => None,
        };
        if let Some((cluster, directory)) = failed.as_ref().zip(self.logs_dir.as_ref()) {
            app.terminal.say(format_args!("Exporting logs to {} ...", directory.display()));
            let exported = ops::export_logs(cluster, directory, &app.program.version_line()).await;
            exported.unwrap_or_else(|error| app.terminal.error(&error));
        }
        if failed.is_some() && self.cluster.making.retain {
            let program = app.program.name();
            app.terminal.say(format_args!(
                "Kept cluster {name:?}. To use it, run `{program} export kubeconfig --name {name}`"
            ));
            return mark.release();
        }
        let deleted = ops::delete_ephemeral(&app.providers, mark).await;
        deleted.map_err(|error| error.context(format!("failed to delete cluster {name:?}")))
    }
}
