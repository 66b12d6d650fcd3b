//! Takes in what provider libraries log.

#![allow(unsafe_code)]

use std::panic::catch_unwind;
use std::sync::LazyLock;

use rekind_plugin_api::abi::{self, Bytes};
use serde_json::{Map, Value};
use tracing::Span;
use tracing::level_filters::LevelFilter;

use super::running::{MAX_MESSAGE_BYTES, span};

/// The target of the `tracing` events that providers log. Each has its own in the field `from`.
pub const LOG_TARGET: &str = module_path!();

/// What providers are offered. It has the log level that was in force when the first was loaded.
pub(super) fn host() -> &'static abi::Host {
    static HOST: LazyLock<abi::Host> = LazyLock::new(|| {
        let wanted = abi::LEVELS.into_iter().filter(|&level| level <= LevelFilter::current());
        abi::Host {
            size: abi::size::<abi::Host>(),
            abi_version: abi::VERSION,
            max_log_level: wanted.count() as u32,
            log: Some(on_log),
        }
    });
    &HOST
}

unsafe extern "C" fn on_log(call_id: u64, level: u32, target: Bytes, json: Bytes) {
    if target.len.max(json.len) > MAX_MESSAGE_BYTES {
        return;
    }
    // SAFETY: The provider lends the bytes until this returns.
    let (target, json) = unsafe { (target.as_slice(), json.as_slice()) };
    // The subscriber is the caller's code, and a panic must not unwind into C.
    let _ = catch_unwind(|| {
        let _inside = span(call_id).unwrap_or_else(Span::none).entered();
        // Targets are static in `tracing`, so the provider's becomes a field.
        let (from, line) = (&*String::from_utf8_lossy(target), line(json));
        match level {
            0 | 1 => tracing::error!(from, "{line}"),
            2 => tracing::warn!(from, "{line}"),
            3 => tracing::info!(from, "{line}"),
            4 => tracing::debug!(from, "{line}"),
            _ => tracing::trace!(from, "{line}"),
        }
    });
}

/// The record's message, followed by its other fields.
fn line(json: &[u8]) -> String {
    let Ok(mut fields) = serde_json::from_slice::<Map<String, Value>>(json) else {
        return String::from_utf8_lossy(json).into_owned();
    };
    let text = |value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    let message = fields.remove("message").map(text);
    let fields = fields.into_iter().map(|(name, value)| format!("{name}={}", text(value)));
    message.into_iter().chain(fields).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::line;

    #[test]
    fn a_record_becomes_one_line() {
        assert_eq!(line(br#"{"verb":"ps","message":"running"}"#), "running verb=ps");
        assert_eq!(line(b"not JSON"), "not JSON");
    }
}
