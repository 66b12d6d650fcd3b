//! What the host lends for one call, in a form that safe code cannot keep for too long.

use std::ffi::c_void;
use std::io::{self, PipeReader, PipeWriter};
#[cfg(unix)]
use std::os::fd::{BorrowedFd as Borrowed, OwnedFd as Owned};
#[cfg(windows)]
use std::os::windows::io::{BorrowedHandle as Borrowed, OwnedHandle as Owned};
use std::sync::{Arc, PoisonError, RwLock};

use crate::abi::{self, Bytes};
use crate::{Call, Events, Input, Output};

pub(super) struct Lent {
    call: abi::Call,
    /// Emptied when the call ends, since a provider may keep its [`Events`] for longer.
    events: Arc<RwLock<Option<Receiver>>>,
}

/// One of the host's callbacks, with its first argument.
struct Receiver(abi::Callback, *mut c_void);

// SAFETY: The header lets the callbacks be called from any thread.
unsafe impl Send for Receiver {}
// SAFETY: Likewise.
unsafe impl Sync for Receiver {}

impl Receiver {
    fn send(&self, json: &[u8]) {
        // SAFETY: No receiver outlives its `Lent`, and so its call.
        unsafe { (self.0)(self.1, Bytes::new(json)) }
    }
}

impl Lent {
    /// Gives `None` if the struct is too short to hold a way to reply.
    ///
    /// # Safety
    /// `call` must be a `rekind_call` that stays valid until the result is dropped.
    pub(super) unsafe fn new(call: *const abi::Call) -> Option<Self> {
        // SAFETY: The caller's promise.
        let call = unsafe { abi::read(call) }.ok()?;
        let events = call.event.map(|event| Receiver(event, call.context));
        Some(Self { call, events: Arc::new(RwLock::new(events)) })
    }

    pub(super) fn id(&self) -> u64 {
        self.call.id
    }

    pub(super) fn method(&self) -> &[u8] {
        // SAFETY: The call is valid for as long as `self`.
        unsafe { self.call.method.as_slice() }
    }

    pub(super) fn request(&self) -> &[u8] {
        // SAFETY: The call is valid for as long as `self`.
        unsafe { self.call.request.as_slice() }
    }

    pub(super) fn reply(&self, json: &[u8]) {
        if let Some(reply) = self.call.reply {
            Receiver(reply, self.call.context).send(json);
        }
    }

    pub(super) fn cancel(&self) -> io::Result<Input> {
        let end = self.duplicate(self.call.cancel)?;
        end.map(Input).ok_or_else(|| io::Error::other("the call has no cancel pipe"))
    }

    pub(super) fn streams_and_events(&self) -> io::Result<Call> {
        let events = self.events.clone();
        Ok(Call {
            input: self.duplicate::<PipeReader>(self.call.input)?.map(Input),
            output: self.duplicate::<PipeWriter>(self.call.output)?.map(Output),
            errors: self.duplicate::<PipeWriter>(self.call.errors)?.map(Output),
            events: Events::new(move |event| {
                let receiver = events.read().unwrap_or_else(PoisonError::into_inner);
                if let (Some(receiver), Ok(json)) = (&*receiver, serde_json::to_vec(&event)) {
                    receiver.send(&json);
                }
            }),
        })
    }

    /// An owned copy of one of this call's pipe ends.
    fn duplicate<T: From<Owned>>(&self, end: isize) -> io::Result<Option<T>> {
        if end == abi::NO_STREAM {
            return Ok(None);
        }
        // SAFETY: The host keeps the call's ends open for as long as `self`.
        let borrowed = unsafe { Borrowed::borrow_raw(end as _) };
        Ok(Some(borrowed.try_clone_to_owned()?.into()))
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        *self.events.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
