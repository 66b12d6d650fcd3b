//! Versions of Kubernetes.

use std::fmt;
use std::str::FromStr;

use super::Reference;
use crate::{Error, ErrorKind};

/// A Kubernetes release, such as `v1.36.1` or `v1.37.0-rc.1`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubernetesVersion(semver::Version);

impl KubernetesVersion {
    /// The 36 of `v1.36.1`. A pre-release behaves as the release that it leads to.
    pub fn minor(&self) -> u64 {
        self.0.minor
    }
}

impl FromStr for KubernetesVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match semver::Version::parse(text.strip_prefix('v').unwrap_or(text)) {
            Ok(version) if version.major == 1 => Ok(Self(version)),
            _ => Err(Error::of(
                ErrorKind::InvalidInput,
                format!("{text:?} is not a Kubernetes version"),
            )
            .with_hint("write it in full, as in v1.37.0")),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

pub(crate) fn version_in_tag(image: &str) -> Option<KubernetesVersion> {
    // A tag cannot hold the plus sign of a CI build's version, so it has an underscore.
    let version: KubernetesVersion =
        image.parse::<Reference>().ok()?.tag()?.replace('_', "+").parse().ok()?;
    // No node image is that old: a tag such as 1.0.0 is the image's own version.
    (version.minor() >= 10).then_some(version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_and_pre_releases_are_read() {
        for text in ["v1.36.1", "1.36.0-rc.1", "v1.36.0-alpha.2.15+0123abc"] {
            let version: KubernetesVersion = text.parse().unwrap();
            assert_eq!(version.minor(), 36);
            assert_eq!(version.to_string(), format!("v{}", text.trim_start_matches('v')));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "v1.36", "latest", "v2.0.0", "vv1.36.1"] {
            assert!(text.parse::<KubernetesVersion>().is_err(), "{text}");
        }
    }
}
