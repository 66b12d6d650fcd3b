//! Where the user reaches what the cloud provider serves.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::Serialize;
use tokio::time::timeout;

use super::cache::{self, Cache};
use super::object::{ObjectExt, describe, text};
use super::site::Site;
use super::{claims, gateway, ingress, manager, services};
use crate::cluster::Cluster;
use crate::host::Daemon;
use crate::model::HelperContainer;
use crate::{Error, ErrorKind, Result, envoy};

/// The proxies work without the API server, so their listing does not wait long for it.
const API_LIMIT: Duration = Duration::from_secs(10);

/// One port of a Service, of a Gateway, of an Ingress or of a route.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Endpoint {
    /// `Service`, `Gateway`, `Ingress`, `HTTPRoute` or `GRPCRoute`.
    pub kind: String,
    /// The object's namespace. An Ingress's is unknown while the API server does not answer.
    pub namespace: Option<String>,
    /// The object's name, likewise.
    pub name: Option<String>,
    /// The port as the object has it.
    pub port: u16,
    /// `tcp` or `udp`.
    pub protocol: &'static str,
    /// Where it is published.
    pub url: String,
    /// What leads to the object: that, or for an Ingress or a route a URL with each of its host names.
    pub urls: Vec<String>,
    /// The host names that an Ingress or a route answers to, with `*` for any.
    pub hosts: Vec<String>,
    /// Its addresses on the nodes' network.
    pub addresses: Vec<IpAddr>,
    /// Its proxy.
    pub container: String,
}

/// The ports of a cluster's proxies that run. No cloud provider need be running.
///
/// What has no URL although it should is reported as a warning, with the cause and the remedy.
pub async fn endpoints(cluster: &Cluster) -> Result<Vec<Endpoint>> {
    let published = async {
        let helpers = cluster.helpers().await?;
        let running = helpers.iter().filter(|helper| helper.is_running());
        Ok::<_, Error>(
            try_join_all(running.map(|proxy| endpoints_of(cluster, proxy))).await?.concat(),
        )
    };
    let (published, cache, recorded) = tokio::join!(published, list(cluster), cluster.recorded());
    let settings = recorded.ok().flatten().map(|it| it.settings).unwrap_or_default();
    let (published, reporter) = (published?, cluster.reporter());
    let Ok(cache) = cache.inspect_err(|error| reporter.fault(error)) else { return Ok(published) };
    let endpoints = by_object(published, &cache);
    let is_absent = !Daemon::cloud_provider(cluster.name()).is_serving();
    let no_provider = is_absent.then(|| match settings.cloud_provider {
        true => cluster.start_hint(),
        false => format!("run `rekind run cloud-provider --name {}`", cluster.name()),
    });
    unserved(&cache, &endpoints, no_provider.as_deref()).iter().for_each(|it| reporter.fault(it));
    for (object, cause) in &manager::pins(&cache, &settings.ingress_ports).refused {
        reporter.warn(format!("{}: {cause}", describe(object)), "correct that annotation");
    }
    Ok(endpoints)
}

/// All that decides what is served where.
async fn list(cluster: &Cluster) -> Result<Cache> {
    let listing = async {
        let api = &cluster.api().await?;
        let (services, ingresses, ingress_classes, gateways) = tokio::try_join!(
            cache::list(api),
            cache::list(api),
            cache::list(api),
            cache::list(api)
        )?;
        let mut all = Cache { services, ingresses, ingress_classes, gateways, ..Cache::default() };
        if all.gateways.iter().next().is_some() {
            (all.gateway_classes, all.http_routes, all.grpc_routes, all.namespaces) = tokio::try_join!(
                cache::list(api),
                cache::list(api),
                cache::list(api),
                cache::list(api)
            )?;
        }
        Ok(all)
    };
    timeout(API_LIMIT, listing).await.map_err(|_| {
        Error::of(
            ErrorKind::TimedOut,
            "the API server does not answer, so Ingresses and routes are not named",
        )
        .with_hint(format!("run `rekind doctor --name {}`", cluster.name()))
    })?
}

/// Ingresses share a proxy, whose ports become those of each. A Gateway's are also those of its routes.
pub(super) fn by_object(published: Vec<Endpoint>, cache: &Cache) -> Vec<Endpoint> {
    let mut all = Vec::new();
    for ports in published.chunk_by(|a, b| a.container == b.container && a.kind == b.kind) {
        if ports[0].kind == "Ingress" {
            for (it, port) in
                ingress::ours(cache).flat_map(|it| ports.iter().map(move |port| (it, port)))
            {
                let mut endpoint = port.serving(it.reference(), &ingress::sites(it));
                endpoint.urls.retain(|_| ingress::is_meant_for(it, port.port));
                all.push(endpoint);
            }
            continue;
        }
        all.extend_from_slice(ports);
        for port in ports.iter().filter(|it| it.kind == "Gateway") {
            let object = cache.gateways.get(text(&port.namespace), text(&port.name));
            let routes = object.into_iter().flat_map(|it| gateway::routes_at(cache, it, port.port));
            all.extend(routes.map(|(route, sites)| port.serving(route, &sites)));
        }
    }
    all
}

impl Endpoint {
    fn serving(&self, object: ObjectReference, sites: &[Site]) -> Self {
        Self {
            kind: object.kind.unwrap_or_default(),
            namespace: object.namespace,
            name: object.name,
            urls: sites.iter().map(|site| site.url(&self.url)).collect(),
            hosts: sites.iter().map(|site| site.host.clone()).collect(),
            ..self.clone()
        }
    }
}

/// Why Services and Ingresses have no endpoint. `no_provider` says how to start one, if none runs.
pub(super) fn unserved(
    cache: &Cache,
    endpoints: &[Endpoint],
    no_provider: Option<&str>,
) -> Vec<Error> {
    let services = services::load_balancers(cache).filter(|it| !claims::is_served_by_another(*it));
    let ingresses = ingress::ours(cache).chain(ingress::awaiting_our_class(cache));
    let mut pending: Vec<_> =
        services.map(ObjectExt::reference).chain(ingresses.map(ObjectExt::reference)).collect();
    pending.retain(|object| {
        let key = (object.kind.as_deref(), &object.namespace, &object.name);
        !endpoints.iter().any(|it| (Some(&*it.kind), &it.namespace, &it.name) == key)
    });

    let mut errors = Vec::new();
    if !pending.is_empty() {
        let names = Vec::from_iter(pending.iter().map(describe)).join(", ");
        errors.push(match no_provider {
            Some(hint) => {
                Error::new(format!("no cloud provider is running to serve {names}")).with_hint(hint)
            }
            None => Error::new(format!("there is no URL yet for {names}"))
                .with_hint("try again in a moment, or look for the cause in `kubectl events -A`"),
        });
    }
    let without_class = ingress::without_class(cache);
    errors.extend(without_class.map(|(it, error)| error.context(describe(&it.reference()))));
    errors
}

async fn endpoints_of(cluster: &Cluster, proxy: &HelperContainer) -> Result<Vec<Endpoint>> {
    let kind = match proxy.kind() {
        services::PURPOSE => "Service",
        gateway::PURPOSE => "Gateway",
        ingress::PURPOSE => "Ingress",
        _ => return Ok(Vec::new()),
    };
    // It may be being replaced.
    let Some(mut details) = cluster.engine().inspect_if_present(proxy.name()).await? else {
        return Ok(Vec::new());
    };
    details.ports.sort_by_key(|port| (port.container_port, port.protocol.as_str()));
    details.ports.dedup_by_key(|port| (port.container_port, port.protocol));
    let word = |index| proxy.purpose().split('/').nth(index).map(String::from);
    let scheme = envoy::schemes(proxy);
    let endpoints = details.ports.iter().map(|port| {
        let host = port.host_address.filter(|address| !address.is_unspecified());
        let host = SocketAddr::new(host.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.host_port);
        let url = format!("{}://{host}", scheme(port.container_port, port.protocol));
        Endpoint {
            kind: kind.into(),
            namespace: word(1),
            name: word(2),
            port: port.container_port,
            protocol: port.protocol.as_str(),
            urls: vec![url.clone()],
            url,
            hosts: Vec::new(),
            addresses: details.networks.iter().flat_map(crate::model::addresses::of).collect(),
            container: proxy.name().into(),
        }
    });
    Ok(endpoints.collect())
}
