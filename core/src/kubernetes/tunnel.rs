//! A TLS connection to a server in a node, carried by one command there.
//!
//! A published port would be simpler, but is out of reach when the engine is on another machine.

use std::sync::Arc;
use std::time::Duration;

use rekind_plugin_api::pipe;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use crate::engine::Engine;
use crate::util::error::Context;
use crate::{Error, Result};

const RELAY: &str = include_str!("relay");

/// A server, and the node from which it is reached.
#[derive(Clone)]
pub(crate) struct Server {
    pub engine: Engine,
    pub node: String,
    pub address: (String, u16),
    /// Whether it is an API server that is being brought up.
    pub is_new: bool,
}

/// Whom a client trusts and who it is, in PEM.
pub(super) struct Credentials<'a> {
    pub ca: &'a [u8],
    pub certificate: &'a [u8],
    pub key: &'a [u8],
}

impl Server {
    /// Returns once the server serves, however long that takes. Dropping `tasks` ends the command.
    pub(super) async fn connect(
        &self,
        tls: &TlsConnector,
        name: &'static str,
        tasks: &mut JoinSet<()>,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let (from_server, relay_output) = pipe()?;
        let (relay_input, to_server) = pipe()?;
        let Self { engine, node, address: (host, port), is_new } = self.clone();
        tasks.spawn(async move {
            // A new server listens long before it serves, which the bring-up marks.
            let gate = if is_new { "/run/rekind/serving" } else { "/" };
            let words = ["/bin/bash", "-c", RELAY, "relay", &host, &port.to_string(), gate];
            let relay = engine.command(&node, words).label("relay").limit(Duration::MAX);
            // Its end shows as the end of the stream.
            if let Err(error) = relay.input_from(relay_input).output_to(relay_output).finish().await
            {
                tracing::debug!("the tunnel to {host}:{port} closed: {error}");
            }
        });
        let stream = tokio::io::join(from_server.into_async()?, to_server.into_async()?);
        let name = ServerName::try_from(name).context("a server's name")?;
        tls.connect(name, stream).await.context(format!("no TLS through {}", self.node))
    }
}

impl Credentials<'_> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, and this never leaves the node"
    )]
    pub(super) fn connector(&self, protocol: &str) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(self.ca).flatten());
        let chain = CertificateDer::pem_slice_iter(self.certificate).flatten().collect();
        let key = PrivateKeyDer::from_pem_slice(self.key)
            .map_err(|_| Error::new("the node has a key that cannot be read"))?;
        let mut config =
            ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
                .with_safe_default_protocol_versions()
                .and_then(|it| it.with_root_certificates(roots).with_client_auth_cert(chain, key))
                .context("cannot use the node's certificates")?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(Arc::new(config).into())
    }
}
