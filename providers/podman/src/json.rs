//! Reads what Go writes.

use rekind_plugin_api::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Parses a reply.
pub(crate) fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T> {
    read(serde_json::from_slice(reply).map_err(unreadable)?)
}

/// Reads a reply as a type whose fields all have defaults. Go writes an empty list or map as
/// `null`, so a field that is `null` counts as missing.
pub(crate) fn read<T: DeserializeOwned>(mut reply: Value) -> Result<T> {
    drop_nulls(&mut reply);
    serde_json::from_value(reply).map_err(unreadable)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn unreadable(fault: serde_json::Error) -> Error {
    Error::other("cannot read Podman's reply").caused_by(&fault)
}
