//! The hand-written C header agrees with the Rust types.

#![cfg(test)]
#![cfg(unix)]

use std::mem::offset_of;
use std::process::Command;

use rekind_plugin_api::{PROTOCOL, abi};

/// C conditions that hold if a struct has the same layout in both languages.
macro_rules! layout {
    ($c:ident, $rust:ty, $($field:ident)*) => {{
        fn size<T>(_: fn(&$rust) -> &T) -> usize {
            size_of::<T>()
        }
        let c = stringify!($c);
        vec![
            format!("sizeof({c}) == {}", size_of::<$rust>()),
            $(format!(
                "offsetof({c}, {0}) == {1} && sizeof((({c} *)0)->{0}) == {2}",
                stringify!($field),
                offset_of!($rust, $field),
                size(|value| &value.$field),
            ),)*
        ]
    }};
}

#[test]
fn layouts_and_constants_match() {
    let mut conditions = [
        layout!(rekind_bytes, abi::Bytes, ptr len),
        layout!(rekind_host, abi::Host, size abi_version max_log_level log),
        layout!(rekind_call, abi::Call, size id method request input output errors cancel context event reply),
        layout!(rekind_provider, abi::Table, size abi_version manifest open call close),
    ]
    .concat();
    conditions.extend([
        format!("REKIND_ABI_VERSION == {}", abi::VERSION),
        format!("REKIND_NO_STREAM == {}", abi::NO_STREAM),
        format!("REKIND_OK == {}", abi::OK),
        format!("REKIND_ERROR == {}", abi::ERROR),
        format!("REKIND_UNSUPPORTED == {}", abi::UNSUPPORTED),
        format!("REKIND_CANCELLED == {}", abi::CANCELLED),
        format!("REKIND_PANICKED == {}", abi::PANICKED),
        format!("sizeof(&{}) != 0", abi::SYMBOL),
    ]);
    conditions
        .extend((1..).zip(abi::LEVELS).map(|(n, level)| format!("REKIND_LOG_{level} == {n}")));

    let header = include_str!("../include/rekind_provider.h");
    assert!(header.contains(&format!("#define REKIND_PROTOCOL {PROTOCOL:?}")));
    let checks = conditions.iter().map(|holds| format!("_Static_assert({holds}, {holds:?});\n"));
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&source, header.to_owned() + &checks.collect::<String>()).unwrap();
    let flags = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"];
    let output = Command::new("cc").args(flags).arg(source.path()).output().expect("cc is needed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
