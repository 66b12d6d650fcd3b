//! Waiting for a pod. Kubernetes goes on trying for ever, so a wait that is in vain is ended here.

use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use rekind_plugin_api::{Error, ErrorKind, Result};
use tokio::time::{Instant, interval_at};

use crate::fault::{explain, refusal};
use crate::names::INSTANCE;
use crate::outer::{Object, Outer};
use crate::settings::{NODE_SELECTOR, STORAGE_CLASS};

const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
/// An obstacle that is seen at this many looks in a row has outlasted a retry of Kubernetes' own.
const STRIKES: usize = 3;
/// The events with which autoscalers say that a machine is on its way.
const SCALING_UP: [&str; 2] = ["TriggeredScaleUp", "Nominated"];

pub(crate) struct Awaited<'a> {
    pub instance: &'a str,
    /// The UID of what makes the pod.
    pub owner: Option<String>,
    pub claim: Option<String>,
    pub limit: Duration,
}

impl Awaited<'_> {
    pub(crate) async fn until<T>(
        &self,
        outer: &Outer,
        done: impl Fn(&Pod) -> Option<T>,
    ) -> Result<T> {
        let (mut changes, start) = (pin!(watch::<Pod>(outer, self.instance)), Instant::now());
        let mut looks = interval_at(start + BETWEEN_LOOKS, BETWEEN_LOOKS);
        let (mut latest, mut strikes) = (None, 0);
        loop {
            tokio::select! {
                Some(change) = changes.next() => match change? {
                    watcher::Event::InitApply(pod) | watcher::Event::Apply(pod) => match done(&pod) {
                        Some(outcome) => return Ok(outcome),
                        None => latest = Some(pod),
                    },
                    watcher::Event::Delete(_) => latest = None,
                    _ => {}
                },
                _ = looks.tick() => {
                    let obstacle = self.obstacle(outer, latest.as_ref()).await?;
                    strikes = if obstacle.is_some() { strikes + 1 } else { 0 };
                    if let Some(error) = obstacle.filter(|_| strikes >= STRIKES) {
                        return Err(error);
                    } else if start.elapsed() > self.limit {
                        return Err(self.too_slow(outer, latest.as_ref()).await);
                    }
                }
            }
        }
    }

    async fn obstacle(&self, outer: &Outer, pod: Option<&Pod>) -> Result<Option<Error>> {
        let Some(pod) = pod else {
            let warning = last_warning(&events(outer, "uid", self.owner.as_deref()).await?);
            return Ok(warning.map(|it| refusal(ErrorKind::PermissionDenied, &it)));
        };
        if pod.spec.as_ref().is_some_and(|it| it.node_name.is_some()) {
            return Ok(failure(pod).filter(|_| pod.metadata.deletion_timestamp.is_none()));
        }
        if let Some(warning) = last_warning(&events(outer, "name", self.claim.as_deref()).await?) {
            return Ok(Some(invalid(
                format!("its disk cannot be provisioned: {warning}"),
                format!("set {STORAGE_CLASS} to a class that has room"),
            )));
        }
        let Some(error) = unschedulable(pod) else { return Ok(None) };
        let events = events(outer, "uid", pod.uid().as_deref()).await?;
        let mut reasons = events.iter().filter_map(|it| it.reason.as_deref());
        Ok((!reasons.any(|it| SCALING_UP.contains(&it))).then_some(error))
    }

    async fn too_slow(&self, outer: &Outer, pod: Option<&Pod>) -> Error {
        let uid = pod.and_then(Pod::uid).or(self.owner.clone());
        let events = events(outer, "uid", uid.as_deref()).await.unwrap_or_default();
        let last = last_warning(&events).or_else(|| events.last()?.message.clone());
        let (seconds, namespace) = (self.limit.as_secs(), &outer.settings.namespace);
        invalid(
            format!(
                "its pod has not started in {seconds} s: {}",
                last.unwrap_or("there is no event".into())
            ),
            format!("see `kubectl events --namespace {namespace}` in the outer cluster"),
        )
    }
}

/// Returns once the container has no object of that kind, with the last that was seen of one.
pub(crate) async fn await_end<K: Object>(outer: &Outer, instance: &str) -> Result<Option<K>> {
    let (mut changes, mut is_listed) = (pin!(watch::<K>(outer, instance)), false);
    while let Some(change) = changes.next().await {
        match change? {
            watcher::Event::Init => is_listed = false,
            watcher::Event::InitApply(_) => is_listed = true,
            watcher::Event::InitDone if !is_listed => break,
            watcher::Event::Delete(last) => return Ok(Some(last)),
            _ => {}
        }
    }
    Ok(None)
}

/// A watch that breaks is resumed, unless the server refuses it.
fn watch<K: Object>(
    outer: &Outer,
    instance: &str,
) -> impl Stream<Item = Result<watcher::Event<K>>> + use<K> {
    let config = watcher::Config::default().labels(&format!("{INSTANCE}={instance}"));
    watcher(outer.api::<K>(), config).default_backoff().filter_map(async |change| match change {
        Ok(event) => Some(Ok(event)),
        Err(
            watcher::Error::InitialListFailed(fault)
            | watcher::Error::WatchStartFailed(fault @ kube::Error::Api(_)),
        ) => Some(Err(explain(fault))),
        Err(fault) => {
            tracing::debug!("a watch is resumed: {fault}");
            None
        }
    })
}

/// Those of the object that has this value in that field, the latest last.
async fn events(outer: &Outer, field: &str, value: Option<&str>) -> Result<Vec<Event>> {
    let Some(value) = value else { return Ok(Vec::new()) };
    let about = ListParams::default().fields(&format!("involvedObject.{field}={value}"));
    let mut events = outer.api::<Event>().list(&about).await.map_err(explain)?.items;
    events.sort_by_key(|it| it.last_timestamp.clone().or(it.creation_timestamp()));
    Ok(events)
}

fn last_warning(events: &[Event]) -> Option<String> {
    events.iter().rfind(|it| it.type_.as_deref() == Some("Warning"))?.message.clone()
}

/// One that only waits for its disk is not.
pub(super) fn unschedulable(pod: &Pod) -> Option<Error> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let refused = conditions.iter().find(|it| it.reason.as_deref() == Some("Unschedulable"))?;
    let cause = refused.message.as_deref().filter(|it| !it.contains("unbound immediate"))?;
    let (cause, _) = cause.split_once(" preemption:").unwrap_or((cause, ""));
    Some(invalid(
        format!("no machine can run its pod: {}", cause.trim_end_matches('.')),
        format!("ask for fewer or smaller nodes, add machines, or correct {NODE_SELECTOR}"),
    ))
}

/// Why a container of a pod that has a machine does not run, unless it is only starting.
pub(super) fn failure(pod: &Pod) -> Option<Error> {
    let status = pod.status.as_ref()?;
    let mut all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    all.find_map(|container| {
        let state = container.state.as_ref().filter(|it| it.running.is_none())?;
        let waiting = state.waiting.clone().unwrap_or_default();
        let (reason, message) = (waiting.reason.unwrap_or_default(), waiting.message);
        if reason.contains("Image") {
            return Some(invalid(
                format!("a machine cannot pull {}: {}", container.image, message.unwrap_or(reason)),
                "name an image that the outer cluster can pull; a login goes in the \
                 imagePullSecrets of the namespace's default ServiceAccount",
            ));
        }
        let last = container.last_state.as_ref().and_then(|it| it.terminated.as_ref());
        let ended = state.terminated.as_ref().or(last).filter(|it| it.exit_code != 0);
        let words = match ended {
            Some(ended) => ended.message.clone().unwrap_or(format!("status {}", ended.exit_code)),
            None => message.filter(|_| reason.ends_with("Error"))?,
        };
        let cause = words.rsplit("ERROR: ").next().unwrap_or_default().trim();
        Some(invalid(
            format!("its pod fails on {}: {cause}", pod.spec.as_ref()?.node_name.as_ref()?),
            format!("use a node image, and machines that suit, which {NODE_SELECTOR} can select"),
        ))
    })
}

fn invalid(message: String, hint: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message).with_hint(hint)
}
