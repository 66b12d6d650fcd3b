//! `export_provider!`, as a host in C sees it. This sets the global subscriber, as a library does.

#![cfg(test)]
#![allow(unsafe_code)]

use std::sync::Mutex;

use rekind_plugin_api::abi::{self, Bytes};
use rekind_plugin_api::{Definition, Error, export_provider};

export_provider!(Definition {
    name: "loud",
    version: "1.0.0",
    capabilities: &[],
    open: |_| {
        tracing::debug!(target: "own", count = 2, "opening");
        tracing::trace!("above the host's level");
        tracing_log::log::warn!(target: "client", "bridged");
        tracing_log::log::debug!("a request with a password");
        Err(Error::other("no engine"))
    },
});

unsafe extern "C" {
    fn rekind_provider_v1(host: *const abi::Host) -> *const abi::Table;
}

static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());

unsafe extern "C" fn log(call_id: u64, level: u32, target: Bytes, json: Bytes) {
    // SAFETY: Both are lent until this returns.
    let [target, json] = [target, json].map(|text| unsafe { text.as_slice() });
    let (target, json) = (str::from_utf8(target).unwrap(), str::from_utf8(json).unwrap());
    LOGGED.lock().unwrap().push(format!("{call_id} {level} {target} {json}"));
}

#[test]
fn a_short_host_is_declined_and_a_whole_one_gets_the_logs() {
    static HOST: abi::Host = abi::Host {
        size: abi::size::<abi::Host>(),
        abi_version: 1,
        max_log_level: 4,
        log: Some(log),
    };
    static SHORT: abi::Host = abi::Host { size: 8, ..HOST };
    let call = abi::Call {
        size: abi::size::<abi::Call>(),
        id: 7,
        method: Bytes::new(b"open"),
        request: Bytes::new(b"{}"),
        input: abi::NO_STREAM,
        output: abi::NO_STREAM,
        errors: abi::NO_STREAM,
        cancel: abi::NO_STREAM,
        context: std::ptr::null_mut(),
        event: None,
        reply: None,
    };
    // SAFETY: The hosts are static, the table is ours, and the call outlives `open`.
    unsafe {
        assert!(rekind_provider_v1(&SHORT).is_null());
        let open = (*rekind_provider_v1(&HOST)).open.unwrap();
        assert_eq!(open(&call, &mut std::ptr::null_mut()), abi::ERROR);
    }
    assert_eq!(
        *LOGGED.lock().unwrap(),
        [r#"7 4 own {"count":"2","message":"opening"}"#, r#"7 2 client {"message":"bridged"}"#]
    );
}
