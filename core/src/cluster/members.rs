//! Keeping a cluster's containers in step with its members, and taking a member out.

use futures_util::future::try_join_all;

use super::belongings::Belongings;
use super::{Cluster, Node, NodeRole};
use crate::api::{Api, qualified_name};
use crate::config::{Config, Record};
use crate::json::Json;
use crate::node::{Member, RECORD, Running, archive};
use crate::plan::{Wiring, addresses, load_balancer, mounts, opening_to_pods};
use crate::{Error, Result, Step};

const NODES: &str = "/api/v1/nodes";

/// Lets workloads onto the control planes, as a cluster with no worker must.
pub(crate) async fn open_control_planes(api: &Api) -> Result<()> {
    // A patch is for the version that was read, and controllers change a Node's taints too.
    while let Some((name, patch)) = (api.list(NODES).await?.iter())
        .find_map(|node| Some((qualified_name(node), opening_to_pods(node)?)))
    {
        api.patch_if_unchanged(&format!("{NODES}/{name}"), &patch).await?;
    }
    Ok(())
}

impl Cluster {
    /// Its config, with the nodes that it has now.
    pub(crate) async fn record(&self) -> Result<Config> {
        self.record_of(&self.nodes).await
    }

    async fn record_of(&self, nodes: &[Node]) -> Result<Config> {
        let source = self.running_control_plane()?;
        let files = Running::new(&self.engine, &source.name).files(&[RECORD]).await?;
        let Some(record) = files.get(RECORD) else {
            let maker = if source.is_ours() { "an earlier rekind" } else { "kind" };
            return Err(Error::new(format!(
                "cluster {:?} has no record of its config: {maker} made it",
                self.name
            ))
            .with_hint("make it anew with `rekind create cluster`"));
        };
        let mut config = Record::parse(&record.contents)?.into_config()?;
        config.nodes.retain(|recorded| nodes.iter().any(|node| node.name == recorded.name));
        config.settings.keeps_load_balancer =
            self.nodes_with(NodeRole::LoadBalancer).next().is_some();
        Ok(config)
    }

    /// A control plane that runs, for what needs the API.
    pub(crate) fn steward(&self) -> Result<Member<'_>> {
        Ok(Member::new(&self.engine, &self.running_control_plane()?.name))
    }

    /// One that is stopped would miss a change, or be missing from a snapshot.
    pub(crate) fn check_all_running(&self) -> Result<()> {
        self.nodes
            .iter()
            .find(|node| !node.running)
            .map_or(Ok(()), |node| Err(self.stopped(&node.name)))
    }

    /// Tells every node of the others. `new` is one that has just joined, with its MTU.
    pub(crate) async fn rewire(&self, config: &Config, new: Option<(&str, u32)>) -> Result<()> {
        let registered = self.steward()?.nodes().await?;
        let wiring = Wiring { config, containers: &self.nodes, registered: &registered };
        let rewired = self.kubernetes_nodes().map(async |node| {
            let mtu = new.filter(|(name, _)| *name == node.name).map(|(_, mtu)| mtu);
            Member::new(&self.engine, &node.name).rewire(&wiring.files(node, mtu)?).await
        });
        try_join_all(rewired).await.map(drop)
    }

    /// Gives the load balancer, if there is one, the control planes.
    pub(crate) async fn rebalance(&self, config: &Config) -> Result<()> {
        let Some(balancer) = self.nodes_with(NodeRole::LoadBalancer).next() else { return Ok(()) };
        let wiring = Wiring::unregistered(config, &self.nodes);
        let update = self.engine.command(&balancer.name, ["/bin/sh", "-c", load_balancer::UPDATE]);
        update.input(archive(&wiring.load_balancer_files())?).run().await.map(drop)
    }

    /// Drains a node, takes it out of etcd and the load balancer, and removes it. Returns its name
    /// in full.
    ///
    /// It refuses a node that has the only copy of a volume or a pod. With `force` those are
    /// deleted, and no pod is evicted first.
    pub async fn delete_node(&self, name: &str, force: bool) -> Result<String> {
        let (_turn, cluster) = self.take_turn().await?;
        let node = cluster.node(name)?;
        let mut rest = cluster.clone();
        rest.nodes.retain(|other| other.name != node.name);
        if rest.nodes_with(NodeRole::ControlPlane).next().is_none() {
            return Err(Error::new(format!(
                "{} is the only control plane, and the cluster would be lost",
                node.name
            ))
            .with_hint(
                "first run `rekind create node --role control-plane`, or delete the cluster",
            ));
        }
        rest.check_all_running()?;
        let (mut config, api) = tokio::try_join!(rest.record_of(&cluster.nodes), rest.api())?;
        let own = config.nodes.extract_if(.., |recorded| recorded.name == node.name).next();
        let steward = rest.steward()?;
        let registered = api.object(NODES).await?;
        let wiring = Wiring { config: &config, containers: &[], registered: &registered };
        let known_as = wiring.registration_of(node).map(|object| object["metadata"]["name"].text());

        let is_on_host = |path: &str| own.iter().any(|own| mounts::holding(own, path).is_some());
        let belongings = match known_as {
            Some(name) => {
                Belongings::of(&api, name, registered["items"].items(), is_on_host).await?
            }
            None => Belongings::default(),
        };
        if !force {
            belongings.check_none(&node.name)?;
        }

        let reporter = self.engine.reporter();
        let step = |doing: &str| Step::Other(format!("{doing} {}", node.name));
        if let Some(known_as) = known_as.filter(|_| node.running && !force) {
            let drained = reporter.step(step("Draining"), steward.ask("drain", &[known_as])).await;
            drained.map_err(|error| error.with_hint("see to those pods, or give --force"))?;
        }
        if node.role == NodeRole::ControlPlane {
            reporter.step(step("Taking out of etcd"), cluster.retire(node, &rest, &config)).await?;
        }
        let remove = async {
            self.engine.remove(&node.name).await?;
            belongings.delete_volumes(&api).await?;
            steward.ask("forget", &[known_as.unwrap_or(&node.name)]).await?;
            for forward in rest.unpublish(|_, target| target == node.name).await? {
                reporter.note(format!("Deleted the port {forward}, which led to it"));
            }
            if !config.has_workers() {
                open_control_planes(&api).await?;
            }
            rest.rewire(&config, None).await
        };
        reporter.step(step("Removing"), remove).await.map(|()| node.name.clone())
    }

    /// Clients are led away from a control plane before its etcd goes. If that fails, it is put back.
    pub(crate) async fn retire(&self, node: &Node, rest: &Self, config: &Config) -> Result<()> {
        let leaver = Member::new(&self.engine, &node.name);
        let mut addresses = node.addresses();
        if addresses.is_empty() {
            addresses = addresses::held(&self.engine.inspect(&node.name).await?);
        }
        let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        if addresses.is_empty() {
            return Err(self.stopped(&node.name));
        }
        rest.rebalance(config).await?;
        if node.running {
            leaver.ask("step_down", &[]).await.unwrap_or_else(|error| tracing::debug!("{error}"));
        }
        let expelled = rest
            .steward()?
            .ask("expel", &Vec::from_iter(addresses.iter().map(String::as_str)))
            .await;
        if expelled.is_err() && node.running {
            let inside = Running::new(&self.engine, &node.name);
            tokio::try_join!(inside.resume(), self.rebalance(config))?;
        }
        expelled
            .map_err(|error| error.with_hint(format!("see `rekind doctor --name {}`", self.name)))
    }
}
