//! A kubelet's serving certificate, from the cluster's CA.
//!
//! With `serverTLSBootstrap` a kubelet would ask for its own, but would serve no logs whenever nobody
//! was there to approve.

use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;
use tokio::time::timeout;

use crate::kubernetes::objects::object;
use crate::kubernetes::{ApiClient, wait_for};
use crate::model::{NodeFile, NodeStatus};
use crate::node::NodeShell;
use crate::plan::SERVING_CERTIFICATE;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Result};

/// The controller manager may have to be elected first.
const SIGNING_LIMIT: Duration = Duration::from_secs(180);

pub(in crate::ops) async fn renew(api: &ApiClient, node: NodeShell<'_>) -> Result<()> {
    let (key, request) =
        request(&node.status().await?).context("cannot make a certificate request")?;
    let certificate = timeout(SIGNING_LIMIT, sign(api, request)).await.map_err(|_| {
        Error::of(ErrorKind::TimedOut, format!("the certificate of {} is not signed", node.name()))
            .with_hint("the controller manager needs its controller csrsigning, and the CA's key")
    })??;
    let [certificate_path, key_path] = SERVING_CERTIFICATE;
    node.write(&[NodeFile::plain(certificate_path, certificate), NodeFile::secret(key_path, key)])
        .await?;
    node.restart_kubelet().await
}

/// The key and the request, in PEM. The signer takes only this subject.
fn request(node: &NodeStatus) -> Result<(String, String), rcgen::Error> {
    let addresses = node.node_ips().into_iter().map(|it| it.to_string());
    let mut wanted = CertificateParams::new(Vec::from_iter(addresses.chain([node.node_name()])))?;
    wanted.distinguished_name = DistinguishedName::new();
    wanted.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    wanted.distinguished_name.push(DnType::CommonName, format!("system:node:{}", node.node_name()));
    let key = KeyPair::generate()?;
    Ok((key.serialize_pem(), wanted.serialize_request(&key)?.pem()?))
}

async fn sign(api: &ApiClient, request: String) -> Result<Vec<u8>> {
    let requests = api.all::<CertificateSigningRequest>();
    let wanted = object(json!({
        "metadata": { "generateName": "rekind-kubelet-" },
        "spec": {
            "request": ByteString(request.into()),
            "signerName": "kubernetes.io/kubelet-serving",
            "usages": ["digital signature", "server auth"],
        },
    }))?;
    let name = requests.create(&PostParams::default(), &wanted).await?.name_any();
    let approval = json!({ "status": { "conditions": [{ "type": "Approved", "status": "True", "reason": "Rekind" }] } });
    requests.patch_approval(&name, &PatchParams::default(), &Patch::Merge(approval)).await?;
    let issued = |it: &CertificateSigningRequest| Some(it.status.as_ref()?.certificate.clone()?.0);
    Ok(issued(&wait_for(&requests, &name, |it| issued(it).is_some()).await?).unwrap_or_default())
}
