//! Adding a node to a cluster that runs. Unlike the first ones, it joins with `kubeadm join`.

use std::pin::pin;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::kubernetes::patiently;
use super::{CreateOptions, Creation, Origin, bootstrap_token};
use crate::cluster::{Journal, open_control_planes};
use crate::config::{Config, HostPort, NodeConfig, Overrides, Role};
use crate::json::{Json, child};
use crate::kubeadm::Documents;
use crate::node::{BringUp, KUBEADM_CONF, Member, NodeFile, Running, Survey};
use crate::plan::{self, API_PORT, Forecast, SHARED_KEYS, Wiring};
use crate::readiness::{self, Boot};
use crate::{Cluster, Error, NodeRole, Readiness, Result, Step, kubeadm};

const DISCOVERY: &str = "/kind/rekind/discovery.conf";

impl Cluster {
    /// Adds a worker or a control plane, and returns its name and the wait for it.
    ///
    /// Of `overrides`, the image, Kubernetes version, CPUs, memory and devices count. With its
    /// second control plane a cluster gets a load balancer, and the kubeconfig that one's port.
    pub async fn create_node(
        &self,
        role: NodeRole,
        overrides: &Overrides,
        options: &CreateOptions,
        interrupted: impl Future<Output = ()>,
    ) -> Result<(String, Readiness)> {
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
        check_name(&config, &node)?;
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
            Ok(readiness) => {
                journal.lock().await.end();
                Ok((node.name, readiness))
            }
            Err(error) => Err(creation.withdraw(&cluster, &config, &node, error).await),
        }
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
            let [old, new] = [config.first_control_plane_name(), config.endpoint_name()]
                .map(|name| format!("{name}:{API_PORT}"));
            cluster.prepare_for_elections(config).await?;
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
    async fn join(
        &self,
        cluster: &Cluster,
        whole: &Config,
        node: &NodeConfig,
    ) -> Result<Readiness> {
        let (reporter, steward) = (self.engine.reporter(), cluster.steward()?);
        let (launched, api) = tokio::try_join!(self.launch(), cluster.api())?;
        let survey =
            launched.surveys.first().ok_or_else(|| Error::new("the node did not report"))?;
        self.report_surveys(&launched);
        let token = bootstrap_token()?;
        let documents = plan::documents(whole, node, survey, self.engine.name(), &token)?;
        let name = plan::kubernetes_name(&documents.join["nodeRegistration"], node);
        let boot = Boot { node: name, time: survey.booted };
        let join = async {
            let grown = cluster.refreshed().await?;
            let (mut files, settings) = self.runtime(node, survey, &launched.network).await?;
            files.extend(Wiring::unregistered(whole, grown.nodes()).names());
            files.extend(invitation(&steward, whole, node, survey, documents, &token).await?);
            if node.role == Role::ControlPlane {
                // From here it may be a member of etcd, and to remove it blindly could cost the quorum.
                self.journal.lock().await.end();
            }
            BringUp::new(self.engine, &node.name).join(&settings, &files).await?;
            if whole.networking.default_cni {
                steward.ask("await_subnet", &[&boot.node]).await?;
            }
            let rewired = grown.rewire(whole, Some((&node.name, survey.mtu)));
            tokio::try_join!(rewired, grown.rebalance(whole))?;
            if !whole.has_workers() {
                open_control_planes(&api).await?;
            }
            // Its pod network comes after its first report, and the kubelet looks at intervals.
            let grace = whole.networking.default_cni.then(|| launched.grace() * 4);
            readiness::registered(&api, &boot, grace).await
        };
        let inside = Running::new(self.engine, &node.name);
        let join = patiently(launched.took, readiness::unless_refused(&api, &inside, join));
        let step =
            if node.role == Role::Worker { Step::JoinWorkers } else { Step::JoinControlPlanes };
        reporter.step(step, join).await?;
        Ok(Readiness::new(api, reporter, Some(whole), vec![boot]).after_grace())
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
            && let Err(fault) = steward.ask("forget", &[&Forecast::of(whole, node).name]).await
        {
            self.engine.reporter().fault(&fault);
        }
        error
    }
}

/// kubeadm's config with a token that is valid, and the cluster's files that the node needs.
async fn invitation(
    steward: &Member<'_>,
    whole: &Config,
    node: &NodeConfig,
    survey: &Survey,
    mut documents: Documents,
    token: &str,
) -> Result<Vec<NodeFile>> {
    let pki = Forecast::of(whole, node).pki_directory;
    let keys = SHARED_KEYS.iter().filter(|_| node.role == Role::ControlPlane);
    let paths: Vec<_> =
        keys.map(|key| format!("{pki}/{key}")).chain([plan::SUBNETS.into()]).collect();
    let authority = format!("{pki}/ca.crt");
    let shared =
        steward.invite(token, &[&paths[..], std::slice::from_ref(&authority)].concat()).await?;
    let version = shared.required_text("/kind/version")?.trim().parse()?;
    kubeadm::check_skew(&version, &survey.version, node.role)?;

    let mut files: Vec<_> = paths.iter().filter_map(|path| shared.get(path).cloned()).collect();
    let port = documents.join["controlPlane"]["localAPIEndpoint"]["bindPort"].port();
    files.extend(port.and_then(|port| plan::api_redirection(port, &survey.addresses)));
    files.extend(discover_by_file(&mut documents.join, &shared.required_text(&authority)?, token));
    files.push(NodeFile::secret(KUBEADM_CONF, documents.to_yaml()?));
    Ok(files)
}

/// With a token alone, kubeadm first asks the API as a stranger, which a patch may have ruled out.
fn discover_by_file(join: &mut Value, authority: &str, token: &str) -> Option<NodeFile> {
    let discovery = child(join, "discovery").as_object_mut()?;
    let by_token = discovery.remove("bootstrapToken")?;
    discovery.insert("file".into(), json!({ "kubeConfigPath": DISCOVERY }));
    let cluster = json!({
        "server": format!("https://{}", by_token["apiServerEndpoint"].text()),
        "certificate-authority-data": BASE64_STANDARD.encode(authority),
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "join",
        "contexts": [{ "name": "join", "context": { "cluster": "join", "user": "join" } }],
        "clusters": [{ "name": "join", "cluster": cluster }],
        "users": [{ "name": "join", "user": { "token": token } }],
    });
    Some(NodeFile::secret(DISCOVERY, kubeconfig.to_string()))
}

/// A patch of the whole cluster would give the new node the name of one that has joined.
fn check_name(config: &Config, node: &NodeConfig) -> Result<()> {
    let whole = Config {
        nodes: [&config.nodes[..], std::slice::from_ref(node)].concat(),
        ..config.clone()
    };
    let name = Forecast::of(&whole, node).name;
    match config.nodes.iter().find(|other| Forecast::of(config, other).name == name) {
        Some(other) => Err(plan::name_taken(&name, &node.name, &other.name)),
        None => Ok(()),
    }
}
