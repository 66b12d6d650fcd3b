//! Why a pull failed.

use super::reference::Reference;
use crate::{Error, ErrorKind};

/// Gives a failed pull its kind and hint. Engines pass on a registry's refusal only as text.
pub fn explain(image: &Reference, program: &str, mut error: Error) -> Error {
    if error.kind == ErrorKind::Unavailable {
        return error;
    }
    // The name itself may hold any of the words.
    let text = error.to_string().replace(&image.name(), "").replace(image.repository(), "");
    let text = text.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let registry = image.registry();
    let (kind, hint) = if says(&["toomanyrequests", "too many requests"]) {
        (ErrorKind::Other, format!("wait, or raise the limit with `{program} login {registry}`"))
    } else if says(&["unauthorized", "access denied", "denied:", "forbidden", "no basic auth"]) {
        (
            ErrorKind::PermissionDenied,
            format!("check the name, or run `{program} login {registry}`"),
        )
    } else if says(&["manifest unknown", "name unknown", "not found", "no matching manifest"]) {
        (ErrorKind::NotFound, "check the name, and that it is built for this processor".into())
    } else {
        (ErrorKind::Other, format!("check that the engine can reach {registry}"))
    };
    error.kind = kind;
    error.with_hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_pull_is_classed_by_what_the_registry_said() {
        for (text, kind) in [
            ("pull access denied for a, repository does not exist", ErrorKind::PermissionDenied),
            ("manifest for a:1 not found: manifest unknown", ErrorKind::NotFound),
            ("toomanyrequests: rate limit", ErrorKind::Other),
            ("r.test/forbidden:1: unexpected EOF", ErrorKind::Other),
        ] {
            let error =
                explain(&"r.test/forbidden:1".parse().unwrap(), "engine", Error::other(text));
            assert_eq!((error.kind, error.hint.is_some()), (kind, true), "{text}");
        }
    }
}
