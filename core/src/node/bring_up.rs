//! The host's side of `scripts/bring-up`.

use std::collections::BTreeMap;

use super::{LONGEST_BRING_UP, script};
use crate::Result;
use crate::engine::{Command, Engine};
use crate::layers::{Loan, Use};
use crate::model::files::{archive, unpack};
use crate::model::paths::{BORN, DELIVERED};
use crate::model::{Files, NodeFile, Role, Survey};
use crate::plan::BringUpEnv;
use crate::plan::boot::{boot_files, keeper_files};

const SCRIPT: &str = "/kind/rekind/bring-up";
const FORMAT: &str = "1\n";
const SOURCE: &str = include_str!("scripts/bring-up");

/// A script that takes a snapshot's archive in place of a delivery. Its arguments go to tar.
pub(crate) fn restoring() -> String {
    format!(
        "mkdir -p /kind/rekind && : >{BORN} && exec tar -C / -xpB --blocking-factor 512 \
         --numeric-owner --xattrs --xattrs-include='*' --anchored --no-wildcards \"$@\""
    )
}

/// The scripts, and then the file that lets the node boot.
fn delivery() -> Vec<NodeFile> {
    let last = [NodeFile::program(SCRIPT, SOURCE), NodeFile::plain(DELIVERED, FORMAT)];
    [boot_files(), keeper_files(), last.into()].concat()
}

/// A node that is being brought up.
#[derive(Clone)]
pub(crate) struct BringUp {
    engine: Engine,
    node: String,
}

impl BringUp {
    pub(crate) fn new(engine: &Engine, node: &str) -> Self {
        Self { engine: engine.clone(), node: node.into() }
    }

    /// Puts rekind's files in, which lets the node boot, and reports what it then is.
    pub(crate) async fn deliver(&self, role: Role, images: Option<&Loan>) -> Result<Survey> {
        // Images to unpack ahead of need: each group at once, the most urgent first.
        let urgent: &[&str] = match role {
            Role::ControlPlane => {
                &["pause|etcd|kube-apiserver", "kube-scheduler|kube-controller-manager"]
            }
            Role::Worker => &["pause|kube-proxy"],
        };
        let files = [vec![NodeFile::plain(BORN, "")], delivery()].concat();
        // An image that is no node has an empty survey, which says more than the script's failure.
        let line = format!(
            r#"[ -e /kind/version ] || exec cat >/dev/null; tar -C / -x && exec {SCRIPT} survey "$@""#
        );
        let words = ["/bin/sh", "-c", &line, "rekind"].into_iter().chain(urgent.iter().copied());
        let command = self.with(images, Use::Boot, words).label("the boot script");
        Survey::read(&unpack(&command.input(archive(&files)?).run().await?)?)
    }

    /// What a node is that was brought up earlier, once it has booted.
    pub(crate) async fn describe(&self) -> Result<Survey> {
        Survey::read(&unpack(&self.run_current("describe").await?)?)
    }

    /// Makes up for what kubeadm leaves out whenever it writes the API server's manifest.
    pub(crate) async fn mend_probes(&self) -> Result<()> {
        self.run_current("probe_by_connection").await.map(drop)
    }

    /// The node has the script of the release that made it.
    async fn run_current(&self, verb: &str) -> Result<Vec<u8>> {
        let words = ["/bin/bash", "-c", SOURCE, "bring-up", verb];
        self.run(self.engine.command(&self.node, words).label(verb)).await
    }

    /// Lets a node boot that has a snapshot's files. Its container is planned for today's scripts.
    pub(crate) async fn release(&self, images: Option<&Loan>) -> Result<()> {
        let line = "[ ! -L /var/lib/containerd/template ] || [ -e /var/lib/containerd/template ] || \
            { echo 'ERROR: its images are in the layer store, which cannot be filled: -v 1 says why' >&2; exit 1; }
            exec tar -C / -x";
        let unpack = self.with(images, Use::Restore, ["/bin/sh", "-c", line]).label("releasing");
        self.run(unpack.input(archive(&delivery())?)).await.map(drop)
    }

    /// Installs `files` and runs the node's components, until they all listen.
    pub(crate) async fn start(
        &self,
        role: Role,
        settings: &BringUpEnv,
        files: &[NodeFile],
    ) -> Result<()> {
        let verb = match role {
            Role::ControlPlane => "control-plane",
            Role::Worker => "worker",
        };
        self.run(self.verb(settings, verb, &[]).input(archive(files)?)).await.map(drop)
    }

    /// Installs `files`, and joins the node to a cluster that runs.
    pub(crate) async fn join(&self, settings: &BringUpEnv, files: &[NodeFile]) -> Result<()> {
        self.run(self.verb(settings, "join-cluster", &[]).input(archive(files)?)).await.map(drop)
    }

    /// The files of `pki`, the administrators' kubeconfigs, and one for each worker's kubelet.
    pub(crate) async fn credentials(&self, pki: &str, workers: &[String]) -> Result<Files> {
        let settings = BTreeMap::from([("PKI", pki.to_owned())]);
        unpack(&self.run(self.verb(&settings, "credentials", workers)).await?)
    }

    /// Runs phases of `kubeadm init`, given as `addon/coredns`, at the same time.
    pub(crate) async fn finish(&self, phases: &[String]) -> Result<()> {
        if phases.is_empty() {
            return Ok(());
        }
        self.run(self.verb(&BTreeMap::new(), "finish", phases)).await.map(drop)
    }

    fn with<'w>(
        &self,
        images: Option<&Loan>,
        purpose: Use,
        words: impl IntoIterator<Item = &'w str>,
    ) -> Command<'_> {
        match images {
            Some(loan) => loan.command(&self.engine, &self.node, purpose, words),
            None => self.engine.command(&self.node, words),
        }
    }

    fn verb(&self, settings: &BringUpEnv, verb: &str, arguments: &[String]) -> Command<'_> {
        let mut words = vec!["env".to_owned()];
        words.extend(settings.iter().map(|(name, value)| format!("{name}={value}")));
        words.extend([SCRIPT.into(), verb.into()]);
        words.extend_from_slice(arguments);
        self.engine
            .command(&self.node, words)
            .label(format!("bring-up {verb}"))
            .limit(LONGEST_BRING_UP)
    }

    async fn run(&self, command: Command<'_>) -> Result<Vec<u8>> {
        script::run(command, &self.node).await
    }
}
