use clap::Args;
use rekind_core::Result;
use rekind_core::config::Overrides;
use rekind_core::host::Snapshot;
use rekind_core::ops::{self, CreateOptions};

use crate::app::App;
use crate::args::{AutostartFlag, ConfigFlags, KubeconfigFlag, WaitFlag, flag_or_variable};

#[derive(Args)]
pub(crate) struct CreateCluster {
    #[command(flatten)]
    config: ConfigFlags,

    #[command(flatten)]
    making: MakingFlags,

    /// Serve LoadBalancer Services, Gateways and Ingresses for as long as the cluster runs
    #[arg(long)]
    cloud_provider: bool,

    /// Run a registry that you push to and pods pull from as localhost:PORT [default port: 5001]
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "true")]
    registry: Option<String>,

    /// Pull from this registry, such as docker.io, through a cache that is kept when clusters are deleted; can be repeated
    #[arg(long = "registry-cache", value_name = "HOST", value_delimiter = ',')]
    registry_caches: Vec<String>,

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

    /// Bring back the cluster of this snapshot
    #[arg(long, value_name = "SNAPSHOT")]
    #[arg(conflicts_with_all = [
        "image", "kubernetes_version", "control_planes", "workers", "cpus", "memory", "devices", "subnet",
        "cloud_provider", "registry", "registry_caches", "ca_certificates", "ports", "user_namespaces",
    ])]
    from_snapshot: Option<String>,

    #[command(flatten)]
    autostart: AutostartFlag,

    /// Show where the time went
    #[arg(long)]
    pub timings: bool,
}

/// What making a cluster and adding a node have in common.
#[derive(Args)]
pub(super) struct MakingFlags {
    /// Use the pinned image of this Kubernetes, such as 1.34
    #[arg(long, value_name = "VERSION")]
    pub kubernetes_version: Option<String>,

    #[command(flatten)]
    kubeconfig: KubeconfigFlag,

    /// Keep the new nodes if it fails, for debugging
    #[arg(long)]
    retain: bool,

    #[command(flatten)]
    pub wait: WaitFlag,

    /// Go on even if a check of the machine says that the cluster cannot run
    #[arg(long)]
    skip_checks: bool,
}

impl MakingFlags {
    pub(super) fn options(&self) -> Result<CreateOptions> {
        let mut options = CreateOptions::new(self.kubeconfig.locate()?);
        options.retain = self.retain;
        options.skip_checks = self.skip_checks;
        Ok(options)
    }
}

impl CreateCluster {
    pub(super) async fn run(self, app: &App) -> Result<()> {
        let config = app.interrupt.cancels(self.config.load_with(app, self.overrides())).await?;
        let snapshot = config.snapshot().map(Snapshot::open).transpose()?;
        let name = snapshot.as_ref().map_or(config.name(), Snapshot::cluster);
        let mut options = self.making.options()?;
        options.autostart = self.autostart.autostart;
        let (providers, interrupted) = (&app.providers, app.interrupt.received());
        let readiness = match &snapshot {
            None => ops::create_cluster(providers, &config, &options, interrupted).await?,
            Some(snapshot) => {
                let asked =
                    Some(config.name()).filter(|it| *it != "kind" || self.config.has_name());
                ops::restore_cluster(providers, snapshot, asked, &options, interrupted).await?
            }
        };
        self.making.wait.until(app, readiness).await?;
        if let Some(port) = config.registry_port() {
            app.terminal
                .say(format_args!("Push images to localhost:{port}, which speaks plain HTTP"));
        }

        let context = format!("kind-{name}");
        let path = self.making.kubeconfig.given().map(|path| shell_word(&path.to_string_lossy()));
        let flag = path.map(|path| format!(" --kubeconfig {path}")).unwrap_or_default();
        app.terminal.say(format_args!(
            "Set kubectl context to {context:?}\n\
             You can now use your cluster with:\n\n\
             kubectl cluster-info --context {context}{flag}"
        ));
        Ok(())
    }

    fn overrides(&self) -> Overrides {
        let mut overrides = Overrides::default();
        overrides.kubernetes_version.clone_from(&self.making.kubernetes_version);
        overrides.cloud_provider = self.cloud_provider;
        overrides.registry.clone_from(&self.registry);
        overrides.registry_caches.clone_from(&self.registry_caches);
        overrides.registry_image = flag_or_variable(&self.registry_image, "REKIND_REGISTRY_IMAGE");
        overrides.ca_certificates.clone_from(&self.ca_certificates);
        overrides.ports.clone_from(&self.ports);
        overrides.subnet.clone_from(&self.subnet);
        overrides.from_snapshot.clone_from(&self.from_snapshot);
        overrides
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
