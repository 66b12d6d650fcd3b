use clap::Subcommand;
use futures_util::future::join_all;
use rekind_core::kubeconfig::Kubeconfigs;
use rekind_core::{Cluster, Error, Result};
use tokio::sync::Mutex;

use crate::app::App;
use crate::args::{KubeconfigFlag, NameFlag};
use crate::autostart::Autostart;

#[derive(Subcommand)]
pub(crate) enum Delete {
    /// Delete a cluster and its kubeconfig entries; it is no error if there is none
    Cluster {
        #[command(flatten)]
        name: NameFlag,
        #[command(flatten)]
        kubeconfig: KubeconfigFlag,
    },
    /// Delete several clusters at once
    Clusters {
        /// Their names
        names: Vec<String>,
        /// Delete every cluster
        #[arg(short = 'A', long)]
        all: bool,
        #[command(flatten)]
        kubeconfig: KubeconfigFlag,
    },
}

impl Delete {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Cluster { name, kubeconfig } => one(app, &name.get(), &kubeconfig).await,
            Self::Clusters { names, all: false, .. } if names.is_empty() => {
                Err(Error::new("no cluster names provided").with_hint("name them, or give --all"))
            }
            Self::Clusters { names, all, kubeconfig } => {
                several(app, (!all).then_some(names), &kubeconfig).await
            }
        }
    }
}

async fn one(app: &App, name: &str, kubeconfig: &KubeconfigFlag) -> Result<()> {
    app.terminal.say(format_args!("Deleting cluster {name:?} ..."));
    app.providers.settle(name).await.map_err(|error| failed(name, error))?;
    let cluster = app.providers.cluster(name).await.map_err(|error| failed(name, error))?;
    delete(app, name, cluster.iter(), &Mutex::new(kubeconfig.locate())).await
}

/// With no `names`, all.
async fn several(app: &App, names: Option<Vec<String>>, kubeconfig: &KubeconfigFlag) -> Result<()> {
    for name in names.iter().flatten() {
        app.providers.settle(name).await?;
    }
    let clusters = app.providers.clusters().await;
    let clusters = clusters.map_err(|error| error.context("failed listing clusters for delete"))?;
    let mut names = names.unwrap_or_else(|| clusters.iter().map(|it| it.name().into()).collect());
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));

    let kubeconfigs = Mutex::new(kubeconfig.locate());
    let deletions = names.iter().map(async |name| {
        let namesakes = clusters.iter().filter(|cluster| cluster.name() == name);
        let outcome = delete(app, name, namesakes, &kubeconfigs).await;
        // kind exits with 0 whatever happens here, and clean-up scripts count on it.
        outcome
            .map_err(|error| app.terminal.warn(&error, error.hint()))
            .ok()
            .map(|()| name.as_str())
    });
    let deleted = join_all(deletions).await.into_iter().flatten();
    app.terminal.say(format_args!("Deleted clusters: {}", go_list(deleted)));
    Ok(())
}

/// Removes the containers, the kubeconfig entries and the unit, each whatever becomes of the others.
/// The mutex spares parallel deletions from polling for the file's lock.
async fn delete(
    app: &App,
    name: &str,
    clusters: impl Iterator<Item = &Cluster>,
    kubeconfigs: &Mutex<Result<Kubeconfigs>>,
) -> Result<()> {
    let containers = clusters.map(async |cluster| {
        cluster.delete().await?;
        let nodes = cluster.nodes().iter().map(|node| node.name());
        app.terminal.say(format_args!("Deleted nodes: {}", go_list(nodes)));
        Ok(())
    });
    let containers = join_all(containers).await;
    // Last, since a create that the deletion has waited for writes them last.
    let entries =
        async { kubeconfigs.lock().await.as_ref().map_err(Error::clone)?.remove(name).await }.await;
    containers
        .into_iter()
        .chain([entries, Autostart::remove(name)])
        .collect::<Result<()>>()
        .map_err(|error| failed(name, error))
}

fn failed(name: &str, error: Error) -> Error {
    error.context(format!("failed to delete cluster {name:?}"))
}

/// `["a" "b"]`, as kind prints a list.
fn go_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("[{}]", names.map(|name| format!("{name:?}")).collect::<Vec<_>>().join(" "))
}
