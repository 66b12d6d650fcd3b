//! The calls under way, for what providers send back during them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rekind_plugin_api::Events;
use tracing::Span;

pub(super) const MAX_MESSAGE_BYTES: usize = 64 * 1024 * 1024;

pub(super) struct Running {
    pub events: Events,
    pub span: Span,
    pub reply: Reply,
}

pub(super) enum Reply {
    Missing,
    Json(Vec<u8>),
    TooLong,
    Repeated,
}

/// A call's context is its key here and not a pointer, so a provider that replies too late does no
/// harm.
pub(super) fn running() -> MutexGuard<'static, BTreeMap<usize, Running>> {
    static RUNNING: Mutex<BTreeMap<usize, Running>> = Mutex::new(BTreeMap::new());
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The span of the call with this ID, while it runs.
pub(super) fn span(id: u64) -> Option<Span> {
    Some(running().get(&id.try_into().ok()?)?.span.clone())
}
