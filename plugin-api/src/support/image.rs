//! Images' names, and why a pull failed.

use crate::{Error, ErrorKind};

/// The registry of names that give none.
pub const DOCKER_HUB: &str = "docker.io";

/// An image's name, taken apart but not checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Name<'a> {
    /// All before the tag and the digest, the registry included.
    pub repository: &'a str,
    /// The tag, without its colon.
    pub tag: Option<&'a str>,
    /// The digest, with its algorithm.
    pub digest: Option<&'a str>,
}

impl<'a> Name<'a> {
    /// Takes `name` apart. A colon before the last slash belongs to the registry's port.
    pub fn split(name: &'a str) -> Self {
        let (rest, digest) = name.split_once('@').map_or((name, None), |(a, b)| (a, Some(b)));
        match rest.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => {
                Self { repository, tag: Some(tag), digest }
            }
            _ => Self { repository: rest, tag: None, digest },
        }
    }

    /// The registry's host and port.
    pub fn registry(&self) -> &'a str {
        match self.repository.split_once('/') {
            Some(("index.docker.io", _)) => DOCKER_HUB,
            Some((first, _)) if first == "localhost" || first.contains(['.', ':']) => first,
            _ => DOCKER_HUB,
        }
    }

    /// What a registry is asked for: the digest, else the tag, else `latest`.
    pub fn version(&self) -> &'a str {
        self.digest.or(self.tag).unwrap_or("latest")
    }
}

/// Gives a failed pull its kind and hint. Engines pass on a registry's refusal only as text.
pub fn explain_pull(name: &str, program: &str, mut error: Error) -> Error {
    if error.kind == ErrorKind::Unavailable {
        return error;
    }
    // The name itself may hold any of the words.
    let parts = Name::split(name);
    let text = error.to_string().replace(parts.repository, "").to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let registry = parts.registry();
    let (kind, hint) = if says(&["toomanyrequests", "too many requests"]) {
        (ErrorKind::Other, format!("wait, or raise the limit with `{program} login {registry}`"))
    } else if says(&["unauthorized", "access denied", "denied:", "forbidden", "no basic auth"]) {
        (
            ErrorKind::PermissionDenied,
            format!("check the name, or run `{program} login {registry}`"),
        )
    } else if says(&["manifest unknown", "name unknown", "not found", "no matching manifest"]) {
        (ErrorKind::NotFound, "check the name, and that it is built for this processor".into())
    } else if says(&["invalid reference"]) {
        (ErrorKind::Invalid, "write the name as [REGISTRY/]PATH[:TAG][@DIGEST]".into())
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
    fn a_registry_port_is_never_a_tag() {
        for (name, version) in [
            ("localhost:5000/a/b", "latest"),
            ("localhost:5000/a/b:v1", "v1"),
            ("localhost:5000/a/b@sha256:12", "sha256:12"),
            ("localhost:5000/a/b:v1@sha256:12", "sha256:12"),
        ] {
            let name = Name::split(name);
            assert_eq!((name.repository, name.version()), ("localhost:5000/a/b", version));
            assert_eq!(name.registry(), "localhost:5000");
        }
    }

    #[test]
    fn a_name_with_no_registry_is_on_docker_hub() {
        for name in ["alpine:3.20", "kindest/node", "index.docker.io/a/b", "docker.io/a/b"] {
            assert_eq!(Name::split(name).registry(), DOCKER_HUB);
        }
    }

    #[test]
    fn a_failed_pull_is_classed_by_what_the_registry_said() {
        for (text, kind) in [
            ("pull access denied for a, repository does not exist", ErrorKind::PermissionDenied),
            ("manifest for a:1 not found: manifest unknown", ErrorKind::NotFound),
            ("toomanyrequests: rate limit", ErrorKind::Other),
            ("r.test/forbidden:1: unexpected EOF", ErrorKind::Other),
        ] {
            let error = explain_pull("r.test/forbidden:1", "engine", Error::other(text));
            assert_eq!((error.kind, error.hint.is_some()), (kind, true), "{text}");
        }
    }
}
