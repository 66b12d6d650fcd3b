//! Adding a node to a cluster that runs. Unlike the first ones, it joins with `kubeadm join`.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Mutex;

use super::nodes::SHARED_KEYS;
use super::{CreateOptions, Creation, Origin, bootstrap_token};
use crate::cluster::Journal;
use crate::config::{Config, HostPort, NodeConfig, Overrides, Role};
use crate::node::{BringUp, Member, NodeFile, Survey};
use crate::plan::{self, API_PORT, Wiring};
use crate::{Cluster, Error, NodeRole, Result, Step, kubeadm};

/// How long a new node is given to be Ready, unless the options say.
const READY_GRACE: Duration = Duration::from_secs(60);

impl Cluster {
    /// Adds a worker or a control plane, and returns its name.
    ///
    /// Of `overrides`, the image, Kubernetes version, CPUs, memory and devices count. With its
    /// second control plane a cluster gets a load balancer, and the kubeconfig that one's port.
    pub async fn create_node(
        &self,
        role: NodeRole,
        overrides: &Overrides,
        options: &CreateOptions,
        interrupted: impl Future<Output = ()>,
    ) -> Result<String> {
        let role = match role {
            NodeRole::ControlPlane => Role::ControlPlane,
            NodeRole::Worker => Role::Worker,
            _ => return Err(Error::new("only a worker or a control plane can be added")),
        };
        let mut interrupted = pin!(interrupted);
        let prepare = async {
            let (mut journal, _) = self.take_turn().await?;
            journal.recover(self.engine()).await?;
            let cluster = self.refreshed().await?;
            cluster.check_all_running()?;
            let config = cluster.record().await?;
            let taken = |name: &str| cluster.nodes().iter().any(|node| node.name() == name);
            Ok::<_, Error>((
                Mutex::new(journal),
                config.another_node(role, overrides, taken)?,
                config,
                cluster,
            ))
        };
        let (journal, node, mut config, mut cluster) = tokio::select! {
            prepared = prepare => prepared?,
            () = &mut interrupted => return Err(Error::new("interrupted")),
        };
        if role == Role::ControlPlane {
            config.settings.keeps_load_balancer = true;
            cluster =
                cluster.behind_load_balancer(&config, options, &journal, &mut interrupted).await?;
        }

        let addition = config.with_only(vec![node.clone()]);
        config.nodes.push(node.clone());
        let creation =
            Creation::new(self.engine(), &addition, options, Origin::Cluster(&cluster), &journal)?;
        let joined = tokio::select! {
            joined = creation.join(&cluster, &config, &node) => joined,
            () = interrupted => Err(Error::new("interrupted")),
        };
        match joined {
            Ok(()) => journal.lock().await.end(),
            Err(error) => return Err(creation.withdraw(&cluster, &config, &node, error).await),
        }
        Ok(node.name)
    }

    /// Every step can be repeated, so one that was cut short is completed by the next attempt.
    async fn behind_load_balancer(
        &self,
        config: &Config,
        options: &CreateOptions,
        journal: &Mutex<Journal>,
        interrupted: impl Future<Output = ()>,
    ) -> Result<Self> {
        let (engine, is_new) =
            (self.engine(), self.nodes_with(NodeRole::LoadBalancer).next().is_none());
        if is_new {
            options.kubeconfigs.check_writable()?;
            let addition = config.with_only(Vec::new());
            let creation =
                Creation::new(engine, &addition, options, Origin::Cluster(self), journal)?;
            let launch = async {
                creation.launch().await?;
                self.refreshed().await?.rebalance(config).await
            };
            creation.or_abandon(launch, interrupted).await?;
            journal.lock().await.end();
        }
        let cluster = self.refreshed().await?;
        let repoint = async {
            let [old, new] = [format!("{}-control-plane", self.name()), config.endpoint_name()]
                .map(|name| format!("{name}:{API_PORT}"));
            cluster.rewire(config, None).await?;
            let nodes = cluster.kubernetes_nodes().map(|node| Member::new(engine, node.name()));
            try_join_all(nodes.map(async |node| node.ask("repoint_node", &[&old, &new]).await))
                .await?;
            cluster.steward()?.ask("repoint_cluster", &[&old, &new]).await
        };
        engine.reporter().step(Step::ConfigureLoadBalancer, repoint).await?;
        if self.nodes_with(NodeRole::ControlPlane).count() == 1 {
            options.kubeconfigs.merge(&cluster.kubeconfig(false).await?).await?;
            engine.reporter().note("The kubeconfig has the port of the API's load balancer");
        }
        Ok(cluster)
    }
}

impl Config {
    /// For making some of a cluster's containers. The ports that it has are left to those that have them.
    fn with_only(&self, nodes: Vec<NodeConfig>) -> Self {
        let mut config = Self { nodes, ..self.clone() };
        config.networking.api_port = HostPort::Free;
        config
    }
}

impl Creation<'_> {
    /// `whole` is the cluster's config with `node` in it.
    async fn join(&self, cluster: &Cluster, whole: &Config, node: &NodeConfig) -> Result<()> {
        let (reporter, steward) = (self.engine.reporter(), cluster.steward()?);
        let launched = self.launch().await?;
        let survey =
            launched.surveys.first().ok_or_else(|| Error::new("the node did not report"))?;
        let join = async {
            let grown = cluster.refreshed().await?;
            let (mut files, settings) = self.runtime(node, survey, &launched.network).await?;
            files.extend(Wiring::unregistered(whole, grown.nodes()).names());
            files.extend(self.invitation(&steward, whole, node, survey).await?);
            if node.role == Role::ControlPlane {
                // From here it may be a member of etcd, and to remove it blindly could cost the quorum.
                self.journal.lock().await.end();
            }
            BringUp::new(self.engine, &node.name).join(&settings, &files).await?;
            if whole.networking.default_cni {
                steward.ask("await_subnet", &[&node.name]).await?;
            }
            let rewired = grown.rewire(whole, Some((&node.name, survey.mtu)));
            tokio::try_join!(rewired, grown.rebalance(whole))?;

            let limit = self.options.wait.or(whole.networking.default_cni.then_some(READY_GRACE));
            if let Some(limit) = limit
                && !steward.await_ready(limit, &node.name).await
            {
                let hint = format!("see `kubectl describe node {}`", node.name);
                reporter.warn("Timed out waiting for Ready", hint);
            }
            Ok(())
        };
        let step =
            if node.role == Role::Worker { Step::JoinWorkers } else { Step::JoinControlPlanes };
        reporter.step(step, join).await
    }

    /// kubeadm's config with a token that is valid, and the cluster's files that the node needs.
    async fn invitation(
        &self,
        steward: &Member<'_>,
        whole: &Config,
        node: &NodeConfig,
        survey: &Survey,
    ) -> Result<Vec<NodeFile>> {
        let token = bootstrap_token()?;
        let documents = plan::documents(whole, node, survey, self.engine.name(), &token)?;
        let keys = SHARED_KEYS.iter().filter(|_| node.role == Role::ControlPlane);
        let keys = keys.map(|key| format!("{}/{key}", plan::pki_directory(&documents)));
        let paths: Vec<_> = keys.chain([plan::SUBNETS.into()]).collect();
        let shared = steward.invite(&token, &paths).await?;
        let version = shared.required_text("/kind/version")?.trim().parse()?;
        kubeadm::check_skew(&version, &survey.version, node.role)?;
        let config = NodeFile::secret("/kind/kubeadm.conf", documents.to_yaml()?);
        Ok(paths.iter().filter_map(|path| shared.get(path).cloned()).chain([config]).collect())
    }

    /// Undoes a join that has failed.
    async fn withdraw(
        &self,
        cluster: &Cluster,
        whole: &Config,
        node: &NodeConfig,
        error: Error,
    ) -> Error {
        let undo = async {
            let grown = cluster.refreshed().await?;
            let Ok(added) = grown.node(&node.name) else { return Ok(false) };
            if node.role == Role::ControlPlane && !self.options.retain {
                grown.retire(added, cluster, whole).await?;
            }
            Ok::<_, Error>(true)
        };
        match undo.await {
            Ok(true) => self.journal.lock().await.begin(self.engine, &[&self.id]),
            Ok(false) => return self.abandon(error).await,
            Err(fault) => {
                let remedy =
                    format!("run `rekind delete node {} --name {}`", node.name, cluster.name());
                self.engine.reporter().warn(format!("cannot clean up: {fault}"), remedy);
                return error;
            }
        }
        let error = self.abandon(error).await;
        if let (false, Ok(steward)) = (self.options.retain, cluster.steward())
            && let Err(fault) = steward.ask("forget", &[&node.name]).await
        {
            self.engine.reporter().fault(&fault);
        }
        error
    }
}
