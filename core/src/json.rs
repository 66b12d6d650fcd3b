//! Reading JSON whose shape the API server has checked. What is absent reads as empty.

use serde_json::Value;

pub(crate) trait Json {
    fn items(&self) -> &[Value];
    fn text(&self) -> &str;
    fn port(&self) -> Option<u16>;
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
}
