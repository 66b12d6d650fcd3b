//! A component's flags: a map up to v1beta3, and a list of `{name, value}` from v1beta4.
//!
//! `owner` is the map that holds them, such as `apiServer`, and `key` is `extraArgs` or
//! `kubeletExtraArgs`.

use serde_json::{Map, Value, json};

use super::ApiVersion;

pub(super) fn is_key(key: &str) -> bool {
    matches!(key, "extraArgs" | "kubeletExtraArgs")
}

/// The value of the flag `name`; the last one, if it is repeated.
pub(crate) fn get<'a>(owner: &'a Value, key: &str, name: &str) -> Option<&'a str> {
    all(owner, key, name).pop()
}

/// Every value of the flag `name`.
pub(super) fn all<'a>(owner: &'a Value, key: &str, name: &str) -> Vec<&'a str> {
    let named = entries(&owner[key]).into_iter().filter(|entry| entry.0 == name);
    named.filter_map(|(_, value)| value.as_str()).collect()
}

/// Adds a flag after the others, unless it is there already.
pub(crate) fn set_default(owner: &mut Value, api: ApiVersion, key: &str, name: &str, value: &str) {
    if get(owner, key, name).is_some() {
        return;
    }
    if owner.is_null() {
        *owner = json!({});
    }
    // Anything but a map is a patch's mistake, which kubeadm will name.
    if let Some(owner) = owner.as_object_mut() {
        upsert(owner.entry(key).or_insert(Value::Null), api, &[(name, &value.into())]);
    }
}

/// Makes `value` the only one of the flag `name`, where its first was. Null removes the flag.
pub(super) fn replace(flags: &mut Value, api: ApiVersion, name: &str, value: &Value) {
    let repeats = entries(flags).into_iter().filter(|entry| entry.0 == name).skip(1);
    let removals = repeats.map(|_| (name, &Value::Null));
    let changes: Vec<_> = std::iter::once((name, value)).chain(removals).collect();
    upsert(flags, api, &changes);
}

/// Names and values, from either form. A list's items without a name are left out.
pub(super) fn entries(flags: &Value) -> Vec<(&str, &Value)> {
    match flags {
        Value::Object(map) => map.iter().map(|(name, value)| (name.as_str(), value)).collect(),
        Value::Array(items) => {
            items.iter().filter_map(|item| Some((item["name"].as_str()?, &item["value"]))).collect()
        }
        _ => Vec::new(),
    }
}

/// Sets flags by name, in the form that `api` has. A null value removes the flag.
///
/// A flag that exists keeps its place, since JSON 6902 patches rely on positions. In a list, the
/// second mention of a name stands for that flag's second entry, and so on.
pub(super) fn upsert(flags: &mut Value, api: ApiVersion, changes: &[(&str, &Value)]) {
    let mut list = entries(flags);
    let mut mentions = std::collections::HashMap::new();
    for &(name, value) in changes {
        let earlier: &mut usize = mentions.entry(name).or_default();
        let position = (0..list.len()).filter(|&at| list[at].0 == name).nth(*earlier);
        match (position, value.is_null()) {
            (Some(at), true) => drop(list.remove(at)),
            (Some(at), false) => list[at].1 = value,
            (None, true) => {}
            (None, false) => list.push((name, value)),
        }
        *earlier += usize::from(api == ApiVersion::V1beta4 && !value.is_null());
    }
    let list = list.into_iter();
    *flags = match api {
        ApiVersion::V1beta4 if list.len() == 0 && !flags.is_array() => Value::Null,
        ApiVersion::V1beta4 => {
            list.map(|(name, value)| json!({"name": name, "value": value})).collect()
        }
        _ => list.map(|(name, value)| (name.into(), value.clone())).collect::<Map<_, _>>().into(),
    };
}
