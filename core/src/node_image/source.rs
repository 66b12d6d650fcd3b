//! Where Kubernetes comes from.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ring::digest::SHA256;

use super::artifacts::Artifacts;
use super::{BuildOptions, checkout};
use crate::host::download::{Checksum, Url, background, parse_digest};
use crate::model::KubernetesVersion;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Reporter, Result, Step};

const RELEASES: &str = "https://dl.k8s.io";

/// How the source of a build is to be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceType {
    /// The URL of a server tarball.
    Url,
    /// The path of a server tarball.
    File,
    /// A released version, such as `v1.36.1`.
    Release,
    /// A marker of Kubernetes' CI, such as `ci/latest`.
    Ci,
    /// A checkout of Kubernetes, which is built with `make`.
    Source,
    /// A directory of Kubernetes' programs.
    Binaries,
}

impl FromStr for SourceType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "url" => Ok(Self::Url),
            "file" => Ok(Self::File),
            "release" => Ok(Self::Release),
            "ci" => Ok(Self::Ci),
            "source" => Ok(Self::Source),
            "binaries" => Ok(Self::Binaries),
            _ => {
                Err(Error::of(ErrorKind::InvalidInput, format!("{text:?} is not a type of build"))
                    .with_hint("the types are url, file, release, ci, source and binaries"))
            }
        }
    }
}

impl SourceType {
    fn detect(source: &str) -> Result<Self> {
        let path = Path::new(source);
        let scheme = source.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        Ok(match scheme.as_deref() {
            Some("http" | "https") => Self::Url,
            _ if path.is_file() => Self::File,
            _ if path.join("kubeadm").is_file() && !path.join("go.mod").exists() => Self::Binaries,
            _ if path.is_dir() => Self::Source,
            _ if source.starts_with("ci/") => Self::Ci,
            _ if source.parse::<KubernetesVersion>().is_ok() => Self::Release,
            _ => {
                return Err(Error::of(
                    ErrorKind::InvalidInput,
                    format!("{source:?} is no URL, file, directory or version"),
                )
                .with_hint("write a release in full, as in v1.36.1, and a CI build as ci/latest"));
            }
        })
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Source {
    Url(Url),
    File(PathBuf),
    Release { mirror: Url, version: KubernetesVersion },
    Ci { mirror: Url, marker: String },
    Checkout(PathBuf),
    Binaries(PathBuf),
}

impl Source {
    pub(super) fn of(options: &BuildOptions) -> Result<Self> {
        let given = options.source.as_deref().filter(|source| !source.is_empty());
        let source_type = match options.source_type {
            Some(asked) => asked,
            None => given.map_or(Ok(SourceType::Source), SourceType::detect)?,
        };
        let needed = |what: &str| {
            given.ok_or_else(|| {
                Error::of(ErrorKind::InvalidInput, format!("this type of build needs {what}"))
                    .with_hint("give it as the argument of `build node-image`")
            })
        };
        let mirror = || {
            let mirror = options.release_mirror.as_deref().unwrap_or(RELEASES).parse::<Url>();
            mirror.map_err(|error| error.context("cannot use the release mirror"))
        };
        Ok(match source_type {
            SourceType::Url => Self::Url(needed("a URL")?.parse()?),
            SourceType::File => Self::File(needed("a tarball")?.into()),
            SourceType::Binaries => Self::Binaries(needed("a directory")?.into()),
            SourceType::Source => Self::Checkout(checkout::find(given.map(Path::new))?),
            SourceType::Release => {
                Self::Release { mirror: mirror()?, version: needed("a version")?.parse()? }
            }
            SourceType::Ci => {
                let marker = given.unwrap_or("latest");
                let marker = marker.strip_prefix("ci/").unwrap_or(marker);
                Self::Ci { mirror: mirror()?, marker: marker.trim_end_matches(".txt").into() }
            }
        })
    }

    /// Reads the SHA-256 that the user has given for it.
    pub(super) fn digest(&self, text: &str) -> Result<String> {
        if matches!(self, Self::Checkout(_) | Self::Binaries(_)) {
            return Err(Error::of(ErrorKind::InvalidInput, "a directory has no digest")
                .with_hint("leave out --sha256"));
        }
        parse_digest(text.trim_start_matches("sha256:"), &SHA256).ok_or_else(|| {
            Error::of(ErrorKind::InvalidInput, format!("{text:?} is not a SHA-256"))
                .with_hint("give the 64 hexadecimal digits that `sha256sum` prints")
        })
    }

    /// Downloads, unpacks or compiles Kubernetes, into `scratch` if need be.
    pub(super) async fn obtain(
        &self,
        architecture: &str,
        sha256: Option<&str>,
        scratch: &Path,
        reporter: &Reporter,
    ) -> Result<Artifacts> {
        let name = format!("kubernetes-server-linux-{architecture}.tar.gz");
        let (url, checksum) = match self {
            Self::Binaries(directory) => return Artifacts::find(directory, directory),
            Self::Checkout(root) => return checkout::build(root, architecture, reporter).await,
            Self::File(tarball) => {
                if let Some(expected) = sha256 {
                    verify(tarball, expected).await?;
                }
                return Artifacts::unpack(tarball, scratch, reporter).await;
            }
            Self::Url(url) => (url.clone(), Checksum::IfPublished),
            Self::Release { mirror, version } => {
                (mirror.join(&format!("{version}/{name}"))?, Checksum::Required)
            }
            Self::Ci { mirror, marker } => {
                let marker = mirror.join(&format!("ci/{marker}.txt"))?;
                let version = resolve(&marker, sha256.is_some()).await?;
                (mirror.join(&format!("ci/{version}/{name}"))?, Checksum::Required)
            }
        };
        let tarball = scratch.join(name);
        let download = url.download(&tarball, sha256.map_or(checksum, Checksum::Given), reporter);
        reporter.step(Step::Other(format!("Downloading {url}")), download).await?;
        let artifacts = Artifacts::unpack(&tarball, scratch, reporter).await?;
        // The temporary directory may be in memory.
        std::fs::remove_file(tarball)?;
        Ok(artifacts)
    }
}

async fn verify(tarball: &Path, expected: &str) -> Result<()> {
    let path = tarball.to_owned();
    let read = move |_| background::copy_and_digest(File::open(path)?, io::sink(), &SHA256);
    let actual =
        background::run(read).await?.context(format!("cannot read {}", tarball.display()))?;
    if actual == expected {
        return Ok(());
    }
    Err(Error::new(format!("{} has the SHA-256 {actual}, not {expected}", tarball.display()))
        .with_hint("fetch it again, or correct --sha256"))
}

/// The version that a CI marker points to. A false one cannot match a digest from the user.
async fn resolve(marker: &Url, has_digest: bool) -> Result<KubernetesVersion> {
    let text = if has_digest { marker.text().await? } else { marker.trusted_text().await? };
    text.unwrap_or_default().trim().parse().map_err(|_| {
        Error::new(format!("{marker} names no version"))
            .with_hint("markers are names such as ci/latest and ci/latest-1.36")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(source: &str, source_type: Option<SourceType>) -> Result<Source> {
        Source::of(&BuildOptions { source: Some(source.into()), source_type, ..Default::default() })
    }

    #[test]
    fn the_type_is_told_from_the_form() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().to_str().unwrap();
        let detect = |source: &str| SourceType::detect(source).ok();
        assert_eq!(detect(path), Some(SourceType::Source));
        std::fs::write(directory.path().join("kubeadm"), "").unwrap();
        assert_eq!(detect(path), Some(SourceType::Binaries));
        assert_eq!(detect(&format!("{path}/kubeadm")), Some(SourceType::File));
        assert_eq!(detect("HTTPS://example.test/k.tar.gz"), Some(SourceType::Url));
        assert_eq!(detect("ci/latest-1.36"), Some(SourceType::Ci));
        assert_eq!(detect("1.36.1"), Some(SourceType::Release));
        assert_eq!(detect("v1.37.0-rc.1"), Some(SourceType::Release));
        assert_eq!(detect("v1.36"), None);
        assert_eq!(detect("ftp://example.test/k.tar.gz"), None);
    }

    #[test]
    fn a_marker_may_be_written_in_any_of_its_forms() {
        for text in ["", "latest", "latest.txt", "ci/latest", "ci/latest.txt"] {
            let expected =
                Source::Ci { mirror: RELEASES.parse().unwrap(), marker: "latest".into() };
            assert_eq!(source(text, Some(SourceType::Ci)).unwrap(), expected);
        }
    }

    #[test]
    fn a_source_that_does_not_fit_its_type_is_refused_with_a_hint() {
        for (text, source_type) in [
            ("", SourceType::Url),
            ("", SourceType::File),
            ("", SourceType::Release),
            ("k.tar.gz", SourceType::Url),
            ("latest", SourceType::Release),
            ("/no/such/checkout", SourceType::Source),
        ] {
            assert!(source(text, Some(source_type)).unwrap_err().hint().is_some(), "{text}");
        }
    }
}
