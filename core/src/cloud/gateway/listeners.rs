//! A Gateway's listeners: which are sound, and which routes each takes.

use std::collections::BTreeMap;

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{Namespace, ObjectReference, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};

use super::conditions::Conditions;
use super::references;
use crate::cloud::cache::Cache;
use crate::cloud::certificates::Certificate;
use crate::cloud::changes::Problem;
use crate::cloud::gateway_api::{
    GROUP, Gateway, GroupKind, GrpcRoute, HttpRoute, ListenerSpec, ListenerStatus,
};
use crate::cloud::http::{self, ANY, VirtualServer};
use crate::cloud::object::{ObjectExt, port_number};
use crate::cloud::site::Site;

const CONFLICT: &str = "ProtocolConflict";

pub(super) struct ListenerState<'a> {
    pub spec: &'a ListenerSpec,
    /// Why it is not accepted.
    pub refusal: Option<Problem>,
    bad_certificate: Option<Problem>,
    bad_kind: Option<Problem>,
    kinds: Vec<&'static str>,
    /// Each with the sites that it has here.
    pub attached_routes: Vec<(ObjectReference, Vec<Site>)>,
    pub server: VirtualServer,
}

pub(super) fn of<'a>(cache: &Cache, gateway: &'a Gateway) -> Vec<ListenerState<'a>> {
    let all = &gateway.spec.listeners;
    all.iter().map(|spec| ListenerState::new(cache, gateway, spec, all)).collect()
}

fn is_supported(spec: &ListenerSpec) -> bool {
    matches!(&*spec.protocol, "HTTP" | "HTTPS")
}

impl<'a> ListenerState<'a> {
    fn new(cache: &Cache, gateway: &Gateway, spec: &'a ListenerSpec, all: &[ListenerSpec]) -> Self {
        let clashes = |other: &ListenerSpec| {
            is_supported(other) && other.port == spec.port && other.protocol != spec.protocol
        };
        let refusal = if !is_supported(spec) {
            Some(Problem(
                "UnsupportedProtocol",
                "use HTTP or HTTPS, or a Service of type LoadBalancer".into(),
            ))
        } else if all.iter().any(clashes) {
            Some(Problem(CONFLICT, "one port cannot have both HTTP and HTTPS".into()))
        } else {
            None
        };

        let mut kinds =
            if is_supported(spec) { vec![HttpRoute::KIND, GrpcRoute::KIND] } else { Vec::new() };
        let asked = &spec.allowed_routes.kinds;
        let names = |asked: &GroupKind, kind: &str| asked.group == GROUP && asked.kind == kind;
        kinds.retain(|kind| asked.is_empty() || asked.iter().any(|asked| names(asked, kind)));
        let unknown = asked.iter().find(|asked| !kinds.iter().any(|kind| names(asked, kind)));
        let bad_kind = unknown.map(|asked| {
            Problem(
                "InvalidRouteKinds",
                format!("{:?} is not served; use HTTPRoute or GRPCRoute", asked.kind),
            )
        });

        let hostname = spec.hostname.as_deref().unwrap_or(ANY).to_owned();
        let tls = (spec.protocol == "HTTPS").then(|| certificates(cache, gateway, spec));
        let bad_certificate = tls.clone().and_then(Result::err);
        let certificates =
            tls.map(|found| BTreeMap::from_iter(found.map(|it| (hostname.clone(), it))));
        let port = port_number(spec.port).unwrap_or_default();
        let server = VirtualServer { port, hostname, certificates, rules: Vec::new() };
        Self {
            spec,
            refusal,
            bad_certificate,
            bad_kind,
            kinds,
            attached_routes: Vec::new(),
            server,
        }
    }

    pub(super) fn allows(&self, cache: &Cache, gateway: &Gateway, route: &dyn ObjectExt) -> bool {
        let namespaces = &self.spec.allowed_routes.namespaces;
        let is_selected = |it| namespaces.selector.as_ref().is_some_and(|by| selects(by, it));
        self.kinds.contains(&route.kind())
            && match &*namespaces.from {
                "All" => true,
                "Selector" => cache.namespaces.get("", route.namespace()).is_some_and(is_selected),
                _ => route.namespace() == gateway.namespace(),
            }
    }

    /// The names that are both its own and among a route's.
    pub(super) fn intersect(&self, hostnames: &[String]) -> Vec<String> {
        let own = &*self.server.hostname;
        let narrower = |theirs: &String| match http::covers(own, theirs) {
            true => Some(theirs.clone()),
            false => http::covers(theirs, own).then(|| own.into()),
        };
        match hostnames {
            [] => vec![own.into()],
            hostnames => hostnames.iter().filter_map(narrower).collect(),
        }
    }

    /// `outage` is why the Gateway as a whole is not programmed.
    pub(super) fn status(&self, gateway: &Gateway, outage: Option<&Problem>) -> ListenerStatus {
        let before = gateway.status.listeners.iter().find(|it| it.name == self.spec.name);
        let no_kind = self.bad_kind.as_ref().filter(|_| self.kinds.is_empty());
        let cause = self.refusal.as_ref().or(self.bad_certificate.as_ref()).or(no_kind).or(outage);
        let conditions = Conditions::new(gateway, before.map_or(&[], |it| &it.conditions))
            .unless("Accepted", self.refusal.as_ref())
            .unless("ResolvedRefs", self.bad_certificate.as_ref().or(self.bad_kind.as_ref()))
            .unless("Programmed", cause.map(|cause| Problem("Invalid", cause.1.clone())).as_ref());
        let conditions = match &self.refusal {
            Some(Problem(CONFLICT, message)) => {
                conditions.with("Conflicted", true, CONFLICT, message)
            }
            _ => conditions.with("Conflicted", false, "NoConflicts", ""),
        };
        let kind = |kind: &&str| GroupKind { group: GROUP.into(), kind: (*kind).into() };
        ListenerStatus {
            name: self.spec.name.clone(),
            supported_kinds: self.kinds.iter().map(kind).collect(),
            attached_routes: self.attached_routes.len(),
            conditions: conditions.finish(),
        }
    }
}

fn certificates(
    cache: &Cache,
    gateway: &Gateway,
    spec: &ListenerSpec,
) -> Result<Vec<Certificate>, Problem> {
    const INVALID: &str = "InvalidCertificateRef";
    let find = |reference| {
        let (namespace, name) =
            references::resolve(cache, gateway, reference, Secret::KIND, INVALID)?;
        Certificate::find(cache, namespace, name)
    };
    match &spec.tls.certificate_refs[..] {
        [] => Err(Problem(INVALID, "name a Secret in tls.certificateRefs".into())),
        references => references.iter().map(find).collect(),
    }
}

/// A selector that is not valid selects nothing.
fn selects(selector: &LabelSelector, namespace: &Namespace) -> bool {
    let labels = namespace.metadata.labels.clone().unwrap_or_default();
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(&labels))
}
