use clap::Subcommand;
use futures_util::future::join_all;
use rekind_core::kubeconfig::Kubeconfigs;
use rekind_core::{Cluster, Error, Result, Snapshot};
use tokio::sync::Mutex;

use crate::app::App;
use crate::args::{KubeconfigFlag, NameFlag};
use crate::autostart::Autostart;

#[derive(Subcommand)]
pub(crate) enum Delete {
    /// Delete pull-through caches, with all that they hold
    Caches {
        /// Their upstreams, as `get caches` lists them [default: all]
        upstreams: Vec<String>,
    },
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
    /// Drain nodes and take them out of their cluster
    Node {
        /// Their names, with or without the cluster's: worker2
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<String>,
        /// Do not evict their pods first
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        name: NameFlag,
    },
    /// Stop publishing ports that were added
    Port {
        /// A host port, with /udp if it is one; a range goes whole
        #[arg(value_name = "PORT", required = true)]
        ports: Vec<String>,
        #[command(flatten)]
        name: NameFlag,
    },
    /// Delete snapshots; it is no error if there are none
    Snapshot {
        /// Their names
        #[arg(value_name = "SNAPSHOT", required = true)]
        snapshots: Vec<String>,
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
            Self::Caches { upstreams } => caches(app, &upstreams).await,
            Self::Node { nodes: names, force, name } => {
                nodes(app, &name.get(), &names, force).await
            }
            Self::Port { ports: given, name } => ports(app, &name.get(), &given).await,
            Self::Snapshot { snapshots } => snapshots.iter().try_for_each(|name| {
                let what = if Snapshot::delete(name)? { "Deleted" } else { "There is no" };
                app.terminal.say(format_args!("{what} snapshot {name:?}"));
                Ok(())
            }),
        }
    }
}

async fn caches(app: &App, upstreams: &[String]) -> Result<()> {
    let engine = app.providers.engine().await?;
    let mut caches = engine.caches().await?;
    caches.retain(|cache| upstreams.is_empty() || upstreams.contains(&cache.upstream));
    for cache in &caches {
        engine.delete_cache(cache).await?;
    }
    app.terminal
        .say(format_args!("Deleted caches: {}", go_list(caches.iter().map(|it| &*it.upstream))));
    Ok(())
}

async fn nodes(app: &App, cluster: &str, nodes: &[String], force: bool) -> Result<()> {
    for node in nodes {
        let deleted = app.named(cluster).await?.delete_node(node, force).await;
        let name = deleted.map_err(|error| error.context("failed to delete node"))?;
        app.terminal.say(format_args!("Deleted node {name:?}"));
    }
    Ok(())
}

async fn ports(app: &App, cluster: &str, ports: &[String]) -> Result<()> {
    let ports = ports.iter().map(|text| text.parse()).collect::<Result<Vec<_>>>()?;
    let cluster = app.named(cluster).await?;
    for port in &ports {
        for deleted in cluster.delete_port(port).await? {
            app.terminal.say(format_args!("Deleted port {deleted}"));
        }
    }
    Ok(())
}

async fn one(app: &App, name: &str, kubeconfig: &KubeconfigFlag) -> Result<()> {
    app.terminal.say(format_args!("Deleting cluster {name:?} ..."));
    app.providers.settle(name).await.map_err(|error| failed(name, error))?;
    let cluster = app.providers.cluster(name).await.map_err(|error| failed(name, error))?;
    if cluster.is_none()
        && let Err(error) = app.providers.sweep(name).await
    {
        app.terminal.warn(&error, error.hint());
    }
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
