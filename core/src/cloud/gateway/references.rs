//! References to Services and Secrets, and the grants that let them cross namespaces.

use crate::cloud::cache::Cache;
use crate::cloud::changes::Problem;
use crate::cloud::gateway_api::{GROUP, Reference, ReferenceGrant};
use crate::cloud::object::{ObjectExt, text};

/// The namespace and name of what `from` refers to. `wrong_kind` is the reason if that is no `kind`.
pub(super) fn resolve<'a>(
    cache: &Cache,
    from: &'a dyn ObjectExt,
    reference: &'a Reference,
    kind: &str,
    wrong_kind: &'static str,
) -> Result<(&'a str, &'a str), Problem> {
    let is_kind = |it: &Reference| it.group.is_empty() && it.kind == kind;
    let name = text(&reference.name);
    let namespace = reference.namespace.as_deref().unwrap_or(from.namespace());
    if !is_kind(reference) {
        return Err(Problem(wrong_kind, format!("{name} is not referred to as a {kind}")));
    }
    let is_source = |it: &Reference| {
        it.group == GROUP && it.kind == from.kind() && text(&it.namespace) == from.namespace()
    };
    let is_target =
        |it: &Reference| is_kind(it) && it.name.as_ref().is_none_or(|only| only == name);
    let permits = |grant: &ReferenceGrant| {
        grant.namespace() == namespace
            && grant.spec.from.iter().any(is_source)
            && grant.spec.to.iter().any(is_target)
    };
    if namespace != from.namespace() && !cache.reference_grants.iter().any(permits) {
        let message = format!("{kind} {namespace}/{name} needs a ReferenceGrant in its namespace");
        return Err(Problem("RefNotPermitted", message));
    }
    Ok((namespace, name))
}
