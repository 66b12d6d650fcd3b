//! One controller's proxies. Each is changed by a task of its own, so a slow one holds up no other.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::Options;
use super::claims::Claims;
use crate::Result;
use crate::envoy::{Allocation, Proxies, Proxy};
use crate::host::dirs;
use crate::util::error::Context;

/// How often failures are tried again, and containers that have stopped or gone are looked for.
const RESYNC: Duration = Duration::from_secs(10);

/// By purpose.
pub(super) type ProxyStates = BTreeMap<String, ProxyState>;
type Outcome = Result<Allocation>;

#[derive(Default)]
pub(super) struct ProxyState {
    /// What its last task was given. `None` is its removal.
    desired: Option<Proxy>,
    /// `None` until that task has ended, or once its result is in doubt.
    outcome: Option<Outcome>,
    busy: bool,
}

impl ProxyState {
    pub(super) fn outcome_of(&self, proxy: &Proxy) -> Option<&Outcome> {
        self.outcome.as_ref().filter(|_| self.desired.as_ref() == Some(proxy))
    }

    #[cfg(test)]
    pub(super) fn settled(proxy: Proxy, outcome: Outcome) -> Self {
        Self { desired: Some(proxy), outcome: Some(outcome), busy: false }
    }
}

pub(super) struct ProxySet {
    proxies: Arc<Proxies>,
    kind: &'static str,
    logs_directory: Option<PathBuf>,
    states: ProxyStates,
    tasks: JoinSet<(String, Outcome)>,
    next_resync: Instant,
}

impl ProxySet {
    /// Starts with the containers that an earlier run has left.
    pub(super) async fn adopt(
        proxies: &Arc<Proxies>,
        kind: &'static str,
        options: &Options,
    ) -> Self {
        let mut set = Self {
            proxies: proxies.clone(),
            kind,
            logs_directory: options.logs_directory.clone(),
            states: ProxyStates::new(),
            tasks: JoinSet::new(),
            next_resync: Instant::now(),
        };
        while !set.resync().await {
            sleep(RESYNC).await;
        }
        set
    }

    pub(super) fn states(&self) -> &ProxyStates {
        &self.states
    }

    /// Starts the tasks that make the proxies be those that are `wanted`.
    pub(super) fn reconcile(
        &mut self,
        mut wanted: BTreeMap<String, Proxy>,
        claims: impl FnOnce() -> Claims,
    ) {
        let claims = LazyCell::new(claims);
        for purpose in wanted.keys() {
            self.states.entry(purpose.clone()).or_default();
        }
        for (purpose, state) in self.states.iter_mut().filter(|(_, state)| !state.busy) {
            let desired = wanted.remove(purpose);
            if state.desired == desired && state.outcome.is_some() {
                continue;
            }
            *state = ProxyState { desired: desired.clone(), outcome: None, busy: true };
            let (proxies, purpose) = (self.proxies.clone(), purpose.clone());
            let (desired, logs) =
                (desired.map(|it| claims.apply_to(it)), self.logs_directory.clone());
            self.tasks.spawn(async move {
                let outcome = match desired {
                    Some(proxy) => ensure(&proxies, &proxy).await,
                    None => remove(&proxies, &purpose, logs.as_deref())
                        .await
                        .map(|()| Allocation::default()),
                };
                (purpose, outcome)
            });
        }
    }

    /// Waits until a task has ended, or a resync has been made.
    pub(super) async fn changed(&mut self) {
        tokio::select! {
            Some(Ok((purpose, outcome))) = self.tasks.join_next() => self.record(purpose, outcome),
            () = sleep_until(self.next_resync) => drop(self.resync().await),
        }
    }

    fn record(&mut self, purpose: String, outcome: Outcome) {
        let Some(state) = self.states.get_mut(&purpose) else { return };
        match (&state.desired, &outcome) {
            (None, Ok(_)) => return drop(self.states.remove(&purpose)),
            (None, Err(error)) => self.proxies.cluster.engine().reporter().fault(error),
            _ => {}
        }
        (state.outcome, state.busy) = (Some(outcome), false);
    }

    /// Says whether the engine answered.
    async fn resync(&mut self) -> bool {
        let engine = self.proxies.cluster.engine();
        let listed = self.proxies.cluster.helpers().await;
        self.next_resync = Instant::now() + RESYNC;
        let Ok(mut found) = listed.inspect_err(|error| engine.reporter().fault(error)) else {
            return false;
        };
        found.retain(|helper| helper.kind() == self.kind);
        for helper in &found {
            self.states.entry(helper.purpose().into()).or_default();
        }
        for (purpose, state) in &mut self.states {
            let runs = found.iter().any(|it| it.purpose() == purpose && it.is_running());
            state.outcome.take_if(|outcome| outcome.is_err() || !runs);
        }
        true
    }
}

async fn ensure(proxies: &Proxies, proxy: &Proxy) -> Outcome {
    let addresses = proxies.apply(proxy).await?;
    let details = proxies.cluster.engine().inspect(&proxies.container_name(&proxy.purpose)).await?;
    Ok(Allocation { addresses, ports: details.ports })
}

async fn remove(proxies: &Proxies, purpose: &str, logs: Option<&Path>) -> Result<()> {
    let (engine, name) = (proxies.cluster.engine(), proxies.container_name(purpose));
    if let Some(directory) = logs
        && let Ok(log) = engine.log(&name).await
    {
        let owner = purpose.strip_prefix("service/").unwrap_or(purpose).replace('/', "_");
        let path = directory.join(format!("{owner}.log"));
        let saved = dirs::private_directory(directory).and_then(|()| std::fs::write(&path, log));
        if let Err(error) = saved.context(format!("cannot write {}", path.display())) {
            engine.reporter().fault(&error);
        }
    }
    engine.remove(&name).await
}
