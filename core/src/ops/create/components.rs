//! Starting Kubernetes' components in each node.

use futures_util::future::try_join_all;
use tracing::instrument;

use crate::engine::Engine;
use crate::model::paths::COMPONENT_CERTIFICATES;
use crate::model::{Config, Files, NodeFile, Role};
use crate::node::BringUp;
use crate::plan::{NodePlan, Plan, SERVING_CERTIFICATE, SHARED_KEYS, mounts};
use crate::util::error::Context;
use crate::{Error, Result};

/// kind's words for what has failed, which scripts match.
pub(super) const INITIALIZING: &str = "failed to init node with kubeadm";
pub(super) const JOINING: &str = "failed to join node with kubeadm";

#[instrument(name = "components", skip_all, fields(node = node.container))]
pub(super) async fn start_node(
    engine: &Engine,
    config: &Config,
    node: &NodePlan,
    credentials: Vec<NodeFile>,
) -> Result<()> {
    let mut files = [node.files.clone(), credentials].concat();
    let config = config.nodes.iter().find(|it| it.name == node.container);
    if config.and_then(|it| mounts::holding(it, SERVING_CERTIFICATE[0])).is_none() {
        files.extend(self_signed(&[&node.name], SERVING_CERTIFICATE.map(Into::into))?);
    }
    if node.role == Role::ControlPlane {
        for program in ["kube-scheduler", "kube-controller-manager"] {
            let path =
                |extension| format!("{COMPONENT_CERTIFICATES}/{program}/{program}.{extension}");
            files.extend(self_signed(&["localhost", "127.0.0.1"], ["crt", "key"].map(path))?);
        }
    }
    BringUp::new(engine, &node.container).start(node.role, &node.settings, &files).await
}

/// Starts the nodes of a role, but for the first control plane, with what that one has made.
pub(super) async fn start_others(
    engine: &Engine,
    config: &Config,
    plan: &Plan,
    role: Role,
    made: &Files,
) -> Result<()> {
    let copy = |from: &str, to: &str| {
        let file = made.get(from).ok_or_else(|| Error::new(format!("kubeadm made no {from}")))?;
        Ok::<_, Error>(NodeFile { path: to.into(), ..file.clone() })
    };
    let in_pki = |name: &str| format!("{}/{name}", plan.pki_directory);
    let start = async |node: &NodePlan| {
        let credentials = match role {
            // With an external etcd there is no CA for it.
            Role::ControlPlane => {
                SHARED_KEYS.iter().filter_map(|name| made.get(&in_pki(name))).cloned().collect()
            }
            Role::Worker => vec![
                copy(&in_pki("ca.crt"), &in_pki("ca.crt"))?,
                copy(
                    &format!("/run/rekind/kubelets/{}", node.name),
                    "/etc/kubernetes/kubelet.conf",
                )?,
            ],
        };
        start_node(engine, config, node, credentials).await
    };
    try_join_all(plan.others_with(role).map(|node| start(node))).await.context(JOINING)?;
    Ok(())
}

/// A certificate and its key, like those that a component would spend two RSA keys on.
fn self_signed(names: &[&str], [certificate, key]: [String; 2]) -> Result<[NodeFile; 2]> {
    let names = Vec::from_iter(names.iter().copied().map(String::from));
    let made = rcgen::generate_simple_self_signed(names).context("cannot make a certificate")?;
    Ok([
        NodeFile::plain(certificate, made.cert.pem()),
        NodeFile::secret(key, made.signing_key.serialize_pem()),
    ])
}
