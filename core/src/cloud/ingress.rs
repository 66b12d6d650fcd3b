//! Ingresses. One proxy serves them all, and they need no CRD.

use std::collections::BTreeMap;

use rekind_plugin_api::message::Protocol;
use serde_json::{Value, json};

use super::backends::Upstream;
use super::certificates::Certificate;
use super::claims::Owner;
use super::http::{self, ANY, Listener, Path, Rank, Rule};
use super::kinds::{INGRESS, INGRESS_CLASS};
use super::pass::{Fault, Pass, Write};
use super::world::{Object, World};
use crate::util::json::Json;

pub(super) const PURPOSE: &str = "ingress";
/// Both names are cloud-provider-kind's, so that manifests for it work.
const CLASS: &str = "cloud-provider-kind";
const CONTROLLER: &str = "kind.sigs.k8s.io/ingress-controller";
const IS_DEFAULT: &str = "ingressclass.kubernetes.io/is-default-class";
const HTTP: u16 = 80;
const HTTPS: u16 = 443;

pub(super) fn owners(world: &World) -> impl Iterator<Item = Owner<'_>> {
    world.all(&INGRESS).filter(|ingress| is_ours(world, ingress)).map(|object| {
        let ports = [HTTP, HTTPS].map(|port| (port, Protocol::Tcp)).into();
        Owner { purpose: PURPOSE.into(), object, ports }
    })
}

/// `fallback` serves the names for which no Ingress has a certificate.
pub(super) fn reconcile(world: &World, pass: &mut Pass, default: bool, fallback: &Certificate) {
    ensure_class(world, pass, default);
    let mut ingresses: Vec<_> = world.all(&INGRESS).filter(|it| is_ours(world, it)).collect();
    if ingresses.is_empty() {
        return;
    }
    ingresses.sort_by_key(|ingress| ingress.seniority());
    let (mut rules, mut certificates) = (Vec::new(), BTreeMap::new());
    for ingress in &ingresses {
        rules.extend(rules_of(world, pass, ingress));
        for (host, certificate) in certificates_of(world, pass, ingress) {
            certificates.entry(host).or_insert_with(|| vec![certificate]);
        }
    }
    certificates.entry(ANY.into()).or_insert_with(|| vec![fallback.clone()]);
    let listener = |port, certificates| Listener {
        port,
        hostname: ANY.into(),
        certificates,
        rules: rules.clone(),
    };
    let listeners = [listener(HTTP, None), listener(HTTPS, Some(certificates))];

    let Some(outcome) = pass.want(http::proxy(PURPOSE.into(), &listeners), &ingresses) else {
        return;
    };
    for ingress in ingresses {
        match &outcome {
            Err(message) => pass.warn(ingress, Fault("SyncFailed", message.clone())),
            Ok(addresses) => {
                let entries: Value = addresses.iter().map(|ip| json!({ "ip": ip })).collect();
                pass.set_status(ingress, json!({ "loadBalancer": { "ingress": entries } }));
            }
        }
    }
}

fn is_default(class: &Object) -> bool {
    class.annotation(IS_DEFAULT) == Some("true")
}

/// It is the default only while no other class is, so a controller that is installed later wins.
fn ensure_class(world: &World, pass: &mut Pass, default: bool) {
    let default =
        default && !world.all(&INGRESS_CLASS).any(|it| it.name != CLASS && is_default(it));
    let metadata = json!({ "name": CLASS, "annotations": { IS_DEFAULT: default.to_string() } });
    match world.get(&INGRESS_CLASS, "", CLASS) {
        None => {
            let class = json!({ "metadata": metadata, "spec": { "controller": CONTROLLER } });
            pass.writes.push(Write::Create(&INGRESS_CLASS, class));
        }
        Some(class) if is_default(class) != default => {
            pass.patch(class, json!({ "metadata": metadata }))
        }
        Some(_) => {}
    }
}

fn is_ours(world: &World, ingress: &Object) -> bool {
    let named = ingress["spec"]["ingressClassName"].as_str();
    let named = named.or(ingress.annotation("kubernetes.io/ingress.class"));
    let mut ours =
        world.all(&INGRESS_CLASS).filter(|class| class["spec"]["controller"] == CONTROLLER);
    ours.any(|class| named.map_or_else(|| is_default(class), |name| name == class.name))
}

fn rules_of(world: &World, pass: &mut Pass, ingress: &Object) -> Vec<(String, Rule)> {
    let mut rule = |(path, matcher): (Path, Value), backend: &Value| {
        let (rank, service) = (Rank { path, ..Rank::default() }, &backend["service"]);
        let port = service["port"].get("number").unwrap_or(&service["port"]["name"]);
        let found = match service["name"].as_str() {
            Some(name) => Upstream::find(world, (&ingress.namespace, name), port, false),
            None => Err(Fault("InvalidKind", "only a Service can be a backend".into())),
        };
        let mut route = json!({ "match": matcher });
        match &found {
            Ok(upstream) => route["route"] = http::forward(json!({ "cluster": upstream.name })),
            Err(fault) => {
                pass.warn(ingress, fault.clone());
                route["direct_response"] = json!({ "status": 503 });
            }
        }
        Rule { rank, route, upstreams: found.into_iter().collect() }
    };
    let mut rules = Vec::new();
    for of_host in ingress["spec"]["rules"].items() {
        let host = of_host["host"].as_str().unwrap_or(ANY);
        for path in of_host["http"]["paths"].items() {
            rules.push((host.into(), rule(matcher(host, path), &path["backend"])));
        }
    }
    if let Some(backend) = ingress["spec"].get("defaultBackend") {
        rules.push((ANY.into(), rule((Path::Any, json!({ "prefix": "/" })), backend)));
    }
    rules
}

fn matcher(host: &str, path: &Value) -> (Path, Value) {
    let text = path["path"].text();
    // Envoy takes no prefix with these in it, and no request's path has them.
    let (rank, mut matcher) = match path["pathType"] == "Exact" || text.contains(['?', '#']) {
        true => (Path::Exact, json!({ "path": text })),
        false => http::prefix(text),
    };
    // Here a wildcard stands for one label, and to Envoy for any number.
    if let Some(domain) = host.strip_prefix("*.") {
        let regex = format!("(?i)[^.]+[.]{}(:[0-9]+)?", regex_syntax::escape(domain));
        matcher["headers"] =
            json!([{ "name": ":authority", "string_match": { "safe_regex": { "regex": regex } } }]);
    }
    (rank, matcher)
}

fn certificates_of(world: &World, pass: &mut Pass, ingress: &Object) -> Vec<(String, Certificate)> {
    let mut found = Vec::new();
    for tls in ingress["spec"]["tls"].items() {
        let Some(secret) = tls["secretName"].as_str() else { continue };
        match (Certificate::find(world, &ingress.namespace, secret), tls["hosts"].items()) {
            (Err(fault), _) => pass.warn(ingress, fault),
            (Ok(certificate), []) => found.push((ANY.into(), certificate)),
            (Ok(certificate), hosts) => {
                found.extend(hosts.iter().map(|host| (host.text().into(), certificate.clone())));
            }
        }
    }
    found
}
