//! Putting a load balancer in front of the control planes, and leading the cluster to it.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::cluster::observe::Observed;
use crate::cluster::{Cluster, access};
use crate::engine::Engine;
use crate::host::kubeconfig::Kubeconfigs;
use crate::kubernetes::{ApiClient, SYSTEM_NAMESPACE, unless_overtaken};
use crate::model::files::archive;
use crate::model::paths::{KUBEADM_CONF, KUBECONFIGS};
use crate::model::{API_PORT, Config, NodeFile};
use crate::node::NodeShell;
use crate::ops::provision::{Provision, join};
use crate::plan::{SingleControlPlaneFlags, kubeadm, load_balancer};
use crate::util::yaml;
use crate::{Result, Step};

/// Each static pod, and its place in kubeadm's ClusterConfiguration.
const PODS: [(&str, &str); 3] = [
    ("etcd", "/etcd/local"),
    ("kube-controller-manager", "/controllerManager"),
    ("kube-scheduler", "/scheduler"),
];

/// Makes the load balancer anew.
pub(super) async fn replace(provision: &Provision<'_>, observed: &Observed) -> Result<()> {
    join::add_load_balancer(provision, observed).await?;
    let name = observed.cluster.name();
    let hint = format!("if kubectl is refused, run `rekind export kubeconfig --name {name}`");
    observed.cluster.reporter().warn(
        "the API's load balancer is recreated, on its old port if that is known and free",
        hint,
    );
    Ok(())
}

/// For a cluster that has just got one.
pub(crate) async fn lead_user_to_load_balancer(
    cluster: &Cluster,
    kubeconfigs: &Kubeconfigs,
) -> Result<()> {
    kubeconfigs.merge(&access::kubeconfig(cluster, false).await?).await?;
    cluster.reporter().note("The kubeconfig has the port of the API's load balancer");
    Ok(())
}

pub(crate) async fn configure(engine: &Engine, balancer: &str, files: &[NodeFile]) -> Result<()> {
    let update = engine.command(balancer, ["/bin/sh", "-c", load_balancer::UPDATE]);
    update.input(archive(files)?).run().await.map(drop)
}

/// Leads all that uses the first control plane to the load balancer. Each node's `kubeadm.conf` is
/// changed last, so that it tells whether all is done.
pub(super) async fn repoint(observed: &Observed) -> Result<()> {
    let (config, api) = (observed.desired()?, &observed.api()?.client);
    let [old, new] = [config.first_control_plane_name(), config.endpoint_name()]
        .map(|name| format!("{name}:{API_PORT}"));
    let repoint = async {
        prepare_for_elections(observed, &config).await?;
        api.ready().await?;
        repoint_objects(api, &old, &new).await?;
        let nodes = observed.running_members().map(|(name, _)| observed.cluster.shell(name));
        try_join_all(nodes.map(|node| repoint_node(node, &old, &new))).await.map(drop)
    };
    observed.cluster.reporter().step(Step::ConfigureLoadBalancer, repoint).await
}

async fn repoint_node(node: NodeShell<'_>, old: &str, new: &str) -> Result<()> {
    let files = node.read(&[&KUBECONFIGS[..], &[KUBEADM_CONF]].concat()).await?;
    let edited = |path: &str| Some(NodeFile::secret(path, files.text(path)?.replace(old, new)));
    node.write(&Vec::from_iter(KUBECONFIGS.into_iter().filter_map(edited))).await?;
    node.restart_kubelet().await?;
    node.write(edited(KUBEADM_CONF).as_slice()).await
}

async fn repoint_objects(api: &ApiClient, old: &str, new: &str) -> Result<()> {
    let config_maps = [
        (SYSTEM_NAMESPACE, "kubeadm-config"),
        (SYSTEM_NAMESPACE, "kube-proxy"),
        ("kube-public", "cluster-info"),
    ];
    for (namespace, name) in config_maps {
        edit_config_map(api, namespace, name, |_, text| Ok(text.replace(old, new))).await?;
    }
    let daemon_sets = api.within::<DaemonSet>(SYSTEM_NAMESPACE);
    unless_overtaken(daemon_sets.restart("kube-proxy").await)?;
    let pod = daemon_sets.get_opt("kindnet").await?.and_then(|it| it.spec?.template.spec);
    for container in pod.into_iter().flat_map(|pod| pod.containers) {
        let stale = container.env.iter().flatten().filter(|it| it.value.as_deref() == Some(old));
        let env: Vec<_> = stale.map(|it| json!({ "name": it.name, "value": new })).collect();
        let patch = json!({ "spec": { "template": { "spec": { "containers": [{ "name": container.name, "env": env }] } } } });
        daemon_sets.patch("kindnet", &PatchParams::default(), &Patch::Strategic(patch)).await?;
    }
    Ok(())
}

/// `edit` gets each key with its text. It is no fault if there is no such ConfigMap.
async fn edit_config_map(
    api: &ApiClient,
    namespace: &str,
    name: &str,
    edit: impl Fn(&str, &str) -> Result<String>,
) -> Result<()> {
    let config_maps = api.within::<ConfigMap>(namespace);
    let mut changed = BTreeMap::new();
    for (key, text) in config_maps.get_opt(name).await?.and_then(|it| it.data).unwrap_or_default() {
        changed.extend(Some(edit(&key, &text)?).filter(|it| *it != text).map(|it| (key, it)));
    }
    let patch = Patch::Merge(json!({ "data": changed }));
    unless_overtaken(config_maps.patch(name, &PatchParams::default(), &patch).await)
}

/// Takes back the tuning of a single control plane. What the user's patches set stays.
async fn prepare_for_elections(observed: &Observed, config: &Config) -> Result<()> {
    let name = config.first_control_plane_name();
    let index = config.nodes.iter().position(|node| node.name == name);
    let Some(index) = index.filter(|_| config.control_planes().count() == 1) else { return Ok(()) };
    let (node, status) = (observed.cluster.shell(&name), observed.status_of(&name)?);
    let version = status.version()?;
    let flags =
        SingleControlPlaneFlags::beside(&kubeadm::preview(config, index, &version)?.cluster);
    let without_flags = |text: &str| {
        let mut documents = yaml::parse_all(text)?;
        documents.iter_mut().for_each(|document| flags.remove_from(document));
        Ok(documents.iter().map(yaml::to_string).collect::<Result<Vec<_>>>()?.join("---\n"))
    };

    let uploaded = |key: &str, text: &str| {
        if key == "ClusterConfiguration" { without_flags(text) } else { Ok(text.into()) }
    };
    edit_config_map(&observed.api()?.client, SYSTEM_NAMESPACE, "kubeadm-config", uploaded).await?;
    node.write(&[NodeFile::secret(KUBEADM_CONF, without_flags(status.text(KUBEADM_CONF))?)])
        .await?;
    let paths = PODS.map(|(pod, _)| format!("/etc/kubernetes/manifests/{pod}.yaml"));
    let manifests = node.read(&paths).await?;
    for ((pod, component), path) in PODS.into_iter().zip(&paths) {
        let Some(text) = manifests.text(path) else { continue };
        let mut manifest = yaml::parse(&text)?;
        let command =
            manifest.pointer_mut("/spec/containers/0/command").and_then(Value::as_array_mut);
        if command.is_some_and(|it| flags.undo(component, it)) {
            node.replace_static_pod(pod, yaml::to_string(&manifest)?).await?;
        }
    }
    Ok(())
}
