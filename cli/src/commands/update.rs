use clap::{Args, Subcommand};
use rekind_core::Result;
use rekind_core::ops::{self, UpdateOptions};

use crate::app::App;
use crate::args::{ClusterFlags, KubeconfigFlag, complete};

/// They are taken so that a command line of `create cluster` can be repeated, and refused if they differ.
const FIXED: [&str; 9] = [
    "subnet",
    "free_subnets",
    "layer_store",
    "user_namespaces",
    "kubeadm_api_version",
    "load_balancer_image",
    "from_snapshot",
    "retain",
    "timings",
];

#[derive(Subcommand)]
pub(crate) enum Update {
    /// Change a cluster that runs, or upgrade its Kubernetes
    ///
    /// Flags add to what the cluster has, and --without takes away. A --config says all that it is to be.
    #[command(mut_args = |flag| if FIXED.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag })]
    #[command(mut_arg("image", |flag| flag.help("Upgrade to the Kubernetes of this node image")))]
    #[command(mut_arg("kubernetes_version", |flag| flag.help("Upgrade to this Kubernetes, such as 1.37")))]
    Cluster(UpdateCluster),
}

#[derive(Args)]
pub(crate) struct UpdateCluster {
    #[command(flatten)]
    pub cluster: ClusterFlags,

    /// Take back what a flag gave, such as registry, memory or mount=/src; can be repeated
    #[arg(long, value_name = "FLAG[=VALUE]")]
    without: Vec<String>,

    /// Upgrade only these nodes, separated by commas
    #[arg(long, value_delimiter = ',')]
    nodes: Vec<String>,

    /// Print what would change, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Go on even if pushed images, volumes, bare pods or files under a new mount are lost by it
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    kubeconfig: KubeconfigFlag,
}

impl Update {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::Cluster(UpdateCluster {
            cluster: flags,
            without,
            nodes,
            dry_run,
            force,
            kubeconfig,
        }) = self;
        let update = flags.load_update(app, &without, nodes).await?;
        let (name, wait) = (update.given().name(), &flags.making.wait);
        let mut options = UpdateOptions::new(kubeconfig.locate()?);
        (options.skip_checks, options.force) = (flags.making.skip_checks, force);
        let cluster = app.interrupt.cancels(app.named(name)).await?;
        if dry_run {
            let changes =
                app.interrupt.cancels(ops::plan_update(&cluster, &update, &options)).await?;
            if changes.is_empty() {
                app.terminal.say("Nothing would change.");
            }
            return app.terminal.print_lines(changes);
        }
        app.terminal.say(format_args!("Updating cluster {name:?} ..."));
        let updated = app.interrupt.cancels(ops::update_cluster(&cluster, &update, &options)).await;
        match updated.map_err(|error| error.context("failed to update cluster"))? {
            Some(readiness) => wait.until(app, readiness).await?,
            None => app.terminal.say("Nothing was to change."),
        }
        complete(app, name, update.given(), wait).await
    }
}
