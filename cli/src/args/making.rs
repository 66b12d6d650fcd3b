//! The flags of the commands that make clusters and nodes.

use std::path::Path;
use std::time::Duration;

use clap::Args;
use rekind_core::config::{Overrides, Update};
use rekind_core::host::Snapshot;
use rekind_core::host::kubeconfig::Kubeconfigs;
use rekind_core::model::Config;
use rekind_core::ops::{self, CreateOptions};
use rekind_core::{Reporter, Result};

use super::{ConfigFlags, WaitFlag, flag_or_variable, parse_bool};
use crate::app::App;

/// For `--apply` and `--metrics` with no `--wait`.
const COMPLETION_LIMIT: Duration = Duration::from_secs(300);

/// What a new cluster is to be.
#[derive(Args)]
pub(crate) struct ClusterFlags {
    #[command(flatten)]
    pub config: ConfigFlags,

    #[command(flatten)]
    pub making: MakingFlags,

    /// Serve LoadBalancer Services, Gateways and Ingresses for as long as the cluster runs
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = parse_bool)]
    cloud_provider: Option<bool>,

    /// Serve Ingresses on these host ports; implies --cloud-provider
    #[arg(long, value_name = "HTTP[,HTTPS]", value_delimiter = ',')]
    ingress_ports: Vec<String>,

    /// Let pods pull any image that the container engine has, with no load
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = parse_bool)]
    engine_images: Option<bool>,

    /// Install metrics-server, for `kubectl top` and autoscalers
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = parse_bool)]
    metrics: Option<bool>,

    /// Mount a path of the host in every node; can be repeated
    #[arg(long = "mount", value_name = "HOST:NODE[:ro]")]
    mounts: Vec<String>,

    /// Run a registry that you push to and pods pull from as localhost:PORT [default port: the first free one from 5001]
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "true")]
    registry: Option<String>,

    /// Pull from this registry, such as docker.io, through a cache that is kept when clusters are deleted; can be repeated
    #[arg(long = "registry-cache", value_name = "HOST", value_delimiter = ',')]
    registry_caches: Vec<String>,

    /// Give the nodes your login for this private registry, such as ghcr.io; can be repeated
    #[arg(long = "registry-login", value_name = "HOST", value_delimiter = ',')]
    registry_logins: Vec<String>,

    /// The image of the registry and of caches [env: REKIND_REGISTRY_IMAGE]
    #[arg(long, value_name = "IMAGE")]
    registry_image: Option<String>,

    /// Have every node trust the certificates in this PEM file; can be repeated
    #[arg(long = "ca-certificate", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    ca_certificates: Vec<String>,

    /// Publish ports as `create port` does; can be repeated
    #[arg(long = "port", value_name = "MAPPING")]
    ports: Vec<String>,

    /// Put the nodes on a network with this IPv4 subnet
    #[arg(long, value_name = "CIDR")]
    subnet: Option<String>,

    /// Give pods and Services subnets that no other cluster has, for `connect clusters`
    #[arg(long)]
    free_subnets: bool,

    /// false, to have each node unpack its images for itself [env: REKIND_LAYER_STORE] [default: true]
    #[arg(long, value_name = "BOOL")]
    layer_store: Option<String>,

    /// Apply a manifest or a directory of them, and wait for its CRDs and rollouts; can be repeated
    #[arg(long, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    apply: Vec<String>,

    /// Bring back the cluster of this snapshot, or with another --name make a clone of it
    #[arg(long, value_name = "SNAPSHOT")]
    #[arg(conflicts_with_all = [
        "image", "kubernetes_version", "control_planes", "workers", "cpus", "memory", "devices", "subnet",
        "cloud_provider", "registry", "registry_caches", "ca_certificates", "ports", "user_namespaces", "layer_store",
        "ingress_ports", "engine_images", "metrics", "mounts", "free_subnets",
    ])]
    from_snapshot: Option<String>,

    /// Show where the time went
    #[arg(long)]
    pub timings: bool,
}

/// What making a cluster and adding a node have in common.
#[derive(Args)]
pub(crate) struct MakingFlags {
    /// Use the pinned image of this Kubernetes, such as 1.34
    #[arg(long, value_name = "VERSION")]
    pub kubernetes_version: Option<String>,

    /// Keep the new nodes if it fails, for debugging
    #[arg(long)]
    pub retain: bool,

    #[command(flatten)]
    pub wait: WaitFlag,

    /// Go on even if a check of the machine says that the cluster cannot run
    #[arg(long)]
    pub skip_checks: bool,
}

/// A cluster that has been asked for, with its files read.
pub(crate) struct Wanted {
    config: Config,
    snapshot: Option<Snapshot>,
    /// Whether the config's name is the user's choice, and so wins over a snapshot's.
    is_named: bool,
}

impl MakingFlags {
    pub(crate) fn options(&self, kubeconfigs: Kubeconfigs) -> CreateOptions {
        let mut options = CreateOptions::new(kubeconfigs);
        options.retain = self.retain;
        options.skip_checks = self.skip_checks;
        options
    }
}

impl ClusterFlags {
    /// `name` wins over every other.
    pub(crate) async fn load(&self, app: &App, name: Option<String>) -> Result<Wanted> {
        let (mut overrides, is_given) = (self.overrides(), name.is_some());
        overrides.name = name;
        overrides.layer_store = flag_or_variable(&self.layer_store, "REKIND_LAYER_STORE");
        let config = app.interrupt.cancels(self.config.load_with(app, overrides)).await?;
        let snapshot = config.snapshot().map(Snapshot::open).transpose()?;
        let is_named = is_given || config.name() != "kind" || self.config.has_name();
        Ok(Wanted { config, snapshot, is_named })
    }

    /// The variables for what cannot change are meant for new clusters, and so are left out.
    pub(crate) async fn load_update(
        &self,
        app: &App,
        without: &[String],
        nodes: Vec<String>,
    ) -> Result<Update> {
        let switches = [
            ("cloud-provider", self.cloud_provider),
            ("engine-images", self.engine_images),
            ("metrics", self.metrics),
        ];
        let off =
            switches.into_iter().filter(|(_, it)| *it == Some(false)).map(|(name, _)| name.into());
        let without = Vec::from_iter(without.iter().cloned().chain(off));
        let load = move |path: Option<&Path>, overrides: &Overrides, reporter: &Reporter| {
            Update::load(path, overrides, &without, nodes, reporter)
        };
        app.interrupt.cancels(self.config.read(app, self.config.over(self.overrides()), load)).await
    }

    fn overrides(&self) -> Overrides {
        let mut overrides = Overrides::default();
        overrides.kubernetes_version.clone_from(&self.making.kubernetes_version);
        overrides.cloud_provider = self.cloud_provider == Some(true);
        overrides.ingress_ports.clone_from(&self.ingress_ports);
        overrides.engine_images = self.engine_images == Some(true);
        overrides.metrics = self.metrics == Some(true);
        overrides.mounts.clone_from(&self.mounts);
        overrides.registry.clone_from(&self.registry);
        overrides.registry_caches.clone_from(&self.registry_caches);
        overrides.registry_logins.clone_from(&self.registry_logins);
        overrides.registry_image = flag_or_variable(&self.registry_image, "REKIND_REGISTRY_IMAGE");
        overrides.layer_store.clone_from(&self.layer_store);
        overrides.ca_certificates.clone_from(&self.ca_certificates);
        overrides.ports.clone_from(&self.ports);
        overrides.subnet.clone_from(&self.subnet);
        overrides.free_subnets = self.free_subnets;
        overrides.apply.clone_from(&self.apply);
        overrides.from_snapshot.clone_from(&self.from_snapshot);
        overrides
    }
}

impl Wanted {
    pub(crate) fn name(&self) -> &str {
        self.snapshot
            .as_ref()
            .filter(|_| !self.is_named)
            .map_or(self.config.name(), Snapshot::cluster)
    }

    /// Returns once the cluster is all that was asked for.
    pub(crate) async fn make(
        &self,
        app: &App,
        options: &CreateOptions,
        wait: &WaitFlag,
    ) -> Result<()> {
        let (providers, interrupted) = (&app.providers, app.interrupt.received());
        let readiness = match &self.snapshot {
            None => ops::create_cluster(providers, &self.config, options, interrupted).await,
            Some(snapshot) => {
                let (name, logins) = (self.name(), self.config.registry_logins());
                ops::restore_cluster(providers, snapshot, name, logins, options, interrupted).await
            }
        };
        wait.until(app, readiness?).await?;
        complete(app, self.name(), &self.config, wait).await
    }
}

/// Applies a config's manifests, and waits for its metrics.
pub(crate) async fn complete(
    app: &App,
    name: &str,
    config: &Config,
    wait: &WaitFlag,
) -> Result<()> {
    let limit = wait.given().unwrap_or(COMPLETION_LIMIT);
    let complete = async {
        if config.has_manifests() {
            let applied = ops::apply_manifests(&app.named(name).await?, config, limit).await;
            applied.map_err(|it| {
                it.context("the cluster is running, but its manifests have not all taken effect")
            })?;
        }
        if config.expects_metrics() {
            let served = ops::await_metrics(&app.named(name).await?, limit).await;
            served.map_err(|it| it.context("the cluster is running, but has no metrics"))?;
        }
        Ok(())
    };
    app.interrupt.cancels(complete).await
}
