//! `--engine-images`: a read-only registry of the engine's images, which every node asks first.

mod api;
mod exports;
mod spool;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::exports::Exports;
use crate::cluster::Cluster;
use crate::host::{Daemon, Journal, Lease};
use crate::node::{Connection, Listener};
use crate::ops::daemons::{Complaints, RETRY};
use crate::plan::registry::ENGINE_IMAGES;
use crate::{Error, ErrorKind, Result};

/// Serves a cluster's nodes until rekind stops it, or it is deleted.
pub async fn serve_engine_images(cluster: &Cluster) -> Result<()> {
    if !cluster.has_engine_images() {
        return Err(Error::of(
            ErrorKind::InvalidInput,
            "its nodes do not ask for the engine's images",
        )
        .with_hint("run `rekind update cluster --engine-images`"));
    }
    let lease = Daemon::engine_images(cluster.name()).lease()?;
    tokio::select! {
        ended = follow_nodes(cluster.clone(), &lease) => ended,
        () = lease.revoked() => Ok(()),
    }
}

async fn follow_nodes(mut cluster: Cluster, lease: &Lease) -> Result<()> {
    let exports = Arc::new(Exports::new(cluster.engine()));
    let mut nodes = Nodes { exports, served: BTreeSet::new(), tasks: JoinSet::new() };
    let mut complaints = Complaints::default();
    nodes.serve_new(&cluster).await?;
    lease.announce()?;
    loop {
        sleep(RETRY / 2).await;
        while let Some(Ok((node, cause))) = nodes.tasks.try_join_next() {
            nodes.served.remove(&node);
            complaints.add(&cluster, &cause);
        }
        // Only a command that holds the journal adds a node, so at rest the engine is left alone.
        let is_whole = cluster.kubernetes_nodes().all(|node| nodes.served.contains(node.name()));
        if is_whole && !Journal::exists(cluster.name()) {
            continue;
        }
        let outcome = match cluster.look_again().await {
            Ok(None) => return Ok(()),
            Ok(Some(now)) => {
                cluster = now;
                nodes.serve_new(&cluster).await
            }
            Err(error) => Err(error),
        };
        outcome.unwrap_or_else(|error| complaints.add(&cluster, &error));
    }
}

struct Nodes {
    exports: Arc<Exports>,
    served: BTreeSet<String>,
    /// Each ends with its node's name, and why.
    tasks: JoinSet<(String, Error)>,
}

impl Nodes {
    /// Goes on past a failure.
    async fn serve_new(&mut self, cluster: &Cluster) -> Result<()> {
        let running = cluster.kubernetes_nodes().filter(|it| it.is_running()).map(|it| it.name());
        let new = Vec::from_iter(running.filter(|name| !self.served.contains(*name)));
        let opened =
            join_all(new.iter().map(|it| Listener::open(cluster.engine(), it, ENGINE_IMAGES)))
                .await;
        Error::gather_from(new.into_iter().zip(opened).map(|(node, listener)| {
            let (listener, node, exports) = (listener?, node.to_owned(), self.exports.clone());
            self.served.insert(node.clone());
            self.tasks.spawn(async move {
                (node, listener.serve(|it| answer(it, exports.clone())).await)
            });
            Ok(())
        }))
    }
}

async fn answer(connection: Connection, exports: Arc<Exports>) {
    let (near, far) = tokio::io::duplex(spool::CHUNK_BYTES);
    let (carried, ()) = tokio::join!(connection.carry_to(near), api::serve(far, exports));
    carried.unwrap_or_else(|error| tracing::debug!("{error}"));
}
