//! TLS to a daemon on TCP, with the files that Docker's client uses.

use std::path::Path;
use std::sync::Arc;

use rekind_plugin_api::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::unavailable;
use crate::config::TlsFiles;

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub(super) fn new(host: &str, files: &TlsFiles) -> Result<Self> {
        #[allow(deprecated, reason = "the alternative, aws-lc, needs cmake to build")]
        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::other("cannot set up TLS").caused_by(&error))?;
        let builder = match files.verify {
            true => builder.with_root_certificates(roots(&files.directory.join("ca.pem"))?),
            false => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(Anyone(algorithms)))
            }
        };
        let (chain, key) = (files.directory.join("cert.pem"), files.directory.join("key.pem"));
        let config = if chain.exists() {
            // The parser's own message could quote a line of the key.
            let secret = PrivateKeyDer::from_pem_file(&key)
                .map_err(|_| unusable(&key, "it holds no private key without a passphrase"))?;
            let config = builder.with_client_auth_cert(certificates(&chain)?, secret);
            config.map_err(|error| unusable(&key, error))?
        } else {
            builder.with_no_client_auth()
        };
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| unavailable(format!("{host:?} is not a name that TLS can check")))?;
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    pub(super) async fn secure(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>> {
        Ok(self.connector.connect(self.name.clone(), stream).await?)
    }
}

/// The authority in `path` alone, or the system's if there is no such file.
fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match path.exists() {
        true => certificates(path)?,
        false => rustls_native_certs::load_native_certs().certs,
    });
    Ok(roots)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let all: Vec<_> = read.map_err(|error| unusable(path, error))?;
    if all.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(all) }
}

fn unusable(path: &Path, fault: impl std::fmt::Display) -> Error {
    unavailable(format!("cannot use {}: {fault}", path.display()))
        .with_hint("check DOCKER_CERT_PATH, or the TLS files of Docker's context")
}

/// Accepts any certificate, for a user who has turned verification off in Docker's own settings.
#[derive(Debug)]
struct Anyone(WebPkiSupportedAlgorithms);

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unusable_file_is_named() {
        for file in ["ca.pem", "cert.pem"] {
            let directory = tempfile::tempdir().unwrap();
            std::fs::write(directory.path().join(file), "junk").unwrap();
            let files = TlsFiles { directory: directory.path().into(), verify: file == "ca.pem" };
            let named = if files.verify { "ca.pem" } else { "key.pem" };
            assert!(Tls::new("far", &files).is_err_and(|error| error.message.contains(named)));
        }
    }
}
