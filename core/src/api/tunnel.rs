//! An HTTP/2 connection to the API server, carried by one command in a node.
//!
//! The published port would be simpler, but is out of reach when the engine is on another machine.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rekind_plugin_api::pipe;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use crate::error::Context;
use crate::node::LONGEST_BRING_UP;
use crate::{Engine, Error, Result, yaml};

/// Every API server's certificate has this name.
pub(super) const SERVER_NAME: &str = "kubernetes";

pub(super) type Sender = http2::SendRequest<Full<Bytes>>;

const RELAY: &str = include_str!("../node/scripts/relay");

/// An API server, and the node from which it is reached.
#[derive(Clone)]
pub(crate) struct Server {
    pub engine: Engine,
    pub node: String,
    pub address: (String, u16),
    /// Whether it is being brought up.
    pub is_new: bool,
}

/// How to reach an API server, and as whom.
pub(super) struct Route {
    pub server: Server,
    pub tls: TlsConnector,
}

/// Dropping it ends the command.
pub(super) struct Tunnel {
    pub sender: Sender,
    _tasks: JoinSet<()>,
}

impl Route {
    /// Returns once the server serves, however long it takes to get there.
    pub(super) async fn open(&self) -> Result<Tunnel> {
        let (from_server, relay_output) = pipe()?;
        let (relay_input, to_server) = pipe()?;
        let mut tasks = JoinSet::new();
        let Server { engine, node, address: (host, port), is_new } = self.server.clone();
        tasks.spawn(async move {
            // A new server listens long before it serves, which the bring-up marks.
            let gate = if is_new { "/run/rekind/serving" } else { "/" };
            let words = ["/bin/bash", "-c", RELAY, "rekind", &host, &port.to_string(), gate];
            let relay = engine.command(&node, words).label("relay").limit(LONGEST_BRING_UP);
            let relay = relay.input_from(relay_input).output_to(relay_output);
            // Its end shows as the end of the stream.
            if let Err(error) = relay.finish().await {
                tracing::debug!("the tunnel to the API closed: {error}");
            }
        });

        let stream = tokio::io::join(from_server.into_async()?, to_server.into_async()?);
        let name = ServerName::try_from(SERVER_NAME).context("the API's name")?;
        let stream = self.tls.connect(name, stream).await.context("no TLS with the API server")?;
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, connection) = handshake.await.context("no HTTP/2 with the API server")?;
        tasks.spawn(async { drop(connection.await) });
        Ok(Tunnel { sender, _tasks: tasks })
    }
}

/// A TLS client with the identity in one of kubeadm's kubeconfigs.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, and this never leaves the node"
)]
pub(super) fn connector(kubeconfig: &str) -> Result<TlsConnector> {
    let kubeconfig: Value = yaml::parse(kubeconfig)?;
    let pem = |pointer: &str| {
        let encoded = kubeconfig.pointer(pointer).and_then(Value::as_str);
        let decoded = encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        decoded.ok_or_else(|| Error::new(format!("kubeadm's kubeconfig lacks {pointer}")))
    };
    let certificates = |pointer| {
        CertificateDer::pem_slice_iter(&pem(pointer)?)
            .collect::<Result<Vec<_>, _>>()
            .context(pointer)
    };
    let mut roots = RootCertStore::empty();
    roots
        .add_parsable_certificates(certificates("/clusters/0/cluster/certificate-authority-data")?);
    let chain = certificates("/users/0/user/client-certificate-data")?;
    let key = PrivateKeyDer::from_pem_slice(&pem("/users/0/user/client-key-data")?)
        .map_err(|_| Error::new("kubeadm's kubeconfig has a key that cannot be read"))?;

    let mut config =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_root_certificates(roots).with_client_auth_cert(chain, key)
            })
            .context("cannot use kubeadm's kubeconfig")?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}
