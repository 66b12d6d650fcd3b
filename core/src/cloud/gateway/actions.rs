//! What a rule does with a request: its filters and backends. An error is why the rule is dropped.

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::matches::Match;
use super::references;
use crate::cloud::backends::Upstream;
use crate::cloud::cache::Cache;
use crate::cloud::changes::Problem;
use crate::cloud::gateway_api::{BackendRef, Filter, PathModifier, Redirect, RouteRule, Timeouts};
use crate::cloud::http;
use crate::cloud::object::ObjectExt;

pub(super) struct Action<'a> {
    filters: &'a [Filter],
    timeouts: &'a Timeouts,
    grpc: bool,
    backends: Vec<(&'a BackendRef, Result<Upstream, Problem>)>,
}

impl<'a> Action<'a> {
    pub(super) fn new<M: Match>(
        cache: &Cache,
        route: &dyn ObjectExt,
        rule: &'a RouteRule<M>,
    ) -> Self {
        let find = |backend: &BackendRef| {
            let service =
                references::resolve(cache, route, &backend.target, Service::KIND, "InvalidKind")?;
            Upstream::find(cache, service, &IntOrString::Int(backend.port), M::IS_GRPC)
        };
        let backends = rule.backend_refs.iter().map(|it| (it, find(it))).collect();
        Self { filters: &rule.filters, timeouts: &rule.timeouts, grpc: M::IS_GRPC, backends }
    }

    pub(super) fn unresolved(&self) -> Option<Problem> {
        self.backends.iter().find_map(|(_, found)| found.clone().err())
    }

    pub(super) fn upstreams(&self) -> Vec<Upstream> {
        self.backends.iter().filter_map(|(_, found)| found.clone().ok()).collect()
    }

    /// Envoy's route, less its match. `prefix` is what a filter may replace in the path.
    pub(super) fn route(&self, prefix: &str) -> Result<Value, String> {
        let (mut route, mut forward) = (json!({}), self.forward()?);
        for filter in self.filters {
            match (&*filter.r#type, &mut forward) {
                ("RequestRedirect", _) => {
                    route["redirect"] = redirect(&filter.request_redirect, prefix)?
                }
                ("URLRewrite", Some(forward)) => {
                    forward["host_rewrite_literal"] = json!(filter.url_rewrite.hostname);
                    forward["regex_rewrite"] = rewrite(&filter.url_rewrite.path, prefix)?;
                }
                ("URLRewrite", None) => {}
                _ => modify_headers(&mut route, filter)?,
            }
        }
        match forward {
            _ if route.get("redirect").is_some() => {}
            Some(forward) => route["route"] = forward,
            // gRPC's clients read 503 as UNAVAILABLE.
            None => {
                route["direct_response"] = json!({ "status": if self.grpc { 503 } else { 500 } })
            }
        }
        Ok(route)
    }

    /// A backend that cannot be resolved keeps its share of the requests, which fail.
    fn forward(&self) -> Result<Option<Value>, String> {
        let mut clusters = Vec::new();
        for (backend, found) in
            self.backends.iter().filter(|(backend, _)| backend.weight != Some(0))
        {
            let name = found.as_ref().map_or("unresolved", |upstream| &upstream.name);
            let mut cluster = json!({ "name": name, "weight": backend.weight.unwrap_or(1) });
            backend.filters.iter().try_for_each(|it| modify_headers(&mut cluster, it))?;
            clusters.push(cluster);
        }
        if clusters.is_empty() {
            return Ok(None);
        }
        let mut forward = http::forward(json!({
            "weighted_clusters": { "clusters": clusters },
            "cluster_not_found_response_code":
                if self.grpc { "SERVICE_UNAVAILABLE" } else { "INTERNAL_SERVER_ERROR" },
        }));
        if let Some(limit) = &self.timeouts.request {
            forward["timeout"] = seconds(limit).into();
        }
        if let Some(limit) = &self.timeouts.backend_request {
            forward["retry_policy"]["per_try_timeout"] = seconds(limit).into();
        }
        Ok(Some(forward))
    }
}

fn modify_headers(target: &mut Value, filter: &Filter) -> Result<(), String> {
    let (side, modifier) = match &*filter.r#type {
        "RequestHeaderModifier" => ("request", &filter.request_header_modifier),
        "ResponseHeaderModifier" => ("response", &filter.response_header_modifier),
        other => return Err(format!("the filter {other} is not supported here")),
    };
    let mut added = Vec::new();
    for (list, action) in
        [(&modifier.set, "OVERWRITE_IF_EXISTS_OR_ADD"), (&modifier.add, "APPEND_IF_EXISTS_OR_ADD")]
    {
        for header in list {
            // To Envoy, % starts a variable.
            let value = one_line(&header.value)?.replace('%', "%%");
            let header = json!({ "key": changeable(&header.name)?, "value": value });
            added.push(json!({ "header": header, "append_action": action }));
        }
    }
    let removed =
        modifier.remove.iter().map(|name| changeable(name)).collect::<Result<Value, _>>()?;
    target[format!("{side}_headers_to_add")] = added.into();
    target[format!("{side}_headers_to_remove")] = removed;
    Ok(())
}

fn changeable(name: &str) -> Result<&str, String> {
    match one_line(name)? {
        name if name.is_empty() || name.starts_with(':') || name.eq_ignore_ascii_case("host") => {
            Err(format!("the header {name:?} cannot be changed; for the host, use URLRewrite"))
        }
        name => Ok(name),
    }
}

fn one_line(text: &str) -> Result<&str, String> {
    match text.contains(['\0', '\r', '\n']) {
        true => Err("a header or a path has a line break in it".into()),
        false => Ok(text),
    }
}

/// With no host name and no port, the request's own stay, and so does a published port.
fn redirect(filter: &Redirect, prefix: &str) -> Result<Value, String> {
    let code = match filter.status_code {
        301 => "MOVED_PERMANENTLY",
        303 => "SEE_OTHER",
        307 => "TEMPORARY_REDIRECT",
        308 => "PERMANENT_REDIRECT",
        _ => "FOUND",
    };
    Ok(json!({
        "response_code": code,
        "scheme_redirect": filter.scheme,
        "host_redirect": filter.hostname,
        "port_redirect": filter.port,
        "regex_rewrite": rewrite(&filter.path, prefix)?,
    }))
}

fn rewrite(path: &PathModifier, prefix: &str) -> Result<Value, String> {
    let prefix = regex_syntax::escape(prefix.trim_end_matches('/'));
    let (pattern, replacement) = match &*path.r#type {
        "ReplaceFullPath" => ("^.*$".into(), &*path.replace_full_path),
        "ReplacePrefixMatch" => match path.replace_prefix_match.trim_end_matches('/') {
            "" => (format!("^{prefix}/*"), "/"),
            replacement => (format!("^{prefix}"), replacement),
        },
        _ => return Ok(Value::Null),
    };
    let substitution = one_line(replacement)?.replace('\\', r"\\");
    Ok(json!({ "pattern": { "regex": pattern }, "substitution": substitution }))
}

/// From `1m30s` to `90.000s`. The API server has checked the form.
fn seconds(duration: &str) -> String {
    let numbers =
        duration.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse::<u32>().ok());
    let units = duration.split(|c: char| c.is_ascii_digit()).filter(|unit| !unit.is_empty());
    let in_milliseconds = |unit| match unit {
        "h" => 3_600_000,
        "m" => 60_000,
        "s" => 1000,
        _ => 1,
    };
    let total: u64 =
        numbers.zip(units).map(|(count, unit)| u64::from(count) * in_milliseconds(unit)).sum();
    format!("{}.{:03}s", total / 1000, total % 1000)
}
