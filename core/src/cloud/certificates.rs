//! TLS Secrets. Each is checked here, since Envoy would refuse a whole listener for a bad one.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::cache::Cache;
use super::changes::Problem;
use crate::util::error::Context;

/// A chain and its key, in PEM.
#[derive(Clone, PartialEq)]
pub(super) struct Certificate {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

impl Certificate {
    pub(super) fn self_signed() -> crate::Result<Self> {
        let made = rcgen::generate_simple_self_signed(["ingress.invalid".into()]);
        let made = made.context("cannot make a certificate")?;
        Ok(Self { chain: made.cert.pem().into(), key: made.signing_key.serialize_pem().into() })
    }

    pub(super) fn find(cache: &Cache, namespace: &str, name: &str) -> Result<Self, Problem> {
        let problem =
            |what| Problem("InvalidCertificateRef", format!("Secret {namespace}/{name} {what}"));
        let secret = cache.secrets.get(namespace, name).ok_or_else(|| problem("does not exist"))?;
        let field = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.clone());
        let [chain, key] = ["tls.crt", "tls.key"].map(|key| field(key).unwrap_or_default());
        let certificate = Self { chain, key };
        certificate.check().map_err(problem).map(|()| certificate)
    }

    #[expect(deprecated, reason = "this only reads a key, so key exchange does not matter")]
    fn check(&self) -> Result<(), &'static str> {
        let chain = CertificateDer::pem_slice_iter(&self.chain).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or("has no PEM certificate in tls.crt")?;
        let key =
            PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| "has no PEM key in tls.key")?;
        let provider = rustls::crypto::ring::default_provider();
        let key = provider
            .key_provider
            .load_private_key(key.clone_key())
            .ok()
            .filter(|key| key.algorithm() != rustls::SignatureAlgorithm::ED25519);
        let key =
            key.ok_or("has a key that is neither RSA of 2048 bits or more, nor P-256 or P-384")?;
        // A certificate that rustls cannot read, such as one of version 1, is left to Envoy.
        match CertifiedKey::new(chain, key).keys_match() {
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err("has a key that is not its certificate's")
            }
            _ => Ok(()),
        }
    }
}
