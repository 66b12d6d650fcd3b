//! Taking back the tuning of a lone control plane, before it gets a peer.

use serde_json::{Value, json};

use super::{Cluster, NodeRole};
use crate::config::Config;
use crate::json::Json;
use crate::node::{KUBEADM_CONF, Member, NodeFile, Running};
use crate::plan::LoneFlags;
use crate::{Result, kubeadm, yaml};

const UPLOADED: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
/// Each static pod, and its place in kubeadm's ClusterConfiguration.
const PODS: [(&str, &str); 3] = [
    ("etcd", "/etcd/local"),
    ("kube-controller-manager", "/controllerManager"),
    ("kube-scheduler", "/scheduler"),
];

impl Cluster {
    /// Leaves it as if it had been made with two. What the user's patches set stays.
    pub(crate) async fn prepare_for_elections(&self, config: &Config) -> Result<()> {
        let name = config.first_control_plane_name();
        let index = config.nodes.iter().position(|node| node.name == name);
        let Some(index) = index.filter(|_| self.nodes_with(NodeRole::ControlPlane).count() == 1)
        else {
            return Ok(());
        };
        let manifest = |pod| format!("/etc/kubernetes/manifests/{pod}.yaml");
        let mut paths = Vec::from(PODS.map(|(pod, _)| manifest(pod)));
        paths.extend(["/kind/version", KUBEADM_CONF].map(String::from));
        let node = Running::new(&self.engine, &name);
        let (files, api) = tokio::try_join!(node.files(&paths), self.api())?;
        let version = files.required_text("/kind/version")?.trim().parse()?;
        let flags = LoneFlags::beside(&kubeadm::preview(config, index, &version)?.cluster);

        let uploaded = api.object(UPLOADED).await?;
        let mut cluster = yaml::parse(uploaded["data"]["ClusterConfiguration"].text())?;
        flags.remove_from(&mut cluster);
        let patch = json!({ "data": { "ClusterConfiguration": yaml::to_string(&cluster)? } });
        api.patch(UPLOADED, "application/merge-patch+json", &patch).await?;

        let mut documents = yaml::parse_all(&files.required_text(KUBEADM_CONF)?)?;
        documents.iter_mut().for_each(|document| flags.remove_from(document));
        let documents = documents.iter().map(yaml::to_string).collect::<Result<Vec<_>>>()?;
        let mut edited = vec![NodeFile::secret(KUBEADM_CONF, documents.join("---\n"))];
        for (pod, component) in PODS {
            let Some(text) = files.text(&manifest(pod)) else { continue };
            let mut object = yaml::parse(&text)?;
            let command = object.pointer_mut("/spec/containers/0/command");
            if command.and_then(Value::as_array_mut).is_some_and(|it| flags.undo(component, it)) {
                let path = format!("/etc/kubernetes/edited/{pod}.yaml");
                edited.push(NodeFile::secret(path, yaml::to_string(&object)?));
            }
        }
        Member::new(&self.engine, &name).replace_pods(&edited).await
    }
}
