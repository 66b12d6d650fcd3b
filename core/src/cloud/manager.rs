//! One cluster's controllers, side by side. None waits for another, or ends it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use k8s_openapi::Resource;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::cache::{self, Cache, Store};
use super::certificates::Certificate;
use super::changes::Changes;
use super::claims::{self, Claims, Owner};
use super::client::ControllerClient;
use super::pins::{self, PinTable};
use super::proxy_set::ProxySet;
use super::{Channel, Options, crds, gateway, ingress, nodes, services};
use crate::Result;
use crate::cluster::{Cluster, remove_helpers};
use crate::envoy::Proxies;
use crate::host::Lease;

const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);
/// How long a kind that cannot be listed holds up the controllers that do not read it.
const CLAIMS_LIMIT: Duration = Duration::from_secs(30);

/// Serves a cluster until it is deleted, or the lease is revoked, or `stop` is cancelled.
pub(super) async fn run(
    cluster: &Cluster,
    options: &Options,
    lease: Lease,
    stop: &CancellationToken,
) -> Result<()> {
    let (name, engine) = (cluster.name(), cluster.engine());
    lease.announce()?;
    let proxies = Arc::new(Proxies::new(cluster, options.image.as_deref(), options.listen_address));
    let until_deleted = async {
        let mut known = cluster.clone();
        loop {
            let served = match known.look_again().await {
                Ok(None) => return remove_helpers(engine, name).await,
                // Something other than rekind has stopped it, or is deleting it.
                Ok(Some(now)) if now.running_control_plane().is_err() => {
                    sleep(HEARTBEAT).await;
                    continue;
                }
                Ok(Some(now)) => {
                    known = now;
                    serve(&known, options, &proxies).await
                }
                Err(error) => Err(error),
            };
            let Err(error) = served;
            engine.reporter().fault(&error.context(name));
            sleep(RETRY).await;
        }
    };
    let outcome = tokio::select! {
        ended = until_deleted => ended,
        () = lease.revoked() => Ok(()),
        () = stop.cancelled() => Ok(()),
    };
    proxies.settle().await;
    engine.reporter().note(format!("{name}: no longer served"));
    outcome
}

/// Ends when the API server has stopped answering.
async fn serve(cluster: &Cluster, options: &Options, proxies: &Arc<Proxies>) -> Result<Infallible> {
    let client = &ControllerClient::connect(cluster).await?;
    client.note(format!("serving Kubernetes {}", probe(cluster, client).await?));
    let cache = watch::Sender::new(Cache::default());
    let low_ports = claims::may_bind_low_ports(options.listen_address);
    let ingress_ports =
        cluster.recorded().await?.map(|it| it.settings).unwrap_or_default().ingress_ports;
    let manager = &Manager { client, cache, proxies, options, low_ports, ingress_ports };

    let mut tasks = vec![
        proxies.prepare().map(drop).boxed_local(),
        manager.watch(|it| &mut it.nodes),
        manager.watch(|it| &mut it.services),
        manager.run_controller(services::PURPOSE, services::has_synced, |cache, changes| {
            nodes::initialize(cache, changes);
            services::reconcile(cache, changes);
        }),
    ];
    if options.channel != Channel::Disabled {
        let fallback = Certificate::self_signed()?;
        let gateways = async {
            // They go on without ours, since the user may bring others.
            let retries = crds::install(client, options).await;
            join_all([
                retries.boxed_local(),
                manager.watch(|it| &mut it.namespaces),
                manager.watch(|it| &mut it.http_routes),
                manager.watch(|it| &mut it.grpc_routes),
                manager.watch(|it| &mut it.reference_grants),
                manager.run_controller(gateway::PURPOSE, gateway::has_synced, gateway::reconcile),
            ])
            .await;
        };
        tasks.extend([
            manager.watch(|it| &mut it.endpoint_slices),
            manager.watch(|it| &mut it.secrets),
            manager.watch(|it| &mut it.ingress_classes),
            manager.watch(|it| &mut it.ingresses),
            manager.watch(|it| &mut it.gateway_classes),
            manager.watch(|it| &mut it.gateways),
            manager.run_controller(ingress::PURPOSE, ingress::has_synced, move |cache, changes| {
                ingress::reconcile(cache, changes, options.default_ingress, &fallback);
            }),
            gateways.boxed_local(),
        ]);
    }
    let heartbeat = async {
        loop {
            sleep(HEARTBEAT).await;
            probe(cluster, client).await?;
        }
    };
    tokio::select! {
        silence = heartbeat => silence,
        never = join_all(tasks).then(|_| std::future::pending()) => never,
    }
}

/// Returns the API server's version. It waits for a server that restarts, but not for one whose
/// node has stopped or gone: another control plane may answer, or the proxies be left over.
async fn probe(cluster: &Cluster, client: &ControllerClient) -> Result<String> {
    let node = cluster.running_control_plane()?.name();
    let until_stopped = async {
        loop {
            sleep(RETRY).await;
            if let Ok(now) = cluster.refreshed().await
                && !now.nodes().iter().any(|it| it.name() == node && it.is_running())
            {
                return cluster.stopped(node);
            }
        }
    };
    tokio::select! {
        version = client.version() => version,
        stopped = until_stopped => Err(stopped),
    }
}

fn owners(cache: &Cache) -> impl Iterator<Item = Owner<'_>> {
    services::owners(cache).chain(ingress::owners(cache)).chain(gateway::owners(cache))
}

/// What the Services, Ingresses and Gateways claim.
pub(super) fn claims(cache: &Cache, low_ports: bool) -> Claims {
    Claims::of(owners(cache), low_ports)
}

/// What they have pinned. `ingress_ports` is the cluster's setting.
pub(super) fn pins(cache: &Cache, ingress_ports: &[u16]) -> PinTable {
    let mut table = PinTable::default();
    let pairs =
        ingress::PORTS.iter().zip(ingress_ports).map(|((port, _), host)| format!("{port}={host}"));
    let preset = pins::parse(&Vec::from_iter(pairs).join(","), &ingress::PORTS);
    // The setting has been validated.
    let _ = preset.and_then(|ports| table.grant(ingress::PURPOSE, ports, "the cluster's Settings"));
    table.grant_to(owners(cache));
    table
}

/// What the controllers share.
struct Manager<'a> {
    client: &'a ControllerClient,
    cache: watch::Sender<Cache>,
    proxies: &'a Arc<Proxies>,
    options: &'a Options,
    low_ports: bool,
    ingress_ports: Vec<u16>,
}

impl Manager<'_> {
    fn watch<K: Resource + DeserializeOwned + Default + 'static>(
        &self,
        store: fn(&mut Cache) -> &mut Store<K>,
    ) -> LocalBoxFuture<'_, ()> {
        cache::watch(self.client, &self.cache, store).boxed_local()
    }

    fn knows_claims(&self, cache: &Cache) -> bool {
        let others = [
            cache.ingress_classes.has_synced,
            cache.ingresses.has_synced,
            cache.gateway_classes.has_synced,
            cache.gateways.has_synced,
        ];
        cache.services.has_synced
            && (self.options.channel == Channel::Disabled || !others.contains(&false))
    }

    /// Reconciles whenever the cache or one of the controller's proxies has changed, once what it
    /// reads `has_synced`. Its proxies are those whose purpose starts with `purpose`.
    fn run_controller<'a>(
        &'a self,
        purpose: &'static str,
        has_synced: fn(&Cache) -> bool,
        reconcile: impl Fn(&Cache, &mut Changes) + 'a,
    ) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let mut cache = self.cache.subscribe();
            drop(cache.wait_for(has_synced).await);
            // Or it might take what belongs to another controller's proxy that is not back yet.
            drop(timeout(CLAIMS_LIMIT, cache.wait_for(|it| self.knows_claims(it))).await);
            let mut set = ProxySet::adopt(self.proxies, purpose, self.options).await;
            loop {
                let pins = pins(&cache.borrow_and_update(), &self.ingress_ports);
                let mut changes = Changes::new(set.states(), pins);
                reconcile(&cache.borrow(), &mut changes);
                let Changes { proxies, writes, .. } = changes;
                set.reconcile(proxies, || claims(&cache.borrow(), self.low_ports));
                self.client.write_all(writes).await;
                tokio::select! {
                    _ = cache.changed() => {}
                    () = set.changed() => {}
                }
                // Changes come in bursts.
                sleep(Duration::from_millis(20)).await;
            }
        })
    }
}
