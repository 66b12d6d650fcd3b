//! Starting and ending the processes that serve a cluster from the user's machine.

use std::time::Duration;

use futures_util::future::join_all;

use crate::cluster::{Cluster, Failures, Forwards, PendingUpdate};
use crate::host::snapshots::parked;
use crate::host::{Consent, Daemon, Grant, Note};
use crate::model::Config;
use crate::{Error, Result};

/// How long one waits after a failure, and for a node that does not run.
pub(super) const RETRY: Duration = Duration::from_secs(2);

/// Starts those that are wanted and do not run.
pub(super) async fn start_all(cluster: &Cluster, config: Option<&Config>) -> Result<()> {
    Forwards::renew(cluster).await?;
    let daemons = cluster.daemons(config);
    Error::gather_from(join_all(daemons.iter().map(|it| cluster.start_daemon(it))).await)
}

/// It needs no API server, and must be there before the kubelets start pods that always pull.
pub(super) async fn start_image_server(cluster: &Cluster) -> Result<()> {
    match cluster.has_engine_images() {
        true => cluster.start_daemon(&Daemon::engine_images(cluster.name())).await,
        false => Ok(()),
    }
}

/// Ends all that a cluster of that name may have, and returns them.
pub(super) async fn dismiss(cluster: &str) -> Vec<Daemon> {
    let mut all = vec![
        Daemon::cloud_provider(cluster),
        Daemon::engine_images(cluster),
        Daemon::forwarder(cluster),
    ];
    all.extend(Grant::all(cluster).iter().map(|grant| grant.daemon(cluster)));
    join_all(all.iter().map(Daemon::dismiss)).await;
    all
}

/// As [`dismiss`], for a cluster that will not be back. What this machine has noted of it goes too.
pub(super) async fn forget(cluster: &str) {
    dismiss(cluster).await.iter().for_each(Daemon::remove_log);
    Grant::revoke_all(cluster);
    Consent::forget(cluster);
    Failures::forget(cluster);
    Forwards::forget(cluster);
    PendingUpdate::forget(cluster);
    parked::discard(cluster);
}

/// Reports a failure that repeats only once.
#[derive(Default)]
pub(super) struct Complaints(Option<String>);

impl Complaints {
    pub(super) fn add(&mut self, cluster: &Cluster, error: &Error) {
        if self.0.replace(error.to_string()) != self.0 {
            cluster.reporter().fault(error);
        }
    }
}
