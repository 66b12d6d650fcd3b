//! Services of type LoadBalancer. Each has a proxy, which leads to its node ports.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServicePort};
use rekind_plugin_api::message::Protocol;
use serde_json::{Value, json};

use super::backends::Upstream;
use super::cache::Cache;
use super::changes::{Changes, Problem};
use super::claims::Owner;
use super::nodes;
use super::object::{LoadBalanced, ObjectExt, port_number, text};
use crate::envoy::{Listener, Proxy};
use crate::plan::envoy;
use crate::plan::envoy::streams::{self, Clients};

pub(super) const PURPOSE: &str = "service";
/// Services with any other class are someone else's.
const CLASS: &str = "rekind.dev/load-balancer";
pub(super) const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const KUBE_PROXY_HEALTH: u16 = 10256;
const FAILED: &str = "SyncLoadBalancerFailed";

pub(super) fn has_synced(cache: &Cache) -> bool {
    cache.nodes.has_synced && cache.services.has_synced
}

fn ours(cache: &Cache) -> impl Iterator<Item = &Service> {
    cache.services.iter().filter(|it| is_ours(it))
}

pub(super) fn is_ours(service: &Service) -> bool {
    service.spec().load_balancer_class.as_ref().is_none_or(|it| it == CLASS)
}

fn wants_proxy(service: &Service) -> bool {
    text(&service.spec().type_) == "LoadBalancer" && service.metadata.deletion_timestamp.is_none()
}

/// Those that should have a proxy.
pub(super) fn load_balancers(cache: &Cache) -> impl Iterator<Item = &Service> {
    ours(cache).filter(|service| wants_proxy(service))
}

fn purpose(service: &Service) -> String {
    format!("{PURPOSE}/{}/{}", service.namespace(), service.name())
}

/// The number and protocol of a port that can be served.
fn supported(port: &ServicePort) -> Option<(u16, Protocol)> {
    let protocol = match text(&port.protocol) {
        "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        _ => return None,
    };
    Some((port_number(port.port)?, protocol))
}

pub(super) fn owners(cache: &Cache) -> impl Iterator<Item = Owner<'_>> {
    load_balancers(cache).map(|service| Owner {
        purpose: purpose(service),
        object: service,
        ports: service.spec().ports.iter().flatten().filter_map(supported).collect(),
        addresses: service.ingress_points().into_iter().flatten().collect(),
    })
}

pub(super) fn reconcile(cache: &Cache, changes: &mut Changes) {
    for service in ours(cache) {
        let (purpose, is_wanted) = (purpose(service), wants_proxy(service));
        let finalizers = service.metadata.finalizers.iter().flatten().map(String::as_str);
        let (ours, mut finalizers): (Vec<_>, Vec<_>) = finalizers.partition(|it| *it == FINALIZER);
        let must_change =
            if ours.is_empty() { is_wanted } else { !is_wanted && !changes.has_proxy(&purpose) };
        if must_change {
            finalizers.extend(is_wanted.then_some(FINALIZER));
            changes.patch(service, json!({ "metadata": { "finalizers": finalizers } }));
        }
        if is_wanted {
            serve(cache, changes, service, purpose);
        } else if service.metadata.deletion_timestamp.is_none() {
            changes.record(service, None);
        }
    }
}

fn serve(cache: &Cache, changes: &mut Changes, service: &Service, purpose: String) {
    let mut proxy = Proxy { purpose, ..Proxy::default() };
    if let Some(requested) = &service.spec().load_balancer_ip {
        match requested.parse() {
            Ok(address) => proxy.addresses.push(address),
            Err(_) => {
                let message =
                    format!("loadBalancerIP {requested:?} is no address; correct or remove it");
                return changes.warn(service, Problem(FAILED, message));
            }
        }
    }
    let (clients, mut ports) = (clients(service), Vec::new());
    for port in service.spec().ports.iter().flatten() {
        let mut status = json!({ "port": port.port, "protocol": port.protocol });
        if add_listener(&mut proxy, cache, service, port, &clients).is_none() {
            status["error"] = "rekind.dev/UnsupportedProtocol".into();
            let message = format!("port {} is not served: use TCP or UDP", port.port);
            changes.warn(service, Problem("UnsupportedProtocol", message));
        }
        ports.push(status);
    }

    match changes.ensure_proxy(proxy, &[service]) {
        None => {}
        Some(Err(message)) => changes.warn(service, Problem(FAILED, message)),
        Some(Ok(addresses)) => {
            let families = service.spec().ip_families.iter().flatten();
            let of =
                |family: &String| addresses.iter().find(|it| it.is_ipv6() == (family == "IPv6"));
            let addresses: Vec<_> = families.filter_map(of).map(IpAddr::to_string).collect();
            // `Proxy` has pods go through it too, so that source ranges hold for them.
            let entry = |ip| json!({ "ip": ip, "ipMode": "Proxy", "ports": ports });
            let ingress: Value = addresses.iter().map(entry).collect();
            if changes.set_status(service, json!({ "loadBalancer": { "ingress": ingress } })) {
                let message = format!(
                    "it has {}; `rekind get services` has its URL",
                    addresses.join(" and ")
                );
                changes.event(service, "EnsuredLoadBalancer", message);
            }
        }
    }
}

fn clients(service: &Service) -> Clients {
    let listed = service.spec().load_balancer_source_ranges.iter().flatten();
    let mut ranges: Vec<_> = listed.map(String::as_str).collect();
    if ranges.is_empty() {
        ranges.extend(service.annotation(SOURCE_RANGES).unwrap_or_default().split(','));
    }
    Clients {
        // The API server has refused any that would not parse.
        sources: ranges
            .iter()
            .filter_map(|it| it.trim().parse().ok().as_ref().map(IpNet::trunc))
            .collect(),
        sticky: text(&service.spec().session_affinity) == "ClientIP",
    }
}

fn add_listener(
    proxy: &mut Proxy,
    cache: &Cache,
    service: &Service,
    port: &ServicePort,
    clients: &Clients,
) -> Option<()> {
    let (number, protocol) = supported(port)?;
    let name = format!("{}-{number}", protocol.as_str());
    let mut cluster = match port.node_port.and_then(port_number) {
        Some(node_port) => node_ports(&name, cache, service, node_port),
        None => {
            let upstream = Upstream::of(cache, service, port, false);
            proxy.routes.get_or_insert_default().extend(upstream.routes);
            envoy::cluster(&name, &upstream.backends, None)
        }
    };
    if clients.sticky {
        cluster["lb_policy"] = "RING_HASH".into();
    }
    let config = streams::listener(protocol, &name, clients);
    proxy.listeners.push(Listener::new(number, protocol, scheme(port, protocol), config));
    proxy.clusters.insert(name, cluster);
    Some(())
}

/// Envoy asks the nodes themselves who can serve, so it stays right while no controller runs.
fn node_ports(name: &str, cache: &Cache, service: &Service, node_port: u16) -> Value {
    let ipv6 = service.spec().ip_families.iter().flatten().next().is_some_and(|it| it == "IPv6");
    let eligible = nodes::preferring(cache, |node| node.label(EXCLUDED).is_none());
    let addresses = eligible.into_iter().filter_map(|node| nodes::address(node, ipv6));
    let backends: Vec<_> = addresses.map(|address| SocketAddr::new(address, node_port)).collect();
    // Only a Service with `externalTrafficPolicy: Local` has one.
    let local = service.spec().health_check_node_port.and_then(port_number);
    let mut cluster = envoy::cluster(name, &backends, local.or(Some(KUBE_PROXY_HEALTH)));
    cluster["health_checks"] = json!([{
        "http_health_check": { "path": "/healthz" },
        "timeout": "3s",
        "interval": "2s",
        "no_traffic_interval": "1s",
        "unhealthy_interval": "0.5s",
        "healthy_threshold": 1,
        "unhealthy_threshold": 2,
    }]);
    cluster["ignore_health_on_host_removal"] = true.into();
    // Where no node answers, something other than kube-proxy may be serving the node ports.
    cluster["common_lb_config"] =
        json!({ "healthy_panic_threshold": { "value": u8::from(local.is_none()) } });
    cluster
}

fn scheme(port: &ServicePort, protocol: Protocol) -> &str {
    let (application, name) = (text(&port.app_protocol), text(&port.name));
    match application.trim_start_matches("kubernetes.io/") {
        _ if protocol == Protocol::Udp => "udp",
        "" if name == "https" || name.starts_with("https-") => "https",
        "" if port.port == 443 && name != "http" => "https",
        "" | "h2c" | "http2" | "HTTP" => "http",
        "HTTPS" => "https",
        word if word.chars().all(|c| c.is_ascii_alphanumeric()) => word,
        _ => "tcp",
    }
}
