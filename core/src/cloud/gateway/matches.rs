//! Which requests a rule is for. An error is why the rule is dropped.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cloud::http::{self, Path, Rank};
use crate::util::json::Json;

const PATTERN: &str = "RegularExpression";

pub(super) fn http(matched: &Value) -> Result<(Rank, Value), String> {
    let value = matched["path"]["value"].text();
    let (path, mut matcher) = match matched["path"]["type"].text() {
        "Exact" => (Path::Exact, json!({ "path": value })),
        PATTERN => (Path::Pattern, json!({ "safe_regex": regex(value)? })),
        _ => http::prefix(value),
    };
    let mut headers = conditions(&matched["headers"], header_name)?;
    let parameters = conditions(&matched["queryParams"], str::to_owned)?;
    let method = matched.get("method");
    let rank = Rank {
        path,
        method: method.is_some(),
        headers: headers.len(),
        parameters: parameters.len(),
    };
    headers.extend(method.map(|it| json!({ "name": ":method", "string_match": { "exact": it } })));
    matcher["headers"] = headers.into();
    matcher["query_parameters"] = parameters.into();
    Ok((rank, matcher))
}

pub(super) fn grpc(matched: &Value) -> Result<(Rank, Value), String> {
    let method = &matched["method"];
    let is_pattern = method["type"] == PATTERN;
    let part = |field: &str| match method[field].as_str() {
        None => "[^/]+".into(),
        Some(pattern) if is_pattern => format!("(?:{pattern})"),
        Some(name) => regex_syntax::escape(name.trim_start_matches('.')),
    };
    let headers = conditions(&matched["headers"], header_name)?;
    // The longer service wins, and then the rule that names a method.
    let path = Path::Prefix(method["service"].text().len());
    let rank =
        Rank { path, method: !method["method"].is_null(), headers: headers.len(), parameters: 0 };
    let pattern = regex(&format!("/{}/{}", part("service"), part("method")))?;
    Ok((rank, json!({ "safe_regex": pattern, "headers": headers })))
}

fn header_name(name: &str) -> String {
    if name.eq_ignore_ascii_case("host") { ":authority".into() } else { name.to_lowercase() }
}

/// Of several for one name, only the first counts.
fn conditions(list: &Value, canonical: fn(&str) -> String) -> Result<Vec<Value>, String> {
    let mut seen = BTreeSet::new();
    let named = list.items().iter().map(|item| (canonical(item["name"].text()), item));
    let condition = |(name, item): (String, &Value)| {
        let value = match item["type"] == PATTERN {
            true => json!({ "safe_regex": regex(item["value"].text())? }),
            false => json!({ "exact": item["value"] }),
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
