use std::time::Duration;

use clap::{Args, Subcommand};
use rekind_core::config::Config;
use rekind_core::{CreateOptions, Engine, Error, Result};
use tracing::Instrument;

use crate::app::App;
use crate::args::{AutostartFlag, ConfigFlags, KubeconfigFlag, duration};

#[derive(Subcommand)]
pub(crate) enum Create {
    /// Create a Kubernetes cluster whose nodes are containers
    Cluster(CreateCluster),
}

#[derive(Args)]
pub(crate) struct CreateCluster {
    #[command(flatten)]
    config: ConfigFlags,

    #[command(flatten)]
    kubeconfig: KubeconfigFlag,

    /// Keep the nodes of a cluster that fails, for debugging
    #[arg(long)]
    retain: bool,

    /// Wait at most this long for the nodes and DNS to be ready, such as 90s or 5m
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse)]
    wait: Duration,

    #[command(flatten)]
    autostart: AutostartFlag,

    /// Go on even if a check of the machine says that the cluster cannot run
    #[arg(long)]
    skip_checks: bool,

    /// Show where the time went
    #[arg(long)]
    timings: bool,
}

impl Create {
    pub(crate) fn wants_timings(&self) -> bool {
        matches!(self, Self::Cluster(command) if command.timings)
    }

    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Cluster(command) = self;
        command.run(app).await.map_err(|error| error.context("failed to create cluster"))
    }
}

impl CreateCluster {
    async fn run(self, app: &App) -> Result<()> {
        let config = app.interrupt.cancels(self.config.load(app)).await?;
        let mut options = CreateOptions::new(self.kubeconfig.locate()?);
        options.retain = self.retain;
        options.skip_checks = self.skip_checks;
        options.wait = Some(self.wait).filter(|wait| !wait.is_zero());
        let autostart = self.autostart.prepare(config.name())?;
        let choose = choose_engine(app, &config).instrument(tracing::info_span!("choose engine"));
        let engine = app.interrupt.cancels(choose).await?;

        app.terminal.say(format_args!("Creating cluster {:?} ...", config.name()));
        engine.create_cluster(&config, &options, app.interrupt.received()).await?;
        if let Some(autostart) = autostart {
            autostart.install(app, engine.name())?;
        }

        let context = format!("kind-{}", config.name());
        let path = self.kubeconfig.given().map(|path| shell_word(&path.to_string_lossy()));
        let flag = path.map(|path| format!(" --kubeconfig {path}")).unwrap_or_default();
        app.terminal.say(format_args!(
            "Set kubectl context to {context:?}\n\
             You can now use your cluster with:\n\n\
             kubectl cluster-info --context {context}{flag}"
        ));
        Ok(())
    }
}

/// A namesake on another engine counts too, since the two would share their kubeconfig entries.
async fn choose_engine(app: &App, config: &Config) -> Result<Engine> {
    let (name, program) = (config.name(), app.program.name());
    app.providers.settle(name).await?;
    match tokio::try_join!(app.providers.engine(), app.providers.cluster(name))? {
        (engine, None) => Ok(engine),
        (_, Some(cluster)) => {
            let holder = cluster.engine().name();
            Err(Error::new(format!("node(s) already exist for a cluster with the name {name:?}")).with_hint(format!(
                "it is on {holder}: choose another --name, or run `{program} delete cluster --name {name}`"
            )))
        }
    }
}

/// `text` as it must be typed in a POSIX shell.
fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::shell_word;

    #[test]
    fn a_path_is_quoted_only_where_a_shell_would_misread_it() {
        assert_eq!(shell_word("/tmp/ci-1/kube.yaml"), "/tmp/ci-1/kube.yaml");
        assert_eq!(shell_word("Ann's $files"), r"'Ann'\''s $files'");
    }
}
