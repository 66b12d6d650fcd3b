//! The Gateway API: classes and Gateways. Each Gateway has a proxy.

mod actions;
mod listeners;
mod matches;
mod references;
mod routes;

use std::net::IpAddr;

use rekind_plugin_api::message::Protocol;
use serde_json::{Value, json};

use self::listeners::Listener;
use super::claims::Owner;
use super::http;
use super::kinds::{GATEWAY, GATEWAY_CLASS};
use super::pass::{Conditions, Fault, Pass, Write};
use super::world::{Object, World};
use crate::util::json::Json;

pub(super) const PURPOSE: &str = "gateway";
/// Both names are cloud-provider-kind's, so that manifests for it work.
const CLASS: &str = "cloud-provider-kind";
const CONTROLLER: &str = "kind.sigs.k8s.io/gateway-controller";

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
struct Gateway<'a> {
    object: &'a Object,
    listeners: Vec<Listener<'a>>,
}

fn purpose(gateway: &Object) -> String {
    format!("{PURPOSE}/{}/{}", gateway.namespace, gateway.name)
}

pub(super) fn owners(world: &World) -> impl Iterator<Item = Owner<'_>> {
    let is_ours = |gateway: &&Object| {
        let class = world.get(&GATEWAY_CLASS, "", gateway["spec"]["gatewayClassName"].text());
        class.is_some_and(|class| class["spec"]["controllerName"] == CONTROLLER)
    };
    world.all(&GATEWAY).filter(is_ours).map(|object| {
        let ports = object["spec"]["listeners"].items().iter().filter_map(|it| it["port"].port());
        let ports = ports.map(|port| (port, Protocol::Tcp)).collect();
        Owner { purpose: purpose(object), object, ports }
    })
}

pub(super) fn reconcile(world: &World, pass: &mut Pass) {
    if world.get(&GATEWAY_CLASS, "", CLASS).is_none() {
        let class =
            json!({ "metadata": { "name": CLASS }, "spec": { "controllerName": CONTROLLER } });
        pass.writes.push(Write::Create(&GATEWAY_CLASS, class));
    }
    let ours = world.all(&GATEWAY_CLASS).filter(|it| it["spec"]["controllerName"] == CONTROLLER);
    let classes: Vec<_> = ours.filter(|class| accept(pass, class)).map(|it| &*it.name).collect();
    let mut gateways: Vec<_> = (world.all(&GATEWAY))
        .filter(|gateway| classes.contains(&gateway["spec"]["gatewayClassName"].text()))
        .map(|object| Gateway { object, listeners: listeners::of(world, object) })
        .collect();
    routes::attach(world, pass, &mut gateways);
    gateways.into_iter().for_each(|gateway| gateway.program(pass));
}

fn accept(pass: &mut Pass, class: &Object) -> bool {
    let fault = refuse_parameters(&class["spec"]);
    let conditions = Conditions::new(class, &class["status"]).unless("Accepted", fault.as_ref());
    let status = json!({ "conditions": conditions.finish() });
    // Before release 1.4 the features have no place, so they are not what is compared.
    if status["conditions"] != class["status"]["conditions"] {
        let mut status = status;
        status["supportedFeatures"] = FEATURES.iter().map(|name| json!({ "name": name })).collect();
        pass.set_status(class, status);
    }
    fault.is_none()
}

fn refuse_parameters(parent: &Value) -> Option<Fault> {
    let fault = || Fault("InvalidParameters", "rekind takes no parametersRef; remove it".into());
    parent.get("parametersRef").map(|_| fault())
}

impl Gateway<'_> {
    fn program(mut self, pass: &mut Pass) {
        let object = self.object;
        let refused = self.listeners.iter().filter(|listener| listener.refusal.is_some());
        let refused: Vec<_> = refused.map(|listener| listener.spec["name"].text()).collect();
        let invalid =
            Fault("ListenersNotValid", format!("see the listeners {}", refused.join(", ")));
        let accepted = match refuse_parameters(&object["spec"]["infrastructure"]) {
            Some(fault) => Err(fault),
            None if refused.len() == self.listeners.len() => Err(invalid.clone()),
            None => self.requested_addresses(),
        };

        let programmed = match &accepted {
            Err(_) => Err(Fault("Invalid", "the Gateway is not accepted".into())),
            Ok(addresses) => {
                let served = self.listeners.iter_mut().filter(|it| it.refusal.is_none());
                let served: Vec<_> = served.map(|it| std::mem::take(&mut it.http)).collect();
                let mut proxy = http::proxy(purpose(object), &served);
                proxy.addresses.clone_from(addresses);
                let reason = if addresses.is_empty() { "NoResources" } else { "AddressNotUsable" };
                let Some(outcome) = pass.want(proxy, &[object]) else { return };
                outcome.map_err(|message| Fault(reason, message))
            }
        };

        let conditions = Conditions::new(object, &object["status"]);
        let conditions = match &accepted {
            Ok(_) if !refused.is_empty() => {
                conditions.with("Accepted", true, invalid.0, &invalid.1)
            }
            accepted => conditions.unless("Accepted", accepted.as_ref().err()),
        };
        let fault = programmed.as_ref().err();
        let listeners: Value = self.listeners.iter().map(|it| it.status(object, fault)).collect();
        let addresses = programmed.iter().copied().flatten();
        let addresses: Vec<_> =
            addresses.map(|ip| json!({ "type": "IPAddress", "value": ip })).collect();
        let status = json!({
            "addresses": Some(addresses).filter(|addresses| !addresses.is_empty()),
            "conditions": conditions.unless("Programmed", fault).finish(),
            "listeners": listeners,
        });
        pass.set_status(object, status);
    }

    fn requested_addresses(&self) -> Result<Vec<IpAddr>, Fault> {
        let unsupported =
            || Fault("UnsupportedAddress", "only an IPAddress can be asked for".into());
        let requests = self.object["spec"]["addresses"].items().iter();
        let given =
            requests.filter(|it| it["type"] != "IPAddress" || !it["value"].text().is_empty());
        let parse =
            |it: &Value| it["value"].text().parse().ok().filter(|_| it["type"] == "IPAddress");
        given.map(|request| parse(request).ok_or_else(unsupported)).collect()
    }
}
