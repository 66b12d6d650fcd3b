//! Reading JSON whose shape the API server has checked. What is absent reads as empty.

use serde_json::Value;

pub(crate) trait Json {
    fn items(&self) -> &[Value];
    fn text(&self) -> &str;
    fn port(&self) -> Option<u16>;
    /// Whether [`child`] would lose nothing.
    fn is_map_or_unset(&self) -> bool;
}

/// The field of that name. A patch can have put anything here, so what is no map becomes one.
pub(crate) fn child<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if !parent.is_object() {
        *parent = Value::Object(Default::default());
    }
    &mut parent[key]
}

impl Json for Value {
    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn port(&self) -> Option<u16> {
        self.as_u64()?.try_into().ok().filter(|port| *port != 0)
    }

    fn is_map_or_unset(&self) -> bool {
        self.is_object() || self.is_null()
    }
}
