//! A Gateway's listeners: which are sound, and which routes each takes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::references;
use crate::cloud::certificates::Certificate;
use crate::cloud::http::{self, ANY};
use crate::cloud::kinds::{GATEWAY_GROUP, GRPC_ROUTE, HTTP_ROUTE, NAMESPACE, SECRET};
use crate::cloud::pass::{Conditions, Fault};
use crate::cloud::world::{Object, World};
use crate::util::json::Json;

const CONFLICT: &str = "ProtocolConflict";

pub(super) struct Listener<'a> {
    pub spec: &'a Value,
    /// Why it is not accepted.
    pub refusal: Option<Fault>,
    bad_certificate: Option<Fault>,
    bad_kind: Option<Fault>,
    kinds: Vec<&'static str>,
    pub attached_routes: usize,
    pub http: http::Listener,
}

pub(super) fn of<'a>(world: &World, gateway: &'a Object) -> Vec<Listener<'a>> {
    let all = gateway["spec"]["listeners"].items();
    all.iter().map(|spec| Listener::new(world, gateway, spec, all)).collect()
}

fn is_supported(spec: &Value) -> bool {
    matches!(spec["protocol"].text(), "HTTP" | "HTTPS")
}

impl<'a> Listener<'a> {
    fn new(world: &World, gateway: &Object, spec: &'a Value, all: &[Value]) -> Self {
        let clashes = |other: &Value| {
            is_supported(other)
                && other["port"] == spec["port"]
                && other["protocol"] != spec["protocol"]
        };
        let refusal = if !is_supported(spec) {
            Some(Fault(
                "UnsupportedProtocol",
                "use HTTP or HTTPS, or a Service of type LoadBalancer".into(),
            ))
        } else if all.iter().any(clashes) {
            Some(Fault(CONFLICT, "one port cannot have both HTTP and HTTPS".into()))
        } else {
            None
        };

        let mut kinds =
            if is_supported(spec) { vec![HTTP_ROUTE.name, GRPC_ROUTE.name] } else { Vec::new() };
        let asked = spec["allowedRoutes"]["kinds"].items();
        let names =
            |asked: &Value, kind: &str| asked["group"] == GATEWAY_GROUP && asked["kind"] == kind;
        kinds.retain(|kind| asked.is_empty() || asked.iter().any(|asked| names(asked, kind)));
        let unknown = asked.iter().find(|asked| !kinds.iter().any(|kind| names(asked, kind)));
        let bad_kind = unknown.map(|asked| {
            Fault(
                "InvalidRouteKinds",
                format!("{} is not served; use HTTPRoute or GRPCRoute", asked["kind"]),
            )
        });

        let hostname = spec["hostname"].as_str().unwrap_or(ANY).to_owned();
        let tls = (spec["protocol"] == "HTTPS").then(|| certificates(world, gateway, spec));
        let bad_certificate = tls.clone().and_then(Result::err);
        let certificates =
            tls.map(|found| BTreeMap::from_iter(found.map(|it| (hostname.clone(), it))));
        let port = spec["port"].port().unwrap_or_default();
        let http = http::Listener { port, hostname, certificates, rules: Vec::new() };
        Self { spec, refusal, bad_certificate, bad_kind, kinds, attached_routes: 0, http }
    }

    pub(super) fn allows(&self, world: &World, gateway: &Object, route: &Object) -> bool {
        let namespaces = &self.spec["allowedRoutes"]["namespaces"];
        let is_selected = |it: &Object| selects(&namespaces["selector"], &it["metadata"]["labels"]);
        self.kinds.contains(&route.kind.name)
            && match namespaces["from"].text() {
                "All" => true,
                "Selector" => world.get(&NAMESPACE, "", &route.namespace).is_some_and(is_selected),
                _ => route.namespace == gateway.namespace,
            }
    }

    /// The names that are both its own and the route's.
    pub(super) fn hostnames_for(&self, route: &Object) -> Vec<String> {
        let own = &*self.http.hostname;
        let narrower = |theirs: &Value| match theirs.text() {
            theirs if http::covers(own, theirs) => Some(theirs.into()),
            theirs => http::covers(theirs, own).then(|| own.into()),
        };
        match route["spec"]["hostnames"].items() {
            [] => vec![own.into()],
            hostnames => hostnames.iter().filter_map(narrower).collect(),
        }
    }

    /// `outage` is why the Gateway as a whole is not programmed.
    pub(super) fn status(&self, gateway: &Object, outage: Option<&Fault>) -> Value {
        let name = &self.spec["name"];
        let before = gateway["status"]["listeners"].items().iter().find(|it| it["name"] == *name);
        let no_kind = self.bad_kind.as_ref().filter(|_| self.kinds.is_empty());
        let cause = self.refusal.as_ref().or(self.bad_certificate.as_ref()).or(no_kind).or(outage);
        let conditions = Conditions::new(gateway, before.unwrap_or(&Value::Null))
            .unless("Accepted", self.refusal.as_ref())
            .unless("ResolvedRefs", self.bad_certificate.as_ref().or(self.bad_kind.as_ref()))
            .unless("Programmed", cause.map(|cause| Fault("Invalid", cause.1.clone())).as_ref());
        let conditions = match &self.refusal {
            Some(Fault(CONFLICT, message)) => {
                conditions.with("Conflicted", true, CONFLICT, message)
            }
            _ => conditions.with("Conflicted", false, "NoConflicts", ""),
        };
        let kind = |kind| json!({ "group": GATEWAY_GROUP, "kind": kind });
        json!({
            "name": name,
            "supportedKinds": self.kinds.iter().map(kind).collect::<Value>(),
            "attachedRoutes": self.attached_routes,
            "conditions": conditions.finish(),
        })
    }
}

fn certificates(world: &World, gateway: &Object, spec: &Value) -> Result<Vec<Certificate>, Fault> {
    const INVALID: &str = "InvalidCertificateRef";
    let find = |reference| {
        let (namespace, name) = references::resolve(world, gateway, reference, &SECRET, INVALID)?;
        Certificate::find(world, namespace, name)
    };
    match spec["tls"]["certificateRefs"].items() {
        [] => Err(Fault(INVALID, "name a Secret in tls.certificateRefs".into())),
        references => references.iter().map(find).collect(),
    }
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].text()];
        match expression["operator"].text() {
            "In" => expression["values"].items().contains(value),
            "NotIn" => !expression["values"].items().contains(value),
            "Exists" => !value.is_null(),
            "DoesNotExist" => value.is_null(),
            _ => false,
        }
    };
    !selector.is_null()
        && wanted.all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].items().iter().all(holds)
}
