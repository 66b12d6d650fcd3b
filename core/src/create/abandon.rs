//! Giving up a create: first the evidence, then the clean-up.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Creation;
use crate::Error;
use crate::cluster::labels;
use crate::engine::last_lines;
use crate::node::BringUp;

const EVIDENCE_LIMIT: Duration = Duration::from_secs(10);

impl Creation<'_> {
    /// Adds the evidence to `error`, and then removes the containers that held it.
    pub(super) async fn abandon(&self, mut error: Error, retain: bool) -> Error {
        if !self.has_containers.load(Ordering::Relaxed) {
            return error;
        }
        self.unfinished.close();
        self.unfinished.wait().await;
        let name = self.config.name();
        let stranded = |error: Error, fault: Error| {
            let remedy = format!("run `rekind delete cluster --name {name}`");
            self.engine.reporter().warn(format!("cannot clean up: {fault}"), remedy);
            error
        };
        let made = match self.engine.containers(labels::CREATION, Some(&self.id)).await {
            Ok(containers) => containers,
            Err(fault) => return stranded(error, fault),
        };
        let mut names: Vec<_> = made.into_iter().map(|container| container.name).collect();
        names.sort();

        // The longest name in the message, since `a-worker` is part of `a-worker2`.
        let message = error.to_string();
        let blamed =
            names.iter().filter(|name| message.contains(*name)).max_by_key(|name| name.len());
        if let Some(node) = blamed.or(names.first()) {
            for (title, text) in self.evidence(node).await {
                error = error.with_evidence(format!("{title} of {node}"), &text);
            }
            error = error.with_hint(if retain {
                format!("the nodes are kept: see `rekind export logs --name {name}`")
            } else {
                "run it again with --retain, and then `rekind export logs`".into()
            });
        }
        if retain || names.is_empty() {
            return error;
        }
        match self.engine.remove_nodes(&names).await {
            Ok(()) => {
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

/// Text from a node's terminal, without its colours and control characters.
fn plain(text: &str) -> String {
    let mut pieces = text.split('\x1b');
    let first = pieces.next().unwrap_or_default();
    let after_sequence = |piece| {
        str::split_once(piece, |c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)
    };
    let visible = std::iter::once(first).chain(pieces.map(after_sequence));
    visible.flat_map(str::chars).filter(|c| *c == '\n' || !c.is_control()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn colours_and_carriage_returns_are_taken_out_of_a_log() {
        assert_eq!(
            super::plain("[\x1b[0;32m  OK  \x1b[0m] Started\r\nnext\x1b"),
            "[  OK  ] Started\nnext"
        );
    }
}
