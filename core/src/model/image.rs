//! The grammar of image names.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::Error;

const DOCKER_HUB: &str = "docker.io";
const MAX_NAME: usize = 255;
const MAX_TAG: usize = 128;

/// An image's name: `[registry/]repository[:tag][@digest]`.
///
/// It displays in full, with its registry, and with no tag unless it was given one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<String>,
}

impl Reference {
    /// The registry with its port; `docker.io` if none was named.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The path within the registry, such as `library/nginx`.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The tag, if one was given.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The digest with its algorithm, if one was given.
    pub fn digest(&self) -> Option<&str> {
        self.digest.as_deref()
    }

    /// The name under which containerd looks the image up. A digest makes a tag needless, and
    /// with neither the tag is `latest`.
    pub fn normalized(&self) -> String {
        let Self { registry, repository, .. } = self;
        match self.digest() {
            Some(digest) => format!("{registry}/{repository}@{digest}"),
            None => format!("{registry}/{repository}:{}", self.tag().unwrap_or("latest")),
        }
    }

    /// Every way of writing it that has no tag and no digest.
    pub(crate) fn spellings(&self) -> Vec<String> {
        let Self { registry, repository, .. } = self;
        if registry != DOCKER_HUB {
            return vec![format!("{registry}/{repository}")];
        }
        let short = repository.strip_prefix("library/").filter(|rest| !rest.contains('/'));
        let paths = [repository.as_str()].into_iter().chain(short);
        let spell = |path| ["", "docker.io/", "index.docker.io/"].map(|hub| format!("{hub}{path}"));
        paths.flat_map(spell).collect()
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(digest)),
            None => (text, None),
        };
        // A colon with a slash after it belongs to the registry's port.
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (name, None),
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((first, path)) if names_a_host(first) => (first, path),
            _ => (DOCKER_HUB, name),
        };

        let fault = if !is_registry(registry) {
            "the registry is not a host with an optional port"
        } else if !path.split('/').all(is_path_component) {
            "a repository is lower-case letters and digits, with . _ - or / between them"
        } else if path.len() > MAX_NAME {
            "the repository is longer than 255 characters"
        } else if !tag.is_none_or(is_tag) {
            "a tag is 1 to 128 letters, digits and _ . -, and starts with neither . nor -"
        } else if !digest.is_none_or(is_digest) {
            "a digest is sha256: and 64 lower-case hexadecimal digits"
        } else {
            let official = registry == DOCKER_HUB && !path.contains('/');
            return Ok(Self {
                registry: registry.into(),
                repository: if official { format!("library/{path}") } else { path.into() },
                tag: tag.map(Into::into),
                digest: digest.map(Into::into),
            });
        };
        Err(Error::new(format!("invalid image reference {text:?}: {fault}"))
            .with_hint("the form is [registry[:port]/]repository[:tag][@digest]"))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag().map_or(Ok(()), |tag| write!(f, ":{tag}"))?;
        self.digest().map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

/// Whether the part before the first slash is a registry rather than a user of Docker Hub.
fn names_a_host(first: &str) -> bool {
    first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_ascii_uppercase())
}

fn is_registry(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if !port.is_empty() && port.bytes().all(|b| b.is_ascii_digit()) => host,
        _ => text,
    };
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(|label| {
            let ends = !label.is_empty() && !label.starts_with('-') && !label.ends_with('-');
            ends && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        }),
    }
}

fn is_path_component(text: &str) -> bool {
    let word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let separator = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|b| b == b'-');
    text.starts_with(word) && text.ends_with(word) && text.split(word).all(separator)
}

fn is_tag(text: &str) -> bool {
    (1..=MAX_TAG).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

fn is_digest(text: &str) -> bool {
    text.split_once(':').is_some_and(|(algorithm, hex)| {
        matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
            && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
    })
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_completed_as_containerd_does() {
        let digest = format!("@sha256:{}", "ab".repeat(32));
        for (given, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("nginx:5000", "docker.io/library/nginx:5000"),
            ("docker.io/nginx", "docker.io/library/nginx:latest"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("team/app:V1", "docker.io/team/app:V1"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000/app", "localhost:5000/app:latest"),
            ("shelf:5000/a/b:1", "shelf:5000/a/b:1"),
            ("[::1]:5000/app", "[::1]:5000/app:latest"),
            ("localhost:5000/a/b@", "localhost:5000/a/b@"),
            ("localhost:5000/a/b:v1.34.0@", "localhost:5000/a/b@"),
        ] {
            let reference: Reference = given.replace('@', &digest).parse().unwrap();
            assert_eq!(reference.normalized(), full.replace('@', &digest));
        }
    }

    #[test]
    fn what_no_engine_takes_is_refused() {
        for text in [
            "",
            "App",
            "a b",
            "a:",
            ":1",
            "/a",
            "a/",
            "a//b",
            "a..b",
            "a:-1",
            "a:1:2",
            "-a",
            "a@sha256:12",
            "a@",
            "https://host/a",
            "host:port/a",
            "${IMAGE}",
            "a:v1+b",
            "é",
        ] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(rekind_tests::fuzz::seeded(256))]

        #[test]
        fn every_part_is_found_again(
            registry in "(localhost|[a-z]{1,5}\\.test|\\[::1\\])(:[0-9]{1,5})?",
            repository in "[a-z0-9]{1,4}([./_-][a-z0-9]{1,4}){0,3}",
            tag in option::of("[0-9]{1,5}|[a-zA-Z_][a-z0-9._-]{0,8}"),
            digest in option::of("sha256:[0-9a-f]{64}"),
        ) {
            let expected = Reference { registry, repository, tag, digest };
            prop_assert_eq!(expected.to_string().parse::<Reference>().unwrap(), expected);
        }

        #[test]
        fn normalizing_twice_changes_nothing(text in "[ab1A.:/@_é-]{0,8}") {
            if let Ok(reference) = text.parse::<Reference>() {
                let once = reference.normalized();
                prop_assert_eq!(once.parse::<Reference>().unwrap().normalized(), once);
            }
        }
    }
}
