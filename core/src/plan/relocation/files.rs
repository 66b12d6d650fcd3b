//! The files that a node needs anew before it boots.

use serde_json::{Value, json};

use super::Relocation;
use crate::model::paths::{
    BRING_UP_CONF, CONTAINERD_CONFIG, KUBEADM_CONF, KUBECONFIGS, KUBELET_FLAGS, ROUTES, SUBNETS,
    covers,
};
use crate::model::stored::Record;
use crate::model::{ContainerdPatches, Files, NodeConfig, NodeFile, Role};
use crate::plan::containerd::{self, MIRRORS};
use crate::plan::kubeadm::ApiVersion;
use crate::plan::{Forecast, registry, tuning};
use crate::util::json::{Json, child};
use crate::util::yaml;
use crate::{Reporter, Result};

/// The certificates that name the node's addresses.
const CERTIFICATES: [&str; 3] = ["apiserver", "etcd/server", "etcd/peer"];

/// Whether a node's file is one in which kubeadm or rekind name a container or its address.
pub(crate) fn is_affected(path: &str) -> bool {
    [CONTAINERD_CONFIG, KUBEADM_CONF, KUBELET_FLAGS, ROUTES, SUBNETS].contains(&path)
        || KUBECONFIGS.contains(&path)
        || ["/etc/kubernetes/manifests", MIRRORS].iter().any(|it| covers(it, path))
}

impl Relocation<'_> {
    /// `own` and `first` are the [affected](is_affected) files of this node and of the first
    /// control plane, whose patches configure the cluster.
    pub(crate) fn files(
        &self,
        node: &NodeConfig,
        own: &Files,
        first: &Files,
    ) -> Result<Vec<NodeFile>> {
        let mut files = vec![self.hosts(true), Record::of(self.config).to_file()];
        for file in own.iter() {
            let Ok(saved) = str::from_utf8(&file.contents) else { continue };
            let mut text = self.rewrite(saved);
            if file.path == KUBELET_FLAGS && !text.contains("--hostname-override=") {
                let name = Forecast::of(self.config, node).name;
                text = text.replacen("=\"", &format!("=\"--hostname-override={name} "), 1);
            }
            files.extend(
                (text != saved).then(|| NodeFile { contents: text.into(), ..file.clone() }),
            );
        }
        files.extend(self.mirror_for_new_port(own)?);
        if node.role == Role::ControlPlane {
            files.push(NodeFile::secret(BRING_UP_CONF, self.certificate_config(node, own, first)?));
        }
        Ok(files)
    }

    /// The files that kubeadm must find missing, to make them again from [`BRING_UP_CONF`].
    pub(crate) fn stale_certificates(&self, node: &NodeConfig) -> Vec<String> {
        let pki = Forecast::of(self.config, node).pki_directory;
        let pair = |name| ["crt", "key"].map(|extension| format!("{pki}/{name}.{extension}"));
        CERTIFICATES.into_iter().flat_map(pair).collect()
    }

    fn certificate_config(&self, node: &NodeConfig, own: &Files, first: &Files) -> Result<String> {
        let document = |files: &Files, kind: &str| -> Result<Value> {
            let all = yaml::parse_all(&self.rewrite(&files.required_text(KUBEADM_CONF)?))?;
            Ok(all.into_iter().find(|it| it["kind"] == kind).unwrap_or_default())
        };
        let (mut cluster, init) =
            (document(first, "ClusterConfiguration")?, document(own, "InitConfiguration")?);
        let extend =
            |list: &mut Value, more: Vec<Value>| *list = [list.items(), &more].concat().into();
        let names = [self.saved.endpoint_name(), self.config.eventual_load_balancer()];
        extend(child(child(&mut cluster, "apiServer"), "certSANs"), names.map(Value::from).into());
        // Its peers will first call it at these.
        let former = self.move_of(&node.name).into_iter().flat_map(|it| &it.from);
        let etcd = child(child(&mut cluster, "etcd"), "local");
        extend(child(etcd, "peerCertSANs"), former.map(|it| json!(it)).collect());
        let is_new = cluster["apiVersion"].text().ends_with(&ApiVersion::V1beta4.to_string());
        tuning::quick_keys(
            &mut cluster,
            if is_new { ApiVersion::V1beta4 } else { ApiVersion::V1beta3 },
        );
        Ok([yaml::to_string(&cluster)?, yaml::to_string(&init)?].join("---\n"))
    }

    /// Lets pods pull from the registry under the port that the user now pushes to.
    fn mirror_for_new_port(&self, own: &Files) -> Result<Vec<NodeFile>> {
        let mirrors = registry::own_mirror(self.saved).zip(registry::own_mirror(self.config));
        let Some(((old, _), new)) = mirrors.filter(|(old, new)| old != new) else {
            return Ok(Vec::new());
        };
        let hosts_toml = |registry: &str| format!("{MIRRORS}/{registry}/hosts.toml");
        if let Some(text) = own.text(&hosts_toml(&old)) {
            return Ok(vec![NodeFile::secret(hosts_toml(&new.0), self.rewrite(&text))]);
        }
        // Only containerd 1 keeps mirrors in its config.
        let patches =
            ContainerdPatches { merge: vec![registry::mirror_patch([new])?], ..Default::default() };
        let config = self.rewrite(&own.required_text(CONTAINERD_CONFIG)?);
        let patched = containerd::patch(&config, 1, &patches, &Reporter::default())?;
        Ok(patched.into_iter().map(|(path, text)| NodeFile::secret(path, text)).collect())
    }
}
