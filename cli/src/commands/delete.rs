use clap::Subcommand;
use futures_util::future::join_all;
use rekind_core::kubeconfig::Kubeconfigs;
use rekind_core::plugin::Census;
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
        /// Do not evict their pods first, and give up the volumes and bare pods that are on them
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
    let mut deleted = Vec::new();
    for engine in app.providers.engines().await? {
        let mut caches = engine.caches().await?;
        caches.retain(|cache| upstreams.is_empty() || upstreams.contains(&cache.upstream));
        for cache in caches {
            engine.delete_cache(&cache).await?;
            deleted.push(cache.upstream);
        }
    }
    app.terminal.say(format_args!("Deleted caches: {}", go_list(deleted.iter().map(|it| &**it))));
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
    let deletion = Deletion::new(app, kubeconfig);
    let delete = async {
        app.providers.settle(name).await?;
        let cluster = app.providers.cluster_in(name, deletion.kubeconfigs()).await?;
        deletion.delete(name, cluster.iter().collect()).await
    };
    delete.await.map_err(|error| failed(name, error))
}

/// With no `names`, all. One that fails does not stop the others.
async fn several(app: &App, names: Option<Vec<String>>, kubeconfig: &KubeconfigFlag) -> Result<()> {
    for name in names.iter().flatten() {
        app.providers.settle(name).await?;
    }
    let deletion = Deletion::new(app, kubeconfig);
    let census = app.providers.census(deletion.kubeconfigs()).await;
    let Census { clusters, unreachable, .. } =
        census.map_err(|error| error.context("failed listing clusters for delete"))?;
    let mut names = names.unwrap_or_else(|| {
        let listed = clusters.iter().map(|cluster| cluster.name().into());
        listed.chain(unreachable.iter().map(|(name, _)| name.clone())).collect()
    });
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));

    let deletions = names.iter().map(async |name| {
        if let Some((_, silence)) = unreachable.iter().find(|(other, _)| other == name) {
            return Err(silence.clone());
        }
        deletion.delete(name, clusters.iter().filter(|it| it.name() == name).collect()).await
    });
    let (mut deleted, mut left) = (Vec::new(), Vec::new());
    for (name, outcome) in names.iter().zip(join_all(deletions).await) {
        match outcome {
            Ok(()) => deleted.push(name.as_str()),
            Err(error) => {
                app.terminal.error(&failed(name, error));
                left.push(name.as_str());
            }
        }
    }
    app.terminal.say(format_args!("Deleted clusters: {}", go_list(deleted.into_iter())));
    if left.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!("failed to delete clusters: {}", go_list(left.into_iter())))
        .with_hint("follow the hints above, and run it again"))
}

struct Deletion<'a> {
    app: &'a App,
    /// Containers are removed even if there is no place for a kubeconfig.
    kubeconfigs: Result<Kubeconfigs>,
    /// Spares parallel deletions from polling for the file's lock.
    turn: Mutex<()>,
}

impl<'a> Deletion<'a> {
    fn new(app: &'a App, kubeconfig: &KubeconfigFlag) -> Self {
        Self { app, kubeconfigs: kubeconfig.locate(), turn: Mutex::default() }
    }

    fn kubeconfigs(&self) -> Option<&Kubeconfigs> {
        self.kubeconfigs.as_ref().ok()
    }

    /// Removes the containers of the `clusters` that have this name. The kubeconfig entries and the
    /// unit go only once those have, since they lead to whatever is left.
    async fn delete(&self, name: &str, clusters: Vec<&Cluster>) -> Result<()> {
        let App { providers, terminal, .. } = self.app;
        if clusters.is_empty() {
            if let Some(namesake) = providers.namesake(name, self.kubeconfigs()).await {
                let holder = namesake.engine().name();
                terminal.warn(
                    format!(
                        "cluster {name:?} is on {holder}, and stays with its kubeconfig entries"
                    ),
                    Some(&format!("to delete that one, give --provider {holder}")),
                );
                return Ok(());
            }
            providers.sweep(name).await?;
        }
        let containers = clusters.iter().map(async |cluster| {
            cluster.delete().await?;
            let nodes = cluster.nodes().iter().map(|node| node.name());
            terminal.say(format_args!("Deleted nodes: {}", go_list(nodes)));
            Ok(())
        });
        join_all(containers).await.into_iter().collect::<Result<()>>()?;

        let _turn = self.turn.lock().await;
        let entries = async { self.kubeconfigs.as_ref().map_err(Error::clone)?.remove(name).await };
        entries.await.and(Autostart::remove(name)).map(|()| providers.forget(name))
    }
}

fn failed(name: &str, error: Error) -> Error {
    error.context(format!("failed to delete cluster {name:?}"))
}

/// `["a" "b"]`, as kind prints a list.
fn go_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("[{}]", names.map(|name| format!("{name:?}")).collect::<Vec<_>>().join(" "))
}
