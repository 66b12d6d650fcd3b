//! Giving up on new containers: first the evidence, then the clean-up.

use std::time::Duration;

use tokio::time::timeout;

use super::Provision;
use crate::cluster::remove_helpers;
use crate::host::{Journal, last_provider};
use crate::model::labels;
use crate::node::{NodeShell, health};
use crate::ops::{daemons, interrupted};
use crate::util::symptoms;
use crate::util::text::{last_lines, plain};
use crate::{Error, ErrorKind, Result, layers};

const EVIDENCE_LIMIT: Duration = Duration::from_secs(10);

impl Provision<'_> {
    /// The names of the containers that there are, once no more can appear.
    pub(crate) async fn made(&self) -> Result<Vec<String>> {
        self.pending.close();
        self.pending.wait().await;
        self.engine.names_with(labels::CREATION, &self.id).await
    }

    /// Adds what the containers say to an error. The user who interrupts knows the cause.
    pub(crate) async fn explain(&self, mut error: Error, retain: bool) -> Error {
        let (names, message) = (self.made().await.unwrap_or_default(), error.to_string());
        layers::remove_stray_writers(self.engine).await;
        // The longest name in the message, since `a-worker` is part of `a-worker2`.
        let blamed =
            names.iter().filter(|name| message.contains(*name)).max_by_key(|name| name.len());
        let Some(node) =
            blamed.or(names.first()).filter(|_| error.kind() != ErrorKind::Interrupted)
        else {
            return error;
        };
        let shell = NodeShell::new(self.engine, node);
        let (log, status) = tokio::join!(
            timeout(EVIDENCE_LIMIT, self.engine.log(node)),
            timeout(EVIDENCE_LIMIT, shell.status_with_logs()),
        );
        let services = status.map(|status| status.map(|it| health::evidence(&it)));
        for (title, text) in [("End of the log", log), ("End of the services' logs", services)] {
            if let Ok(Ok(text)) = text {
                error = error
                    .with_evidence(format!("{title} of {node}"), &plain(last_lines(&text, 16)));
            }
        }
        symptoms::explain(error).with_hint(match retain {
            true => format!("the nodes are kept: see `rekind export logs --name {}`", self.cluster),
            false => "run it again with --retain, and then `rekind export logs`".into(),
        })
    }

    /// Gives up a whole cluster: explains the error, and removes the containers unless `retain`.
    pub(crate) async fn abandon(&self, error: Error, journal: &mut Journal, retain: bool) -> Error {
        if journal.unfinished().is_none() {
            return error;
        }
        if retain {
            journal.end();
        }
        let error = self.explain(error, retain).await;
        let is_kept = retain && !self.made().await.is_ok_and(|names| names.is_empty());
        if !is_kept && let Err(fault) = self.remove(journal).await {
            let remedy = format!("run `rekind delete cluster --name {}`", self.cluster);
            self.engine.reporter().warn(format!("cannot clean up: {fault}"), remedy);
        }
        error
    }

    async fn remove(&self, journal: &mut Journal) -> Result<()> {
        let (engine, names) = (self.engine, self.made().await?);
        daemons::forget(self.cluster).await;
        engine.remove_all(&names).await?;
        if !names.is_empty() {
            remove_helpers(engine, self.cluster).await?;
            engine.reporter().note(format!("Deleted nodes: {}", names.join(", ")));
        }
        interrupted::release_network(engine, self.cluster).await?;
        journal.end();
        last_provider::forget(self.cluster);
        Ok(())
    }
}
