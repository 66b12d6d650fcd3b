//! Whether a cluster is ready for work. Every command that starts nodes ends with the same wait.

mod missing;
mod registration;
mod stale;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::time::{Instant, sleep, timeout};
use tracing::instrument;

use self::missing::Expected;
use super::objects::{NodeExt, unready_pod};
use super::{ApiClient, SYSTEM_NAMESPACE};
use crate::model::{Boot, Config};
use crate::util::symptoms;
use crate::{Error, ErrorKind, Reporter, Result, Step};

pub(crate) use self::registration::{await_ready, await_report};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// kube-proxy changes its rules at most this often.
const PROXY_PERIOD: Duration = Duration::from_secs(1);

/// Whether something happened in this run of a node.
pub(crate) fn is_since(boot: &Boot, time: Option<&Time>) -> bool {
    time.is_some_and(|time| boot.time <= time.0)
}

/// Whether a Node has the status that this run of its kubelet gave it.
fn has_reported(node: &Node, boot: &Boot) -> bool {
    let ready = node.ready_condition().filter(|it| it.status != "Unknown");
    is_since(boot, ready.and_then(|it| it.last_heartbeat_time.as_ref()))
}

/// Nodes that have been started, and whose API answers. They stay, whatever comes of the wait.
#[must_use]
pub struct Readiness {
    api: ApiClient,
    reporter: Reporter,
    expected: Expected,
    /// Whether the nodes have already had their time to become Ready.
    had_grace: bool,
}

/// How a wait has ended.
#[must_use]
pub enum Verdict {
    /// All is ready that can be.
    Ready,
    /// The time ran out, and this says what was missing.
    Late(Error),
}

impl Readiness {
    /// A cluster that kind made has no `config`.
    pub(crate) fn new(
        api: ApiClient,
        reporter: &Reporter,
        config: Option<&Config>,
        boots: Vec<Boot>,
    ) -> Self {
        let expected = Expected {
            boots,
            pods: BTreeSet::new(),
            has_pod_network: config.is_some_and(|it| it.networking.default_cni),
            has_cloud_provider: config.is_some_and(Config::has_cloud_provider),
        };
        Self { api, reporter: reporter.clone(), expected, had_grace: false }
    }

    /// For new nodes, which with a pod network must be Ready even if nobody asks to wait.
    pub(crate) fn after_grace(self) -> Self {
        Self { had_grace: self.expected.has_pod_network, ..self }
    }

    /// Takes back what the API claims of the time before the nodes booted. The wait then covers
    /// those pods that were ready and are `wanted`.
    pub(crate) async fn after_restart(mut self, wanted: impl Fn(&Pod) -> bool) -> Result<Self> {
        let were_ready = stale::withdraw(&self.api, &self.expected.boots).await?;
        let awaited = were_ready.iter().filter(|pod| wanted(pod));
        self.expected.pods = awaited.filter_map(Pod::uid).collect();
        Ok(self)
    }

    /// Waits at most `limit` for the nodes, DNS, and the pods that were ready before a restart.
    /// What the config rules out is not waited for. With no limit it only looks at new nodes.
    #[instrument(name = "wait", skip_all)]
    pub async fn wait(self, limit: Option<Duration>) -> Result<Verdict> {
        let Some(limit) = limit else { return self.look_at_new_nodes().await };
        let start = Instant::now();
        let mut cause = "the API server does not answer".to_owned();
        let wait = async {
            while let Some(missing) = self.missing().await? {
                cause = missing;
                sleep(SHORTEST_PAUSE.max(start.elapsed() / 30)).await;
            }
            Ok(())
        };
        let Ok(waited) = timeout(limit, self.reporter.step(Step::Wait(limit), wait)).await else {
            return Ok(late(format!("timed out waiting for Ready: {cause}")));
        };
        waited?;
        if !self.expected.pods.is_empty() {
            sleep(PROXY_PERIOD).await;
        }
        self.reporter.note(format!(" • Ready after {}s 💚", start.elapsed().as_secs()));
        Ok(Verdict::Ready)
    }

    async fn look_at_new_nodes(&self) -> Result<Verdict> {
        if !self.had_grace {
            return Ok(Verdict::Ready);
        }
        Ok(self.expected.node(&self.api.list().await?).map_or(Verdict::Ready, late))
    }

    /// The first thing that is not ready.
    async fn missing(&self) -> Result<Option<String>> {
        let (api, expected) = (&self.api, &self.expected);
        if !expected.pods.is_empty() {
            let (pods, slices) = tokio::try_join!(api.list(), api.list())?;
            if let Some(cause) = expected.pod(&pods).or_else(|| expected.endpoint(&pods, &slices)) {
                return Ok(Some(cause));
            }
        }
        let (sets, deployments) =
            (api.within::<DaemonSet>(SYSTEM_NAMESPACE), api.within::<Deployment>(SYSTEM_NAMESPACE));
        let add_ons = async {
            Ok(tokio::try_join!(sets.get_opt("kube-proxy"), deployments.get_opt("coredns"))?)
        };
        let (nodes, (proxy, dns)) = tokio::try_join!(api.list(), add_ons)?;
        if let Some(cause) = expected.node(&nodes) {
            return Ok(Some(cause));
        }
        let Some(add_on) = expected.add_on(&nodes, proxy.as_ref(), dns.as_ref()) else {
            return Ok(None);
        };
        let own = ListParams::default().labels(&format!("k8s-app={add_on}"));
        let pods = api.within::<Pod>(SYSTEM_NAMESPACE).list(&own).await?;
        let cause = pods.iter().find_map(unready_pod);
        Ok(Some(cause.unwrap_or_else(|| format!("{add_on} has no pod that is ready"))))
    }
}

fn late(cause: String) -> Verdict {
    let hint = "the cluster is kept: see `kubectl get nodes,pods --all-namespaces`";
    Verdict::Late(symptoms::explain(Error::of(ErrorKind::TimedOut, cause)).with_hint(hint))
}
