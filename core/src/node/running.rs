//! The host's side of `scripts/running`.

use jiff::Timestamp;

use super::script::run;
use super::{Files, LONGEST_BRING_UP, archive, keeper_files, unpack};
use crate::engine::Command;
use crate::readiness::Boot;
use crate::{Engine, Error, Result};

const SCRIPT: &str = include_str!("scripts/running");

/// A node that has been made, and whose container runs.
pub(crate) struct Running<'a> {
    engine: &'a Engine,
    node: &'a str,
}

impl<'a> Running<'a> {
    pub(crate) fn new(engine: &'a Engine, node: &'a str) -> Self {
        Self { engine, node }
    }

    /// A line for each of its services and components that is down.
    pub(crate) async fn complaints(&self) -> Result<Vec<String>> {
        let output = self.verb("complaints").await?;
        Ok(String::from_utf8_lossy(&output).lines().map(Into::into).collect())
    }

    /// The kubelet's latest complaint that the API does not let it in.
    pub(crate) async fn refusal(&self) -> Result<Option<String>> {
        self.verb("refusal").await.map(|output| line(&output))
    }

    /// Those of `paths` that exist. It fails if the node has lost etcd's data.
    pub(crate) async fn files(&self, paths: &[impl AsRef<str>]) -> Result<Files> {
        let paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
        unpack(&run(self.command("files", &paths), self.node).await.map_err(explain)?)
    }

    /// Waits until the node has booted and reaches a ready API server.
    pub(crate) async fn revive(&self) -> Result<Boot> {
        let output = self.keeping("revive").await.map_err(explain)?;
        let boot = line(&output).and_then(|line| {
            let (seconds, node) = line.split_once(' ')?;
            Some(Boot {
                node: node.into(),
                time: Timestamp::from_second(seconds.parse().ok()?).ok()?,
            })
        });
        boot.ok_or_else(|| Error::new(format!("{} does not say when it booted", self.node)))
    }

    /// Whether its node ports are on its IPv6 address alone.
    pub(crate) async fn is_ipv6_only(&self) -> Result<bool> {
        Ok(self.verb("first_address").await?.contains(&b':'))
    }

    /// Ends what would hold up its shutdown, and saves what it holds in memory. Says why it could not.
    pub(crate) async fn quiesce(&self) -> Result<Option<String>> {
        self.keeping("quiesce").await.map(|output| line(&output))
    }

    /// Starts its kubelet again.
    pub(crate) async fn resume(&self) -> Result<()> {
        self.verb("resume").await.map(drop)
    }

    async fn keeping(&self, verb: &str) -> Result<Vec<u8>> {
        run(self.command(verb, &[]).input(archive(&keeper_files())?), self.node).await
    }

    async fn verb(&self, verb: &str) -> Result<Vec<u8>> {
        run(self.command(verb, &[]), self.node).await
    }

    fn command(&self, verb: &str, arguments: &[&str]) -> Command<'_> {
        let words = [&["/bin/bash", "-c", SCRIPT, "rekind", verb], arguments].concat();
        self.engine.command(self.node, words).label(verb).limit(LONGEST_BRING_UP)
    }
}

fn line(output: &[u8]) -> Option<String> {
    String::from_utf8_lossy(output).lines().next_back().map(Into::into)
}

fn explain(error: Error) -> Error {
    if !error.to_string().ends_with("would start empty") {
        return error;
    }
    error.with_hint(
        "a crash takes what is in memory: delete the cluster and restore a snapshot or make it anew, \
         or, if other control planes still have the data, delete this node",
    )
}
