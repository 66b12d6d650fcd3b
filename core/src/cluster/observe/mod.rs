//! All that there is to know of a cluster: what was asked for, its containers, the Nodes, and
//! etcd's members. Any of them can disagree with any other.

mod observed;

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{select_ok, try_join_all};
use rekind_plugin_api::message::{Container, State};
use tokio::time::timeout;
use tracing::instrument;

pub(crate) use self::observed::{Membership, Observed, ObservedNode};
use self::observed::{Observation, ObservedApi};
use super::{Cluster, Failures, PendingUpdate};
use crate::engine::Engine;
use crate::host::Note;
use crate::host::snapshots::parked;
use crate::kubernetes::ApiClient;
use crate::kubernetes::etcd::{EtcdClient, EtcdMember};
use crate::kubernetes::local_data::Workloads;
use crate::model::paths::RECORD;
use crate::model::stored::Record;
use crate::model::{Config, NodeRole, NodeStatus};
use crate::plan::{envoy, load_balancer};
use crate::{Error, ErrorKind, Result, config};

/// For one question to an API server whose process runs.
const API_LIMIT: Duration = Duration::from_secs(30);

/// How far a cluster is looked into. An API server that is starting is slow to say so.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Containers,
    Api,
}

/// It fails only if the engine does. A part of the cluster that does not answer is an observation.
#[instrument(skip_all)]
pub(crate) async fn observe(cluster: &Cluster, depth: Depth) -> Result<Observed> {
    let observed = Box::pin(observe_alone(cluster, depth)).await?;
    let names =
        observed.recorded.iter().flat_map(|it| &it.connections).filter(|_| depth == Depth::Api);
    let neighbours = try_join_all(names.map(async |name| {
        Box::pin(observe_alone(&Cluster::named(cluster.engine(), name).await?, depth)).await
    }));
    let neighbours = neighbours.await?.into_iter().filter(|it| !it.nodes.is_empty()).collect();
    Ok(Observed { neighbours, ..observed })
}

async fn observe_alone(cluster: &Cluster, depth: Depth) -> Result<Observed> {
    let (cluster, helpers) = tokio::try_join!(cluster.refreshed(), cluster.helpers())?;
    let engine = cluster.engine();
    let read = async |container: &str, path: &str| {
        let output = engine.command(container, ["cat", path]).finish().await?.output;
        Ok(String::from_utf8_lossy(&output).into_owned())
    };
    let nodes = cluster.kubernetes_nodes().map(async |node| {
        look(engine, node, &node.0, Some(cluster.shell(node.name()).status())).await
    });
    let balancers = cluster.nodes_with(NodeRole::LoadBalancer).map(async |it| {
        look(engine, it, &it.0, it.is_ours().then(|| read(it.name(), load_balancer::BACKENDS)))
            .await
    });
    let clusters_file = envoy::path(envoy::CLUSTERS);
    let helpers = helpers.iter().map(async |it| {
        look(engine, it, &it.0, it.port_forward().map(|_| read(it.name(), &clusters_file))).await
    });
    let (nodes, balancers, helpers) =
        tokio::try_join!(try_join_all(nodes), try_join_all(balancers), try_join_all(helpers))?;

    let nodes: Vec<_> = nodes.into_iter().flatten().collect();
    let mut observed = Observed {
        recorded: merge_records(&cluster, &nodes),
        load_balancer: balancers.into_iter().flatten().next(),
        helpers: helpers.into_iter().flatten().collect(),
        etcd: None,
        api: Err(Error::new("the API server was not asked")),
        failures: Failures::of(cluster.name()),
        wanted: PendingUpdate::of(cluster.name()).wanted(),
        parked: parked::of(cluster.name())?.filter(|it| it.provider() == engine.name()),
        neighbours: Vec::new(),
        nodes,
        cluster: cluster.clone(),
    };
    let recorded =
        observed.recorded.iter().flat_map(|config| &config.nodes).map(|node| &*node.name);
    cluster.confirm_gone(recorded.filter(|name| observed.node(name).is_none())).await?;
    let (etcd, api) = tokio::join!(etcd_members(&observed), async {
        if depth == Depth::Api { Some(api_objects(&observed).await) } else { None }
    });
    observed.etcd = etcd;
    observed.api = api.unwrap_or(observed.api);
    Ok(observed)
}

/// `None` for a container that has gone since it was listed.
async fn look<C: Clone, I>(
    engine: &Engine,
    container: &C,
    listed: &Container,
    ask: Option<impl Future<Output = Result<I>>>,
) -> Result<Option<Observation<C, I>>> {
    let ask = async { Some(ask.filter(|_| listed.state == State::Running)?.await) };
    let (details, inside) = tokio::join!(engine.inspect_if_present(&listed.name), ask);
    Ok(details?.map(|details| Observation { container: container.clone(), details, inside }))
}

fn merge_records(cluster: &Cluster, nodes: &[ObservedNode]) -> Result<Config> {
    let texts = nodes.iter().filter_map(|node| node.status()?.get(RECORD));
    let (mut merged, mut fault): (Option<Config>, _) = (None, None);
    let mut records = Vec::from_iter(texts.map(Record::parse));
    records.sort_by_key(|it| Reverse(it.as_ref().map(|it| it.revision).ok()));
    for record in records {
        let is_known =
            |name: &str| merged.iter().flat_map(|it| &it.nodes).any(|it| it.name == name);
        if record.as_ref().is_ok_and(|it| it.node_names().all(is_known)) {
            continue;
        }
        match record.and_then(config::from_record) {
            Ok(mut config) => {
                config.nodes.retain(|node| !is_known(&node.name));
                match &mut merged {
                    Some(merged) => merged.nodes.append(&mut config.nodes),
                    None => merged = Some(config),
                }
            }
            Err(error) => fault = Some(error),
        }
    }
    merged.ok_or_else(|| {
        let unanswered =
            nodes.iter().find_map(|node| node.inside.as_ref()?.as_ref().err().cloned());
        fault.or(cluster.running_control_plane().err()).or(unanswered).unwrap_or_else(|| {
            let is_ours = nodes.iter().any(|node| node.container.is_ours());
            let cause = if is_ours { "it was never brought up" } else { "kind made it" };
            let message =
                format!("cluster {:?} has no record of its config: {cause}", cluster.name());
            Error::of(ErrorKind::Unsupported, message)
                .with_hint("make it anew with `rekind create cluster`")
        })
    })
}

/// Without the node's address its servers never answer, and that is not waited for.
fn connected_control_planes(observed: &Observed) -> impl Iterator<Item = (&str, &NodeStatus)> {
    let control_planes = observed.control_planes();
    control_planes.filter(|(_, it)| it.api_server().is_none_or(|api| it.has_address(api.ip())))
}

async fn etcd_members(observed: &Observed) -> Option<Vec<EtcdMember>> {
    let has_etcd = |(_, status): &(&str, &NodeStatus)| status.process_id("etcd").is_some();
    let (node, status) = connected_control_planes(observed)
        .find(has_etcd)
        .filter(|_| observed.wants_load_balancer())?;
    let client = EtcdClient::of(observed.cluster.engine(), node, status).await.ok()??;
    client.members().await.inspect_err(|error| tracing::debug!("{error}")).ok()
}

async fn api_objects(observed: &Observed) -> Result<ObservedApi> {
    let serving = connected_control_planes(observed)
        .filter(|(_, it)| it.process_id("kube-apiserver").is_some());
    let attempts = Vec::from_iter(serving.map(|(node, status)| {
        let attempt = async move {
            let client = ApiClient::of(observed.cluster.engine(), node, status)?;
            let is_ready = timeout(API_LIMIT, client.is_ready()).await.unwrap_or_default();
            is_ready
                .then_some(client)
                .ok_or_else(|| Error::new(format!("the API server on {node} is not ready")))
        };
        attempt.boxed_local()
    }));
    if attempts.is_empty() {
        return Err(Error::of(ErrorKind::NotRunning, "no API server is running"));
    }
    let (client, _) = select_ok(attempts).await?;
    let is_in_doubt =
        observed.missing().next().is_some() || observed.members().count() < observed.nodes.len();
    let workloads = async {
        if is_in_doubt { Workloads::list(&client).await } else { Ok(Workloads::default()) }
    };
    let (nodes, workloads) = tokio::try_join!(client.list(), workloads)?;
    Ok(ObservedApi { client, nodes, workloads })
}
