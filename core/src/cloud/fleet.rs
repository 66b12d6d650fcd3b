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
use crate::envoy::{Holding, Proxies, Proxy};
use crate::host::dirs;
use crate::util::error::Context;

/// How often failures are tried again, and containers that have stopped or gone are looked for.
const AUDIT: Duration = Duration::from_secs(10);

/// By purpose.
pub(super) type Members = BTreeMap<String, Member>;
type Outcome = Result<Holding>;

#[derive(Default)]
pub(super) struct Member {
    /// What its last task was given. `None` is its removal.
    given: Option<Proxy>,
    /// `None` until that task has ended, or once its result is in doubt.
    outcome: Option<Outcome>,
    busy: bool,
}

impl Member {
    pub(super) fn outcome_of(&self, proxy: &Proxy) -> Option<&Outcome> {
        self.outcome.as_ref().filter(|_| self.given.as_ref() == Some(proxy))
    }

    #[cfg(test)]
    pub(super) fn settled(proxy: Proxy, outcome: Outcome) -> Self {
        Self { given: Some(proxy), outcome: Some(outcome), busy: false }
    }
}

pub(super) struct Fleet {
    proxies: Arc<Proxies>,
    kind: &'static str,
    logs_directory: Option<PathBuf>,
    members: Members,
    tasks: JoinSet<(String, Outcome)>,
    next_audit: Instant,
}

impl Fleet {
    /// Starts with the containers that an earlier run has left.
    pub(super) async fn adopt(
        proxies: &Arc<Proxies>,
        kind: &'static str,
        options: &Options,
    ) -> Self {
        let mut fleet = Self {
            proxies: proxies.clone(),
            kind,
            logs_directory: options.logs_directory.clone(),
            members: Members::new(),
            tasks: JoinSet::new(),
            next_audit: Instant::now(),
        };
        while !fleet.audit().await {
            sleep(AUDIT).await;
        }
        fleet
    }

    pub(super) fn members(&self) -> &Members {
        &self.members
    }

    /// Sets about making the fleet be `wanted`.
    pub(super) fn steer(
        &mut self,
        mut wanted: BTreeMap<String, Proxy>,
        claims: impl FnOnce() -> Claims,
    ) {
        let claims = LazyCell::new(claims);
        for purpose in wanted.keys() {
            self.members.entry(purpose.clone()).or_default();
        }
        for (purpose, member) in self.members.iter_mut().filter(|(_, member)| !member.busy) {
            let given = wanted.remove(purpose);
            if member.given == given && member.outcome.is_some() {
                continue;
            }
            *member = Member { given: given.clone(), outcome: None, busy: true };
            let (proxies, purpose) = (self.proxies.clone(), purpose.clone());
            let (given, logs) = (given.map(|it| claims.inform(it)), self.logs_directory.clone());
            self.tasks.spawn(async move {
                let outcome = match given {
                    Some(proxy) => establish(&proxies, &proxy).await,
                    None => retire(&proxies, &purpose, logs.as_deref())
                        .await
                        .map(|()| Holding::default()),
                };
                (purpose, outcome)
            });
        }
    }

    /// Waits until a task has ended, or an audit has been made.
    pub(super) async fn stirred(&mut self) {
        tokio::select! {
            Some(Ok((purpose, outcome))) = self.tasks.join_next() => self.record(purpose, outcome),
            () = sleep_until(self.next_audit) => drop(self.audit().await),
        }
    }

    fn record(&mut self, purpose: String, outcome: Outcome) {
        let Some(member) = self.members.get_mut(&purpose) else { return };
        match (&member.given, &outcome) {
            (None, Ok(_)) => return drop(self.members.remove(&purpose)),
            (None, Err(error)) => self.proxies.cluster.engine().reporter().fault(error),
            _ => {}
        }
        (member.outcome, member.busy) = (Some(outcome), false);
    }

    /// Says whether the engine answered.
    async fn audit(&mut self) -> bool {
        let engine = self.proxies.cluster.engine();
        let listed = self.proxies.cluster.helpers().await;
        self.next_audit = Instant::now() + AUDIT;
        let Ok(mut found) = listed.inspect_err(|error| engine.reporter().fault(error)) else {
            return false;
        };
        found.retain(|helper| helper.kind() == self.kind);
        for helper in &found {
            self.members.entry(helper.purpose().into()).or_default();
        }
        for (purpose, member) in &mut self.members {
            let runs = found.iter().any(|it| it.purpose() == purpose && it.is_running());
            member.outcome.take_if(|outcome| outcome.is_err() || !runs);
        }
        true
    }
}

async fn establish(proxies: &Proxies, proxy: &Proxy) -> Outcome {
    let addresses = proxies.apply(proxy).await?;
    let details = proxies.cluster.engine().inspect(&proxies.container_name(&proxy.purpose)).await?;
    Ok(Holding { addresses, ports: details.ports })
}

async fn retire(proxies: &Proxies, purpose: &str, logs: Option<&Path>) -> Result<()> {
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
