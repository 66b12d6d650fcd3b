//! What a check comes to.

use serde::Serialize;

use crate::Error;

/// The result of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check's name, in kebab case.
    pub name: &'static str,
    /// How much it matters.
    pub status: Status,
    /// What was found.
    pub finding: String,
    /// What follows from it for the cluster.
    pub consequence: Option<String>,
    /// What the user can do.
    pub remedy: Option<String>,
}

/// How much a [`Finding`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// Nothing is wrong.
    Ok,
    /// The facts could not be read.
    Unknown,
    /// The cluster runs, but something in it will not work.
    Warning,
    /// It stops the cluster.
    Fatal,
}

impl Finding {
    fn new(status: Status, finding: impl Into<String>) -> Self {
        Self { name: "", status, finding: finding.into(), consequence: None, remedy: None }
    }

    pub(super) fn ok(finding: impl Into<String>) -> Self {
        Self::new(Status::Ok, finding)
    }

    pub(super) fn unknown(finding: impl Into<String>) -> Self {
        Self::new(Status::Unknown, finding)
    }

    pub(super) fn warning(finding: impl Into<String>) -> Self {
        Self::new(Status::Warning, finding)
    }

    pub(super) fn fatal(finding: impl Into<String>) -> Self {
        Self::new(Status::Fatal, finding)
    }

    pub(super) fn fault(fatal: bool, finding: impl Into<String>) -> Self {
        Self::new(if fatal { Status::Fatal } else { Status::Warning }, finding)
    }

    /// An error, with its evidence, as a fatal finding.
    pub(super) fn from_error(error: &Error) -> Self {
        let evidence = error.evidence().iter().map(|evidence| format!("\n{}", evidence.text));
        let finding = Self::fatal(format!("{error}{}", evidence.collect::<String>()));
        Self { remedy: error.hint().map(Into::into), ..finding }
    }

    pub(super) fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub(super) fn so(self, consequence: impl Into<String>) -> Self {
        Self { consequence: Some(consequence.into()), ..self }
    }

    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// The finding and its consequence, as one message.
    pub(super) fn message(&self) -> String {
        match &self.consequence {
            Some(consequence) => format!("{}: {consequence}", self.finding),
            None => self.finding.clone(),
        }
    }
}
