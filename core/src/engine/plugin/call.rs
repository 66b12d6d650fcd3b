//! One blocking call through a provider's table.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io::PipeReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use rekind_plugin_api::abi::{self, Bytes};
use rekind_plugin_api::{Call, Error, ErrorKind, Result};
use tracing::Span;

use super::running::{MAX_MESSAGE_BYTES, Reply, Running, running};
use super::table::Plugin;

/// What is lent to a provider for a call.
pub(super) struct Request<'a> {
    pub method: &'static str,
    pub json: &'a [u8],
    pub call: &'a Call,
    pub cancel: &'a PipeReader,
}

/// What a provider gave back.
pub(super) struct Answer {
    method: &'static str,
    pub status: i32,
    reply: Reply,
}

impl Request<'_> {
    /// Hands `function` a `rekind_call` that is valid until it returns.
    pub(super) fn lend(&self, function: impl FnOnce(&abi::Call) -> i32) -> Answer {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let Call { input, output, errors, events } = self.call;
        let entry =
            Running { events: events.clone(), span: Span::current(), reply: Reply::Missing };
        running().insert(id, entry);
        let status = function(&abi::Call {
            size: abi::size::<abi::Call>(),
            id: id as u64,
            method: Bytes::new(self.method.as_bytes()),
            request: Bytes::new(self.json),
            input: input.as_ref().map_or(abi::NO_STREAM, |end| raw(&end.0)),
            output: output.as_ref().map_or(abi::NO_STREAM, |end| raw(&end.0)),
            errors: errors.as_ref().map_or(abi::NO_STREAM, |end| raw(&end.0)),
            cancel: raw(self.cancel),
            context: std::ptr::without_provenance_mut(id),
            event: Some(on_event),
            reply: Some(on_reply),
        });
        let reply = running().remove(&id).map_or(Reply::Missing, |call| call.reply);
        Answer { method: self.method, status, reply }
    }
}

impl Answer {
    /// The method's result in JSON, the provider's error, or how it broke the protocol.
    pub(super) fn into_result(self, plugin: &Plugin) -> Result<Vec<u8>> {
        let Self { method, status, reply } = self;
        let json = match (status, reply) {
            (abi::UNSUPPORTED, _) => {
                let mut error = plugin.fault(format_args!("has no method {method}"));
                error.kind = ErrorKind::Unsupported;
                return Err(error);
            }
            (abi::CANCELLED, _) => Err(format!("gave up on {method}")),
            (abi::OK, Reply::Missing) => Err(format!("gave no reply to {method}")),
            (_, Reply::Missing) => {
                Err(format!("failed in {method} with status {status} and no reply"))
            }
            (_, Reply::TooLong) => Err(format!("gave a reply of over 64 MiB to {method}")),
            (_, Reply::Repeated) => Err(format!("replied more than once to {method}")),
            (_, Reply::Json(json)) => Ok(json),
        };
        let json = json.map_err(|fault| plugin.fault(fault))?;
        if status == abi::OK {
            return Ok(json);
        }
        Err(match serde_json::from_slice::<Error>(&json) {
            Err(fault) => {
                plugin.fault(format_args!("gave a malformed error for {method}: {fault}"))
            }
            Ok(error) if status == abi::PANICKED => {
                plugin.fault(format_args!("panicked in {method}: {error}"))
            }
            Ok(error) if error.message.is_empty() => {
                let mut fault = plugin.fault(format_args!("failed in {method}"));
                fault.kind = error.kind;
                fault
            }
            Ok(error) => error,
        })
    }
}

unsafe extern "C" fn on_reply(context: *mut c_void, json: Bytes) {
    let reply = match json.len {
        // SAFETY: The provider lends the bytes until this returns.
        ..=MAX_MESSAGE_BYTES => Reply::Json(unsafe { json.as_slice() }.to_vec()),
        _ => Reply::TooLong,
    };
    if let Some(call) = running().get_mut(&context.addr()) {
        call.reply = if matches!(call.reply, Reply::Missing) { reply } else { Reply::Repeated };
    }
}

unsafe extern "C" fn on_event(context: *mut c_void, json: Bytes) {
    let events = running().get(&context.addr()).map(|call| call.events.clone());
    let Some(events) = events.filter(|_| json.len <= MAX_MESSAGE_BYTES) else { return };
    // SAFETY: The provider lends the bytes until this returns.
    let json = unsafe { json.as_slice() };
    // The receiver is the caller's code, and a panic must not unwind into C.
    let _ = catch_unwind(AssertUnwindSafe(|| match serde_json::from_slice(json) {
        Ok(event) => events.send(event),
        Err(error) => tracing::debug!("ignoring a provider's malformed event: {error}"),
    }));
}

#[cfg(unix)]
fn raw(end: &impl std::os::fd::AsRawFd) -> isize {
    end.as_raw_fd() as isize
}

#[cfg(windows)]
fn raw(end: &impl std::os::windows::io::AsRawHandle) -> isize {
    end.as_raw_handle() as isize
}
