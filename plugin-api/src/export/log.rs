//! Sends a library's logs to the host. A library has its own `tracing` and `log` globals.

use std::cell::Cell;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_log::{AsLog, LogTracer, NormalizeEvent};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::abi::{self, Bytes, Host};

thread_local! {
    static CALL_ID: Cell<u64> = const { Cell::new(0) };
}

/// Marks what this thread logs during `work` as part of a call.
pub(super) fn within_call<T>(id: u64, work: impl FnOnce() -> T) -> T {
    let outer = CALL_ID.replace(id);
    let result = work();
    CALL_ID.set(outer);
    result
}

pub(super) fn forward_to(host: &Host) {
    let wanted = abi::LEVELS.into_iter().take(host.max_log_level as usize).next_back();
    let (Some(log), Some(level)) = (host.log, wanted) else { return };
    let level = LevelFilter::from_level(level);
    // These fail only if the library has set up logging of its own, which then stands.
    let subscriber = tracing_subscriber::registry().with(level).with(Forward(log));
    let _ = tracing::subscriber::set_global_default(subscriber);
    // Below `info`, engines' client crates log whole requests, with any credentials in them.
    let _ = LogTracer::init_with_filter(level.min(LevelFilter::INFO).as_log());
}

struct Forward(abi::LogFn);

impl<S: Subscriber> Layer<S> for Forward {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let bridged = event.normalized_metadata();
        let metadata = bridged.as_ref().unwrap_or_else(|| event.metadata());
        let level = abi::LEVELS.iter().filter(|&level| level <= metadata.level()).count() as u32;
        let mut fields = Fields(Map::new());
        event.record(&mut fields);
        let json = Value::Object(fields.0).to_string();
        let (target, json) =
            (Bytes::new(metadata.target().as_bytes()), Bytes::new(json.as_bytes()));
        // SAFETY: The host's `log` is valid for ever and on any thread, and copies its arguments.
        unsafe { (self.0)(CALL_ID.get(), level, target, json) }
    }
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        // The bridge from `log` adds the record's source position under these names.
        if !field.name().starts_with("log.") {
            self.0.insert(field.name().into(), value.into());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
