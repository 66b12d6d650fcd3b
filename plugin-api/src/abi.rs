//! The C interface, as `include/rekind_provider.h` declares and documents it.
//!
//! Providers in Rust need none of this: [`export_provider!`](crate::export_provider) does it all.

#![allow(unsafe_code, missing_docs)]

use std::ffi::c_void;

pub const VERSION: u32 = 1;
pub const SYMBOL: &str = "rekind_provider_v1";
pub const NO_STREAM: isize = -1;

pub const OK: i32 = 0;
pub const ERROR: i32 = 1;
pub const UNSUPPORTED: i32 = 2;
pub const CANCELLED: i32 = 3;
pub const PANICKED: i32 = 4;

/// The log levels, from 1 up.
pub const LEVELS: [tracing::Level; 5] = {
    use tracing::Level;
    [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE]
};

pub type EntryFn = unsafe extern "C" fn(host: *const Host) -> *const Table;
pub type OpenFn = unsafe extern "C" fn(call: *const Call, instance: *mut *mut c_void) -> i32;
pub type CallFn = unsafe extern "C" fn(instance: *mut c_void, call: *const Call) -> i32;
pub type CloseFn = unsafe extern "C" fn(instance: *mut c_void);
pub type LogFn = unsafe extern "C" fn(call_id: u64, level: u32, target: Bytes, json: Bytes);
pub type Callback = unsafe extern "C" fn(context: *mut c_void, json: Bytes);

/// `rekind_bytes`
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Bytes {
    pub ptr: *const u8,
    pub len: usize,
}

/// `rekind_host`
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Host {
    pub size: u32,
    pub abi_version: u32,
    pub max_log_level: u32,
    pub log: Option<LogFn>,
}

/// `rekind_call`
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub size: u32,
    pub id: u64,
    pub method: Bytes,
    pub request: Bytes,
    pub input: isize,
    pub output: isize,
    pub errors: isize,
    pub cancel: isize,
    pub context: *mut c_void,
    pub event: Option<Callback>,
    pub reply: Option<Callback>,
}

/// `rekind_provider`
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Table {
    pub size: u32,
    pub abi_version: u32,
    pub manifest: Bytes,
    pub open: Option<OpenFn>,
    pub call: Option<CallFn>,
    pub close: Option<CloseFn>,
}

/// A provider's entry function, which is known to keep the header's rules.
#[derive(Debug, Clone, Copy)]
pub struct Entry(EntryFn);

impl Entry {
    /// # Safety
    /// `function`, and the table that it returns, must keep the header's rules.
    pub const unsafe fn new(function: EntryFn) -> Self {
        Self(function)
    }

    /// The provider's table, or null if it declines `host`.
    pub fn table(self, host: &'static Host) -> *const Table {
        // SAFETY: The function keeps the rules, which ask only for a host that is never freed.
        unsafe { (self.0)(host) }
    }
}

impl Bytes {
    pub fn new(bytes: &[u8]) -> Self {
        Self { ptr: bytes.as_ptr(), len: bytes.len() }
    }

    /// # Safety
    /// Unless `ptr` is null, it must point to `len` bytes that stay unchanged for `'a`.
    pub unsafe fn as_slice<'a>(self) -> &'a [u8] {
        if self.ptr.is_null() {
            return &[];
        }
        // SAFETY: The caller's promise.
        unsafe { std::slice::from_raw_parts(self.ptr, self.len) }
    }
}

/// The `size` field of a `T`.
pub const fn size<T>() -> u32 {
    size_of::<T>() as u32
}

/// Copies one of the other side's structs, without any fields that a later version has appended.
/// If it is too short, gives its size instead.
///
/// # Safety
/// `T` must be [`Host`], [`Call`] or [`Table`], and `from` must point to as many bytes as its
/// first field says.
pub unsafe fn read<T: Copy>(from: *const T) -> Result<T, u32> {
    // SAFETY: Each of these structs starts with its size.
    let found = unsafe { from.cast::<u32>().read_unaligned() };
    if found < size::<T>() {
        return Err(found);
    }
    // SAFETY: It is long enough, and any bits are valid in its fields.
    Ok(unsafe { from.read_unaligned() })
}
