use clap::{Args, Subcommand};
use rekind_core::Result;
use rekind_core::kubeconfig::Entry;
use rekind_core::plugin::ProviderStatus;

use crate::app::App;
use crate::args::NameFlag;

#[derive(Subcommand)]
pub(crate) enum Get {
    /// List clusters by name
    Clusters,
    /// Print a cluster's kubeconfig
    Kubeconfig(Credentials),
    /// List a cluster's containers by name
    Nodes {
        #[command(flatten)]
        name: NameFlag,
        /// List those of every cluster
        #[arg(short = 'A', long)]
        all_clusters: bool,
    },
    /// List providers, and whether their engines answer
    Providers,
}

/// Which kubeconfig is meant.
#[derive(Args)]
pub(crate) struct Credentials {
    #[command(flatten)]
    name: NameFlag,
    /// Use the address that other containers reach, not the host's
    #[arg(long)]
    internal: bool,
}

impl Credentials {
    pub(super) async fn fetch(&self, app: &App) -> Result<Entry> {
        let missing = "could not locate any control plane nodes for cluster named";
        app.cluster(&self.name.get(), missing).await?.kubeconfig(self.internal).await
    }
}

impl Get {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Clusters => {
                let clusters = app.providers.clusters().await?;
                let mut names: Vec<_> = clusters.iter().map(|cluster| cluster.name()).collect();
                names.dedup();
                list(app, &names, "No kind clusters found.")
            }
            Self::Kubeconfig(wanted) => {
                app.terminal.print_lines([wanted.fetch(app).await?.to_yaml()?])
            }
            Self::Nodes { name, all_clusters } => {
                nodes(app, (!all_clusters).then(|| name.get())).await
            }
            Self::Providers => {
                let rows: Vec<_> = app.providers.survey().await.iter().map(provider_row).collect();
                app.terminal.print_lines(align(&rows))
            }
        }
    }
}

async fn nodes(app: &App, cluster: Option<String>) -> Result<()> {
    let (clusters, none) = match cluster {
        Some(name) => (
            Vec::from_iter(app.providers.cluster(&name).await?),
            format!("No kind nodes found for cluster {name:?}."),
        ),
        None => (app.providers.clusters().await?, "No kind nodes for any cluster.".into()),
    };
    let nodes = clusters.iter().flat_map(|cluster| cluster.nodes());
    list(app, &nodes.map(|node| node.name()).collect::<Vec<_>>(), &none)
}

fn list(app: &App, names: &[&str], if_none: &str) -> Result<()> {
    if names.is_empty() {
        app.terminal.say(if_none);
    }
    app.terminal.print_lines(names)
}

fn provider_row(status: &ProviderStatus) -> [String; 5] {
    let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let engine = match &status.engine {
        Ok(probe) => format!("answers: version {} at {}", probe.version, probe.endpoint),
        Err(error) => {
            let hint = error.hint().map(|hint| format!(" ({hint})")).unwrap_or_default();
            format!("unavailable: {error}{hint}")
        }
    };
    [
        status.name.clone(),
        or_dash(status.version.clone()),
        or_dash(status.origin.as_ref().map(ToString::to_string)),
        or_dash(Some(status.capabilities.join(","))),
        engine.replace('\n', " "),
    ]
}

fn align<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> impl Iterator<Item = String> {
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    rows.iter().map(move |row| {
        let pad = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2))
        };
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()
    })
}
