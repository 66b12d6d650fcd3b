//! A control plane's etcd member, through the JSON that etcd speaks beside gRPC.

use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper::{Method, Request, Uri, header};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::patiently;
use super::tunnel::{Credentials, Server};
use crate::engine::Engine;
use crate::model::NodeStatus;
use crate::model::paths::ETCD_MANIFEST;
use crate::node::NodeShell;
use crate::util::error::Context;
use crate::util::json::Json;
use crate::{Error, ErrorKind, Result};

/// The flag by which a member carries on alone with the data that it has.
pub(crate) const FORCE_NEW_CLUSTER: &str = "force-new-cluster";
/// Every certificate that kubeadm makes for etcd has this name.
const SERVER_NAME: &str = "localhost";
const REQUEST_LIMIT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct EtcdMember {
    pub id: u64,
    /// Empty until it has first started.
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub is_learner: bool,
}

impl EtcdMember {
    pub(crate) fn is_at(&self, addresses: &[IpAddr]) -> bool {
        let mut hosts = self.peer_urls.iter().filter_map(|url| address(url)?.0.parse().ok());
        hosts.any(|host| addresses.contains(&host))
    }
}

pub(crate) struct EtcdClient {
    tls: TlsConnector,
    for_clients: Server,
    for_peers: Server,
}

impl EtcdClient {
    /// It has the member's own identity. `None` if the node has no member.
    pub(crate) async fn of(
        engine: &Engine,
        node: &str,
        status: &NodeStatus,
    ) -> Result<Option<Self>> {
        if !status.has(ETCD_MANIFEST) {
            return Ok(None);
        }
        let lacks = |what: &str| Error::new(format!("etcd on {node} has no {what}"));
        let flag = |name| status.etcd_flag(name).ok_or_else(|| lacks(name));
        let server = |name| {
            let address = flag(name)?.split(',').find_map(address).ok_or_else(|| lacks(name))?;
            Ok::<_, Error>(Server {
                engine: engine.clone(),
                node: node.into(),
                address,
                is_new: false,
            })
        };
        let paths = [flag("trusted-ca-file")?, flag("peer-cert-file")?, flag("peer-key-file")?];
        let files = NodeShell::new(engine, node).read(&paths).await?;
        let [ca, certificate, key] = paths
            .each_ref()
            .map(|path| files.get(path).map(|it| &*it.contents).ok_or_else(|| lacks(path)));
        let credentials = Credentials { ca: ca?, certificate: certificate?, key: key? };
        Ok(Some(Self {
            tls: credentials.connector("http/1.1")?,
            for_clients: server("listen-client-urls")?,
            for_peers: server("listen-peer-urls")?,
        }))
    }

    /// Asks once, and at the peers' port, since only that answers while there is no quorum.
    pub(crate) async fn members(&self) -> Result<Vec<EtcdMember>> {
        let reply = self.send(&self.for_peers, Method::GET, "/members", Bytes::new()).await?;
        serde_json::from_value(reply).context("cannot read etcd's members")
    }

    /// Waits until it lists its members, and they are as `wanted`.
    pub(crate) async fn await_members(
        &self,
        wanted: impl Fn(&[EtcdMember]) -> bool,
    ) -> Result<Vec<EtcdMember>> {
        let unwanted = || Error::new("etcd's members are not as they should be");
        patiently(async || Some(self.members().await?).filter(|it| wanted(it)).ok_or_else(unwanted))
            .await
    }

    /// etcd refuses if the others would have no quorum, and for five seconds after a member has joined.
    pub(crate) async fn remove_members(
        &self,
        is_meant: impl Fn(&EtcdMember) -> bool,
    ) -> Result<()> {
        let remove = async || {
            for member in self.members().await?.iter().filter(|it| is_meant(it)) {
                self.call("/v3/cluster/member/remove", json!({ "ID": member.id.to_string() }))
                    .await?;
            }
            Ok(())
        };
        patiently(remove).await.context("etcd does not let its member go")
    }

    /// Gives each member the peer URLs that `edit` makes of its own.
    pub(crate) async fn move_members(&self, edit: impl Fn(&str) -> String) -> Result<()> {
        let update = async || {
            for member in self.members().await? {
                let urls = Vec::from_iter(member.peer_urls.iter().map(|url| edit(url)));
                if urls != member.peer_urls {
                    let request = json!({ "ID": member.id.to_string(), "peerURLs": urls });
                    self.call("/v3/cluster/member/update", request).await?;
                }
            }
            Ok(())
        };
        patiently(update).await.context("etcd does not take its members' addresses")
    }

    pub(crate) async fn delete(&self, key: &str) -> Result<()> {
        let request = json!({ "key": BASE64_STANDARD.encode(key) });
        let delete = async || self.call("/v3/kv/deleterange", request.clone()).await.map(drop);
        patiently(delete).await.context("etcd does not answer")
    }

    /// The reply to HashKV: the hash of its data at a revision, or at the latest for 0.
    pub(crate) async fn hash(&self, revision: &str) -> Result<Value> {
        let ask =
            async || self.call("/v3/maintenance/hashkv", json!({ "revision": revision })).await;
        patiently(ask).await.context("etcd does not answer")
    }

    async fn call(&self, path: &str, request: Value) -> Result<Value> {
        self.send(&self.for_clients, Method::POST, path, request.to_string().into()).await
    }

    async fn send(
        &self,
        server: &Server,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Value> {
        let exchange = async {
            let mut tasks = JoinSet::new();
            let stream = server.connect(&self.tls, SERVER_NAME, &mut tasks).await?;
            let (mut sender, driver) =
                http1::handshake(TokioIo::new(stream)).await.context(path)?;
            tasks.spawn(async { drop(driver.await) });
            let request =
                Request::builder().method(method).uri(path).header(header::HOST, SERVER_NAME);
            let request = request.body(Full::new(body)).context(path)?;
            let response = sender.send_request(request).await.context(path)?;
            let (status, body) = (response.status(), response.collect().await.context(path)?);
            let reply: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
            if !status.is_success() {
                return Err(Error::new(reply["message"].as_str().unwrap_or(status.as_str())));
            }
            Ok(reply)
        };
        let silence =
            |_| Error::of(ErrorKind::TimedOut, format!("etcd on {} is silent", server.node));
        timeout(REQUEST_LIMIT, exchange).await.map_err(silence)?
    }
}

/// The host and the port of one of etcd's URLs.
fn address(url: &str) -> Option<(String, u16)> {
    let url: Uri = url.parse().ok()?;
    Some((url.host()?.trim_matches(['[', ']']).into(), url.port_u16()?))
}

/// Those that differ from some peer, and have no majority. Hashes compare only if the members have
/// compacted their history alike.
pub(crate) fn outvoted(hashes: &[Value]) -> impl Iterator<Item = usize> {
    hashes.iter().enumerate().filter_map(|(index, own)| {
        let alike = hashes
            .iter()
            .filter(|it| it["compact_revision"].text() == own["compact_revision"].text());
        let differing = alike.filter(|it| it["hash"] != own["hash"]).count();
        (differing > 0 && differing * 2 >= hashes.len()).then_some(index)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_minority_is_the_damaged_one() {
        let outvoted = |hashes: &[(u32, &str)]| {
            let reply =
                |(hash, compacted): &_| json!({ "hash": hash, "compact_revision": compacted });
            super::outvoted(&Vec::from_iter(hashes.iter().map(reply))).collect::<Vec<_>>()
        };
        assert_eq!(outvoted(&[(1, "5"), (2, "5"), (1, "5")]), [1]);
        assert_eq!(outvoted(&[(1, "5"), (2, "5")]), [0, 1]);
        assert!(outvoted(&[(1, "5"), (1, "5"), (2, "9")]).is_empty());
    }
}
