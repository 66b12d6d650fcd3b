//! Making a cluster. Whatever does not depend on something else runs at once.

mod addons;
mod containers;
mod kubernetes;
mod nodes;
mod ports;
mod readiness;

use std::time::Duration;

use ring::rand::{SecureRandom, SystemRandom};
use tracing::instrument;

use crate::cluster::labels;
use crate::config::Config;
use crate::engine::last_lines;
use crate::kubeconfig::Kubeconfigs;
use crate::node::BringUp;
use crate::{Engine, Error, Result};

const EVIDENCE_LIMIT: Duration = Duration::from_secs(10);

/// How a cluster is made, beyond its config.
#[non_exhaustive]
pub struct CreateOptions {
    /// Where its entries are merged.
    pub kubeconfigs: Kubeconfigs,
    /// Keep the containers if it fails.
    pub retain: bool,
    /// Wait this long for the nodes and DNS. Running out is a warning.
    pub wait: Option<Duration>,
}

impl CreateOptions {
    /// Options that neither retain nor wait.
    pub fn new(kubeconfigs: Kubeconfigs) -> Self {
        Self { kubeconfigs, retain: false, wait: None }
    }
}

/// One run of `create cluster`.
struct Creation<'a> {
    engine: &'a Engine,
    config: &'a Config,
    /// The value of [`labels::CREATION`].
    id: String,
    /// Engine calls that must end before cleaning up: one that is cut off may still take effect.
    unfinished: tokio_util::task::TaskTracker,
}

impl Engine {
    /// Makes a cluster, and merges its entries into the kubeconfig.
    ///
    /// If it fails, or `interrupted` completes first, what it made is removed unless retained.
    #[instrument(name = "create cluster", skip_all)]
    pub async fn create_cluster(
        &self,
        config: &Config,
        options: &CreateOptions,
        interrupted: impl Future<Output = ()>,
    ) -> Result<()> {
        options.kubeconfigs.check_writable()?;
        let creation =
            Creation { engine: self, config, id: random_word(12)?, unfinished: Default::default() };
        let made = tokio::select! {
            made = creation.run(options.wait) => made,
            () = interrupted => Err(Error::new("interrupted")),
        };
        match made {
            Ok(entry) => options.kubeconfigs.merge(&entry).await.map_err(|error| {
                error.context("the cluster is running, but `export kubeconfig` must be run for it")
            }),
            Err(error) => Err(creation.abandon(error, options.retain).await),
        }
    }
}

impl Creation<'_> {
    async fn run(&self, wait: Option<Duration>) -> Result<crate::kubeconfig::Entry> {
        let launched = self.launch().await?;
        self.start_kubernetes(&launched, wait).await
    }

    /// Adds the evidence to `error`, and then removes the containers that held it.
    async fn abandon(&self, mut error: Error, retain: bool) -> Error {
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
            // An engine that never answered has made nothing.
            Err(fault) if fault.kind() == error.kind() => return error,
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

/// Random lower-case letters and digits.
fn random_word(length: usize) -> Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::new("the system has no randomness"))?;
    Ok(bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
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
