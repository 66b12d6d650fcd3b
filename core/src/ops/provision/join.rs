//! Adding containers to a cluster that runs. Unlike the first nodes, these join with `kubeadm join`.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rekind_plugin_api::message::Port;
use serde_json::{Value, json};

use super::boot::{Booted, Former, boot};
use super::prerequisites::{Needs, Prerequisites};
use super::{Provision, containerd, registries, watch};
use crate::cluster::Cluster;
use crate::cluster::observe::Observed;
use crate::host::kubeconfig::Kubeconfigs;
use crate::host::{Consent, Note};
use crate::kubernetes::objects::NodeExt;
use crate::kubernetes::{nodes, readiness};
use crate::model::paths::{HOSTS, KUBEADM_CONF};
use crate::model::stored::Record;
use crate::model::{API_PORT, Boot, Config, HostPort, NodeConfig, NodeFile, Role, Survey};
use crate::node::BringUp;
use crate::ops::load::inherit_images;
use crate::ops::metrics;
use crate::plan::kubeadm::{self, Documents};
use crate::plan::{self, Forecast, SHARED_KEYS};
use crate::util::json::{Json, child};
use crate::{Error, Result, Step};

const DISCOVERY: &str = "/kind/rekind/discovery.conf";

/// A node that is a member, and has yet to learn of the others' pods.
pub(crate) struct Joined {
    pub boot: Boot,
    /// How long it may take to be Ready once it has.
    pub grace: Duration,
}

/// Makes `node`, and joins it. `whole` is the cluster's config with that node in it.
///
/// Until the last step, what is made is no member, and any repair takes it out.
pub(crate) async fn add_node(
    provision: &Provision<'_>,
    observed: &Observed,
    whole: &Config,
    node: &NodeConfig,
    checks: bool,
) -> Result<Joined> {
    let (cluster, api) = (&observed.cluster, observed.api()?);
    let mut alone = whole.with_only(vec![node.clone()]);
    alone.settings.registry_logins = Consent::of(cluster.name()).registry_logins;
    let needs = Needs { network: cluster.network().await?, subnet: None, registry: false, checks };
    let prerequisites = Prerequisites::ensure(provision.engine, &alone, needs).await?;
    let former = Former { addresses: observed.former_addresses(&node.name), ports: Vec::new() };
    let (booted, lender) = boot(provision, &alone, &prerequisites, 1, &former).await?;
    lender.finish().await;

    // Before it joins, or the first pods would fail to pull, and back off.
    give_images(observed, node).await;

    let (shell, join) =
        (cluster.shell(&node.name), join(observed, whole, node, &booted, &prerequisites));
    let join = async {
        let doing = |_: &str| "failed to join node with kubeadm";
        let boot = booted
            .patiently(watch::unless_failing(&[shell], doing, Some(&api.client), Box::pin(join)))
            .await?;
        if !whole.has_workers() {
            nodes::untaint_control_planes(&api.client).await?;
        }
        if whole.settings.metrics {
            metrics::certify_node(&api.client, shell).await?;
        }
        shell.write(&[Record::of(whole).to_file()]).await.map(|()| boot)
    };
    let step = if node.role == Role::Worker { Step::JoinWorkers } else { Step::JoinControlPlanes };
    let boot = cluster.reporter().step(step, join).await?;
    // Its pod network comes after its first report, and the kubelet looks at intervals.
    Ok(Joined { boot, grace: booted.grace() * 4 })
}

/// The node is of use without them.
async fn give_images(observed: &Observed, node: &NodeConfig) {
    let mut members = Vec::from_iter(observed.running_members().map(|(name, _)| name));
    members.sort_by_key(|name| observed.recorded_node(name).is_none_or(|it| it.role != node.role));
    if let Err(error) = inherit_images(&observed.cluster, &members, &node.name).await {
        let error = Error::new(format!("{} lacks images of the other nodes: {error}", node.name));
        observed.cluster.reporter().fault(&error.with_hint("load them again with `rekind load`"));
    }
}

/// Makes the container of the API's load balancer, where one was if it can. A repair configures it.
pub(crate) async fn add_load_balancer(
    provision: &Provision<'_>,
    observed: &Observed,
) -> Result<()> {
    let (cluster, desired) = (&observed.cluster, observed.desired()?);
    let mut alone = desired.with_only(Vec::new());
    alone.settings.keeps_load_balancer = true;
    let needs =
        Needs { network: cluster.network().await?, subnet: None, registry: false, checks: false };
    let prerequisites = Prerequisites::ensure(provision.engine, &alone, needs).await?;
    let asked =
        if let HostPort::Fixed(port) = desired.networking.api_port { Some(port) } else { None };
    let known =
        Kubeconfigs::locate(None).ok().and_then(|it| it.api_of(cluster.name())).map(|it| it.port());
    let port = |host_port| Port { host_port, container_port: API_PORT, ..Port::default() };
    let former = Former {
        addresses: observed.former_addresses(&alone.eventual_load_balancer()),
        ports: known.into_iter().chain(asked).map(port).collect(),
    };
    boot(provision, &alone, &prerequisites, 1, &former).await.map(drop)
}

/// Makes the registry that a config has, empty, and starts its caches.
pub(crate) async fn add_registries(
    provision: &Provision<'_>,
    cluster: &Cluster,
    config: &Config,
) -> Result<()> {
    let needs =
        Needs { network: cluster.network().await?, subnet: None, registry: true, checks: false };
    let mut alone = config.with_only(Vec::new());
    alone.settings.registry_logins.clear();
    let prerequisites = Prerequisites::ensure(provision.engine, &alone, needs).await?;
    registries::start(provision, config, &prerequisites).await
}

/// As [`add_registries`], without the caches.
pub(crate) async fn add_own_registry(
    provision: &Provision<'_>,
    cluster: &Cluster,
    config: &Config,
) -> Result<()> {
    let mut alone = config.clone();
    alone.settings.registry_caches.clear();
    add_registries(provision, cluster, &alone).await
}

async fn join(
    observed: &Observed,
    whole: &Config,
    node: &NodeConfig,
    booted: &Booted,
    prerequisites: &Prerequisites,
) -> Result<Boot> {
    let (engine, api) = (observed.cluster.engine(), observed.api()?);
    let survey = booted.surveys.first().ok_or_else(|| Error::new("the node did not report"))?;
    let token = nodes::new_bootstrap_token()?;
    let documents = plan::documents(whole, node, survey, engine.name(), &token)?;
    let name = plan::kubernetes_name(&documents.join["nodeRegistration"], node);

    let (mut files, settings) =
        containerd::files(engine, whole, node, survey, &prerequisites.network_name).await?;
    files.push(NodeFile::plain(HOSTS, observed.peers(whole).hosts()));
    files.extend(credentials(observed, whole, node, survey, documents, &token).await?);
    tokio::try_join!(
        nodes::register_token(&api.client, &token),
        nodes::vacate(&api.client, &name)
    )?;
    BringUp::new(engine, &node.name).join(&settings, &files).await?;

    let boot = Boot { node: name, time: survey.booted };
    let needs_subnet =
        whole.networking.default_cni && api.nodes.iter().any(|it| !it.pod_subnets().is_empty());
    readiness::await_report(&api.client, &boot, |it| !needs_subnet || !it.pod_subnets().is_empty())
        .await?;
    Ok(boot)
}

/// kubeadm's config, and the cluster's keys that the node needs.
async fn credentials(
    observed: &Observed,
    whole: &Config,
    node: &NodeConfig,
    survey: &Survey,
    mut documents: Documents,
    token: &str,
) -> Result<Vec<NodeFile>> {
    let (source, status) =
        observed.control_planes().next().ok_or_else(|| Error::new("no control plane answers"))?;
    kubeadm::check_can_join(&status.version()?, &survey.version, node.role)?;
    let pki = Forecast::of(whole, node).pki_directory;
    let shared = if node.role == Role::ControlPlane { &SHARED_KEYS[..] } else { &[] };
    let (keys, ca) =
        (Vec::from_iter(shared.iter().map(|key| format!("{pki}/{key}"))), format!("{pki}/ca.crt"));
    let read = observed
        .cluster
        .shell(source)
        .read(&[&keys[..], std::slice::from_ref(&ca)].concat())
        .await?;

    let mut files: Vec<_> = keys.iter().filter_map(|path| read.get(path).cloned()).collect();
    let port = documents.join["controlPlane"]["localAPIEndpoint"]["bindPort"].port();
    files.extend(port.and_then(|port| plan::api_redirection(port, &survey.addresses)));
    files.extend(discover_by_file(&mut documents.join, &read.required_text(&ca)?, token));
    files.push(NodeFile::secret(KUBEADM_CONF, documents.to_yaml()?));
    Ok(files)
}

/// With a token alone, kubeadm first asks the API as a stranger, which a patch may have ruled out.
fn discover_by_file(join: &mut Value, ca: &str, token: &str) -> Option<NodeFile> {
    let discovery = child(join, "discovery").as_object_mut()?;
    let by_token = discovery.remove("bootstrapToken")?;
    discovery.insert("file".into(), json!({ "kubeConfigPath": DISCOVERY }));
    let cluster = json!({
        "server": format!("https://{}", by_token["apiServerEndpoint"].text()),
        "certificate-authority-data": BASE64_STANDARD.encode(ca),
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "join",
        "contexts": [{ "name": "join", "context": { "cluster": "join", "user": "join" } }],
        "clusters": [{ "name": "join", "cluster": cluster }],
        "users": [{ "name": "join", "user": { "token": token } }],
    });
    Some(NodeFile::secret(DISCOVERY, kubeconfig.to_string()))
}
