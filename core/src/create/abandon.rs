//! Giving up a create: first the evidence, then the clean-up.

use std::time::Duration;

use super::{Creation, Origin};
use crate::Error;
use crate::doctor::symptoms;
use crate::engine::last_lines;
use crate::node::{BringUp, plain};
use crate::plugin::whereabouts;

const EVIDENCE_LIMIT: Duration = Duration::from_secs(10);

impl Creation<'_> {
    /// Adds the evidence to `error`, and then removes the containers that held it.
    pub(super) async fn abandon(&self, mut error: Error) -> Error {
        let (mut journal, retain) = (self.journal.lock().await, self.options.retain);
        if journal.unfinished_on().is_none() {
            return error;
        }
        if retain {
            journal.end();
        }
        self.unfinished.close();
        self.unfinished.wait().await;
        let name = self.config.name();
        let stranded = |error: Error, fault: Error| {
            let remedy = match self.origin {
                Origin::Cluster(_) => "the next `rekind create node` removes what is left".into(),
                _ => format!("run `rekind delete cluster --name {name}`"),
            };
            self.engine.reporter().warn(format!("cannot clean up: {fault}"), remedy);
            error
        };
        let names = match self.engine.made_by(&self.id).await {
            Ok(names) => names,
            Err(fault) => return stranded(error, fault),
        };

        // The longest name in the message, since `a-worker` is part of `a-worker2`.
        let message = error.to_string();
        let blamed =
            names.iter().filter(|name| message.contains(*name)).max_by_key(|name| name.len());
        if let Some(node) = blamed.or(names.first()) {
            for (title, text) in self.evidence(node).await {
                error = error.with_evidence(format!("{title} of {node}"), &text);
            }
            error = symptoms::explain(error).with_hint(if retain {
                format!("the nodes are kept: see `rekind export logs --name {name}`")
            } else {
                "run it again with --retain, and then `rekind export logs`".into()
            });
        }
        if retain || names.is_empty() {
            journal.end();
            return error;
        }
        let mut removed = self.engine.remove_all(&names).await;
        if !self.config.settings.ports.is_empty() || matches!(self.origin, Origin::Snapshot(_)) {
            removed = removed.and(self.engine.remove_companions(name).await);
        }
        match removed {
            Ok(()) => {
                journal.end();
                if !matches!(self.origin, Origin::Cluster(_)) {
                    whereabouts::forget(name);
                }
                self.engine.reporter().note(format!("Deleted nodes: {}", names.join(", ")));
                error
            }
            Err(fault) => stranded(error, fault),
        }
    }

    async fn evidence(&self, node: &str) -> Vec<(&'static str, String)> {
        let inside = BringUp::new(self.engine, node);
        let (log, services) = tokio::join!(
            tokio::time::timeout(EVIDENCE_LIMIT, self.engine.log(node)),
            tokio::time::timeout(EVIDENCE_LIMIT, inside.evidence()),
        );
        let found = [("End of the log", log), ("End of the services' logs", services)];
        let tail = |text: String| plain(last_lines(&text, 15));
        found
            .into_iter()
            .filter_map(|(title, text)| Some((title, tail(text.ok()?.ok()?))))
            .collect()
    }
}
