//! The Gateway API: classes and Gateways. Each Gateway has a proxy.

mod actions;
mod conditions;
mod listeners;
mod matches;
mod references;
mod routes;

use std::net::IpAddr;

use k8s_openapi::api::core::v1::ObjectReference;
use rekind_plugin_api::message::Protocol;
use serde::de::IgnoredAny;
use serde_json::json;

use self::conditions::Conditions;
use self::listeners::ListenerState;
use super::cache::Cache;
use super::changes::{Changes, Problem};
use super::claims::Owner;
use super::gateway_api::{Address, Gateway, GatewayClass, GatewayStatus};
use super::http;
use super::object::{ObjectExt, port_number};
use super::site::Site;

pub(super) const PURPOSE: &str = "gateway";
/// Both names are cloud-provider-kind's, so that manifests for it work.
const CLASS: &str = "cloud-provider-kind";
const CONTROLLER: &str = "kind.sigs.k8s.io/gateway-controller";

const IP_ADDRESS: &str = "IPAddress";

/// As the conformance suite names them, in the order that the API asks for.
const FEATURES: [&str; 22] = [
    "GRPCRoute",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayHTTPListenerIsolation",
    "GatewayPort8080",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteSchemeRedirect",
    "ReferenceGrant",
];

/// A Gateway of one of our classes.
struct GatewayState<'a> {
    object: &'a Gateway,
    listeners: Vec<ListenerState<'a>>,
}

pub(super) fn has_synced(cache: &Cache) -> bool {
    cache.nodes.has_synced
        && cache.namespaces.has_synced
        && cache.services.has_synced
        && cache.endpoint_slices.has_synced
        && cache.secrets.has_synced
        && cache.gateway_classes.has_synced
        && cache.gateways.has_synced
        && cache.http_routes.has_synced
        && cache.grpc_routes.has_synced
        && cache.reference_grants.has_synced
}

fn purpose(gateway: &Gateway) -> String {
    format!("{PURPOSE}/{}/{}", gateway.namespace(), gateway.name())
}

pub(super) fn owners(cache: &Cache) -> impl Iterator<Item = Owner<'_>> {
    let is_ours = |gateway: &&Gateway| {
        let class = cache.gateway_classes.get("", &gateway.spec.gateway_class_name);
        class.is_some_and(|class| class.spec.controller_name == CONTROLLER)
    };
    cache.gateways.iter().filter(is_ours).map(|gateway| {
        let ports = gateway.spec.listeners.iter().filter_map(|it| port_number(it.port));
        let addresses = gateway.status.addresses.iter().flatten();
        Owner {
            purpose: purpose(gateway),
            object: gateway,
            ports: ports.map(|port| (port, Protocol::Tcp)).collect(),
            addresses: addresses.filter_map(|it| it.value.parse().ok()).collect(),
        }
    })
}

pub(super) fn reconcile(cache: &Cache, changes: &mut Changes) {
    if cache.gateway_classes.get("", CLASS).is_none() {
        changes.create::<GatewayClass>(CLASS, json!({ "spec": { "controllerName": CONTROLLER } }));
    }
    let ours = cache.gateway_classes.iter().filter(|it| it.spec.controller_name == CONTROLLER);
    let classes: Vec<_> = ours.filter(|class| accept(changes, class)).map(|it| it.name()).collect();
    let mut gateways: Vec<_> = (cache.gateways.iter())
        .filter(|gateway| classes.contains(&&*gateway.spec.gateway_class_name))
        .map(|object| GatewayState { object, listeners: listeners::of(cache, object) })
        .collect();
    routes::attach(cache, changes, &mut gateways);
    gateways.into_iter().for_each(|gateway| gateway.program(changes));
}

/// The routes that a port of a Gateway serves, each with its sites there.
pub(super) fn routes_at(
    cache: &Cache,
    gateway: &Gateway,
    port: u16,
) -> Vec<(ObjectReference, Vec<Site>)> {
    let mut alone = [GatewayState { object: gateway, listeners: listeners::of(cache, gateway) }];
    routes::attach(cache, &mut Changes::new(&Default::default(), Default::default()), &mut alone);
    let listeners = alone.into_iter().flat_map(|it| it.listeners);
    listeners
        .filter(|it| it.refusal.is_none() && it.server.port == port)
        .flat_map(|it| it.attached_routes)
        .collect()
}

fn accept(changes: &mut Changes, class: &GatewayClass) -> bool {
    let problem = refuse_parameters(class.spec.parameters_ref);
    let before = &class.status.conditions;
    let conditions = Conditions::new(class, before).unless("Accepted", problem.as_ref()).finish();
    // Before release 1.4 the features have no place, so they are not what is compared.
    if conditions != *before {
        let features = Vec::from(FEATURES.map(|name| json!({ "name": name })));
        let status = json!({ "conditions": conditions, "supportedFeatures": features });
        changes.patch(class, json!({ "status": status }));
    }
    problem.is_none()
}

fn refuse_parameters(reference: Option<IgnoredAny>) -> Option<Problem> {
    reference
        .map(|_| Problem("InvalidParameters", "rekind takes no parametersRef; remove it".into()))
}

impl GatewayState<'_> {
    fn program(mut self, changes: &mut Changes) {
        let object = self.object;
        let refused = self.listeners.iter().filter(|listener| listener.refusal.is_some());
        let refused: Vec<_> = refused.map(|listener| &*listener.spec.name).collect();
        let invalid =
            Problem("ListenersNotValid", format!("see the listeners {}", refused.join(", ")));
        let accepted = match refuse_parameters(object.spec.infrastructure.parameters_ref) {
            Some(problem) => Err(problem),
            None if refused.len() == self.listeners.len() => Err(invalid.clone()),
            None => self.requested_addresses(),
        };

        let programmed = match &accepted {
            Err(_) => Err(Problem("Invalid", "the Gateway is not accepted".into())),
            Ok(addresses) => {
                let served = self.listeners.iter_mut().filter(|it| it.refusal.is_none());
                let served: Vec<_> = served.map(|it| std::mem::take(&mut it.server)).collect();
                let mut proxy = http::proxy(purpose(object), &served);
                proxy.addresses.clone_from(addresses);
                let reason = if addresses.is_empty() { "NoResources" } else { "AddressNotUsable" };
                let Some(outcome) = changes.ensure_proxy(proxy, &[object]) else { return };
                outcome.map_err(|message| Problem(reason, message))
            }
        };

        let conditions = Conditions::new(object, &object.status.conditions);
        let conditions = match &accepted {
            Ok(_) if !refused.is_empty() => {
                conditions.with("Accepted", true, invalid.0, &invalid.1)
            }
            accepted => conditions.unless("Accepted", accepted.as_ref().err()),
        };
        let problem = programmed.as_ref().err();
        let address = |ip: &IpAddr| Address { r#type: IP_ADDRESS.into(), value: ip.to_string() };
        let addresses: Vec<_> = programmed.iter().copied().flatten().map(address).collect();
        let status = GatewayStatus {
            addresses: Some(addresses).filter(|addresses| !addresses.is_empty()),
            conditions: conditions.unless("Programmed", problem).finish(),
            listeners: self.listeners.iter().map(|it| it.status(object, problem)).collect(),
        };
        if status != object.status {
            changes.patch(object, json!({ "status": status }));
        }
    }

    fn requested_addresses(&self) -> Result<Vec<IpAddr>, Problem> {
        let unsupported =
            || Problem("UnsupportedAddress", "only an IPAddress can be asked for".into());
        let requests = self.object.spec.addresses.iter();
        let given = requests.filter(|it| it.r#type != IP_ADDRESS || !it.value.is_empty());
        let parse = |it: &Address| it.value.parse().ok().filter(|_| it.r#type == IP_ADDRESS);
        given.map(|request| parse(request).ok_or_else(unsupported)).collect()
    }
}
