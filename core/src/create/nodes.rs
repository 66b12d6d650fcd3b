//! Starting Kubernetes' components in each node.

use futures_util::future::try_join_all;
use tracing::instrument;

use super::Creation;
use crate::config::{NodeConfig, Role};
use crate::error::Context;
use crate::node::{BringUp, Files, NodeFile, Settings, Survey, archive};
use crate::plan::{AUTHORITIES, NodePlan, Plan, SERVING_CERTIFICATE, SHARED_KEYS, mounts};
use crate::{Error, Result, containerd, registry};

impl Creation<'_> {
    pub(super) fn inside(&self, node: &NodePlan) -> BringUp {
        BringUp::new(self.engine, &node.container)
    }

    #[instrument(name = "load balancer", skip_all)]
    pub(super) async fn configure_load_balancer(&self, name: &str, plan: &Plan) -> Result<()> {
        let unpack = self.engine.command(name, ["tar", "-C", "/", "-x"]);
        unpack.input(archive(&plan.load_balancer_files)?).run().await.map(drop)
    }

    /// What containerd needs beyond the image: the user's config, patches, mirrors and authorities.
    pub(super) async fn runtime(
        &self,
        node: &NodeConfig,
        survey: &Survey,
        network: &str,
    ) -> Result<(Vec<NodeFile>, Settings)> {
        let (mut files, mut settings) = (Vec::new(), Settings::new());
        for (index, authority) in self.config.settings.ca_certificates.iter().enumerate() {
            files.push(NodeFile::plain(format!("{AUTHORITIES}-{index}.crt"), authority.clone()));
            settings.insert("NEW_AUTHORITIES", "yes".into());
        }
        let mounted = survey.mounted_containerd_config.as_deref();
        let adopted =
            mounted.map(|it| containerd::adopt(it, &survey.containerd_config)).transpose()?;
        files.extend(adopted.clone().map(|text| NodeFile::secret(containerd::CONFIG_PATH, text)));
        let mut patches = self.config.containerd_patches.clone();
        patches.merge.extend(registry::containerd_patch(self.config, network)?);
        if patches != Default::default() {
            let banner = self.engine.command(&node.name, ["containerd", "--version"]).run().await?;
            let major = containerd_major(&String::from_utf8_lossy(&banner));
            let patched = containerd::patch(
                adopted.as_ref().unwrap_or(&survey.containerd_config),
                major,
                &patches,
                self.engine.reporter(),
            )?;
            // They can hold registry passwords.
            files.extend(patched.into_iter().map(|(path, text)| NodeFile::secret(path, text)));
        }
        settings.extend((!files.is_empty()).then(|| ("RESTART_CONTAINERD", "yes".into())));
        Ok((files, settings))
    }

    #[instrument(name = "components", skip_all, fields(node = node.container))]
    pub(super) async fn start_node(
        &self,
        node: &NodePlan,
        credentials: Vec<NodeFile>,
    ) -> Result<()> {
        let mut files = [node.files.clone(), credentials].concat();
        let config = self.config.nodes.iter().find(|it| it.name == node.container);
        if config.and_then(|it| mounts::holding(it, SERVING_CERTIFICATE[0])).is_none() {
            files.extend(serving_certificate(&node.name)?);
        }
        self.inside(node).start(node.role, &node.settings, &files).await
    }

    /// Starts the nodes of a role, but for the first control plane, with what that one has made.
    pub(super) async fn start_others(&self, plan: &Plan, role: Role, made: &Files) -> Result<()> {
        let copy = |from: &str, to: &str| {
            let file =
                made.get(from).ok_or_else(|| Error::new(format!("kubeadm made no {from}")))?;
            Ok::<_, Error>(NodeFile { path: to.into(), ..file.clone() })
        };
        let in_pki = |name: &str| format!("{}/{name}", plan.pki_directory);
        let start = async |node: &NodePlan| {
            let credentials = match role {
                // With an external etcd there is no authority for it.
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
            self.start_node(node, credentials).await
        };
        try_join_all(plan.others_with(role).map(|node| start(node)))
            .await
            .context("failed to join node with kubeadm")?;
        Ok(())
    }
}

/// Self-signed, like the one that the kubelet would spend two RSA keys on.
fn serving_certificate(node: &str) -> Result<[NodeFile; 2]> {
    let made =
        rcgen::generate_simple_self_signed([node.into()]).context("cannot make a certificate")?;
    Ok([
        NodeFile::plain(SERVING_CERTIFICATE[0], made.cert.pem()),
        NodeFile::secret(SERVING_CERTIFICATE[1], made.signing_key.serialize_pem()),
    ])
}

/// From `containerd github.com/containerd/containerd/v2 v2.3.4 abc`. What is unreadable is new.
fn containerd_major(banner: &str) -> u64 {
    let version = banner.split_whitespace().nth(2).unwrap_or_default().trim_start_matches('v');
    version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(2)
}

#[cfg(test)]
mod tests {
    use super::containerd_major;

    #[test]
    fn containerd_is_dated_by_its_banner() {
        assert_eq!(
            containerd_major("containerd github.com/containerd/containerd 1.7.24~ds1 1.7.24"),
            1
        );
        assert_eq!(
            containerd_major("containerd github.com/containerd/containerd v1.7.15 926c958"),
            1
        );
        assert_eq!(
            containerd_major("containerd github.com/containerd/containerd/v2 2.3.4+unknown"),
            2
        );
    }
}
