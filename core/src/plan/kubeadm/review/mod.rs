//! Everything that can be said about a cluster's kubeadm documents before a node exists.

mod fields;
mod outcome;
mod patches;
mod phases;
mod versions;

pub(crate) use self::versions::{check_can_join, check_upgrade};
use super::{ApiVersion, Fit, Kind, NodeFacts, Patch, generate, placeholder_addresses};
use crate::model::{Config, KubernetesVersion, NodeConfig, Role};
use crate::{Reporter, Result};

/// Refuses what cannot work, and reports what will not do as its author meant.
///
/// `versions` has one entry for each node, in order.
pub(crate) fn review(
    config: &Config,
    versions: &[KubernetesVersion],
    rootless: bool,
    reporter: &Reporter,
) -> Result<()> {
    let first = config.nodes.iter().position(|node| node.role == Role::ControlPlane);
    let shared = Patch::of_cluster(config)?;
    let own = config.nodes.iter().map(|node| Patch::of_node(config, node));
    let own = own.collect::<Result<Vec<_>>>()?;
    let mut nodes = Vec::new();
    for (index, (node, version)) in config.nodes.iter().zip(versions).enumerate() {
        let api = ApiVersion::of(version, &config.settings);
        let patches = shared.iter().chain(&own[index]).collect();
        nodes.push(ReviewedNode {
            config: node,
            version,
            api,
            is_first: first == Some(index),
            patches,
        });
    }

    let mut findings = Findings::default();
    versions::check(config, &nodes, rootless, &mut findings)?;
    patches::check(config, &shared, &nodes.iter().collect::<Vec<_>>(), &mut findings);
    for (index, node) in nodes.iter().enumerate() {
        patches::check(config, &own[index], &[node], &mut findings);
        let addresses = placeholder_addresses(index);
        let facts = NodeFacts::placeholder(node.version, &addresses, rootless);
        let mut documents = generate::documents(config, node.config, &facts)?;
        for error in documents.patch(&node.patches)? {
            let hint = format!("it is for kubeadm v1beta3; write it for {}", node.api);
            findings.warn(&node.config.name, format!("{error}, so it is skipped"), hint);
        }
        outcome::check(node, &documents, &mut findings)?;
    }
    findings.report(reporter);
    Ok(())
}

struct ReviewedNode<'a> {
    config: &'a NodeConfig,
    version: &'a KubernetesVersion,
    api: ApiVersion,
    /// The first control plane, which the others join.
    is_first: bool,
    /// The cluster's, and then its own.
    patches: Vec<&'a Patch>,
}

impl ReviewedNode<'_> {
    fn fit(&self, patch: &Patch) -> Fit {
        patch.fit(self.api, &self.patches)
    }

    fn applies(&self, patch: &Patch, kind: Kind) -> bool {
        patch.kind == kind.name() && matches!(self.fit(patch), Fit::AsWritten | Fit::Translated)
    }
}

/// Gathers remarks, so that one that holds for several nodes or patches is made once.
#[derive(Default)]
struct Findings(Vec<(Remark, Vec<String>)>);

#[derive(PartialEq)]
enum Remark {
    Warning { message: String, hint: String },
    Quirk { name: &'static str, reason: String },
    Note(String),
}

/// More than anyone reads, and a bound on the work that a huge config causes.
const MAX_REMARKS: usize = 100;

impl Findings {
    fn warn(&mut self, subject: &str, message: impl Into<String>, hint: impl Into<String>) {
        self.add(subject, Remark::Warning { message: message.into(), hint: hint.into() });
    }

    fn add(&mut self, subject: &str, remark: Remark) {
        match self.0.iter().position(|(made, _)| *made == remark) {
            Some(at) if self.0[at].1.last().is_some_and(|last| last == subject) => {}
            Some(at) => self.0[at].1.push(subject.into()),
            None if self.0.len() < MAX_REMARKS => self.0.push((remark, vec![subject.into()])),
            None => {}
        }
    }

    fn report(self, reporter: &Reporter) {
        for (remark, subjects) in self.0 {
            let about = |text| format!("{}: {text}", subjects.join(", "));
            match remark {
                Remark::Warning { message, hint } => reporter.warn(about(message), hint),
                Remark::Quirk { name, reason } => reporter.quirk(name, about(reason)),
                Remark::Note(text) => reporter.note(text),
            }
        }
    }
}
