//! Stopping a cluster, and starting it again.

use futures_util::future::{join_all, try_join_all};
use rekind_plugin_api::message::{State, capability};

use super::{Cluster, Journal, Node, labels};
use crate::doctor::symptoms;
use crate::engine::last_lines;
use crate::node::{Running, plain};
use crate::{Error, Readiness, Result, Step, cloud};

/// How long pods have to end, before their node is killed.
const GRACE_SECONDS: u32 = 10;

impl Cluster {
    /// Stops its containers, and keeps all that is in them. It goes on past a failure.
    pub async fn stop(&self) -> Result<()> {
        let (_turn, now) = self.take_turn().await?;
        now.quiesce().await?;
        cloud::dismiss(&self.name).await;
        let companions = self.engine.companions(&self.name).await?;
        let companions = join_all(companions.iter().map(|it| self.engine.stop(it.name(), 0)));
        let stopped = join_all(now.nodes.iter().map(|node| {
            self.engine.stop(&node.name, if node.runs_kubelet() { GRACE_SECONDS } else { 0 })
        }));
        let (stopped, companions) = tokio::join!(stopped, companions);
        Error::gather(stopped.into_iter().chain(companions).filter_map(Result::err).collect())
    }

    /// Readies the nodes that run for their shutdown. If one would lose data by it, all go on.
    async fn quiesce(&self) -> Result<()> {
        let running = || self.kubernetes_nodes().filter(|node| node.running);
        let refusals = join_all(running().map(async |node| {
            let quiesced = Running::new(&self.engine, &node.name).quiesce().await;
            let as_it_is =
                |error: &Error| tracing::debug!("stopping {} as it is: {error}", node.name);
            let refusal = Error::new(quiesced.inspect_err(as_it_is).ok()??).context(&node.name);
            Some(symptoms::explain(refusal))
        }));
        let refused = Error::gather(refusals.await.into_iter().flatten().collect());
        if refused.is_err() {
            try_join_all(
                running().map(async |it| Running::new(&self.engine, &it.name).resume().await),
            )
            .await?;
        }
        refused
    }

    /// Starts those of its containers that do not run, and waits until the API is ready.
    pub async fn start(&self) -> Result<Readiness> {
        let reporter = self.engine.reporter();
        let (turn, now) = self.take_turn().await?;
        let stopped: Vec<_> = now.nodes.iter().filter(|node| !node.running).collect();
        if let Some(inbox) = self.label(labels::INBOX) {
            // If it cannot be made, the engine says that it is missing.
            let _ = crate::host::private_directory(inbox.as_ref());
        }
        if !stopped.is_empty() {
            reporter.step(Step::PrepareNodes(stopped.len()), self.start_all(&stopped)).await?;
        }
        drop(turn);
        let now = self.refreshed().await?;
        let (readiness, ()) = tokio::try_join!(now.revive(), self.start_companions())?;
        Journal::adopt(&self.name);
        Ok(readiness)
    }

    /// One that cannot start, as when its port is taken, does not keep the cluster from it.
    async fn start_companions(&self) -> Result<()> {
        let (engine, reporter) = (&self.engine, self.engine.reporter());
        for companion in engine.companions(&self.name).await?.iter().filter(|it| !it.is_running()) {
            engine.start(companion.name()).await.unwrap_or_else(|error| reporter.fault(&error));
        }
        if self.label(labels::USES_CACHES).is_some() {
            for cache in engine.caches().await? {
                engine
                    .start_cache(&cache.name)
                    .await
                    .unwrap_or_else(|error| reporter.fault(&error));
            }
        }
        Ok(())
    }

    /// Waits until every node has booted and reaches the API, and that tells the truth about them.
    pub(crate) async fn revive(&self) -> Result<Readiness> {
        let reporter = self.engine.reporter();
        let revive = async {
            let boots = try_join_all(self.kubernetes_nodes().map(async |node| {
                match Running::new(&self.engine, &node.name).revive().await {
                    Ok(boot) => Ok(boot),
                    Err(error) => Err(self.explain(node, error).await),
                }
            }));
            let boots = boots.await?;
            // Before anything is written, or read from a member that is damaged.
            self.compare_etcd_members().await?;
            let (api, config) = tokio::join!(self.api(), self.record());
            Readiness::new(api?, reporter, config.ok().as_ref(), boots)
                .after_restart(|_| true)
                .await
        };
        reporter.step(Step::StartControlPlane, revive).await
    }

    /// In the order of their names if the engine chooses addresses, as it then repeats its choice.
    async fn start_all(&self, nodes: &[&Node]) -> Result<()> {
        let at_once =
            self.engine.can(capability::PARALLEL_START) && nodes.iter().all(|it| it.is_ours());
        for batch in nodes.chunks(if at_once { nodes.len() } else { 1 }) {
            let started = join_all(batch.iter().map(|node| self.engine.start(&node.name))).await;
            Error::gather(started.into_iter().filter_map(Result::err).collect())?;
        }
        Ok(())
    }

    async fn explain(&self, node: &Node, mut error: Error) -> Error {
        if self.engine.inspect(&node.name).await.is_ok_and(|it| it.state != State::Running) {
            let log = plain(&self.engine.log(&node.name).await.unwrap_or_default());
            error = Error::new(format!("{} stopped as it booted", node.name))
                .with_evidence("End of its log", last_lines(&log, 15));
        }
        symptoms::explain(error).with_hint(match node.is_ours() {
            true => format!("see `rekind doctor --name {}`", self.name),
            false => "kind's nodes have no fixed addresses, and not every change of them can be \
                      repaired: make the cluster anew with rekind"
                .into(),
        })
    }
}
