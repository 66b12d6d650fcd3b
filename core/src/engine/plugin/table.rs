//! A provider's C table, checked, and the version of the protocol to speak through it.

#![allow(unsafe_code)]

use std::fmt;
use std::path::PathBuf;

use rekind_plugin_api::abi::{self, Entry};
use rekind_plugin_api::message::Manifest;
use rekind_plugin_api::{Error, PROTOCOL, Result};
use semver::{Version, VersionReq};

const MAX_MANIFEST_BYTES: usize = 64 * 1024;

/// Where a provider's code is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// In this file.
    Library(PathBuf),
    /// In the program itself.
    BuiltIn,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(path) => path.display().fmt(f),
            Self::BuiltIn => f.write_str("built-in"),
        }
    }
}

impl Origin {
    /// The error for a provider that breaks the protocol.
    pub(super) fn fault(&self, name: &str, fault: impl fmt::Display) -> Error {
        match self {
            Self::Library(path) => {
                Error::other(format!("provider library {} {fault}", path.display()))
                    .with_hint("update or remove that file")
            }
            Self::BuiltIn => Error::other(format!("the built-in {name} provider {fault}"))
                .with_hint("this is a bug: please report it"),
        }
    }
}

/// A provider that is ready to be opened.
#[derive(Debug)]
pub(super) struct Plugin {
    pub name: String,
    pub origin: Origin,
    pub version: Version,
    /// The version that both sides speak.
    pub protocol: Version,
    pub capabilities: Vec<String>,
    pub open: abi::OpenFn,
    pub call: abi::CallFn,
    pub close: abi::CloseFn,
}

impl Plugin {
    /// Calls `entry`, and checks that it gives a usable provider called `name`.
    pub(super) fn enter(name: &str, origin: Origin, entry: Entry) -> Result<Self> {
        Self::check(name, &origin, entry).map_err(|fault| origin.fault(name, fault))
    }

    fn check(name: &str, origin: &Origin, entry: Entry) -> std::result::Result<Self, String> {
        let table = entry.table(super::log::host());
        if table.is_null() {
            return Err(format!("declines this host: {} returned NULL", abi::SYMBOL));
        }
        // SAFETY: An entry returns null or a table that is valid for ever.
        let table = unsafe { abi::read(table) }.map_err(|size| {
            format!("has a table of {size} bytes, short of {}", abi::size::<abi::Table>())
        })?;
        if table.abi_version != abi::VERSION {
            return Err(format!("has ABI version {}, not {}", table.abi_version, abi::VERSION));
        }
        let null = |slot| format!("has NULL for `{slot}` in its table");
        let open = table.open.ok_or_else(|| null("open"))?;
        let call = table.call.ok_or_else(|| null("call"))?;
        let close = table.close.ok_or_else(|| null("close"))?;

        if table.manifest.len > MAX_MANIFEST_BYTES {
            return Err("has a manifest of over 64 KiB".into());
        }
        // SAFETY: The manifest is valid for as long as the table.
        let manifest: Manifest = serde_json::from_slice(unsafe { table.manifest.as_slice() })
            .map_err(|error| format!("has a malformed manifest: {error}"))?;
        if manifest.name != name {
            return Err(format!("calls itself {:?}, not {name:?}", manifest.name));
        }
        Ok(Self {
            name: name.into(),
            origin: origin.clone(),
            version: parse("version", &manifest.version)?,
            protocol: negotiate(&parse("protocol", PROTOCOL)?, &manifest)?,
            capabilities: manifest.capabilities,
            open,
            call,
            close,
        })
    }

    pub(super) fn fault(&self, fault: impl fmt::Display) -> Error {
        self.origin.fault(&self.name, fault)
    }
}

/// The lower of the two protocol versions, if they are compatible.
fn negotiate(host: &Version, manifest: &Manifest) -> std::result::Result<Version, String> {
    let theirs: Version = parse("protocol", &manifest.protocol)?;
    if theirs.major != host.major {
        return Err(format!("speaks protocol {theirs}, but this rekind speaks {host}"));
    }
    if let Some(requires) = &manifest.requires
        && !parse::<VersionReq>("requires", requires)?.matches(host)
    {
        return Err(format!("requires protocol {requires}, but this rekind speaks {host}"));
    }
    Ok(theirs.min(host.clone()))
}

fn parse<T>(field: &str, text: &str) -> std::result::Result<T, String>
where
    T: std::str::FromStr<Err = semver::Error>,
{
    text.parse().map_err(|error| format!("has a malformed manifest: {field} {text:?}: {error}"))
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_lower_minor_is_spoken_if_majors_and_requirement_agree() {
        for (protocol, requires, expected) in [
            ("1.0.0", None, Some("1.0.0")),
            ("1.7.1", None, Some("1.2.0")),
            ("1.7.1", Some(">=1.2"), Some("1.2.0")),
            ("1.7.1", Some(">=1.3"), None),
            ("1.0.0", Some("soon"), None),
            ("2.0.0", Some(">=1.0"), None),
            ("0.9.0", None, None),
            ("1", None, None),
        ] {
            let requires = requires.map(String::from);
            let manifest = Manifest { protocol: protocol.into(), requires, ..Manifest::default() };
            let agreed = negotiate(&Version::new(1, 2, 0), &manifest).ok().map(|v| v.to_string());
            assert_eq!(agreed.as_deref(), expected, "{manifest:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn no_manifest_gets_a_version_that_the_host_lacks(
            manifest in damaged(json!({"protocol": "1.7.1", "requires": ">=1.1"})),
        ) {
            let (host, manifest) = (Version::new(1, 2, 0), serde_json::from_value(manifest));
            if let Ok(Ok(agreed)) = manifest.map(|it| negotiate(&host, &it)) {
                assert!(agreed.major == 1 && agreed <= host);
            }
        }
    }
}
