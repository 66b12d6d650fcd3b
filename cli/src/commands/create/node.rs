use clap::{Args, ValueEnum};
use rekind_core::config::Overrides;
use rekind_core::model::NodeRole;
use rekind_core::{Result, ops};

use crate::app::App;
use crate::args::{KubeconfigFlag, MakingFlags, NameFlag, NodeFlags};

#[derive(Args)]
pub(crate) struct CreateNode {
    #[command(flatten)]
    name: NameFlag,

    /// What it is to be
    #[arg(long, default_value = "worker")]
    role: Role,

    /// Add this many, one after another
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    count: u8,

    #[command(flatten)]
    node: NodeFlags,

    #[command(flatten)]
    making: MakingFlags,

    #[command(flatten)]
    kubeconfig: KubeconfigFlag,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Worker,
    ControlPlane,
}

impl CreateNode {
    pub(super) async fn run(self, app: &App) -> Result<()> {
        let role = match self.role {
            Role::Worker => NodeRole::Worker,
            Role::ControlPlane => NodeRole::ControlPlane,
        };
        let mut overrides = Overrides::default();
        self.node.apply(&mut overrides);
        overrides.kubernetes_version.clone_from(&self.making.kubernetes_version);
        let options = self.making.options(self.kubeconfig.locate()?);
        let cluster = app.interrupt.cancels(app.named(&self.name.get())).await?;
        for _ in 0..self.count {
            app.terminal.say(format_args!("Adding a node to cluster {:?} ...", cluster.name()));
            let (name, readiness) =
                ops::create_node(&cluster, role, &overrides, &options, app.interrupt.received())
                    .await?;
            app.terminal.say(format_args!("Added node {name:?}"));
            self.making.wait.until(app, readiness).await?;
        }
        Ok(())
    }
}
