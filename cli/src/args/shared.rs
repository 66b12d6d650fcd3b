//! Flags that several commands have. As in kind, an empty value is the same as none.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use rekind_core::config::{self, Overrides};
use rekind_core::host::kubeconfig::Kubeconfigs;
use rekind_core::model::Config;
use rekind_core::ops::HostService;
use rekind_core::{Error, Reporter, Result};

use crate::app::App;

#[derive(Args)]
pub(crate) struct NameFlag {
    /// The cluster's name [env: KIND_CLUSTER_NAME] [default: kind]
    #[arg(short, long)]
    name: Option<String>,
}

impl NameFlag {
    pub(crate) fn get(&self) -> String {
        self.given().unwrap_or_else(|| "kind".into())
    }

    fn given(&self) -> Option<String> {
        flag_or_variable(&self.name, "KIND_CLUSTER_NAME")
    }
}

/// The nodes that a command is about.
#[derive(Args)]
pub(crate) struct NamedNodes {
    /// Their names, with or without the cluster's: worker2
    #[arg(value_name = "NODE", required = true)]
    pub nodes: Vec<String>,
    #[command(flatten)]
    pub cluster: NameFlag,
}

/// Some or all of a cluster's nodes.
#[derive(Args)]
pub(crate) struct NodesFlags {
    #[command(flatten)]
    name: NameFlag,
    /// Only these nodes, separated by commas
    #[arg(long, value_delimiter = ',')]
    nodes: Vec<String>,
}

impl NodesFlags {
    pub(crate) fn cluster(&self) -> String {
        self.name.get()
    }

    /// None stands for all.
    pub(crate) fn nodes(&self) -> Vec<String> {
        self.nodes.iter().filter(|node| !node.is_empty()).cloned().collect()
    }
}

#[derive(Args)]
pub(crate) struct KubeconfigFlag {
    /// The kubeconfig to change, instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    kubeconfig: Option<OsString>,
}

impl KubeconfigFlag {
    pub(crate) fn given(&self) -> Option<&Path> {
        self.kubeconfig.as_ref().filter(|path| !path.is_empty()).map(Path::new)
    }

    pub(crate) fn locate(&self) -> Result<Kubeconfigs> {
        Kubeconfigs::locate(self.given())
    }
}

#[derive(Args)]
pub(crate) struct AutostartFlag {
    /// Install a systemd user unit that starts the cluster at boot
    #[arg(long)]
    pub autostart: bool,
}

/// What a new node is made of.
#[derive(Args)]
pub(crate) struct NodeFlags {
    /// The image of every new node
    #[arg(long)]
    image: Option<String>,

    /// The CPUs that each node may use, such as 2 or 1500m
    #[arg(long, value_name = "COUNT")]
    cpus: Option<String>,

    /// The memory that each node may use, such as 2Gi
    #[arg(long, value_name = "AMOUNT")]
    memory: Option<String>,

    /// Give each node a device, by path or CDI name; can be repeated
    #[arg(long = "device", value_name = "DEVICE")]
    devices: Vec<String>,
}

impl NodeFlags {
    pub(crate) fn apply(&self, overrides: &mut Overrides) {
        overrides.image.clone_from(&self.image);
        overrides.cpus.clone_from(&self.cpus);
        overrides.memory.clone_from(&self.memory);
        overrides.devices.clone_from(&self.devices);
    }
}

/// A config file, and what wins over it.
#[derive(Args)]
pub(crate) struct ConfigFlags {
    #[command(flatten)]
    name: NameFlag,

    /// A kind config file, or - for standard input
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    config: Option<OsString>,

    /// How many control planes there are
    #[arg(long, value_name = "COUNT")]
    control_planes: Option<String>,

    /// How many workers there are
    #[arg(long, value_name = "COUNT")]
    workers: Option<String>,

    #[command(flatten)]
    node: NodeFlags,

    /// v1beta4, to use that kubeadm API from Kubernetes 1.31 [env: REKIND_KUBEADM_API_VERSION]
    #[arg(long, value_name = "VERSION")]
    kubeadm_api_version: Option<String>,

    /// Envoy's image, for load balancers and added ports [env: REKIND_LOAD_BALANCER_IMAGE]
    #[arg(long, value_name = "IMAGE")]
    load_balancer_image: Option<String>,

    /// Let rootless nodes run pods with hostUsers: false, at the price of a copy of each container's image
    #[arg(long)]
    user_namespaces: bool,
}

impl ConfigFlags {
    /// The name, if it is on the command line.
    pub(crate) fn name_flag(&self) -> Option<&str> {
        self.name.name.as_deref().filter(|name| !name.is_empty())
    }

    pub(crate) fn has_name(&self) -> bool {
        self.name.given().is_some()
    }

    pub(crate) fn has_file(&self) -> bool {
        self.config.as_ref().is_some_and(|path| !path.is_empty())
    }

    pub(crate) async fn load(&self, app: &App) -> Result<Config> {
        self.load_with(app, Overrides::default()).await
    }

    pub(crate) async fn load_with(&self, app: &App, overrides: Overrides) -> Result<Config> {
        let mut overrides = self.over(overrides);
        overrides.kubeadm_api_version =
            flag_or_variable(&self.kubeadm_api_version, "REKIND_KUBEADM_API_VERSION");
        overrides.load_balancer_image =
            flag_or_variable(&self.load_balancer_image, "REKIND_LOAD_BALANCER_IMAGE");
        self.read(app, overrides, config::load).await
    }

    /// `overrides`, with these flags added.
    pub(super) fn over(&self, mut overrides: Overrides) -> Overrides {
        overrides.name = overrides.name.or_else(|| self.name.given());
        overrides.user_namespaces = self.user_namespaces;
        overrides.control_planes.clone_from(&self.control_planes);
        overrides.workers.clone_from(&self.workers);
        self.node.apply(&mut overrides);
        overrides.kubeadm_api_version.clone_from(&self.kubeadm_api_version);
        overrides.load_balancer_image.clone_from(&self.load_balancer_image);
        overrides
    }

    /// On a thread of its own, so that Ctrl-C works while it waits for standard input.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        app: &App,
        overrides: Overrides,
        load: impl FnOnce(Option<&Path>, &Overrides, &Reporter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, reporter) = (self.config.as_ref().map(PathBuf::from), app.terminal.reporter());
        tokio::task::spawn_blocking(move || load(path.as_deref(), &overrides, &reporter))
            .await
            .map_err(|error| Error::new(error.to_string()))?
    }
}

/// A flag wins even when it is empty, which switches the variable off.
pub(crate) fn flag_or_variable(flag: &Option<String>, variable: &str) -> Option<String> {
    let variable = || Some(std::env::var_os(variable)?.to_string_lossy().into_owned());
    flag.clone().or_else(variable).filter(|value| !value.is_empty())
}

/// Which host service is meant.
#[derive(Args)]
pub(crate) struct ServiceFlags {
    /// The Service's name
    #[arg(value_name = "SERVICE")]
    pub service: String,

    /// The Service's namespace
    #[arg(long, default_value = "default")]
    pub namespace: String,

    #[command(flatten)]
    pub cluster: NameFlag,
}

impl ServiceFlags {
    pub(crate) fn named(&self) -> Result<HostService> {
        HostService::new(&self.namespace, &self.service)
    }
}
