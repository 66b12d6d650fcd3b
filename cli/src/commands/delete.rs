use clap::Subcommand;
use rekind_core::host::Snapshot;
use rekind_core::ops::{self, go_list};
use rekind_core::{Error, ErrorKind, Result};

use crate::app::App;
use crate::args::{KubeconfigFlag, NameFlag, NamedNodes, NodesFlags, ServiceFlags};

#[derive(Subcommand)]
pub(crate) enum Delete {
    /// Delete pull-through caches with all that they hold, and the layers that no cluster uses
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
    /// Delete a Service that leads to this machine, and close its port
    HostService(ServiceFlags),
    /// Take loaded images out of a cluster's nodes
    #[command(alias = "images")]
    Image {
        /// Names or IDs, as `get images` lists them
        #[arg(value_name = "IMAGE", required = true)]
        images: Vec<String>,
        #[command(flatten)]
        of: NodesFlags,
    },
    /// Drain nodes and take them out of their cluster
    Node {
        #[command(flatten)]
        which: NamedNodes,
        /// Do not evict their pods first, and give up the volumes and bare pods that are on them
        #[arg(long)]
        force: bool,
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
    #[command(alias = "snapshots")]
    Snapshot {
        /// Their names
        #[arg(value_name = "SNAPSHOT", conflicts_with = "all")]
        snapshots: Vec<String>,
        /// Delete every snapshot
        #[arg(short = 'A', long)]
        all: bool,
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
            Self::Node { which, force } => {
                nodes(app, &which.cluster.get(), &which.nodes, force).await
            }
            Self::Port { ports: given, name } => ports(app, &name.get(), &given).await,
            Self::HostService(flags) => {
                let named = flags.named()?;
                ops::delete_host_service(&app.named(&flags.cluster.get()).await?, &named).await?;
                app.terminal.say(format_args!("Deleted host service {:?}", flags.service));
                Ok(())
            }
            Self::Image { images, of } => {
                ops::delete_images(&app.named(&of.cluster()).await?, &images, &of.nodes()).await?;
                app.terminal.say(format_args!("Deleted images: {}", go_list(&images)));
                Ok(())
            }
            Self::Snapshot { snapshots: names, all } => snapshots(app, names, all),
        }
    }
}

async fn caches(app: &App, upstreams: &[String]) -> Result<()> {
    let deleted = ops::delete_caches(&app.providers, upstreams).await?;
    let deleted: Vec<_> = deleted.into_iter().map(|cache| cache.upstream).collect();
    app.terminal.say(format_args!("Deleted caches: {}", go_list(&deleted)));
    Ok(())
}

fn snapshots(app: &App, mut names: Vec<String>, all: bool) -> Result<()> {
    if all {
        names.extend(Snapshot::list()?.into_iter().map(|it| it.name));
    } else if names.is_empty() {
        return Err(Error::new("no snapshot names provided").with_hint("name them, or give --all"));
    }
    for name in names {
        let what = if Snapshot::delete(&name)? { "Deleted" } else { "There is no" };
        app.terminal.say(format_args!("{what} snapshot {name:?}"));
    }
    Ok(())
}

async fn nodes(app: &App, cluster: &str, nodes: &[String], force: bool) -> Result<()> {
    let cluster = app.named(cluster).await?;
    let deleted = each(nodes, async |node| {
        let name = ops::delete_node(&cluster, node, force).await?;
        app.terminal.say(format_args!("Deleted node {name:?}"));
        Ok(())
    });
    deleted.await.map_err(|error| error.context("failed to delete node"))
}

async fn ports(app: &App, cluster: &str, ports: &[String]) -> Result<()> {
    let ports = ports.iter().map(|text| text.parse()).collect::<Result<Vec<_>>>()?;
    let cluster = app.named(cluster).await?;
    each(&ports, async |port| {
        for deleted in ops::delete_port(&cluster, port).await? {
            app.terminal.say(format_args!("Deleted port {deleted}"));
        }
        Ok(())
    })
    .await
}

/// One that is not found does not stop the others, since an interrupted run may have deleted it.
async fn each<T>(things: &[T], delete: impl AsyncFn(&T) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    for thing in things {
        match delete(thing).await {
            Err(error) if error.kind() == ErrorKind::NotFound => outcome = outcome.and(Err(error)),
            deleted => deleted?,
        }
    }
    outcome
}

async fn one(app: &App, name: &str, kubeconfig: &KubeconfigFlag) -> Result<()> {
    app.terminal.say(format_args!("Deleting cluster {name:?} ..."));
    ops::delete_cluster(&app.providers, name, kubeconfig.locate())
        .await
        .map_err(|error| failed(name, error))
}

/// With no `names`, all.
async fn several(app: &App, names: Option<Vec<String>>, kubeconfig: &KubeconfigFlag) -> Result<()> {
    let (mut deleted, mut left) = (Vec::new(), Vec::new());
    for (name, outcome) in ops::delete_clusters(&app.providers, names, kubeconfig.locate()).await? {
        match outcome {
            Ok(()) => deleted.push(name),
            Err(error) => {
                app.terminal.error(&failed(&name, error));
                left.push(name);
            }
        }
    }
    app.terminal.say(format_args!("Deleted clusters: {}", go_list(&deleted)));
    if left.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!("failed to delete clusters: {}", go_list(&left)))
        .with_hint("follow the hints above, and run it again"))
}

fn failed(name: &str, error: Error) -> Error {
    error.context(format!("failed to delete cluster {name:?}"))
}
