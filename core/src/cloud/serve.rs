//! One cluster's controllers, side by side. None waits for another, or ends it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::api::Api;
use super::certificates::Certificate;
use super::fleet::Fleet;
use super::kinds::*;
use super::lease::Lease;
use super::pass::Pass;
use super::world::World;
use super::{Channel, Options, crds, gateway, ingress, nodes, services, world};
use crate::proxy::Proxies;
use crate::{Cluster, Result};

const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);

/// What each controller reads. Each list starts with the one before it.
#[rustfmt::skip]
const GATEWAY_KINDS: &[&Kind] = &[
    &NODE, &SERVICE,
    &ENDPOINT_SLICE, &SECRET, &INGRESS_CLASS, &INGRESS,
    &NAMESPACE, &GATEWAY_CLASS, &GATEWAY, &HTTP_ROUTE, &GRPC_ROUTE, &REFERENCE_GRANT,
];
const INGRESS_KINDS: &[&Kind] = GATEWAY_KINDS.split_at(6).0;
const SERVICE_KINDS: &[&Kind] = GATEWAY_KINDS.split_at(2).0;

pub(super) async fn until_gone(
    cluster: &Cluster,
    options: &Options,
    lease: Lease,
    stop: &CancellationToken,
) {
    let (name, engine) = (cluster.name(), cluster.engine());
    let proxies = Arc::new(Proxies::new(cluster, options.image.as_deref(), options.listen_address));
    let attend = async {
        loop {
            let served = match engine.cluster(name).await {
                Ok(None) => return engine.remove_companions(name).await,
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
    tokio::select! {
        ended = attend => ended.unwrap_or_else(|error| engine.reporter().fault(&error)),
        () = lease.revoked() => {}
        () = stop.cancelled() => {}
    }
    proxies.settle().await;
    engine.reporter().note(format!("{name}: no longer served"));
}

/// Ends when the API server has stopped answering.
async fn serve(cluster: &Cluster, options: &Options, proxies: &Arc<Proxies>) -> Result<Infallible> {
    let api = &Api::connect(cluster).await?;
    let version = api.version().await?;
    api.note(format!("serving Kubernetes {version}"));
    let world = &watch::Sender::new(World::default());
    let site = Site { api, world, proxies, options };

    let mut tasks: Vec<LocalBoxFuture<()>> = vec![
        proxies.site().map(drop).boxed_local(),
        site.follow(SERVICE_KINDS).boxed_local(),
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
            tokio::join!(retries, site.follow(&GATEWAY_KINDS[INGRESS_KINDS.len()..]), control);
        };
        tasks.extend([
            site.follow(&INGRESS_KINDS[SERVICE_KINDS.len()..]).boxed_local(),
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
        let is_listed = |world: &World| reads.iter().all(|kind| world.has_listed(kind));
        drop(world.wait_for(is_listed).await);
        let mut fleet = Fleet::adopt(self.proxies, purpose, self.options).await;
        loop {
            let mut pass = Pass::new(fleet.members());
            reconcile(&world.borrow_and_update(), &mut pass);
            let Pass { proxies, writes, .. } = pass;
            fleet.steer(proxies);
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
