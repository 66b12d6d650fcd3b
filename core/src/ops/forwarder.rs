//! `run forwarder`: the daemon that stands in for published ports.

use std::time::Duration;

use futures_util::future::join_all;
use rekind_plugin_api::message::Forward;
use rekind_plugin_api::pipe;
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use super::daemons::RETRY;
use crate::cluster::{Cluster, Forwards};
use crate::engine::Engine;
use crate::host::{Daemon, Note};
use crate::util::error::Context;
use crate::{Error, Result};

/// A cluster can be deleted from another machine, or run out of time.
const BETWEEN_LOOKS: Duration = Duration::from_secs(60);

/// Forwards a cluster's ports from this machine, until rekind dismisses it or the cluster is gone.
pub async fn serve_forwards(cluster: &Cluster) -> Result<()> {
    let lease = Daemon::forwarder(cluster.name()).lease()?;
    let mut listeners = Vec::new();
    for (address, target) in Forwards::of(cluster.name()).0 {
        let listener = TcpListener::bind(address).await;
        listeners.push((listener.context(format!("cannot listen on {address}"))?, target));
    }
    lease.announce()?;
    let gone = async {
        loop {
            sleep(BETWEEN_LOOKS).await;
            if let Ok(None) = cluster.look_again().await {
                break;
            }
        }
    };
    tokio::select! {
        _ = join_all(listeners.iter().map(|(it, target)| accept(cluster.engine(), it, target))) => {}
        () = lease.revoked() => {}
        () = gone => {}
    }
    // Its successor binds them as soon as the lease is free.
    drop(listeners);
    Ok(())
}

async fn accept(engine: &Engine, listener: &TcpListener, target: &Forward) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let (engine, target) = (engine.clone(), target.clone());
                tokio::spawn(async move {
                    if let Err(error) = carry(&engine, stream, target).await {
                        engine.reporter().fault(&error);
                    }
                });
            }
            Err(error) => {
                engine.reporter().fault(&Error::from(error).context("cannot take a connection"));
                sleep(RETRY).await;
            }
        }
    }
}

/// A client that hangs up is no fault.
async fn carry(engine: &Engine, stream: TcpStream, target: Forward) -> Result<()> {
    stream.set_nodelay(true)?;
    let (mut from_client, mut to_client) = stream.into_split();
    let ((input, to_server), (from_server, output)) = (pipe()?, pipe()?);
    let (mut to_server, mut from_server) = (to_server.into_async()?, from_server.into_async()?);
    let up = async move {
        let _ = copy(&mut from_client, &mut to_server).await.and(to_server.flush().await);
        drop(to_server);
        std::future::pending().await
    };
    let down = async move { drop(copy(&mut from_server, &mut to_client).await) };
    tokio::select! {
        (carried, ()) = async { tokio::join!(engine.forward(target, input, output), down) } => carried,
        never = up => never,
    }
}
