//! The host's side of `scripts/members`.

use serde_json::Value;

use super::script::run;
use super::{Files, LONGEST_BRING_UP, NodeFile, archive, unpack};
use crate::engine::Command;
use crate::error::Context;
use crate::{Engine, Result};

const SCRIPT: &str = include_str!("scripts/members");

/// A node of a cluster whose members change. What needs the API must be asked of a control plane.
pub(crate) struct Member<'a> {
    engine: &'a Engine,
    node: &'a str,
}

impl<'a> Member<'a> {
    pub(crate) fn new(engine: &'a Engine, node: &'a str) -> Self {
        Self { engine, node }
    }

    /// The API's list of Nodes.
    pub(crate) async fn nodes(&self) -> Result<Value> {
        let list = run(self.command("nodes", &[]), self.node).await?;
        serde_json::from_slice(&list).context("cannot read the list of nodes")
    }

    /// Makes `token` valid for joining. Returns the node's version file, and those `paths` that exist.
    pub(crate) async fn invite(&self, token: &str, paths: &[String]) -> Result<Files> {
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        unpack(&run(self.command("invite", &paths).input(token), self.node).await?)
    }

    pub(crate) async fn rewire(&self, files: &[NodeFile]) -> Result<()> {
        run(self.command("rewire", &[]).input(archive(files)?), self.node).await.map(drop)
    }

    /// Installs `files`, and waits for the static pods among them to have started again.
    pub(crate) async fn replace_pods(&self, files: &[NodeFile]) -> Result<()> {
        run(self.command("replace_pods", &[]).input(archive(files)?), self.node).await.map(drop)
    }

    /// etcd's reply to HashKV, or null if the node has no member.
    pub(crate) async fn etcd_hash(&self, revision: &str) -> Result<Value> {
        let reply = run(self.command("etcd_hash", &[revision]), self.node).await;
        Ok(serde_json::from_slice(&reply.context("etcd does not answer")?).unwrap_or_default())
    }

    /// Runs a verb that has nothing to say.
    pub(crate) async fn ask(&self, verb: &str, arguments: &[&str]) -> Result<()> {
        run(self.command(verb, arguments), self.node).await.map(drop)
    }

    fn command(&self, verb: &str, arguments: &[&str]) -> Command<'_> {
        let words = [&["/bin/bash", "-c", SCRIPT, "rekind", verb], arguments].concat();
        self.engine.command(self.node, words).label(verb).limit(LONGEST_BRING_UP)
    }
}
