//! Switching a setting of a cluster that runs. Each takes the config before and the one after, and
//! with the two exchanged takes itself back.

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DeleteParams;

use crate::cluster::observe::Observed;
use crate::engine::Engine;
use crate::host::{Consent, Daemon, Note};
use crate::kubernetes::objects::object;
use crate::kubernetes::{create_if_absent, unless_overtaken};
use crate::model::paths::{CONTAINERD_CONFIG, KUBELET_FLAGS};
use crate::model::{Config, NodeFile, Survey, labels};
use crate::node::{BringUp, NodeShell};
use crate::ops::metrics;
use crate::ops::provision::logins::Logins;
use crate::ops::provision::{Provision, containerd, join};
use crate::plan::changes::{Aspect, lacking};
use crate::plan::kubelet_flags::KubeletFlags;
use crate::plan::{self, CA_BUNDLE, registry};
use crate::{Error, Result, cloud};

/// A container's environment cannot change, so containerd gets these names for `NO_PROXY` from a file.
const BYPASS_PROXY: &str = r#"[ -n "$NO_PROXY" ] || exit 1
mkdir -p /etc/systemd/system/containerd.service.d
printf '[Service]\nEnvironmentFile=/kind/rekind/no-proxy\n' >/etc/systemd/system/containerd.service.d/rekind-no-proxy.conf
printf 'NO_PROXY=%s,%s\n' "$NO_PROXY" "$0" >/kind/rekind/no-proxy && systemctl daemon-reload"#;

pub(super) async fn switch(
    provision: &Provision<'_>,
    observed: &Observed,
    aspect: &Aspect,
    configs: [&Config; 2],
) -> Result<()> {
    let (cluster, api, [_, after]) = (&observed.cluster, &observed.api()?.client, configs);
    let (engine, settings) = (cluster.engine(), &after.settings);
    let nodes = || observed.running_members().map(|(name, _)| cluster.shell(name));
    match aspect {
        Aspect::Authorities => try_join_all(nodes().map(|it| trust(it, configs))).await.map(drop),
        Aspect::Logins => {
            let logins = Logins::of(engine, after).await?;
            try_join_all(nodes().map(|it| logins.replace(engine, it.name()))).await?;
            Consent::from(settings).save(cluster.name())
        }
        Aspect::Registry => {
            replace_registry(provision, observed, after).await?;
            lead_pulls(observed, configs).await
        }
        Aspect::Caches => {
            let mut caches = after.clone();
            caches.settings.registry_port = None;
            join::add_registries(provision, cluster, &caches).await?;
            lead_pulls(observed, configs).await
        }
        Aspect::EngineImages => {
            Daemon::engine_images(cluster.name()).dismiss().await;
            lead_pulls(observed, configs).await?;
            if settings.engine_images {
                containerd::warn_of_hidden_engine_images(
                    engine,
                    cluster.running_control_plane()?.name(),
                )
                .await?;
            }
            Consent::from(settings).save(cluster.name())
        }
        // It reads its settings as it starts, which is once they are recorded.
        Aspect::CloudProvider => {
            Daemon::cloud_provider(cluster.name()).dismiss().await;
            if settings.cloud_provider { Ok(()) } else { cloud::withdraw(cluster, api).await }
        }
        Aspect::Metrics if settings.metrics => metrics::install(engine, after).await,
        Aspect::Metrics => metrics::remove(api).await,
        _ => Ok(()),
    }
}

async fn trust(node: NodeShell<'_>, [before, after]: [&Config; 2]) -> Result<()> {
    let mut bundle = node.read(&[CA_BUNDLE]).await?.required_text(CA_BUNDLE)?;
    let [old, new] = [before, after].map(|it| &it.settings.ca_certificates);
    // Each has an empty line before it, unlike a copy that the image has brought.
    for certificate in lacking(old, new) {
        bundle = bundle.replace(&format!("\n\n{certificate}"), "\n");
    }
    for entry in new.iter().map(|certificate| format!("\n{certificate}")) {
        if !bundle.contains(&format!("\n{entry}")) {
            bundle += &entry;
        }
    }
    remove(node, containerd::authorities(before).map(|file| file.path)).await?;
    let files = containerd::authorities(after).chain([NodeFile::plain(CA_BUNDLE, bundle)]);
    node.write(&Vec::from_iter(files)).await?;
    restart_containerd(node).await
}

async fn remove(node: NodeShell<'_>, paths: impl Iterator<Item = String>) -> Result<()> {
    let paths = Vec::from_iter(paths);
    node.run(&Vec::from_iter(
        ["rm", "-f", "--"].into_iter().chain(paths.iter().map(String::as_str)),
    ))
    .await
}

/// Its containers run on meanwhile.
async fn restart_containerd(node: NodeShell<'_>) -> Result<()> {
    node.run(&["systemctl", "restart", "containerd"]).await
}

async fn replace_registry(
    provision: &Provision<'_>,
    observed: &Observed,
    after: &Config,
) -> Result<()> {
    let (cluster, port) = (&observed.cluster, after.registry_port().map(|it| it.to_string()));
    let own = cluster.helpers().await?.into_iter().find(|it| it.purpose() == registry::PURPOSE);
    if own.as_ref().map(|it| it.label(labels::REGISTRY_PORT)) != port.as_deref() {
        cluster.engine().remove_all(&Vec::from_iter(own.map(|it| it.name().into()))).await?;
        join::add_own_registry(provision, cluster, after).await?;
    }
    let config_maps = observed.api()?.client.within::<ConfigMap>("kube-public");
    unless_overtaken(config_maps.delete(registry::ADVERTISEMENT, &DeleteParams::default()).await)?;
    match registry::advertisement(after)? {
        Some(hosting) => create_if_absent(&config_maps, &object(hosting)?).await.map(drop),
        None => Ok(()),
    }
}

/// Gives every node's containerd the mirrors that the registry, the caches and the engine's images are.
async fn lead_pulls(observed: &Observed, configs: [&Config; 2]) -> Result<()> {
    let (cluster, network) = (&observed.cluster, observed.cluster.network().await?);
    let [former, patches] = configs.map(|it| registry::containerd_patches(it, &network));
    let patches = [&former?, &patches?];
    let [old, new] = configs
        .map(|it| Vec::from_iter(registry::mirrors(it, &network).into_iter().map(|it| it.1)));
    let ours = Vec::from_iter(
        old.iter().map(|it| registry::url(it)).chain([registry::engine_images_url()]),
    );
    let lead = async |node: NodeShell<'_>| {
        let (config, major) = tokio::try_join!(
            node.read(&[CONTAINERD_CONFIG]),
            containerd::major_version(cluster.engine(), node.name())
        )?;
        let config = config.required_text(CONTAINERD_CONFIG)?;
        let files = plan::containerd::repatch(&config, major, patches, &ours)?;
        remove(node, files.iter().filter(|(_, text)| text.is_none()).map(|(path, _)| path.clone()))
            .await?;
        let written =
            files.into_iter().filter_map(|(path, text)| Some(NodeFile::secret(path, text?)));
        node.write(&Vec::from_iter(written)).await?;
        if !new.is_empty() {
            node.try_to(&["/bin/sh", "-c", BYPASS_PROXY, &new.join(",")]).await?;
        }
        restart_containerd(node).await
    };
    try_join_all(observed.running_members().map(|(name, _)| lead(cluster.shell(name))))
        .await
        .map(drop)
}

/// Gives a kubelet the flags that follow from a change of its node's config.
pub(super) async fn retune_kubelet(
    engine: &Engine,
    node: &str,
    configs: [&Config; 2],
) -> Result<()> {
    let survey = BringUp::new(engine, node).describe().await?;
    let shell = NodeShell::new(engine, node);
    if write_kubelet_flags(shell, configs.map(|it| (it, &survey))).await? {
        shell.restart_kubelet().await?;
    }
    Ok(())
}

/// Says whether the two have different ones.
pub(super) async fn write_kubelet_flags(
    node: NodeShell<'_>,
    states: [(&Config, &Survey); 2],
) -> Result<bool> {
    let [former, flags] = states.map(|(config, survey)| {
        let own =
            config.node(node.name()).ok_or_else(|| Error::new("the record lacks the node"))?;
        KubeletFlags::of(config, own, survey)
    });
    let (former, flags) = (former?, flags?);
    if flags != former {
        let file = node.read(&[KUBELET_FLAGS]).await?.required_text(KUBELET_FLAGS)?;
        node.write(&[NodeFile::plain(KUBELET_FLAGS, flags.edit(&former, &file))]).await?;
    }
    Ok(flags != former)
}
