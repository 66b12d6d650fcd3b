//! `start cluster`, which also repairs whatever can be repaired without losing data.

use futures_util::FutureExt;

use super::provision::logins;
use super::repair::{Repairs, revive};
use super::{caches, daemons, host_names};
use crate::Result;
use crate::cluster::compare::{Difference, Stage};
use crate::cluster::observe::{Depth, ObservedNode};
use crate::cluster::{Cluster, Failures};
use crate::host::Note;
use crate::host::autostart::Autostart;
use crate::kubernetes::Readiness;

/// Starts a cluster from any state, and returns once its API is ready and its nodes agree.
/// The failures that were asked for end.
///
/// With `autostart` it also installs a systemd unit that does so at boot.
pub async fn start_cluster(cluster: &Cluster, autostart: bool) -> Result<Readiness> {
    let autostart = autostart.then(|| Autostart::prepare(cluster.name())).transpose()?;

    let before_the_api = |it: &Difference| it.stage < Stage::Kubelets;
    let mut repairs = Repairs::lock(cluster).await?;
    Failures::forget(cluster.name());
    let observed = repairs.observe_and_repair(Depth::Containers, before_the_api).await?;
    drop(repairs);
    // This is not under the lock: a `stop` or a `delete` need not wait for a cluster that hangs.
    let logins = logins::renew(cluster, observed.nodes.iter().map(ObservedNode::name)).map(Ok);
    // If a node keeps it from starting, it is tried again after the repairs.
    let images = daemons::start_image_server(&observed.cluster).map(|_| Ok(()));
    tokio::try_join!(revive::all(&observed), caches::start_all(&observed), logins, images)?;
    let observed = Repairs::lock(cluster).await?.observe_and_repair(Depth::Api, |_| true).await?;
    let (readiness, ()) =
        tokio::try_join!(revive::readiness(&observed), host_names::renew(&observed).map(Ok))?;

    daemons::start_all(cluster, observed.recorded.as_ref().ok()).await?;
    if let Some(autostart) = autostart {
        autostart.install(cluster.engine().name(), cluster.reporter())?;
    }
    Ok(readiness)
}
