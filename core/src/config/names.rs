//! The syntax of cluster names, labels and images.

use super::Config;
use super::field::Field;
use super::findings::shown;
use crate::model::Reference;

/// A host name is also a DNS label and the value of the label `kubernetes.io/hostname`.
const MAX_LABEL: usize = 63;
const MAX_DOMAIN: usize = 253;

pub(super) fn check_cluster_name(field: &Field, config: &Config) {
    let nodes = config.nodes.iter().map(|node| node.name.clone());
    let host = nodes.chain(config.load_balancer_name()).max_by_key(String::len).unwrap_or_default();
    let name = config.name();
    let reason = if !name.chars().all(|c| is_lower_alphanumeric(c) || ".-".contains(c)) {
        "cluster names must match `^[a-z0-9.-]+$`".into()
    } else if host.len() > MAX_LABEL {
        let (most, host) = (MAX_LABEL - (host.len() - name.len()), shown(&host));
        format!("the host name {host} is too long; use at most {most} characters")
    } else if !is_domain(&host) {
        format!("each part of the host name {host} must start and end with a letter or digit")
    } else {
        return;
    };
    field.fault(format!("'{}' is not a valid cluster name, {reason}", shown(name)));
}

pub(super) fn check_label(field: &Field, key: &str, value: &str) {
    const RULE: &str = "at most 63 letters, digits and - _ . with a letter or digit at each end";
    let valid_key = match key.split_once('/') {
        Some((prefix, name)) => is_domain(prefix) && is_label_text(name),
        None => is_label_text(key),
    };
    if !valid_key {
        field.fault(format!("invalid label name; use {RULE}, after an optional domain and /"));
    }
    if !value.is_empty() && !is_label_text(value) {
        field.fault(format!("invalid label value \"{}\"; use {RULE}", shown(value)));
    }
}

/// An image's name as it was written.
pub(super) fn image<'a>(field: &Field<'a>) -> Option<&'a str> {
    let image = field.text()?;
    if let Err(error) = image.parse::<Reference>() {
        field.fault(error.to_string());
    }
    Some(image)
}

fn is_domain(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(is_lower_alphanumeric)
            && part.ends_with(is_lower_alphanumeric)
            && part.chars().all(|c| is_lower_alphanumeric(c) || c == '-')
    };
    text.len() <= MAX_DOMAIN && text.split('.').all(is_part)
}

fn is_label_text(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= MAX_LABEL
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

fn is_lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}
