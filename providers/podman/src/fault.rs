//! Turns Podman's refusals into errors of the right kind, with the cure where one is known.
//!
//! Podman answers 500 to most things, so its words say more than its status.

use std::error::Error as _;
use std::io;

use podman_api::conn;
use rekind_plugin_api::ErrorKind::{
    AlreadyExists, Invalid, NotFound, Other, PermissionDenied, Unavailable,
};
use rekind_plugin_api::support::ports::{busy_port_hint, low_port_hint};
use rekind_plugin_api::{Error, ErrorKind};
use serde::Deserialize;

const MAX_MESSAGE_CHARS: usize = 2000;

struct Rule {
    /// Any one of these, in the message in lower case.
    phrases: &'static [&'static str],
    kind: ErrorKind,
    hint: fn(&str) -> Option<String>,
}

/// The first rule that matches is used.
const RULES: &[Rule] = &[
    Rule {
        phrases: &["newuidmap\": executable file not found", "newuidmap\" not found"],
        kind: Unavailable,
        hint: |_| Some("install the package uidmap (Debian, Ubuntu) or shadow-utils".into()),
    },
    Rule {
        phrases: &["insufficient uids or gids", "no subuid ranges", "write to uid_map failed"],
        kind: PermissionDenied,
        hint: |_| Some(SUBORDINATE_IDS_HINT.into()),
    },
    Rule { phrases: &["privileged port"], kind: PermissionDenied, hint: low_port_hint },
    Rule { phrases: &["address already in use"], kind: Invalid, hint: busy_port_hint },
    Rule {
        phrases: &["cannot assign requested address"],
        kind: Invalid,
        hint: |_| Some("publish ports on an address that `ip address` shows".into()),
    },
    Rule { phrases: &["statfs "], kind: Invalid, hint: mount_source_hint },
    Rule {
        phrases: &["is ipv6 enabled in the kernel"],
        kind: Invalid,
        hint: |_| Some(IPV6_HINT.into()),
    },
    Rule {
        phrases: &["no space left on device"],
        kind: Other,
        hint: |_| Some("`podman system df` shows what takes up the space".into()),
    },
    Rule {
        phrases: &["unauthorized", "authentication required", "denied: requested access"],
        kind: PermissionDenied,
        hint: |_| Some("check the image's name, or run `podman login REGISTRY`".into()),
    },
    Rule {
        phrases: &["http response to https client"],
        kind: Invalid,
        hint: |_| Some("mark the registry `insecure = true` in Podman's registries.conf".into()),
    },
    Rule {
        phrases: &["manifest unknown", "name unknown", "image not known", "network not found"],
        kind: NotFound,
        hint: |_| None,
    },
    Rule { phrases: &["that name is already in use"], kind: AlreadyExists, hint: |_| None },
    Rule { phrases: &["network already exists"], kind: AlreadyExists, hint: |_| None },
    Rule {
        phrases: &[
            "container state improper",
            "network is being used",
            "invalid reference format",
            "parsing reference",
            "invalid argument",
            "is already allocated",
            "payload does not match any of the supported image formats",
        ],
        kind: Invalid,
        hint: |_| None,
    },
    Rule {
        phrases: &["unexpected eof"],
        kind: Other,
        hint: |_| Some("the download was cut off: check the network and any proxy".into()),
    },
    Rule {
        phrases: &["certificate signed by unknown authority"],
        kind: Other,
        hint: |_| Some("put the authority in /etc/containers/certs.d/REGISTRY/ca.crt".into()),
    },
    Rule {
        phrases: &["toomanyrequests"],
        kind: Other,
        hint: |_| Some("wait, or raise the limit with `podman login REGISTRY`".into()),
    },
];

pub(crate) const SUBORDINATE_IDS_HINT: &str = "give the user subordinate IDs that /etc/subuid and \
    /etc/subgid do not list yet: `sudo usermod --add-subuids 524288-589823 --add-subgids \
    524288-589823 $USER && podman system migrate`";

const IPV6_HINT: &str = "run `sudo sysctl net.ipv6.conf.all.disable_ipv6=0` on Podman's machine, \
    or make the network anew without IPv6: `podman network rm NAME && podman network create NAME`";

fn mount_source_hint(message: &str) -> Option<String> {
    let path = missing_mount_source(message)?.replace('\'', r"'\''");
    Some(format!("correct the mount's source, or run `mkdir -p '{path}'` on Podman's machine"))
}

pub(crate) fn missing_mount_source(message: &str) -> Option<&str> {
    Some(message.split_once("statfs ")?.1.rsplit_once(": no such file or directory")?.0)
}

/// The IDs of the containers that, by this refusal, keep another from being removed.
pub(crate) fn dependents(message: &str) -> Vec<&str> {
    let list = message.split_once("which must be removed before it: ").map_or("", |it| it.1);
    list.split(':').next().unwrap_or_default().split_terminator(", ").collect()
}

/// An error from Podman's words alone.
pub(crate) fn explain(message: &str) -> Error {
    let message = message.trim().trim_start_matches("Error: ");
    let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
    let lower = message.to_lowercase();
    let rule = RULES.iter().find(|rule| rule.phrases.iter().any(|phrase| lower.contains(phrase)));
    let hint = rule.and_then(|rule| (rule.hint)(&message));
    let mut error = Error::new(rule.map_or(Other, |rule| rule.kind), message);
    error.hint = hint;
    error
}

fn refusal(status: u16, message: &str) -> Error {
    let mut error = explain(message);
    if error.message.is_empty() {
        error.message = format!("Podman answered with status {status}");
    }
    error.kind = match (status, error.kind) {
        // The message quotes the name, which can hold any phrase.
        (404, _) => return Error::new(NotFound, error.message),
        (401 | 403, Other) => PermissionDenied,
        // An empty name is redirected.
        (301 | 400 | 409, Other) => Invalid,
        (_, kind) => kind,
    };
    error
}

/// An error from a reply with a bad status.
pub(crate) fn from_reply(status: u16, body: &[u8]) -> Error {
    #[derive(Deserialize)]
    struct Refusal {
        #[serde(alias = "error")]
        message: String,
    }
    match serde_json::from_slice::<Refusal>(body) {
        Ok(Refusal { message }) => refusal(status, &message),
        Err(_) => refusal(status, &String::from_utf8_lossy(body)),
    }
}

/// An error from `podman-api`, whose own overflows the stack when it is cloned.
pub(crate) fn from_client(error: podman_api::Error) -> Error {
    match error {
        podman_api::Error::Fault { code, message } => refusal(code.as_u16(), said_once(&message)),
        podman_api::Error::SerdeJsonError(cause) => {
            Error::other("cannot read Podman's reply").caused_by(&cause)
        }
        podman_api::Error::Error(conn::Error::Hyper(fault)) if fault.is_connect() => {
            not_connected(fault.source().unwrap_or(&fault))
        }
        other => cut_off(&other),
    }
}

/// `podman-api` appends the cause to a message that already ends with it.
fn said_once(message: &str) -> &str {
    let mut splits =
        message.match_indices(": ").map(|(at, _)| (&message[..at], &message[at + 2..]));
    splits.find(|(head, cause)| head.ends_with(cause)).map_or(message, |(head, _)| head)
}

pub(crate) fn not_connected(cause: &(dyn std::error::Error + 'static)) -> Error {
    let kind = match cause.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => PermissionDenied,
        _ => Unavailable,
    };
    Error::new(kind, "cannot connect to Podman").caused_by(cause)
}

pub(crate) fn cut_off(cause: &dyn std::error::Error) -> Error {
    Error::new(Unavailable, "the connection to Podman was cut off").caused_by(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_refusals_get_their_kind_and_cure() {
        for (message, kind, cure) in [
            (
                "rootlessport cannot expose privileged port 80, you can add 'x' to /etc/sysctl.conf",
                PermissionDenied,
                "ip_unprivileged_port_start=80`",
            ),
            ("rootlessport listen tcp [::1]:8080: bind: address already in use", Invalid, ":8080'"),
            ("Failed to bind port 5353 (Address already in use)", Invalid, ":5353'"),
            ("statfs /it's: no such file or directory", Invalid, r"mkdir -p '/it'\''s'"),
            ("potentially insufficient UIDs or GIDs available", PermissionDenied, "--add-subuids"),
            ("unauthorized: authentication required", PermissionDenied, "podman login"),
            ("the container name \"a\" is taken: that name is already in use", AlreadyExists, ""),
            ("happened during read: unexpected EOF", Other, "cut off"),
            ("something new", Other, ""),
        ] {
            let error =
                from_reply(500, serde_json::json!({ "message": message }).to_string().as_bytes());
            assert_eq!((error.kind, error.message.as_str()), (kind, message));
            assert_eq!(error.hint.is_none(), cure.is_empty(), "{message}");
            assert!(error.hint.unwrap_or_default().contains(cure), "{message}");
        }
    }

    #[test]
    fn a_name_cannot_pass_for_a_fault() {
        let error = from_reply(404, b"no container named unauthorized");
        assert_eq!((error.kind, error.hint), (NotFound, None));
    }

    #[test]
    fn any_reply_gives_a_short_message() {
        assert_eq!(from_reply(502, b"").message, "Podman answered with status 502");
        assert_eq!(from_reply(500, &[0xff; 9000]).message.chars().count(), MAX_MESSAGE_CHARS);
        assert_eq!(said_once("a: b: c: b: c"), "a: b: c");
    }

    const PHRASES: &[&str] = &[
        "statfs ",
        ": no such file or directory",
        "privileged port ",
        ": bind",
        "address already in use",
        "İ",
    ];

    proptest::proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(1000))]

        #[test]
        fn any_refusal_says_something(status: u16, text in rekind_tests::fuzz::text_with(PHRASES)) {
            assert_ne!(refusal(status, &text).message, "");
        }
    }
}
