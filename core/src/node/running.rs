//! The host's side of `scripts/running`.

use super::LONGEST_BRING_UP;
use super::script::run;
use crate::{Engine, Result};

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

    /// Waits until the node has booted and reaches a ready API server.
    pub(crate) async fn revive(&self) -> Result<()> {
        self.verb("revive").await.map(drop)
    }

    /// Whether its node ports are on its IPv6 address alone.
    pub(crate) async fn is_ipv6_only(&self) -> Result<bool> {
        Ok(self.verb("first_address").await?.contains(&b':'))
    }

    /// Ends what would hold up its shutdown.
    pub(crate) async fn quiesce(&self) -> Result<()> {
        self.verb("quiesce").await.map(drop)
    }

    async fn verb(&self, verb: &str) -> Result<Vec<u8>> {
        let command = self.engine.command(self.node, ["/bin/bash", "-c", SCRIPT, "rekind", verb]);
        run(command.label(verb).limit(LONGEST_BRING_UP), self.node).await
    }
}
