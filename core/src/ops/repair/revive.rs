//! From containers that run to an API that answers, and tells the truth about them.

use std::time::Duration;

use futures_util::future::try_join_all;
use rekind_plugin_api::message::State;
use tokio::time::{Instant, sleep};

use crate::cluster::observe::{Observed, ObservedNode};
use crate::kubernetes::Readiness;
use crate::kubernetes::etcd::{EtcdClient, outvoted};
use crate::model::NodeContainer;
use crate::model::paths::DATA_LOST;
use crate::node::health;
use crate::util::symptoms;
use crate::util::text::{last_lines, plain};
use crate::{Error, ErrorKind, Result, Step};

const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
/// A component that is down at this many looks in a row is failing, and not just starting.
const STRIKES: usize = 6;

/// Waits until every member has booted and reaches the API.
pub(crate) async fn all(observed: &Observed) -> Result<()> {
    nodes(observed, &Vec::from_iter(observed.members().map(ObservedNode::name))).await
}

pub(crate) async fn nodes(observed: &Observed, names: &[&str]) -> Result<()> {
    let revive = async {
        try_join_all(names.iter().map(async |name| match node(observed, name).await {
            Err(error) => Err(explain(observed, name, error).await),
            revived => revived,
        }))
        .await?;
        // Before anything is written, or read from a member that is damaged.
        compare_etcd_data(observed).await
    };
    observed.cluster.reporter().step(Step::StartControlPlane, revive).await
}

async fn node(observed: &Observed, name: &str) -> Result<()> {
    let shell = observed.cluster.shell(name);
    let failure = async {
        let (mut pause, mut strikes) = (BETWEEN_LOOKS, 0);
        loop {
            sleep(pause).await;
            let asked = Instant::now();
            let mut complaints = health::complaints(&shell.status_with_logs().await?);
            pause = BETWEEN_LOOKS.max(asked.elapsed() * 4);
            // These two exit whenever they cannot renew their leases.
            complaints
                .retain(|(name, _)| !matches!(*name, "kube-controller-manager" | "kube-scheduler"));
            // A worker's kubelet is held back on purpose.
            complaints.retain(|(it, _)| {
                *it != "kubelet" || observed.control_planes().any(|(it, _)| it == name)
            });
            strikes = if complaints.is_empty() { 0 } else { strikes + 1 };
            if let Some((_, complaint)) = complaints.first().filter(|_| strikes >= STRIKES) {
                return Err(Error::new(complaint).context(name));
            }
        }
    };
    tokio::select! {
        revived = shell.revive(observed.status_of(name)?) => revived,
        failure = failure => failure,
    }
}

/// Adds a container's last words if it has stopped, and the way on.
pub(super) async fn explain(observed: &Observed, container: &str, mut error: Error) -> Error {
    let (cluster, engine) = (&observed.cluster, observed.cluster.engine());
    if cluster.shell(container).status().await.is_ok_and(|it| it.has(DATA_LOST)) {
        return error.with_kind(ErrorKind::Damaged).with_hint(
            "a crash takes what is in memory: delete the cluster and restore a snapshot or make it anew, \
             or, if other control planes still have the data, delete this node with --force",
        );
    }
    if engine.inspect(container).await.is_ok_and(|it| it.state != State::Running) {
        let log = plain(&engine.log(container).await.unwrap_or_default());
        error = Error::of(ErrorKind::NotRunning, format!("{container} stopped as it booted"))
            .with_evidence("End of its log", last_lines(&log, 15));
    }
    symptoms::explain(error).with_hint(match cluster.nodes().iter().any(NodeContainer::is_ours) {
        true => format!("see `rekind doctor --name {}`", cluster.name()),
        false => "kind's nodes have no fixed addresses, and not every change of them can be \
                  repaired: make the cluster anew with rekind"
            .into(),
    })
}

/// Fails if the members' data differs, and keeps those that are outvoted from serving theirs.
///
/// A member compares its data as it starts, but only with peers that already answer. When all start
/// together, none does.
async fn compare_etcd_data(observed: &Observed) -> Result<()> {
    let (cluster, mut control_planes) =
        (&observed.cluster, Vec::from_iter(observed.control_planes()));
    // One that is cut off would never answer.
    control_planes.retain(|(name, _)| !observed.fails_on_request(name));
    if control_planes.len() < 2 {
        return Ok(());
    }
    let clients =
        control_planes.iter().map(|(node, status)| EtcdClient::of(cluster.engine(), node, status));
    let Some(clients) = try_join_all(clients).await?.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let latest = clients[0].hash("0").await?;
    let Some(revision) = latest["header"]["revision"].as_str() else { return Ok(()) };
    let hashes = try_join_all(clients.iter().map(|client| client.hash(revision))).await?;

    let odd: Vec<_> = outvoted(&hashes).map(|index| control_planes[index].0).collect();
    if odd.is_empty() {
        return Ok(());
    }
    let error = Error::of(
        ErrorKind::Damaged,
        format!("etcd's data on {} differs from its peers'", odd.join(" and ")),
    );
    if odd.len() == control_planes.len() {
        return Err(error.with_hint("restore a snapshot, or delete the node that is damaged"));
    }
    // As it starts again beside peers that answer, it compares its data with theirs, and stays out.
    for node in &odd {
        cluster.shell(node).try_to(&["pkill", "-KILL", "-x", "etcd"]).await?;
    }
    Err(error.with_hint(format!(
        "the others have the cluster's data: run `rekind delete node {1} --name {0}`, \
         and then `rekind create node --role control-plane --name {0}`",
        cluster.name(),
        odd.join(" "),
    )))
}

/// The wait for members that have been revived.
pub(crate) async fn readiness(observed: &Observed) -> Result<Readiness> {
    readiness_of(observed, |_| true).await
}

pub(crate) async fn readiness_of(
    observed: &Observed,
    is_meant: impl Fn(&str) -> bool,
) -> Result<Readiness> {
    let members = observed.running_members().filter(|(name, _)| is_meant(name));
    let boots = members.filter_map(|(_, status)| status.boot()).collect();
    let (api, config) = (observed.api()?.client.clone(), observed.recorded.as_ref().ok());
    Readiness::new(api, observed.cluster.reporter(), config, boots).after_restart(|_| true).await
}
