use std::net::{Ipv4Addr, SocketAddr};

use clap::{Args, Subcommand};
use futures_util::future::try_join_all;
use rekind_core::cluster::{self, Cluster, search};
use rekind_core::engine::plugin::ProviderStatus;
use rekind_core::host::Snapshot;
use rekind_core::host::kubeconfig::Entry;
use rekind_core::model::PublishedPort;
use rekind_core::{Result, cloud, ops};
use serde_json::{Value, json};

use crate::app::App;
use crate::args::{NameFlag, NodesFlags};
use crate::listing::{Format, OutputFlag, age, align, commas, size};

#[derive(Subcommand)]
pub(crate) enum Get {
    /// List the pull-through caches and the layer store
    Caches(OutputFlag),
    /// List clusters by name
    Clusters(OutputFlag),
    /// Show the disk space that each cluster, cache and snapshot takes
    Disk(OutputFlag),
    /// List the images that were loaded into a cluster
    Images {
        #[command(flatten)]
        of: NodesFlags,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Print a cluster's kubeconfig
    Kubeconfig {
        #[command(flatten)]
        wanted: Credentials,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// List a cluster's containers by name
    Nodes {
        #[command(flatten)]
        of: OfCluster,
        /// List those of every cluster
        #[arg(short = 'A', long)]
        all_clusters: bool,
    },
    /// List the host ports that forward to a cluster's nodes
    Ports(OfCluster),
    /// List providers, and whether their engines answer
    Providers(OutputFlag),
    /// List the URLs of LoadBalancer Services, Ingresses, Gateways and their routes
    Services(OfCluster),
    /// List snapshots
    Snapshots(OutputFlag),
}

#[derive(Args)]
pub(crate) struct OfCluster {
    #[command(flatten)]
    name: NameFlag,
    #[command(flatten)]
    output: OutputFlag,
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
        cluster::kubeconfig(&app.cluster(&self.name.get(), missing).await?, self.internal).await
    }
}

impl Get {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Caches(output) => caches(app, &output).await,
            Self::Clusters(output) => clusters(app, &output).await,
            Self::Disk(output) => disk(app, &output).await,
            Self::Images { of, output } => images(app, &of, &output).await,
            Self::Kubeconfig { wanted, output } => {
                let entry = wanted.fetch(app).await?;
                match output.format() {
                    Some(Format::Json) => app.terminal.print(format!("{:#}\n", entry.to_json())),
                    _ => app.terminal.print_lines([entry.to_yaml()?]),
                }
            }
            Self::Nodes { of, all_clusters } => {
                nodes(app, (!all_clusters).then(|| of.name.get()), &of.output).await
            }
            Self::Ports(of) => ports(app, &app.named(&of.name.get()).await?, &of.output).await,
            Self::Providers(output) => providers(app, &output).await,
            Self::Services(of) => {
                services(app, &app.named(&of.name.get()).await?, &of.output).await
            }
            Self::Snapshots(output) => snapshots(app, &output),
        }
    }
}

async fn caches(app: &App, output: &OutputFlag) -> Result<()> {
    let caches = ops::caches(&app.providers).await?;
    let rows = caches.iter().map(|cache| {
        let state = match (cache.bytes, cache.running) {
            (None, true) => "running",
            (None, false) => "stopped",
            (Some(_), true) => "in-use",
            (Some(_), false) => "unused",
        };
        [cache.upstream.clone(), state.into(), cache.name.clone(), size(cache.bytes)]
    });
    output.print(app, json!(caches), (["UPSTREAM", "STATE", "CONTAINER", "SIZE"], 4), rows)
}

async fn disk(app: &App, output: &OutputFlag) -> Result<()> {
    let all = ops::disk_use(&app.providers).await?;
    let data = json!(all);
    let rows = all.into_iter().map(|it| [it.kind.into(), it.name, it.provider, size(it.bytes)]);
    output.print(app, data, (["KIND", "NAME", "PROVIDER", "SIZE"], 4), rows)
}

async fn images(app: &App, of: &NodesFlags, output: &OutputFlag) -> Result<()> {
    let images = ops::loaded_images(&app.named(&of.cluster()).await?, &of.nodes()).await?;
    let data = json!(images);
    let rows = images.into_iter().map(|it| {
        let id = it.id.trim_start_matches("sha256:").chars().take(12).collect();
        [it.name.unwrap_or_default(), id, commas(it.nodes)]
    });
    output.print(app, data, (["NAME", "ID", "NODES"], 3), rows)
}

/// Those that can be reached, with a warning for each of the others.
async fn all_clusters(app: &App) -> Result<Vec<Cluster>> {
    let found = search::all(&app.providers, None).await?;
    found.unreachable.iter().for_each(|(_, silence)| app.terminal.warn(silence, silence.hint()));
    Ok(found.clusters)
}

async fn clusters(app: &App, output: &OutputFlag) -> Result<()> {
    let clusters = all_clusters(app).await?;
    if output.format().is_none() {
        let mut names: Vec<_> = clusters.iter().map(|cluster| cluster.name()).collect();
        names.dedup();
        return list(app, &names, "No kind clusters found.");
    }
    let clusters = try_join_all(clusters.iter().map(cluster::summary)).await?;
    let data = json!(clusters);
    let rows = clusters.into_iter().map(|it| {
        let count = |role| it.nodes.iter().filter(|node| node.role == role).count().to_string();
        let (control_planes, workers) = (count("control-plane"), count("worker"));
        let (version, server) = (it.version.unwrap_or_default(), it.server.unwrap_or_default());
        [
            it.name,
            it.state.into(),
            it.provider,
            version,
            control_planes,
            workers,
            server,
            age(it.age_seconds),
        ]
    });
    let headings =
        ["NAME", "STATE", "PROVIDER", "VERSION", "CONTROL-PLANES", "WORKERS", "SERVER", "AGE"];
    output.print(app, data, (headings, 1), rows)
}

async fn nodes(app: &App, cluster: Option<String>, output: &OutputFlag) -> Result<()> {
    let (clusters, none) = match cluster {
        Some(name) => (
            Vec::from_iter(search::by_name(&app.providers, &name, None).await?),
            format!("No kind nodes found for cluster {name:?}."),
        ),
        None => (all_clusters(app).await?, "No kind nodes for any cluster.".into()),
    };
    if output.format().is_none() {
        let nodes = clusters.iter().flat_map(|cluster| cluster.nodes());
        return list(app, &nodes.map(|node| node.name()).collect::<Vec<_>>(), &none);
    }
    let clusters = try_join_all(clusters.iter().map(cluster::summary)).await?;
    let nodes: Vec<_> = clusters.into_iter().flat_map(|cluster| cluster.nodes).collect();
    let data = json!(nodes);
    let rows = nodes.into_iter().map(|it| {
        let mapping =
            |port| format!("{}->{}/{}", on_host(port), port.container_port, port.protocol);
        let (addresses, ports) = (commas(it.addresses), commas(it.ports.iter().map(mapping)));
        let version = it.version.unwrap_or_default();
        [
            it.name,
            it.state.into(),
            it.provider,
            it.role,
            version,
            addresses,
            ports,
            age(it.age_seconds),
            it.failure.unwrap_or_default(),
        ]
    });
    let headings =
        ["NAME", "STATE", "PROVIDER", "ROLE", "VERSION", "ADDRESSES", "PORTS", "AGE", "FAILURE"];
    output.print(app, data, (headings, 1), rows)
}

fn list(app: &App, names: &[&str], if_none: &str) -> Result<()> {
    if names.is_empty() {
        app.terminal.say(if_none);
    }
    app.terminal.print_lines(names)
}

fn on_host(port: &PublishedPort) -> SocketAddr {
    SocketAddr::new(port.listen_address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port.host_port)
}

async fn ports(app: &App, cluster: &Cluster, output: &OutputFlag) -> Result<()> {
    let ports = cluster::ports(cluster).await?;
    let rows = ports.iter().map(|it| {
        let (host, inside) = (on_host(it).to_string(), it.container_port.to_string());
        [&*host, it.protocol, &it.node, &inside, if it.added { "added" } else { "config" }]
            .map(String::from)
    });
    output.print(app, json!(ports), (["HOST", "PROTOCOL", "NODE", "PORT", "SOURCE"], 5), rows)
}

async fn providers(app: &App, output: &OutputFlag) -> Result<()> {
    let providers = app.providers.survey().await;
    let rows: Vec<_> = providers.iter().map(provider_row).collect();
    if output.format().is_none() {
        return app.terminal.print_lines(align(&rows, 5));
    }
    let data: Value = providers.iter().map(provider_data).collect();
    output.print(app, data, (["NAME", "VERSION", "ORIGIN", "CAPABILITIES", "ENGINE"], 5), rows)
}

fn provider_row(status: &ProviderStatus) -> [String; 5] {
    let engine = match &status.engine {
        Ok(probe) => format!("answers: version {} at {}", probe.version, probe.endpoint),
        Err(error) => {
            let hint = error.hint().map(|hint| format!(" ({hint})")).unwrap_or_default();
            format!("unavailable: {error}{hint}")
        }
    };
    [
        status.name.clone(),
        status.version.clone().unwrap_or_default(),
        status.origin.as_ref().map(ToString::to_string).unwrap_or_default(),
        status.capabilities.join(","),
        engine.replace('\n', " "),
    ]
}

fn provider_data(status: &ProviderStatus) -> Value {
    let (probe, error) = (status.engine.as_ref().ok(), status.engine.as_ref().err());
    json!({
        "name": status.name,
        "version": status.version,
        "origin": status.origin.as_ref().map(ToString::to_string),
        "capabilities": status.capabilities,
        "available": probe.is_some(),
        "engineVersion": probe.map(|probe| &probe.version),
        "endpoint": probe.map(|probe| &probe.endpoint),
        "fault": error.map(ToString::to_string),
        "hint": error.and_then(|error| error.hint()),
    })
}

async fn services(app: &App, cluster: &Cluster, output: &OutputFlag) -> Result<()> {
    let endpoints = cloud::endpoints(cluster).await?;
    let data = json!(endpoints);
    let rows = endpoints.iter().flat_map(|it| {
        let [namespace, name] =
            [&it.namespace, &it.name].map(|text| text.as_deref().unwrap_or_default());
        let (port, addresses) = (format!("{}/{}", it.port, it.protocol), commas(&it.addresses));
        it.urls.iter().map(move |url| {
            [&*it.kind, namespace, name, &port, url, &addresses, &it.container].map(String::from)
        })
    });
    let headings = ["KIND", "NAMESPACE", "NAME", "PORT", "URL", "ADDRESSES", "CONTAINER"];
    output.print(app, data, (headings, 5), rows)
}

fn snapshots(app: &App, output: &OutputFlag) -> Result<()> {
    let snapshots = Snapshot::list()?;
    snapshots.iter().flat_map(|it| &it.fault).for_each(|fault| app.terminal.warn(fault, None));
    let data = json!(snapshots);
    let rows = snapshots.into_iter().map(|it| {
        let size = size(Some(it.bytes));
        [it.name, it.cluster, it.version, size, age(it.age_seconds), it.provider, it.path]
    });
    output.print(
        app,
        data,
        (["NAME", "CLUSTER", "VERSION", "SIZE", "AGE", "PROVIDER", "PATH"], 5),
        rows,
    )
}
