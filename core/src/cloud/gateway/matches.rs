//! Which requests a rule is for. An error is why the rule is dropped.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cloud::gateway_api::{GrpcMatch, HttpMatch, ValueMatch};
use crate::cloud::http::{self, Path, Rank};
use crate::cloud::object::text;

const PATTERN: &str = "RegularExpression";

/// The default matches every request.
pub(super) trait Match: Default {
    const IS_GRPC: bool;

    /// Envoy's match, and how early it is tried.
    fn translate(&self) -> Result<(Rank, Value), String>;
    /// What a filter may replace in the path.
    fn prefix(&self) -> &str;
}

impl Match for HttpMatch {
    const IS_GRPC: bool = false;

    fn translate(&self) -> Result<(Rank, Value), String> {
        let value = &self.path.value;
        let (path, mut matcher) = match &*self.path.r#type {
            "Exact" => (Path::Exact, json!({ "path": value })),
            PATTERN => (Path::Pattern, json!({ "safe_regex": regex(value)? })),
            _ => http::prefix(value),
        };
        let mut headers = conditions(&self.headers, header_name)?;
        let parameters = conditions(&self.query_params, str::to_owned)?;
        let method = self.method.as_ref();
        let rank = Rank {
            path,
            method: method.is_some(),
            headers: headers.len(),
            parameters: parameters.len(),
        };
        headers
            .extend(method.map(|it| json!({ "name": ":method", "string_match": { "exact": it } })));
        matcher["headers"] = headers.into();
        matcher["query_parameters"] = parameters.into();
        Ok((rank, matcher))
    }

    fn prefix(&self) -> &str {
        &self.path.value
    }
}

impl Match for GrpcMatch {
    const IS_GRPC: bool = true;

    fn translate(&self) -> Result<(Rank, Value), String> {
        let (service, method) = (&self.method.service, &self.method.method);
        let part = |field: &Option<String>| match field {
            None => "[^/]+".into(),
            Some(pattern) if self.method.r#type == PATTERN => format!("(?:{pattern})"),
            Some(name) => regex_syntax::escape(name.trim_start_matches('.')),
        };
        let headers = conditions(&self.headers, header_name)?;
        // The longer service wins, and then the rule that names a method.
        let path = Path::Prefix(text(service).len());
        let rank = Rank { path, method: method.is_some(), headers: headers.len(), parameters: 0 };
        let pattern = regex(&format!("/{}/{}", part(service), part(method)))?;
        Ok((rank, json!({ "safe_regex": pattern, "headers": headers })))
    }

    fn prefix(&self) -> &str {
        ""
    }
}

fn header_name(name: &str) -> String {
    if name.eq_ignore_ascii_case("host") { ":authority".into() } else { name.to_lowercase() }
}

/// Of several for one name, only the first counts.
fn conditions(list: &[ValueMatch], canonical: fn(&str) -> String) -> Result<Vec<Value>, String> {
    let mut seen = BTreeSet::new();
    let named = list.iter().map(|item| (canonical(&item.name), item));
    let condition = |(name, item): (String, &ValueMatch)| {
        let value = match item.r#type == PATTERN {
            true => json!({ "safe_regex": regex(&item.value)? }),
            false => json!({ "exact": item.value }),
        };
        Ok(json!({ "name": name, "string_match": value }))
    };
    named.filter(|(name, _)| seen.insert(name.clone())).map(condition).collect()
}

/// Envoy would refuse every route of the port for one bad pattern. Its RE2 reads what Rust does.
fn regex(pattern: &str) -> Result<Value, String> {
    match regex_syntax::parse(pattern) {
        Ok(_) if !pattern.is_empty() => Ok(json!({ "regex": pattern })),
        _ => Err(format!("{pattern:?} is not a regular expression in RE2's syntax")),
    }
}
