//! Looking on while nodes are brought up, so that a wait which is in vain ends early, with its cause.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::kubernetes::ApiClient;
use crate::node::{NodeShell, health};
use crate::{Error, Result};

/// Most clusters on most machines are up before they are looked at twice.
const FIRST_LOOK: Duration = Duration::from_secs(5);
/// Under half of the time that a look at the kubelet's log goes back.
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);

/// Does `work`, unless a node is certain to fail. With an `api`, so is one whose kubelet it refuses.
///
/// `doing` says what a node was doing, in the words of the work's own errors.
pub(crate) async fn unless_failing<T>(
    nodes: &[NodeShell<'_>],
    doing: impl Fn(&str) -> &'static str,
    api: Option<&ApiClient>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let watches = nodes.iter().map(|node| {
        let watch =
            async { watch(node, api).await.context(node.name()).context(doing(node.name())) };
        Box::pin(watch)
    });
    tokio::select! {
        done = work => done,
        (failure, ..) = futures_util::future::select_all(watches) => Err(failure),
    }
}

async fn watch(node: &NodeShell<'_>, api: Option<&ApiClient>) -> Error {
    let (mut pause, mut refusals) = (FIRST_LOOK, 0);
    loop {
        sleep(pause).await;
        let asked = Instant::now();
        // If the node is gone, the work has more to say about it.
        let status = node.status_with_logs().await.unwrap_or_default();
        // On a slow machine, looks would take the time that the components need.
        pause = SHORTEST_PAUSE.max(asked.elapsed() * 4);
        if let Some(failure) = health::start_failure(&status) {
            return Error::new(failure);
        }
        match health::refusal(&status).zip(api) {
            // The first looks can show the time before the server was ready.
            Some((line, api)) if timeout(pause, api.is_ready()).await == Ok(true) => {
                refusals += 1;
                if refusals > 3 {
                    return Error::new(format!("the API server refuses the kubelet: {line}"))
                        .with_hint("see to it that its authorization-mode has Node and RBAC");
                }
            }
            _ => refusals = 0,
        }
    }
}
