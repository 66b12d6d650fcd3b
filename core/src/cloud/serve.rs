//! One cluster's controllers, side by side. None waits for another, or ends it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::api::Api;
use super::certificates::Certificate;
use super::claims::{self, Claims};
use super::fleet::Fleet;
use super::kinds::*;
use super::lease::Lease;
use super::pass::Pass;
use super::world::{self, World};
use super::{Channel, Options, crds, gateway, ingress, nodes, services};
use crate::Result;
use crate::cluster::Cluster;
use crate::envoy::Proxies;

const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);
/// How long a kind that cannot be listed holds up the controllers that do not read it.
const CLAIMS_LIMIT: Duration = Duration::from_secs(30);

/// What each controller reads. Each list starts with the one before it.
#[rustfmt::skip]
const GATEWAY_KINDS: &[&Kind] = &[
    &NODE, &SERVICE,
    &ENDPOINT_SLICE, &SECRET, &INGRESS_CLASS, &INGRESS,
    &GATEWAY_CLASS, &GATEWAY,
    &NAMESPACE, &HTTP_ROUTE, &GRPC_ROUTE, &REFERENCE_GRANT,
];
const CLAIMS_KINDS: &[&Kind] = GATEWAY_KINDS.split_at(8).0;
const INGRESS_KINDS: &[&Kind] = GATEWAY_KINDS.split_at(6).0;
const SERVICE_KINDS: &[&Kind] = GATEWAY_KINDS.split_at(2).0;

pub(super) async fn until_gone(
    cluster: &Cluster,
    options: &Options,
    lease: Lease,
    stop: &CancellationToken,
) -> Result<()> {
    let (name, engine) = (cluster.name(), cluster.engine());
    let proxies = Arc::new(Proxies::new(cluster, options.image.as_deref(), options.listen_address));
    let attend = async {
        loop {
            let served = match Cluster::find(engine, name).await {
                Ok(None) => return crate::cluster::remove_helpers(engine, name).await,
                // Something other than rekind has stopped it, or is deleting it.
                Ok(Some(now)) if now.running_control_plane().is_err() => {
                    sleep(HEARTBEAT).await;
                    continue;
                }
                Ok(Some(now)) => serve(&now, options, &proxies).await,
                Err(error) => Err(error),
            };
            let Err(error) = served;
            engine.reporter().fault(&error.context(name));
            sleep(RETRY).await;
        }
    };
    let outcome = tokio::select! {
        ended = attend => ended,
        () = lease.revoked() => Ok(()),
        () = stop.cancelled() => Ok(()),
    };
    proxies.settle().await;
    engine.reporter().note(format!("{name}: no longer served"));
    outcome
}

/// Ends when the API server has stopped answering.
async fn serve(cluster: &Cluster, options: &Options, proxies: &Arc<Proxies>) -> Result<Infallible> {
    let api = &Api::connect(cluster).await?;
    let version = api.version().await?;
    api.note(format!("serving Kubernetes {version}"));
    let world = &watch::Sender::new(World::default());
    let first = if options.channel == Channel::Disabled { SERVICE_KINDS } else { CLAIMS_KINDS };
    let low_ports = claims::may_bind_low_ports(options.listen_address);
    let site = Site { api, world, proxies, options, first, low_ports };

    let mut tasks: Vec<LocalBoxFuture<()>> = vec![
        proxies.site().map(drop).boxed_local(),
        site.follow(first).boxed_local(),
        site.control(services::PURPOSE, SERVICE_KINDS, |world, pass| {
            nodes::initialize(world, pass);
            services::reconcile(world, pass);
        })
        .boxed_local(),
    ];
    if options.channel != Channel::Disabled {
        let fallback = Certificate::self_signed()?;
        let ingresses = move |world: &World, pass: &mut Pass| {
            ingress::reconcile(world, pass, options.default_ingress, &fallback);
        };
        let gateways = async {
            // They go on without ours, since the user may bring others.
            let retries = crds::install(api, options).await;
            let control = site.control(gateway::PURPOSE, GATEWAY_KINDS, gateway::reconcile);
            tokio::join!(retries, site.follow(&GATEWAY_KINDS[first.len()..]), control);
        };
        tasks.extend([
            site.control(ingress::PURPOSE, INGRESS_KINDS, ingresses).boxed_local(),
            gateways.boxed_local(),
        ]);
    }
    let heartbeat = async {
        loop {
            sleep(HEARTBEAT).await;
            api.version().await?;
        }
    };
    tokio::select! {
        silence = heartbeat => silence,
        never = join_all(tasks).then(|_| std::future::pending()) => never,
    }
}

struct Site<'a> {
    api: &'a Api,
    world: &'a watch::Sender<World>,
    proxies: &'a Arc<Proxies>,
    options: &'a Options,
    /// The kinds that are followed from the start, among which are all that can have a claim.
    first: &'static [&'static Kind],
    low_ports: bool,
}

impl Site<'_> {
    async fn follow(&self, kinds: &[&'static Kind]) {
        join_all(kinds.iter().map(|kind| world::follow(self.api, kind, self.world))).await;
    }

    /// Runs a controller whenever the world or one of its proxies has changed, once the kinds that
    /// it `reads` have been listed. Its proxies are those whose purpose starts with `purpose`.
    async fn control(
        &self,
        purpose: &'static str,
        reads: &[&'static Kind],
        reconcile: impl Fn(&World, &mut Pass),
    ) {
        let mut world = self.world.subscribe();
        let are_listed =
            |world: &World, kinds: &[&Kind]| kinds.iter().all(|it| world.has_listed(it));
        drop(world.wait_for(|world| are_listed(world, reads)).await);
        // Or it might take what belongs to another controller's proxy that is not back yet.
        drop(timeout(CLAIMS_LIMIT, world.wait_for(|world| are_listed(world, self.first))).await);
        let mut fleet = Fleet::adopt(self.proxies, purpose, self.options).await;
        loop {
            let mut pass = Pass::new(fleet.members());
            reconcile(&world.borrow_and_update(), &mut pass);
            let Pass { proxies, writes, .. } = pass;
            fleet.steer(proxies, || Claims::of(&world.borrow(), self.low_ports));
            self.api.carry_out(writes).await;
            tokio::select! {
                _ = world.changed() => {}
                () = fleet.stirred() => {}
            }
            // Changes come in bursts.
            sleep(Duration::from_millis(20)).await;
        }
    }
}
