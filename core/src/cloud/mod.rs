//! Load balancers for Services, and the Gateway API and Ingress.
//!
//! Watches keep a `Cache` up to date. Each controller is a pure function from it to the proxies
//! that should exist and the statuses that should be written, and runs in a loop of its own.

mod backends;
mod bundles;
mod cache;
mod certificates;
mod changes;
mod claims;
mod client;
mod crds;
mod endpoints;
mod gateway;
mod gateway_api;
mod http;
mod ingress;
mod manager;
mod nodes;
mod object;
mod pins;
mod proxy_set;
mod services;
mod site;
#[cfg(test)]
mod tests;
mod withdraw;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::pin::pin;
use std::str::FromStr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;
use crate::engine::plugin::Providers;
use crate::host::{Daemon, Journal};
use crate::{Error, Reporter, Result};

pub use self::endpoints::{Endpoint, endpoints};
pub(crate) use self::pins::PINNED_PORTS;
pub(crate) use self::withdraw::withdraw;

const DISCOVERY: Duration = Duration::from_secs(3);

/// How the cloud provider works.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Which of the Gateway API's CRDs are installed.
    pub channel: Channel,
    /// The release to install, such as `v1.5.1`, instead of the newest that the cluster takes.
    pub bundle: Option<String>,
    /// Where the CRDs are read from, instead of being downloaded.
    pub bundle_directory: Option<PathBuf>,
    /// A server to use for the Gateway API project's releases.
    pub bundle_mirror: Option<String>,
    /// Whether its IngressClass is made the default.
    pub default_ingress: bool,
    /// Envoy's image, instead of the cluster's own or [`DEFAULT_IMAGE`].
    pub image: Option<String>,
    /// The host's address on which ports are published.
    pub listen_address: IpAddr,
    /// Where a proxy's log is saved when it is removed.
    pub logs_directory: Option<PathBuf>,
}

/// The image of every proxy, unless another is named.
pub const DEFAULT_IMAGE: &str = crate::plan::envoy::IMAGE;

/// A channel of the Gateway API.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Channel {
    /// What is stable.
    Standard,
    /// That, and what is not.
    Experimental,
    /// No Gateway API and no Ingress.
    Disabled,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            channel: Channel::Standard,
            bundle: None,
            bundle_directory: None,
            bundle_mirror: None,
            default_ingress: true,
            image: None,
            listen_address: Ipv4Addr::LOCALHOST.into(),
            logs_directory: None,
        }
    }
}

impl FromStr for Channel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "standard" => Ok(Self::Standard),
            "experimental" => Ok(Self::Experimental),
            "disabled" => Ok(Self::Disabled),
            _ => Err(Error::new("it is none of standard, experimental and disabled")),
        }
    }
}

/// Serves every cluster that runs and has no other cloud provider, until `ended` completes.
/// The proxies stay, and are adopted by the next run.
pub async fn run(
    providers: &Providers,
    options: &Options,
    reporter: &Reporter,
    ended: impl Future<Output = ()>,
) -> Result<()> {
    bundles::check(options)?;
    providers.engine().await?.admit_cloud_provider()?;
    let (mut ended, stop) = (pin!(ended), CancellationToken::new());
    let (mut served, mut serving) = (BTreeSet::new(), FuturesUnordered::new());
    let mut rounds = tokio::time::interval(DISCOVERY);
    rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let listings = futures_util::stream::unfold(rounds, async |mut rounds| {
        rounds.tick().await;
        Some((crate::cluster::search::reachable(providers).await, rounds))
    });
    let mut listings = pin!(listings);
    loop {
        tokio::select! {
            () = &mut ended => break,
            Some(name) = serving.next() => drop(served.remove(&name)),
            Some(listed) = listings.next() => {
                let clusters = listed.inspect_err(|error| reporter.fault(error)).unwrap_or_default();
                for cluster in clusters {
                    // Another command may be making it, or have just dismissed us.
                    if !served.contains(cluster.name())
                        && cluster.running_control_plane().is_ok()
                        && !Journal::exists(cluster.name())
                        && let Ok(lease) = Daemon::cloud_provider(cluster.name()).lease()
                    {
                        served.insert(cluster.name().to_owned());
                        let stop = &stop;
                        serving.push(async move {
                            let served = manager::run(&cluster, options, lease, stop).await;
                            served.unwrap_or_else(|error| reporter.fault(&error));
                            cluster.name().to_owned()
                        });
                    }
                }
            }
        }
    }
    stop.cancel();
    serving.count().await;
    Ok(())
}

/// Serves one cluster until rekind stops it, or it is deleted, or `ended` completes.
pub async fn run_for(
    cluster: &Cluster,
    options: &Options,
    ended: impl Future<Output = ()>,
) -> Result<()> {
    bundles::check(options)?;
    cluster.engine().admit_cloud_provider()?;
    cluster.running_control_plane()?;
    let stop = CancellationToken::new();
    let lease = Daemon::cloud_provider(cluster.name()).lease()?;
    let mut serving = pin!(manager::run(cluster, options, lease, &stop));
    tokio::select! {
        outcome = &mut serving => return outcome,
        () = ended => stop.cancel(),
    }
    serving.await
}
