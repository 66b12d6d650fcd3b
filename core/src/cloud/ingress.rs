//! Ingresses. One proxy serves them all, and they need no CRD.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, Ingress, IngressBackend, IngressClass, IngressRule,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rekind_plugin_api::message::Protocol;
use serde_json::{Value, json};

use super::backends::Upstream;
use super::cache::Cache;
use super::certificates::Certificate;
use super::changes::{Changes, Problem, with_hint};
use super::claims::{self, Owner};
use super::http::{self, ANY, Path, Rank, Rule, VirtualServer};
use super::object::{LoadBalanced, ObjectExt, text};
use super::site::Site;
use crate::Error;

pub(super) const PURPOSE: &str = "ingress";
/// Both names are cloud-provider-kind's, so that manifests for it work.
pub(super) const CLASS: &str = "cloud-provider-kind";
pub(super) const CONTROLLER: &str = "kind.sigs.k8s.io/ingress-controller";
const IS_DEFAULT: &str = "ingressclass.kubernetes.io/is-default-class";
const HTTP: u16 = 80;
const HTTPS: u16 = 443;
pub(super) const PORTS: [(u16, Protocol); 2] = [(HTTP, Protocol::Tcp), (HTTPS, Protocol::Tcp)];

pub(super) fn has_synced(cache: &Cache) -> bool {
    cache.nodes.has_synced
        && cache.services.has_synced
        && cache.endpoint_slices.has_synced
        && cache.secrets.has_synced
        && cache.ingress_classes.has_synced
        && cache.ingresses.has_synced
}

pub(super) fn owners(cache: &Cache) -> impl Iterator<Item = Owner<'_>> {
    ours(cache).map(|ingress| Owner {
        purpose: PURPOSE.into(),
        object: ingress,
        ports: PORTS.into(),
        addresses: ingress.ingress_points().into_iter().flatten().collect(),
    })
}

/// `fallback` serves the names for which no Ingress has a certificate.
pub(super) fn reconcile(
    cache: &Cache,
    changes: &mut Changes,
    default: bool,
    fallback: &Certificate,
) {
    ensure_class(cache, changes, default);
    for (ingress, error) in without_class(cache) {
        changes.warn(ingress, Problem("IngressClassNotFound", with_hint(&error)));
    }
    let mut ingresses: Vec<_> = ours(cache).collect();
    if ingresses.is_empty() {
        return;
    }
    ingresses.sort_by_key(|ingress| ingress.precedence());
    let (mut rules, mut certificates) = (Vec::new(), BTreeMap::new());
    for ingress in &ingresses {
        rules.extend(rules_of(cache, changes, ingress));
        for (host, certificate) in certificates_of(cache, changes, ingress) {
            certificates.entry(host).or_insert_with(|| vec![certificate]);
        }
    }
    certificates.entry(ANY.into()).or_insert_with(|| vec![fallback.clone()]);
    let server = |port, certificates| VirtualServer {
        port,
        hostname: ANY.into(),
        certificates,
        rules: rules.clone(),
    };
    let servers = [server(HTTP, None), server(HTTPS, Some(certificates))];

    let Some(outcome) = changes.ensure_proxy(http::proxy(PURPOSE.into(), &servers), &ingresses)
    else {
        return;
    };
    for ingress in ingresses {
        match &outcome {
            Err(message) => changes.warn(ingress, Problem("SyncFailed", message.clone())),
            Ok(addresses) => {
                let entries: Value = addresses.iter().map(|ip| json!({ "ip": ip })).collect();
                changes.set_status(ingress, json!({ "loadBalancer": { "ingress": entries } }));
            }
        }
    }
}

fn is_default(class: &IngressClass) -> bool {
    class.annotation(IS_DEFAULT) == Some("true")
}

/// It is the default only while no other class is, so a controller that is installed later wins.
fn ensure_class(cache: &Cache, changes: &mut Changes, default: bool) {
    let default =
        default && !cache.ingress_classes.iter().any(|it| it.name() != CLASS && is_default(it));
    let metadata = json!({ "annotations": { IS_DEFAULT: default.to_string() } });
    match cache.ingress_classes.get("", CLASS) {
        None => {
            let class = json!({ "metadata": metadata, "spec": { "controller": CONTROLLER } });
            changes.create::<IngressClass>(CLASS, class);
        }
        Some(class) if is_default(class) != default => {
            changes.patch(class, json!({ "metadata": metadata }))
        }
        Some(_) => {}
    }
}

fn class_name(ingress: &Ingress) -> Option<&str> {
    ingress
        .spec()
        .ingress_class_name
        .as_deref()
        .or(ingress.annotation("kubernetes.io/ingress.class"))
}

fn has_class(ingress: &Ingress, class: &IngressClass) -> bool {
    class_name(ingress).map_or_else(|| is_default(class), |name| name == class.name())
}

/// Those that are of one of our classes.
pub(super) fn ours(cache: &Cache) -> impl Iterator<Item = &Ingress> {
    let is_ours = |class: &&IngressClass| {
        class.spec.as_ref().is_some_and(|it| text(&it.controller) == CONTROLLER)
    };
    cache.ingresses.iter().filter(move |ingress| {
        cache.ingress_classes.iter().filter(is_ours).any(|class| has_class(ingress, class))
    })
}

/// Those that will be ours once a cloud provider has made its class.
pub(super) fn awaiting_our_class(cache: &Cache) -> impl Iterator<Item = &Ingress> {
    let is_absent = cache.ingress_classes.get("", CLASS).is_none();
    let is_meant = |ingress: &&Ingress| class_name(ingress).is_none_or(|name| name == CLASS);
    unmatched(cache).filter(is_meant).filter(move |_| is_absent)
}

/// Those that name a class that nothing provides, each with what to tell the user.
pub(super) fn without_class(cache: &Cache) -> impl Iterator<Item = (&Ingress, Error)> {
    unmatched(cache).filter_map(|ingress| {
        let class = class_name(ingress).filter(|name| *name != CLASS)?;
        let error =
            Error::new(format!("nothing serves it, since there is no IngressClass {class:?}"));
        let hint =
            format!("set its ingressClassName to {CLASS}, or install that class's controller");
        Some((ingress, error.with_hint(hint)))
    })
}

/// Those that have no IngressClass. Some controllers need none, and show in the status.
fn unmatched(cache: &Cache) -> impl Iterator<Item = &Ingress> {
    cache.ingresses.iter().filter(|ingress| {
        !cache.ingress_classes.iter().any(|class| has_class(ingress, class))
            && !claims::is_served_by_another(*ingress)
    })
}

/// The host names that it answers to, in its own order, each with its shortest path.
pub(super) fn sites(ingress: &Ingress) -> Vec<Site> {
    let rules = ingress.spec().rules.iter().flatten();
    let of_rule = |rule: &IngressRule| {
        let paths = rule.http.iter().flat_map(|http| &http.paths).map(|it| text(&it.path));
        Site::new(
            rule.host.as_deref().unwrap_or(ANY),
            paths.min_by_key(|it| it.len()).unwrap_or_default(),
        )
    };
    let fallback = ingress.spec().default_backend.as_ref().map(|_| Site::new(ANY, ""));
    Site::one_for_each_host(rules.map(of_rule).chain(fallback))
}

/// Whether it has a certificate of its own, or needs none at that port.
pub(super) fn is_meant_for(ingress: &Ingress, port: u16) -> bool {
    port != HTTPS || ingress.spec().tls.as_ref().is_some_and(|it| !it.is_empty())
}

fn upstream(
    cache: &Cache,
    ingress: &Ingress,
    backend: &IngressBackend,
) -> Result<Upstream, Problem> {
    let Some(service) = &backend.service else {
        return Err(Problem("InvalidKind", "only a Service can be a backend".into()));
    };
    let port = service.port.clone().unwrap_or_default();
    let by_name = IntOrString::String(port.name.unwrap_or_default());
    let port = port.number.map_or(by_name, IntOrString::Int);
    Upstream::find(cache, (ingress.namespace(), &service.name), &port, false)
}

fn rules_of(cache: &Cache, changes: &mut Changes, ingress: &Ingress) -> Vec<(String, Rule)> {
    let mut rule = |(path, matcher): (Path, Value), backend: &IngressBackend| {
        let (rank, found) = (Rank { path, ..Rank::default() }, upstream(cache, ingress, backend));
        let mut route = json!({ "match": matcher });
        match &found {
            Ok(upstream) => route["route"] = http::forward(json!({ "cluster": upstream.name })),
            Err(problem) => {
                changes.warn(ingress, problem.clone());
                route["direct_response"] = json!({ "status": 503 });
            }
        }
        Rule { rank, route, upstreams: found.into_iter().collect() }
    };
    let mut rules = Vec::new();
    for of_host in ingress.spec().rules.iter().flatten() {
        let host = of_host.host.as_deref().unwrap_or(ANY);
        for path in of_host.http.iter().flat_map(|http| &http.paths) {
            rules.push((host.into(), rule(matcher(host, path), &path.backend)));
        }
    }
    if let Some(backend) = &ingress.spec().default_backend {
        rules.push((ANY.into(), rule((Path::Any, json!({ "prefix": "/" })), backend)));
    }
    rules
}

fn matcher(host: &str, path: &HTTPIngressPath) -> (Path, Value) {
    let text = text(&path.path);
    // Envoy takes no prefix with these in it, and no request's path has them.
    let (rank, mut matcher) = match path.path_type == "Exact" || text.contains(['?', '#']) {
        true => (Path::Exact, json!({ "path": text })),
        false => http::prefix(text),
    };
    // Here a wildcard stands for one label, and to Envoy for any number.
    if let Some(domain) = host.strip_prefix("*.") {
        let regex =
            format!("(?i)[^.]+[.]{}([.]localhost)?(:[0-9]+)?", regex_syntax::escape(domain));
        matcher["headers"] =
            json!([{ "name": ":authority", "string_match": { "safe_regex": { "regex": regex } } }]);
    }
    (rank, matcher)
}

fn certificates_of(
    cache: &Cache,
    changes: &mut Changes,
    ingress: &Ingress,
) -> Vec<(String, Certificate)> {
    let mut found = Vec::new();
    for tls in ingress.spec().tls.iter().flatten() {
        let Some(secret) = &tls.secret_name else { continue };
        match (
            Certificate::find(cache, ingress.namespace(), secret),
            tls.hosts.as_deref().unwrap_or_default(),
        ) {
            (Err(problem), _) => changes.warn(ingress, problem),
            (Ok(certificate), []) => found.push((ANY.into(), certificate)),
            (Ok(certificate), hosts) => {
                found.extend(hosts.iter().map(|host| (host.clone(), certificate.clone())));
            }
        }
    }
    found
}
