//! Routes: which listeners they attach to, and their status.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::actions::Action;
use super::{CONTROLLER, Gateway, matches};
use crate::cloud::http::Rule;
use crate::cloud::kinds::{GATEWAY, GATEWAY_GROUP, GRPC_ROUTE, HTTP_ROUTE};
use crate::cloud::pass::{Conditions, Fault, Pass};
use crate::cloud::world::{Object, World};
use crate::util::json::Json;

/// A route's rules in Envoy's terms.
#[derive(Default)]
struct Translation {
    rules: Vec<Rule>,
    /// Why the first rule that was dropped was.
    dropped: Option<String>,
    unresolved: Option<Fault>,
}

/// Gives each listener its rules.
pub(super) fn attach(world: &World, pass: &mut Pass, gateways: &mut [Gateway]) {
    let mut routes: Vec<_> = world.all(&HTTP_ROUTE).chain(world.all(&GRPC_ROUTE)).collect();
    routes.sort_by_key(|route| route.seniority());
    for route in routes {
        let before = route["status"]["parents"].items();
        let (ours, others): (Vec<_>, Vec<_>) =
            before.iter().cloned().partition(|parent| parent["controllerName"] == CONTROLLER);
        let (mut parents, mut joined) = (Vec::new(), BTreeSet::new());
        let translation = translate(world, route);
        for reference in route["spec"]["parentRefs"].items() {
            let Some(index) = gateways.iter().position(|it| names(route, reference, it.object))
            else {
                continue;
            };
            let is_new = |listener| joined.insert((index, listener));
            let refusal = join(world, route, reference, &mut gateways[index], &translation, is_new);
            let old = ours.iter().find(|parent| parent["parentRef"] == *reference);
            let mut conditions = Conditions::new(route, old.unwrap_or(&Value::Null))
                .unless("Accepted", refusal.as_ref())
                .unless("ResolvedRefs", translation.unresolved.as_ref());
            if let (None, Some(cause)) = (refusal, &translation.dropped) {
                conditions = conditions.with("PartiallyInvalid", true, "UnsupportedValue", cause);
            }
            parents.push(json!({
                "parentRef": reference,
                "controllerName": CONTROLLER,
                "conditions": conditions.finish(),
            }));
        }
        if parents != ours {
            pass.set_status(route, json!({ "parents": ([others, parents].concat()) }));
        }
    }
}

fn names(route: &Object, reference: &Value, gateway: &Object) -> bool {
    reference["group"] == GATEWAY_GROUP
        && reference["kind"] == GATEWAY.name
        && reference["name"] == *gateway.name
        && reference["namespace"].as_str().unwrap_or(&route.namespace) == gateway.namespace
}

/// Returns why no listener took it. `is_new` says whether a listener does not have it yet.
fn join(
    world: &World,
    route: &Object,
    reference: &Value,
    gateway: &mut Gateway,
    translation: &Translation,
    mut is_new: impl FnMut(usize) -> bool,
) -> Option<Fault> {
    let refuse = |reason, message: &str| Some(Fault(reason, message.into()));
    let agrees =
        |field: &str, value: &Value| reference.get(field).is_none_or(|given| given == value);
    let mut listeners: Vec<_> = gateway.listeners.iter_mut().enumerate().collect();
    listeners.retain(|(_, it)| {
        agrees("sectionName", &it.spec["name"]) && agrees("port", &it.spec["port"])
    });
    if listeners.is_empty() {
        return refuse("NoMatchingParent", "no listener has that sectionName and port");
    }
    listeners.retain(|(_, listener)| listener.allows(world, gateway.object, route));
    if listeners.is_empty() {
        return refuse(
            "NotAllowedByListeners",
            "no listener's allowedRoutes has this kind and namespace",
        );
    }
    listeners.retain(|(_, listener)| !listener.hostnames_for(route).is_empty());
    if listeners.is_empty() {
        return refuse("NoMatchingListenerHostname", "no listener has any of these host names");
    }
    if let (Some(cause), []) = (&translation.dropped, &translation.rules[..]) {
        return refuse("UnsupportedValue", cause);
    }
    for (_, listener) in listeners.into_iter().filter(|(index, _)| is_new(*index)) {
        listener.attached_routes += 1;
        for host in listener.hostnames_for(route) {
            let rules = translation.rules.iter().map(|rule| (host.clone(), rule.clone()));
            listener.http.rules.extend(rules);
        }
    }
    None
}

fn translate(world: &World, route: &Object) -> Translation {
    let mut translation = Translation::default();
    for (index, rule) in route["spec"]["rules"].items().iter().enumerate() {
        let action = Action::new(world, route, rule);
        translation.unresolved = translation.unresolved.or_else(|| action.unresolved());
        let translate = |matched: &Value| {
            let (rank, matcher) = match *route.kind == GRPC_ROUTE {
                true => matches::grpc(matched)?,
                false => matches::http(matched)?,
            };
            let mut route = action.route(matched["path"]["value"].text())?;
            route["match"] = matcher;
            Ok(Rule { rank, route, upstreams: action.upstreams() })
        };
        let matched = match rule["matches"].items() {
            [] => &[Value::Null],
            matched => matched,
        };
        match matched.iter().map(translate).collect::<Result<Vec<_>, String>>() {
            Ok(rules) => translation.rules.extend(rules),
            Err(cause) => {
                translation.dropped.get_or_insert(format!("Dropped Rule {index}: {cause}"));
            }
        }
    }
    translation
}
