//! What one reconciliation asks for: the proxies that should exist, and writes to the API.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::Serialize;
use serde_json::{Value, json};

use super::claims;
use super::client::{Verb, Write};
use super::object::{ObjectExt, resource};
use super::pins::PinTable;
use super::proxy_set::ProxyStates;
use crate::Error;
use crate::envoy::{Allocation, Proxy};

pub(super) struct Changes<'a> {
    current: &'a ProxyStates,
    pins: PinTable,
    /// By purpose. Any other of the controller's is removed.
    pub proxies: BTreeMap<String, Proxy>,
    pub writes: Vec<Write>,
}

/// The reason and the message of a warning Event, or of a condition that does not hold.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Problem(pub &'static str, pub String);

impl<'a> Changes<'a> {
    pub(super) fn new(current: &'a ProxyStates, pins: PinTable) -> Self {
        Self { current, pins, proxies: BTreeMap::new(), writes: Vec::new() }
    }

    /// Asks for a proxy. Once it is as asked, or has failed to be, returns its addresses or why not.
    /// Its `owners` record its allocation.
    pub(super) fn ensure_proxy(
        &mut self,
        mut proxy: Proxy,
        owners: &[&impl ObjectExt],
    ) -> Option<Result<&'a [IpAddr], String>> {
        proxy.pins = self.pins.for_proxy(&proxy.purpose);
        for owner in owners {
            let refusal = self.pins.refused.iter().find(|(object, _)| *object == owner.reference());
            if let Some((_, cause)) = refusal.cloned() {
                self.warn(*owner, Problem("PortNotPinned", cause));
            }
        }
        let outcome = self.current.get(&proxy.purpose).and_then(|state| state.outcome_of(&proxy));
        self.proxies.insert(proxy.purpose.clone(), proxy);
        if let Some(Ok(allocation)) = outcome {
            owners.iter().for_each(|owner| self.record(*owner, Some(allocation)));
        }
        outcome.map(|outcome| outcome.as_ref().map(|it| &*it.addresses).map_err(with_hint))
    }

    pub(super) fn record(&mut self, owner: &dyn ObjectExt, allocation: Option<&Allocation>) {
        if let Some(patch) = claims::record(owner, allocation) {
            self.patch(owner, patch);
        }
    }

    pub(super) fn has_proxy(&self, purpose: &str) -> bool {
        self.current.contains_key(purpose)
    }

    /// An object that is in no namespace.
    pub(super) fn create<K: Resource>(&mut self, name: &str, mut body: Value) {
        body["metadata"]["name"] = name.into();
        let (kind, name) = (Some(K::KIND.into()), Some(name.into()));
        let object = ObjectReference { kind, name, ..ObjectReference::default() };
        self.writes.push(Write { object, verb: Verb::Create(resource::<K>(), body) });
    }

    /// A merge patch, which is refused if the object has changed since it was read.
    pub(super) fn patch(&mut self, object: &dyn ObjectExt, mut patch: Value) {
        patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
        self.push(object, Verb::Patch(object.resource(), patch));
    }

    /// Writes the fields of `status`, unless the object has them. Says whether it wrote.
    pub(super) fn set_status(
        &mut self,
        object: &(impl ObjectExt + Serialize),
        status: Value,
    ) -> bool {
        let before = json!(object)["status"].take();
        let mut merged = before.clone();
        json_patch::merge(&mut merged, &status);
        let differs = merged != before;
        if differs {
            self.patch(object, json!({ "status": status }));
        }
        differs
    }

    pub(super) fn event(&mut self, object: &dyn ObjectExt, reason: &'static str, message: String) {
        self.push(object, Verb::Event { warning: false, reason, message });
    }

    pub(super) fn warn(&mut self, object: &dyn ObjectExt, Problem(reason, message): Problem) {
        self.push(object, Verb::Event { warning: true, reason, message });
    }

    fn push(&mut self, object: &dyn ObjectExt, verb: Verb) {
        self.writes.push(Write { object: object.reference(), verb });
    }
}

/// The cause and the remedy, for a field that has room for one text.
pub(super) fn with_hint(error: &Error) -> String {
    error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}; {hint}"))
}
