//! The conditions in a status, which keep their times of transition while they do not change.

use jiff::Timestamp;

use crate::cloud::changes::Problem;
use crate::cloud::gateway_api::Condition;
use crate::cloud::object::ObjectExt;

pub(super) struct Conditions<'a> {
    before: &'a [Condition],
    generation: Option<i64>,
    list: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    /// They take the place of `before`, somewhere in the status of `object`.
    pub(super) fn new(object: &dyn ObjectExt, before: &'a [Condition]) -> Self {
        Self { before, generation: object.meta().generation, list: Vec::new() }
    }

    /// A condition that holds, with its name as its reason, unless there is a problem.
    pub(super) fn unless(self, name: &str, problem: Option<&Problem>) -> Self {
        match problem {
            None => self.with(name, true, name, ""),
            Some(Problem(reason, message)) => self.with(name, false, reason, message),
        }
    }

    pub(super) fn with(mut self, name: &str, holds: bool, reason: &str, message: &str) -> Self {
        let status = if holds { "True" } else { "False" };
        let same = self.before.iter().find(|old| old.r#type == name && old.status == status);
        let now = || format!("{:.0}", Timestamp::now());
        self.list.push(Condition {
            r#type: name.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: self.generation,
            last_transition_time: same.map_or_else(now, |old| old.last_transition_time.clone()),
        });
        self
    }

    /// With those that others have set.
    pub(super) fn finish(mut self) -> Vec<Condition> {
        self.list.extend(self.before.iter().filter(|old| old.r#type.contains('/')).cloned());
        self.list
    }
}
