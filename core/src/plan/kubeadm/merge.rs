//! RFC 7386 merging, but for flags and `certSANs`, which add to what is there.

use serde_json::{Map, Value};

use super::{ApiVersion, args};

pub(super) const CERT_SANS: &str = "certSANs";

pub(super) fn merge(target: &mut Value, patch: &Map<String, Value>, api: ApiVersion) {
    if !target.is_object() {
        *target = Map::new().into();
    }
    let Value::Object(target) = target else { return };
    for (key, change) in patch {
        // Flags in a map are ordinary data, so there a null removes them all.
        let flags = args::is_key(key) && (api == ApiVersion::V1beta4 || !change.is_null());
        if change.is_null() && !flags && key != CERT_SANS {
            target.remove(key);
            continue;
        }
        let slot = target.entry(key).or_insert(Value::Null);
        match change {
            _ if flags => args::upsert(slot, api, &args::entries(change)),
            _ if key == CERT_SANS => add_missing(slot, change),
            Value::Object(nested) => merge(slot, nested, api),
            _ => *slot = change.clone(),
        }
    }
}

pub(super) fn add_missing(list: &mut Value, additions: &Value) {
    for name in additions.as_array().into_iter().flatten() {
        match list {
            Value::Array(names) if names.contains(name) => {}
            Value::Array(names) => names.push(name.clone()),
            _ => *list = vec![name.clone()].into(),
        }
    }
}

/// The flag sets and `certSANs` that `patch` changes, each with its dotted path.
pub(super) fn special_fields(patch: &Map<String, Value>) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    for (key, value) in patch {
        if args::is_key(key) || key == CERT_SANS {
            found.push((key.clone(), value));
        } else if let Value::Object(nested) = value {
            let within = special_fields(nested).into_iter();
            found.extend(within.map(|(path, value)| (format!("{key}.{path}"), value)));
        }
    }
    found
}
