//! One run of a controller: what it learns of its proxies, and what it asks for.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::claims;
use super::fleet::Members;
use super::kinds::Kind;
use super::world::Object;
use crate::Error;
use crate::envoy::{Holding, Proxy};
use crate::util::json::Json;

pub(super) struct Pass<'a> {
    members: &'a Members,
    /// By purpose. Any other of the controller's is removed.
    pub proxies: BTreeMap<String, Proxy>,
    pub writes: Vec<Write>,
}

#[derive(Debug)]
pub(super) enum Write {
    Create(&'static Kind, Value),
    Patch { kind: &'static Kind, namespace: String, name: String, patch: Value },
    Event { about: Value, warning: bool, reason: &'static str, message: String },
}

/// Why a condition does not hold: a reason in the API's words, and a message.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Fault(pub &'static str, pub String);

impl<'a> Pass<'a> {
    pub(super) fn new(members: &'a Members) -> Self {
        Self { members, proxies: BTreeMap::new(), writes: Vec::new() }
    }

    /// Asks for a proxy. Once it is as asked, or has failed to be, returns its addresses or why not.
    /// Its `owners` record what it holds.
    pub(super) fn want(
        &mut self,
        proxy: Proxy,
        owners: &[&Object],
    ) -> Option<Result<&'a [IpAddr], String>> {
        let member = self.members.get(&proxy.purpose);
        let outcome = member.and_then(|member| member.outcome_of(&proxy));
        self.proxies.insert(proxy.purpose.clone(), proxy);
        if let Some(Ok(holding)) = outcome {
            owners.iter().for_each(|owner| self.record(owner, Some(holding)));
        }
        outcome.map(|outcome| outcome.as_ref().map(|it| &*it.addresses).map_err(in_full))
    }

    pub(super) fn record(&mut self, owner: &Object, holding: Option<&Holding>) {
        if let Some(patch) = claims::record(owner, holding) {
            self.patch(owner, patch);
        }
    }

    pub(super) fn has_proxy(&self, purpose: &str) -> bool {
        self.members.contains_key(purpose)
    }

    /// A merge patch, which is refused if the object has changed since it was read.
    pub(super) fn patch(&mut self, object: &Object, mut patch: Value) {
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        let (namespace, name) = (object.namespace.clone(), object.name.clone());
        self.writes.push(Write::Patch { kind: object.kind, namespace, name, patch });
    }

    /// Writes the fields of `status`, unless the object has them. Says whether it wrote.
    pub(super) fn set_status(&mut self, object: &Object, status: Value) -> bool {
        let mut merged = json!({ "status": object["status"] });
        json_patch::merge(&mut merged["status"], &status);
        let differs = merged["status"] != object["status"];
        if differs {
            self.patch(object, json!({ "status": status }));
        }
        differs
    }

    pub(super) fn tell(&mut self, object: &Object, reason: &'static str, message: String) {
        let about = object.reference();
        self.writes.push(Write::Event { about, warning: false, reason, message });
    }

    pub(super) fn warn(&mut self, object: &Object, Fault(reason, message): Fault) {
        let about = object.reference();
        self.writes.push(Write::Event { about, warning: true, reason, message });
    }
}

/// The cause and the remedy, for a field that has room for one text.
pub(super) fn in_full(error: &Error) -> String {
    error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}; {hint}"))
}

pub(super) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// The conditions of an object, which keep their times of transition while they do not change.
pub(super) struct Conditions<'a> {
    before: &'a Value,
    generation: &'a Value,
    list: Vec<Value>,
}

impl<'a> Conditions<'a> {
    /// `status` is the part of the object's that has them now.
    pub(super) fn new(object: &'a Object, status: &'a Value) -> Self {
        let generation = &object["metadata"]["generation"];
        Self { before: &status["conditions"], generation, list: Vec::new() }
    }

    /// A condition that holds, with its name as its reason, unless there is a fault.
    pub(super) fn unless(self, name: &str, fault: Option<&Fault>) -> Self {
        match fault {
            None => self.with(name, true, name, ""),
            Some(Fault(reason, message)) => self.with(name, false, reason, message),
        }
    }

    pub(super) fn with(mut self, name: &str, holds: bool, reason: &str, message: &str) -> Self {
        let status = if holds { "True" } else { "False" };
        let is_same = |old: &&Value| old["type"] == name && old["status"] == status;
        let since = self.before.items().iter().find(is_same);
        self.list.push(json!({
            "type": name,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": self.generation,
            "lastTransitionTime": since.map_or_else(now, |old| old["lastTransitionTime"].text().into()),
        }));
        self
    }

    /// With those that others have set.
    pub(super) fn finish(mut self) -> Vec<Value> {
        let is_foreign = |old: &&Value| old["type"].text().contains('/');
        self.list.extend(self.before.items().iter().filter(is_foreign).cloned());
        self.list
    }
}
