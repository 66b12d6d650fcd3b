//! `start cluster`, which also repairs whatever can be repaired without losing data.

use super::repair::{Repairs, revive};
use super::{caches, cloud_provider};
use crate::Result;
use crate::cluster::Cluster;
use crate::cluster::compare::{Difference, Stage};
use crate::cluster::observe::Depth;
use crate::host::autostart::Autostart;
use crate::kubernetes::Readiness;

/// Starts a cluster from any state, and returns once its API is ready and its nodes agree.
///
/// With `autostart` it also installs a systemd unit that does so at boot.
pub async fn start_cluster(cluster: &Cluster, autostart: bool) -> Result<Readiness> {
    let autostart = autostart.then(|| Autostart::prepare(cluster.name())).transpose()?;

    let before_the_api = |it: &Difference| it.stage < Stage::Kubelets;
    let observed =
        Repairs::lock(cluster).await?.observe_and_repair(Depth::Containers, before_the_api).await?;
    // This is not under the lock: a `stop` or a `delete` need not wait for a cluster that hangs.
    tokio::try_join!(revive::all(&observed), caches::start_all(cluster))?;
    let observed = Repairs::lock(cluster).await?.observe_and_repair(Depth::Api, |_| true).await?;
    let readiness = revive::readiness(&observed).await?;

    cloud_provider::ensure(cluster).await?;
    if let Some(autostart) = autostart {
        autostart.install(cluster.engine().name(), cluster.reporter())?;
    }
    Ok(readiness)
}
