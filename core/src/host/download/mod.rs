//! Files from web servers.

pub(crate) mod background;

use std::fmt;
use std::fs::File;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use ring::digest::{Algorithm, SHA256, SHA512};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Body, ResponseExt};

use self::background::Watched;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Reporter, Result};

/// A server tarball has about 400 MB.
const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_TEXT_BYTES: u64 = 8 << 20;
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const OVERALL_LIMIT: Duration = Duration::from_secs(2 * 3600);
const NETWORK_HINT: &str = "check the address and any HTTPS_PROXY setting, then try again";

/// An HTTP or HTTPS address. It displays without its user and query, which may be secrets.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Url(Uri);

/// What a file is checked against.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checksum<'a> {
    /// The user's SHA-256, in lower case. Only with this may it come by plain HTTP.
    Given(&'a str),
    /// The checksum beside it, which must be there.
    Required,
    IfPublished,
}

type Get = fn(&Url, &[(&str, &str)]) -> Result<Response<Body>>;

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse::<Uri>() {
            Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(Self(uri)),
            _ => Err(Error::of(ErrorKind::InvalidInput, "the address is not a valid URL")
                .with_hint("start it with https:// or http://, and write a space as %20")),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = self.0.authority().map_or("", |authority| authority.as_str());
        let server = authority.rsplit('@').next().unwrap_or_default();
        write!(f, "{}://{server}{}", self.0.scheme_str().unwrap_or_default(), self.0.path())
    }
}

impl Url {
    /// The address of a file below this directory.
    pub(crate) fn join(&self, path: &str) -> Result<Self> {
        self.extended(&format!("/{path}"))
    }

    fn extended(&self, suffix: &str) -> Result<Self> {
        let whole = self.0.to_string();
        let (address, query) = whole.split_at(whole.find('?').unwrap_or(whole.len()));
        format!("{}{suffix}{query}", address.trim_end_matches('/')).parse()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or_default().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// Asks for it, and accepts any status, but no answer that could have been changed on its way.
    /// This blocks.
    pub(crate) fn get(&self, headers: &[(&str, &str)]) -> Result<Response<Body>> {
        self.check_hop(self)?;
        let response = self.get_anyhow(headers)?;
        let mut hops = response.get_redirect_history().into_iter().flatten();
        hops.try_for_each(|hop| self.check_hop(&Self(hop.clone())))?;
        Ok(response)
    }

    fn check_hop(&self, hop: &Self) -> Result<()> {
        if hop.0.scheme_str() == Some("https") || hop.is_loopback() {
            return Ok(());
        }
        let what = if hop == self { "it".into() } else { format!("it leads to {hop}, which") };
        Err(self
            .failed(format!("{what} is plain HTTP, so anyone on the way could replace it"))
            .with_hint("use https://, or give the tarball's digest with --sha256"))
    }

    /// As [`get`](Self::get), for what is then checked against a digest from elsewhere.
    #[expect(deprecated, reason = "the provider that replaces ring needs a C toolchain and CMake")]
    fn get_anyhow(&self, headers: &[(&str, &str)]) -> Result<Response<Body>> {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("rekind/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .save_redirect_history(true)
            .proxy(ureq::Proxy::try_from_env().filter(|_| !self.is_loopback()))
            .timeout_resolve(Some(SILENCE_LIMIT))
            .timeout_connect(Some(SILENCE_LIMIT))
            .timeout_per_read(Some(SILENCE_LIMIT))
            .timeout_global(Some(OVERALL_LIMIT));
        let request = config.build().new_agent().get(&self.0);
        let request = headers.iter().fold(request, |all, (name, value)| all.header(*name, *value));
        request.call().map_err(|error| self.failed(error).with_hint(NETWORK_HINT))
    }

    /// The text of a successful response. This blocks.
    pub(crate) fn text_of(&self, response: Response<Body>) -> Result<String> {
        let body = self.body_of(response)?.into_with_config().limit(MAX_TEXT_BYTES);
        body.lossy_utf8(true).read_to_string().map_err(|error| self.failed(error))
    }

    fn body_of(&self, response: Response<Body>) -> Result<Body> {
        match response.status() {
            status if status.is_success() => Ok(response.into_body()),
            status => Err(self.failed(format!("the server says {status}"))),
        }
    }

    fn failed(&self, cause: impl fmt::Display) -> Error {
        Error::new(format!("cannot download {self}: {cause}"))
    }

    /// A small file, if it is there. It may come by plain HTTP, so the caller must have a digest.
    pub(crate) async fn text(&self) -> Result<Option<String>> {
        self.text_by(Self::get_anyhow).await
    }

    /// A small file that is taken at its word, if it is there.
    pub(crate) async fn trusted_text(&self) -> Result<Option<String>> {
        self.text_by(Self::get).await
    }

    async fn text_by(&self, get: Get) -> Result<Option<String>> {
        let url = self.clone();
        background::run(move |_| match get(&url, &[])? {
            // Object stores answer 403 for what they lack.
            response if matches!(response.status().as_u16(), 403 | 404 | 410) => Ok(None),
            response => url.text_of(response).map(Some),
        })
        .await?
    }

    /// The checksum that is published beside this file.
    async fn checksum(&self) -> Result<Option<(&'static Algorithm, String)>> {
        for (suffix, algorithm) in [(".sha256", &SHA256), (".sha512", &SHA512)] {
            let text = self.extended(suffix)?.trusted_text().await?.unwrap_or_default();
            // The digest may be followed by the file's name. Some servers have a page for any path.
            let word = text.split_whitespace().next().unwrap_or_default();
            if let Some(digest) = parse_digest(word, algorithm) {
                return Ok(Some((algorithm, digest)));
            }
        }
        Ok(None)
    }

    /// Saves it at `path`, and checks it.
    pub(crate) async fn download(
        &self,
        path: &Path,
        checksum: Checksum<'_>,
        reporter: &Reporter,
    ) -> Result<()> {
        let (expected, get): (_, Get) = match checksum {
            Checksum::Given(digest) => (Some((&SHA256, digest.into())), Self::get_anyhow),
            _ => {
                self.check_hop(self)?;
                (self.checksum().await?, Self::get)
            }
        };
        if expected.is_none() && checksum == Checksum::Required {
            return Err(self.failed("the server has no checksum for it").with_hint(
                "check that this version exists for this architecture; \
                 a mirror must hold the .sha256 or .sha512 files too",
            ));
        }
        let algorithm = expected.as_ref().map_or(&SHA256, |(algorithm, _)| algorithm);
        let file = File::create(path).context(format!("cannot write {}", path.display()))?;
        let (url, progress) = (self.clone(), reporter.clone());
        let actual = background::run(move |wanted| {
            let body = url.body_of(get(&url, &[])?).map_err(|e| e.with_hint(NETWORK_HINT))?;
            let length = body.content_length();
            if length.is_some_and(|length| length > MAX_FILE_BYTES) {
                return Err(url.failed("it is over 4 GiB").with_hint("name a server tarball"));
            }
            let body = body.into_with_config().limit(MAX_FILE_BYTES).reader();
            let body = Watched::new(body, length, wanted, progress);
            background::copy_and_digest(body, file, algorithm).map_err(|error| {
                url.failed(format!("it broke off: {error}"))
                    .with_hint("check the connection and the room in TMPDIR, then try again")
            })
        })
        .await??;

        match expected {
            Some((_, expected)) if expected != actual => Err(Error::new(format!(
                "{self} does not match its checksum: it has {actual}, not {expected}"
            ))
            .with_hint("try again; if it stays so, the server has a damaged file, or another")),
            Some(_) => Ok(()),
            None => {
                let hint = format!("if it is the right file, pin it with --sha256 {actual}");
                reporter
                    .warn(format!("{self} has no checksum beside it, so it is unverified"), hint);
                Ok(())
            }
        }
    }
}

/// The digest in lower case, if `text` is one of this algorithm in hexadecimal.
pub(crate) fn parse_digest(text: &str, algorithm: &Algorithm) -> Option<String> {
    let is_hexadecimal = text.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_hexadecimal && text.len() == 2 * algorithm.output_len()).then(|| text.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_stay_in_the_request_and_out_of_messages() {
        let url: Url = "https://me:secret@example.test:8443/k8s/?token=secret".parse().unwrap();
        let checksum = url.join("v1/k.tgz").unwrap().extended(".sha256").unwrap();
        assert_eq!(
            checksum.0,
            "https://me:secret@example.test:8443/k8s/v1/k.tgz.sha256?token=secret"
        );
        assert_eq!(checksum.to_string(), "https://example.test:8443/k8s/v1/k.tgz.sha256");
        assert!(
            !"https://me:secret@a b".parse::<Url>().unwrap_err().to_string().contains("secret")
        );
    }

    #[test]
    fn loopback_is_known_by_name_and_by_address() {
        for (host, expected) in [
            ("localhost:1", true),
            ("127.0.0.9", true),
            ("[::1]:1", true),
            ("localhost.test", false),
        ] {
            assert_eq!(format!("http://{host}/").parse::<Url>().unwrap().is_loopback(), expected);
        }
    }
}
