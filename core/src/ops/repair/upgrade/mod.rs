//! Upgrading one node in place, as <https://kubernetes.io/docs/tasks/administer-cluster/kubeadm/kubeadm-upgrade/> has it.

mod release;

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::release::Release;
use self::release::script;
use super::{endpoint, settings};
use crate::cluster::observe::Observed;
use crate::kubernetes::objects::{NodeExt, PodExt};
use crate::kubernetes::{ApiClient, SYSTEM_NAMESPACE, drain, nodes, wait_for};
use crate::model::paths::KUBEADM_CONF;
use crate::model::{Config, KubernetesVersion, NodeConfig, NodeFile, NodeStatus, Role, Survey};
use crate::node::{BringUp, run_script};
use crate::plan::{self, load_balancer};
use crate::util::json::Json;
use crate::util::yaml;
use crate::{Error, ErrorKind, Result, Step};

/// The first needs a pod network and room for a pod, and a container is no machine that the second knows.
const IGNORED_CHECKS: &str = "--ignore-preflight-errors=CreateJob,SystemVerification";
const REPORT_LIMIT: Duration = Duration::from_secs(600);
const SETTLING: Duration = Duration::from_secs(10);

/// `after` is the cluster's config with `node` as it is to be. Returns its new version.
pub(super) async fn node(
    observed: &Observed,
    after: &Config,
    node: &NodeConfig,
) -> Result<KubernetesVersion> {
    let (cluster, name) = (&observed.cluster, &node.name);
    let (api, status) = (&observed.api()?.client, observed.status_of(name)?);
    let release = Release::open(cluster, node.release()).await?;
    let step = |doing: &str| Step::Other(format!("{doing} {name}"));
    if status.version()? != release.version {
        release.stage(name, node.role).await?;
        if let Some(own) = observed.registration(name).filter(|it| has_room_elsewhere(observed, it))
        {
            let drained = cluster
                .reporter()
                .step(step("Draining"), drain::drain(api, own, drain::is_irreplaceable));
            drained
                .await
                .map_err(|it| it.with_hint("see to those pods, and repeat this command"))?;
        }
        let upgrade = run_kubeadm(observed, after, node, &release.version);
        cluster.reporter().step(step("Upgrading"), upgrade).await?;
    }
    Ok(release.version)
}

/// Once it has reported, repairs uncordon the node and give it back to the load balancer.
pub(super) async fn await_kubelet(
    observed: &Observed,
    name: &str,
    version: &KubernetesVersion,
) -> Result<()> {
    let own = observed.status_of(name)?.node_name();
    let was_ready = observed.registration(name).is_some_and(Node::is_ready);
    let has_version = |it: &Node| {
        let reported =
            it.status.as_ref().and_then(|it| it.node_info.as_ref()?.kubelet_version.parse().ok());
        reported.as_ref() == Some(version) && (it.is_ready() || !was_ready)
    };
    let api = &observed.api()?.client;
    let wait = async {
        wait_for(&api.all(), &own, has_version).await?;
        if observed.control_planes().any(|(it, _)| it == name) {
            await_components(api, &own).await;
        }
        Ok(())
    };
    let doctor = format!("see `rekind doctor --name {}`", observed.cluster.name());
    timeout(REPORT_LIMIT, wait).await.map_err(|_| {
        Error::of(ErrorKind::TimedOut, "it does not become ready with its new kubelet")
            .with_hint(format!("{doctor}; to do without the node, delete it"))
    })?
}

/// A kubelet of another release may take the static pods for new ones, and start them again. Nothing
/// tells whether it will, so they must stay ready for a while.
async fn await_components(api: &ApiClient, node: &str) {
    let own =
        ListParams::default().labels("tier=control-plane").fields(&format!("spec.nodeName={node}"));
    let mut since = Instant::now();
    while since.elapsed() < SETTLING {
        let pods = api
            .within::<Pod>(SYSTEM_NAMESPACE)
            .list(&own)
            .await
            .map(|it| it.items)
            .unwrap_or_default();
        if !pods.iter().any(|it| it.name_any().starts_with("kube-apiserver"))
            || !pods.iter().all(Pod::is_ready)
        {
            since = Instant::now();
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Otherwise a drain would only stop its pods, or wait for ever on a disruption budget.
fn has_room_elsewhere(observed: &Observed, node: &Node) -> bool {
    let takes_pods =
        |it: &Node| it.is_ready() && it.taints().iter().all(|it| it.effect == "PreferNoSchedule");
    let mut nodes = observed.api.iter().flat_map(|api| &api.nodes);
    nodes.any(|other| other.name_any() != node.name_any() && takes_pods(other))
}

async fn run_kubeadm(
    observed: &Observed,
    config: &Config,
    node: &NodeConfig,
    target: &KubernetesVersion,
) -> Result<()> {
    let (cluster, name) = (&observed.cluster, &node.name);
    let (engine, bring_up) = (cluster.engine(), BringUp::new(cluster.engine(), name));
    let is_first = node.role == Role::ControlPlane
        && observed.control_planes().all(|(_, it)| it.version().is_ok_and(|it| it < *target));
    let mut arguments = match is_first {
        true => vec![
            "apply".into(),
            target.to_string(),
            "--yes".into(),
            // The user has named the image.
            "--allow-experimental-upgrades".into(),
        ],
        false => vec!["node".to_owned()],
    };
    arguments.push(IGNORED_CHECKS.into());
    arguments
        .extend(patches(config, observed.status_of(name)?)?.map(|it| format!("--patches={it}")));

    let survey = bring_up.describe().await?;
    let new = Survey { version: target.clone(), ..survey.clone() };
    // A later kubeadm would refuse the file as it is, and a clone gets its certificates from it.
    let documents =
        plan::documents(config, node, &new, engine.name(), &nodes::new_bootstrap_token()?)?;
    if node.role == Role::ControlPlane {
        spare_requests(observed, config, name).await?;
    }
    let upgraded = run_script(script(engine, name, "upgrade", &arguments), name).await;
    upgraded.map_err(|error| {
        error.with_hint(format!(
            "kubeadm puts back a component that does not start, so the cluster should run on: remove the cause, and repeat \
             this command. If it does not, the former manifests and etcd's data are in /etc/kubernetes/tmp of {name}"
        ))
    })?;
    bring_up.mend_probes().await?;
    cluster.shell(name).write(&[NodeFile::secret(KUBEADM_CONF, documents.to_yaml()?)]).await?;
    settings::write_kubelet_flags(cluster.shell(name), [(config, &survey), (config, &new)]).await?;
    run_script(script(engine, name, "activate", &[]), name).await.map(drop)
}

/// kubeadm forgets a node's directory of patches, and would write its manifests without them.
fn patches(config: &Config, node: &NodeStatus) -> Result<Option<String>> {
    let is_first = node.hostname() == config.first_control_plane_name();
    let kind = if is_first { "InitConfiguration" } else { "JoinConfiguration" };
    let own = yaml::parse_all(node.text(KUBEADM_CONF))?.into_iter().find(|it| it["kind"] == kind);
    Ok(own.map(|it| it["patches"]["directory"].text().to_owned()).filter(|it| !it.is_empty()))
}

/// Takes a control plane out of the load balancer, whose health checks would notice only after a request had failed.
async fn spare_requests(observed: &Observed, config: &Config, name: &str) -> Result<()> {
    let others =
        observed.members().filter(|it| it.container.is_control_plane() && it.name() != name);
    let hosts = Vec::from_iter(others.map(|it| it.backend(config.networking.family)));
    let Some(balancer) = observed.load_balancer.as_ref().filter(|_| !hosts.is_empty()) else {
        return Ok(());
    };
    let files = load_balancer::files_for(config, hosts.into_iter());
    endpoint::configure(observed.cluster.engine(), balancer.container.name(), &files).await
}
