//! Serves a [`Provider`](crate::Provider) through the C table.

#![allow(unsafe_code)]

mod instance;
mod lent;
mod log;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use self::instance::{Failure, Instance};
use self::lent::Lent;
use crate::abi::{self, Bytes, Entry, Host, Table};
use crate::message::Manifest;
use crate::{Definition, PROTOCOL};

/// Makes this `cdylib` crate a provider library, given its [`Definition`].
///
/// ```
/// use rekind_plugin_api::{Definition, Provider, export_provider};
///
/// struct Acme;
/// impl Provider for Acme {}
///
/// export_provider!(Definition {
///     name: "acme",
///     version: "1.0.0",
///     capabilities: &[],
///     open: |_| Ok(Box::new(Acme)),
/// });
/// ```
///
/// What the library logs with `tracing` goes to the host, and so do `log` records down to `info`.
/// Build it with `panic = "unwind"`, the default, so that a panic fails only the call.
#[macro_export]
macro_rules! export_provider {
    ($definition:expr) => {
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "C" fn rekind_provider_v1(
                host: *const $crate::abi::Host,
            ) -> *const $crate::abi::Table {
                let entry = $crate::provider_entry!($definition);
                // SAFETY: The header makes the host promise the same.
                unsafe { $crate::export::enter_library(entry, host) }
            }
        };
    };
}

/// The entry function for a [`Definition`], for linking the provider into a program.
///
/// Nothing is exported, so a program can hold several.
#[macro_export]
macro_rules! provider_entry {
    ($definition:expr) => {{
        struct RekindPlugin;
        impl $crate::export::Plugin for RekindPlugin {
            fn definition() -> $crate::Definition {
                $definition
            }
            fn storage() -> &'static $crate::export::Storage {
                static STORAGE: $crate::export::Storage = $crate::export::Storage::empty();
                &STORAGE
            }
        }
        $crate::export::entry::<RekindPlugin>()
    }};
}

/// A type that stands for one definition, since C functions cannot capture it.
pub trait Plugin {
    /// The definition.
    fn definition() -> Definition;
    /// Where its table is kept.
    fn storage() -> &'static Storage;
}

/// Holds a table until the process exits.
pub struct Storage(OnceLock<Table>);

// SAFETY: The table's only pointer is to its manifest, which is never changed or freed.
unsafe impl Sync for Storage {}

impl Storage {
    /// Storage with no table yet.
    pub const fn empty() -> Self {
        Self(OnceLock::new())
    }
}

/// The entry function of `P`.
pub fn entry<P: Plugin>() -> Entry {
    // SAFETY: This module keeps the header's rules.
    unsafe { Entry::new(table::<P>) }
}

/// As calling `entry`, but also sends the library's logs to the host. A provider that is linked in
/// has no need of that, as it shares the host's subscriber.
///
/// # Safety
/// `host` must be null, or a `rekind_host` that is valid until the process exits.
pub unsafe fn enter_library(entry: Entry, host: *const Host) -> *const Table {
    static HOST: OnceLock<Host> = OnceLock::new();
    // SAFETY: The caller's promise.
    let Some(Ok(host)) = (!host.is_null()).then(|| unsafe { abi::read(host) }) else {
        return std::ptr::null();
    };
    let host = HOST.get_or_init(|| {
        // The provider works without its logs.
        let _ = catch_unwind(|| log::forward_to(&host));
        host
    });
    entry.table(host)
}

extern "C" fn table<P: Plugin>(_: *const Host) -> *const Table {
    let make = || Table {
        size: abi::size::<Table>(),
        abi_version: abi::VERSION,
        manifest: Bytes::new(manifest(&P::definition()).leak()),
        open: Some(open::<P>),
        call: Some(call),
        close: Some(close),
    };
    catch_unwind(|| std::ptr::from_ref(P::storage().0.get_or_init(make))).unwrap_or_default()
}

fn manifest(definition: &Definition) -> Vec<u8> {
    let manifest = Manifest {
        name: definition.name.into(),
        version: definition.version.into(),
        protocol: PROTOCOL.into(),
        requires: None,
        capabilities: definition.capabilities.iter().map(|&name| name.into()).collect(),
    };
    serde_json::to_vec(&manifest).unwrap_or_default()
}

unsafe extern "C" fn open<P: Plugin>(call: *const abi::Call, instance: *mut *mut c_void) -> i32 {
    // SAFETY: The host keeps the call valid until this returns.
    let Some(call) = (unsafe { Lent::new(call) }) else { return abi::ERROR };
    answer(&call, || {
        let opened = Box::new(Instance::open(&P::definition(), call.request())?);
        // SAFETY: The host passes a place for one pointer.
        unsafe { instance.write(Box::into_raw(opened).cast()) };
        Ok(b"{}".to_vec())
    })
}

unsafe extern "C" fn call(instance: *mut c_void, call: *const abi::Call) -> i32 {
    // SAFETY: The host keeps the call valid until this returns.
    let Some(call) = (unsafe { Lent::new(call) }) else { return abi::ERROR };
    // SAFETY: It came from `open`, and is not closed until every call has returned.
    let instance = unsafe { &*instance.cast::<Instance>() };
    answer(&call, || instance.call(&call))
}

unsafe extern "C" fn close(instance: *mut c_void) {
    // SAFETY: It came from `open`, and the host closes it once, after the last call.
    let instance = unsafe { Box::from_raw(instance.cast::<Instance>()) };
    // There is no one to tell. The panic hook has shown the message.
    let _ = catch_unwind(AssertUnwindSafe(|| instance.close()));
}

/// Does `work`, replies with what came of it, and gives the status.
fn answer(call: &Lent, work: impl FnOnce() -> Result<Vec<u8>, Failure>) -> i32 {
    // The host makes no more calls on an instance that panicked, so broken state is not used.
    let outcome = catch_unwind(AssertUnwindSafe(|| log::within_call(call.id(), work)));
    let (status, error) = match outcome {
        Ok(Ok(result)) => {
            call.reply(&result);
            return abi::OK;
        }
        Ok(Err(Failure::Cancelled)) => return abi::CANCELLED,
        Ok(Err(Failure::Error(error))) => (abi::ERROR, error),
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
            (abi::PANICKED, crate::Error::other(message.unwrap_or("no message")))
        }
    };
    call.reply(&serde_json::to_vec(&error).unwrap_or_default());
    status
}
