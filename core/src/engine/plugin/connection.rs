//! Turns a provider's blocking C functions back into futures, and closes it afterwards.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::c_void;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rekind_plugin_api::message::Open;
use rekind_plugin_api::{Call, Error, Result, Transport, abi, async_trait};
use tokio::sync::oneshot;

use super::call::Request;
use super::table::Plugin;
use crate::{Event, Reporter};

/// How long cancelled calls have to return, once the provider is no longer wanted.
const CANCEL_GRACE: Duration = Duration::from_secs(2);
const CLOSE_LIMIT: Duration = Duration::from_secs(10);
/// What C code expects, where Rust's default is a quarter of it.
const STACK_BYTES: usize = 8 * 1024 * 1024;

/// A provider that is opened by its first call, and closed when this is dropped.
pub(super) struct Connection {
    shared: Arc<Shared>,
    calls: Threads,
    reporter: Reporter,
}

struct Shared {
    plugin: Arc<Plugin>,
    variant: Option<String>,
    instance: Mutex<Option<Arc<Instance>>>,
}

/// What `open` made. Each call holds a reference, so `close` comes after the last of them.
struct Instance {
    handle: *mut c_void,
    close: abi::CloseFn,
}

// SAFETY: The header lets an instance be used from several threads at once.
unsafe impl Send for Instance {}
// SAFETY: Likewise.
unsafe impl Sync for Instance {}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: The handle came from this provider's `open`, and no call is using it.
        unsafe { (self.close)(self.handle) }
    }
}

impl Connection {
    pub(super) fn new(plugin: Arc<Plugin>, variant: Option<String>, reporter: Reporter) -> Self {
        let shared = Arc::new(Shared { plugin, variant, instance: Mutex::default() });
        Self { shared, calls: Threads::new(), reporter }
    }

    fn warn(&self, fault: &str) {
        let Error { message, hint, .. } = self.shared.plugin.fault(fault);
        self.reporter.send(Event::Warning { message, hint });
    }
}

#[async_trait]
impl Transport for Connection {
    async fn send(&self, method: &'static str, json: Vec<u8>, call: Call) -> Result<Vec<u8>> {
        let (cancel, _cancel_on_drop) = Cancel::new()?;
        let (sender, result) = oneshot::channel();
        let shared = self.shared.clone();
        let span = tracing::trace_span!("call", provider = shared.plugin.name, method);
        // The thread owns all that is lent, so a call that is given up leaves nothing dangling.
        self.calls.spawn(move || {
            let request = Request { method, json: &json, call: &call, cancel: &cancel };
            let result = span.in_scope(|| shared.call(&request));
            // The streams have ended by the time that the caller hears.
            drop(call);
            let _ = sender.send(result);
        })?;
        result.await.map_err(|_| Error::other(format!("lost track of {method}")))?
    }

    fn malformed(&self, method: &'static str, fault: serde_json::Error) -> Error {
        self.shared.plugin.fault(format_args!("gave a malformed reply to {method}: {fault}"))
    }
}

/// This blocks, because the process may be about to exit with the provider's helpers running.
impl Drop for Connection {
    fn drop(&mut self) {
        if !std::mem::replace(&mut self.calls, Threads::new()).join(CANCEL_GRACE) {
            return self.warn("ignored the cancelling of a call, and was left open");
        }
        let Some(instance) = self.shared.instance().take() else { return };
        // A provider that is linked in could not shut its runtime down from within ours.
        let closing = Threads::new();
        if closing.spawn(|| drop(instance)).is_ok() && !closing.join(CLOSE_LIMIT) {
            self.warn(&format!("did not close in {CLOSE_LIMIT:?}"));
        }
    }
}

impl Shared {
    fn call(&self, request: &Request<'_>) -> Result<Vec<u8>> {
        let instance = self.open(request)?;
        // SAFETY: The instance stays open and the call valid until the function returns.
        let answer = request.lend(|call| unsafe { (self.plugin.call)(instance.handle, call) });
        if answer.status == abi::PANICKED {
            // Later calls, such as those that clean up, get a new instance.
            self.instance().take_if(|current| Arc::ptr_eq(current, &instance));
        }
        answer.into_result(&self.plugin)
    }

    /// The instance, which is opened on behalf of `first` if there is none.
    fn open(&self, first: &Request<'_>) -> Result<Arc<Instance>> {
        let mut current = self.instance();
        if let Some(instance) = &*current {
            return Ok(instance.clone());
        }
        let open =
            Open { protocol: self.plugin.protocol.to_string(), variant: self.variant.clone() };
        let json = serde_json::to_vec(&open).map_err(io::Error::from)?;
        let call = Call { events: first.call.events.clone(), ..Call::default() };
        let request = Request { method: "open", json: &json, call: &call, cancel: first.cancel };
        let mut handle = std::ptr::null_mut();
        // SAFETY: The call and the place for the handle are valid until the function returns.
        let answer = request.lend(|call| unsafe { (self.plugin.open)(call, &raw mut handle) });
        // It need reply only if it fails.
        if answer.status != abi::OK {
            answer.into_result(&self.plugin)?;
        }
        Ok(current.insert(Arc::new(Instance { handle, close: self.plugin.close })).clone())
    }

    fn instance(&self) -> MutexGuard<'_, Option<Arc<Instance>>> {
        self.instance.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes a call's cancel pipe readable when it is dropped.
struct Cancel {
    writer: PipeWriter,
    /// Kept open, so that writing never raises SIGPIPE.
    _reader: Arc<PipeReader>,
}

impl Cancel {
    fn new() -> io::Result<(Arc<PipeReader>, Self)> {
        let (reader, writer) = io::pipe()?;
        let reader = Arc::new(reader);
        Ok((reader.clone(), Self { writer, _reader: reader }))
    }
}

impl Drop for Cancel {
    fn drop(&mut self) {
        // Closing the pipe is not enough: a child that is just being started may hold a copy.
        let _ = self.writer.write(&[0]);
    }
}

/// Threads that can be waited for with a time limit. With `spawn_blocking`, one stuck provider
/// would keep the runtime from shutting down.
struct Threads {
    running: mpsc::Sender<Infallible>,
    ended: Mutex<mpsc::Receiver<Infallible>>,
}

impl Threads {
    fn new() -> Self {
        let (running, ended) = mpsc::channel();
        Self { running, ended: Mutex::new(ended) }
    }

    fn spawn(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let running = self.running.clone();
        let thread =
            std::thread::Builder::new().name("provider call".into()).stack_size(STACK_BYTES);
        thread.spawn(move || {
            work();
            drop(running);
        })?;
        Ok(())
    }

    /// Whether all of them ended in time.
    fn join(self, limit: Duration) -> bool {
        drop(self.running);
        let ended = self.ended.into_inner().unwrap_or_else(PoisonError::into_inner);
        ended.recv_timeout(limit) == Err(RecvTimeoutError::Disconnected)
    }
}
