//! Routes: which listeners they attach to, and their status.

use std::collections::BTreeSet;

use k8s_openapi::Resource;
use serde_json::json;

use super::actions::Action;
use super::conditions::Conditions;
use super::matches::Match;
use super::{CONTROLLER, GatewayState};
use crate::cloud::cache::Cache;
use crate::cloud::changes::{Changes, Problem};
use crate::cloud::gateway_api::{GROUP, Gateway, ParentRef, ParentStatus, RouteSpec, RouteStatus};
use crate::cloud::http::Rule;
use crate::cloud::object::{ObjectExt, text};
use crate::cloud::site::Site;

/// An HTTPRoute or a GRPCRoute, with its rules in Envoy's terms.
struct Route<'a> {
    object: &'a dyn ObjectExt,
    parent_refs: &'a [ParentRef],
    hostnames: &'a [String],
    status: &'a RouteStatus,
    rules: Vec<Rule>,
    /// Why the first rule that was dropped was.
    dropped: Option<String>,
    unresolved: Option<Problem>,
}

/// Gives each listener its rules.
pub(super) fn attach(cache: &Cache, changes: &mut Changes, gateways: &mut [GatewayState]) {
    let http = cache.http_routes.iter().map(|it| translate(cache, it, &it.spec, &it.status));
    let grpc = cache.grpc_routes.iter().map(|it| translate(cache, it, &it.spec, &it.status));
    let mut routes: Vec<_> = http.chain(grpc).collect();
    routes.sort_by_key(|route| route.object.precedence());
    for route in routes {
        let before = route.status.parents.iter().cloned();
        let (ours, others): (Vec<_>, Vec<_>) =
            before.partition(|it| it.controller_name == CONTROLLER);
        let (mut parents, mut joined) = (Vec::new(), BTreeSet::new());
        for reference in route.parent_refs {
            let Some(index) = gateways.iter().position(|it| names(&route, reference, it.object))
            else {
                continue;
            };
            let is_new = |listener| joined.insert((index, listener));
            let refusal = join(cache, &route, reference, &mut gateways[index], is_new);
            let old = ours.iter().find(|parent| parent.parent_ref == *reference);
            let mut conditions =
                Conditions::new(route.object, old.map_or(&[], |it| &it.conditions))
                    .unless("Accepted", refusal.as_ref())
                    .unless("ResolvedRefs", route.unresolved.as_ref());
            if let (None, Some(cause)) = (refusal, &route.dropped) {
                conditions = conditions.with("PartiallyInvalid", true, "UnsupportedValue", cause);
            }
            parents.push(ParentStatus {
                parent_ref: reference.clone(),
                controller_name: CONTROLLER.into(),
                conditions: conditions.finish(),
                ..ParentStatus::default()
            });
        }
        if parents != ours {
            let parents = [others, parents].concat();
            changes.patch(route.object, json!({ "status": { "parents": parents } }));
        }
    }
}

fn names(route: &Route, reference: &ParentRef, gateway: &Gateway) -> bool {
    text(&reference.group) == GROUP
        && text(&reference.kind) == Gateway::KIND
        && reference.name == gateway.name()
        && reference.namespace.as_deref().unwrap_or(route.object.namespace()) == gateway.namespace()
}

/// Returns why no listener took it. `is_new` says whether a listener does not have it yet.
fn join(
    cache: &Cache,
    route: &Route,
    reference: &ParentRef,
    gateway: &mut GatewayState,
    mut is_new: impl FnMut(usize) -> bool,
) -> Option<Problem> {
    let refuse = |reason, message: &str| Some(Problem(reason, message.into()));
    let mut listeners: Vec<_> = gateway.listeners.iter_mut().enumerate().collect();
    listeners.retain(|(_, it)| {
        reference.section_name.as_ref().is_none_or(|name| *name == it.spec.name)
            && reference.port.is_none_or(|port| port == it.spec.port)
    });
    if listeners.is_empty() {
        return refuse("NoMatchingParent", "no listener has that sectionName and port");
    }
    listeners.retain(|(_, listener)| listener.allows(cache, gateway.object, route.object));
    if listeners.is_empty() {
        return refuse(
            "NotAllowedByListeners",
            "no listener's allowedRoutes has this kind and namespace",
        );
    }
    listeners.retain(|(_, listener)| !listener.intersect(route.hostnames).is_empty());
    if listeners.is_empty() {
        return refuse("NoMatchingListenerHostname", "no listener has any of these host names");
    }
    if let (Some(cause), []) = (&route.dropped, &route.rules[..]) {
        return refuse("UnsupportedValue", cause);
    }
    for (_, listener) in listeners.into_iter().filter(|(index, _)| is_new(*index)) {
        let hosts = listener.intersect(route.hostnames);
        let path = route.rules.iter().filter_map(Rule::path).min_by_key(|it| it.len());
        let sites = hosts.iter().map(|host| Site::new(host, path.unwrap_or_default()));
        listener.attached_routes.push((route.object.reference(), sites.collect()));
        for host in hosts {
            let rules = route.rules.iter().map(|rule| (host.clone(), rule.clone()));
            listener.server.rules.extend(rules);
        }
    }
    None
}

fn translate<'a, M: Match>(
    cache: &Cache,
    object: &'a dyn ObjectExt,
    spec: &'a RouteSpec<M>,
    status: &'a RouteStatus,
) -> Route<'a> {
    let (mut rules, mut dropped, mut unresolved) = (Vec::new(), None, None);
    let everything = [M::default()];
    for (index, rule) in spec.rules.iter().enumerate() {
        let action = Action::new(cache, object, rule);
        unresolved = unresolved.or_else(|| action.unresolved());
        let translate = |matched: &M| {
            let (rank, matcher) = matched.translate()?;
            let mut route = action.route(matched.prefix())?;
            route["match"] = matcher;
            Ok(Rule { rank, route, upstreams: action.upstreams() })
        };
        let matches = if rule.matches.is_empty() { &everything[..] } else { &rule.matches };
        match matches.iter().map(translate).collect::<Result<Vec<_>, String>>() {
            Ok(translated) => rules.extend(translated),
            Err(cause) => {
                dropped.get_or_insert(format!("Dropped Rule {index}: {cause}"));
            }
        }
    }
    let RouteSpec { parent_refs, hostnames, .. } = spec;
    Route { object, parent_refs, hostnames, status, rules, dropped, unresolved }
}
