//! The forms of `DOCKER_HOST`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use rekind_plugin_api::Result;

use super::unavailable;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Address {
    Socket(PathBuf),
    /// A Windows named pipe, as its whole URL.
    Pipe(String),
    Tcp {
        host: String,
        port: u16,
    },
    Ssh {
        user: Option<String>,
        host: String,
        port: Option<u16>,
        socket: Option<String>,
    },
}

impl Address {
    pub(super) fn parse(text: &str, tls: bool) -> Result<Self> {
        let address = match text.split_once("://").unwrap_or(("tcp", text)) {
            ("unix", "") => Some(Self::Socket("/var/run/docker.sock".into())),
            ("unix", path) => Some(Self::Socket(path.into())),
            ("npipe", _) => Some(Self::Pipe(text.into())),
            ("tcp", rest) => Self::tcp(rest, if tls { 2376 } else { 2375 }),
            ("ssh", _) => Self::ssh(text),
            _ => None,
        };
        // The text is left out, since a mistaken ssh address may hold a password.
        address.ok_or_else(|| {
            unavailable("the address in DOCKER_HOST or Docker's context is malformed").with_hint(
                "write unix://PATH, tcp://HOST[:PORT], ssh://[USER@]HOST[:PORT] or npipe://PATH",
            )
        })
    }

    fn tcp(rest: &str, usual_port: u16) -> Option<Self> {
        let local = if rest.is_empty() || rest.starts_with(':') { "localhost" } else { "" };
        let uri: Uri = format!("tcp://{local}{rest}").parse().ok()?;
        let (None, host, port) = authority(&uri)? else { return None };
        (uri.path() == "/").then(|| Self::Tcp { host, port: port.unwrap_or(usual_port) })
    }

    fn ssh(text: &str) -> Option<Self> {
        let uri: Uri = text.parse().ok()?;
        let (user, host, port) = authority(&uri)?;
        let socket = Some(uri.path().to_owned()).filter(|path| path != "/");
        // The path passes through the far side's shell.
        let plain = uri.path().chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
        let has_password = user.as_ref().is_some_and(|user| user.contains(':'));
        (plain && !has_password).then_some(Self::Ssh { user, host, port, socket })
    }

    /// Whether this is a socket that does not exist.
    pub(super) fn is_missing(&self) -> bool {
        matches!(self, Self::Socket(path) if !path.exists())
    }

    pub(crate) fn is_loopback(&self) -> bool {
        matches!(self, Self::Tcp { host, .. }
            if host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback()))
    }

    /// How long the first reply may take. systemd may be starting the daemon for it.
    pub(super) fn greeting_limit(&self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Ssh { .. }) { 30 } else { 10 })
    }

    /// What to try when nothing answers here.
    pub(super) fn remedy(&self) -> &'static str {
        match self {
            Self::Socket(_) | Self::Pipe(_) => "start Docker, or set DOCKER_HOST to where it runs",
            Self::Tcp { .. } => "check the address, DOCKER_TLS_VERIFY and DOCKER_CERT_PATH",
            Self::Ssh { .. } => "check that `ssh HOST docker version` works and asks no question",
        }
    }
}

/// A URL's user, host and port.
fn authority(uri: &Uri) -> Option<(Option<String>, String, Option<u16>)> {
    let authority = uri.authority()?;
    let (user, rest) = match authority.as_str().rsplit_once('@') {
        Some((user, rest)) => (Some(user.to_owned()), rest),
        None => (None, authority.as_str()),
    };
    let port = match rest.strip_prefix(authority.host())?.strip_prefix(':') {
        Some(port) => Some(port.parse().ok()?),
        None => None,
    };
    let host = authority.host().trim_matches(['[', ']']);
    (!host.is_empty()).then(|| (user, host.into(), port))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_form_is_read() {
        let tcp = |host: &str, port| Ok(Address::Tcp { host: host.into(), port });
        assert_eq!(Address::parse("unix:///a b", false), Ok(Address::Socket("/a b".into())));
        assert_eq!(Address::parse("tcp://[::1]:7", false), tcp("::1", 7));
        assert_eq!(Address::parse("tcp://far", true), tcp("far", 2376));
        assert_eq!(Address::parse("far:9", false), tcp("far", 9));
        assert_eq!(Address::parse("tcp://:9", false), tcp("localhost", 9));
        let (user, socket) = (Some("me".into()), Some("/run/d.sock".into()));
        let ssh = Address::Ssh { user, host: "far".into(), port: Some(22), socket };
        assert_eq!(Address::parse("ssh://me@far:22/run/d.sock", false), Ok(ssh));
    }

    #[test]
    fn malformed_addresses_are_refused_and_not_quoted() {
        for text in ["fd://", "tcp://a:99999", "tcp://a/b", "ssh://", "ssh://a/b;c", "ssh://a:pw@b"]
        {
            let error = Address::parse(text, false).unwrap_err();
            assert!(error.hint.is_some() && !error.message.contains(text), "{text}");
        }
    }

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(256))]

        #[test]
        fn a_host_is_never_empty(text in "(tcp|ssh)://[a1:@/\\[\\]%;. -]{0,12}") {
            if let Ok(Address::Tcp { host, .. } | Address::Ssh { host, .. }) =
                Address::parse(&text, false)
            {
                prop_assert!(!host.is_empty() && !host.contains(['@', '/', ' ']));
            }
        }
    }
}
