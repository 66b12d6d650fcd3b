//! References to Services and Secrets, and the grants that let them cross namespaces.

use serde_json::Value;

use crate::cloud::kinds::{GATEWAY_GROUP, Kind, REFERENCE_GRANT};
use crate::cloud::pass::Fault;
use crate::cloud::world::{Object, World};
use crate::util::json::Json;

/// The namespace and name of what `from` refers to. `wrong_kind` is the reason if that is no `kind`.
pub(super) fn resolve<'a>(
    world: &World,
    from: &'a Object,
    reference: &'a Value,
    kind: &Kind,
    wrong_kind: &'static str,
) -> Result<(&'a str, &'a str), Fault> {
    let is_kind = |it: &Value| it["group"].text().is_empty() && it["kind"] == kind.name;
    let name = reference["name"].text();
    let namespace = reference["namespace"].as_str().unwrap_or(&from.namespace);
    if !is_kind(reference) {
        return Err(Fault(wrong_kind, format!("{name} is not referred to as a {}", kind.name)));
    }
    let is_source = |it: &Value| {
        it["group"] == GATEWAY_GROUP
            && it["kind"] == from.kind.name
            && it["namespace"] == *from.namespace
    };
    let is_target = |it: &Value| is_kind(it) && it["name"].as_str().is_none_or(|only| only == name);
    let permits = |grant: &Object| {
        grant.namespace == namespace
            && grant["spec"]["from"].items().iter().any(is_source)
            && grant["spec"]["to"].items().iter().any(is_target)
    };
    if namespace != from.namespace && !world.all(&REFERENCE_GRANT).any(permits) {
        let message =
            format!("{} {namespace}/{name} needs a ReferenceGrant in its namespace", kind.name);
        return Err(Fault("RefNotPermitted", message));
    }
    Ok((namespace, name))
}
