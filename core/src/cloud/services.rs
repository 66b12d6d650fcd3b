//! Services of type LoadBalancer. Each has a proxy, which leads to its node ports.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use rekind_plugin_api::message::Protocol;
use serde_json::{Value, json};

use super::backends::Upstream;
use super::claims::Owner;
use super::kinds::SERVICE;
use super::nodes;
use super::pass::{Fault, Pass};
use super::world::{Object, World};
use crate::envoy::{Door, Proxy};
use crate::plan::envoy;
use crate::plan::envoy::streams::{self, Clients};
use crate::util::json::Json;

pub(super) const PURPOSE: &str = "service";
/// Services with any other class are someone else's.
const CLASS: &str = "rekind.dev/load-balancer";
const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const KUBE_PROXY_HEALTH: u16 = 10256;
const FAILED: &str = "SyncLoadBalancerFailed";

fn all(world: &World) -> impl Iterator<Item = &Object> {
    let is_ours = |class: Option<&str>| class.is_none_or(|class| class == CLASS);
    world.all(&SERVICE).filter(move |it| is_ours(it["spec"]["loadBalancerClass"].as_str()))
}

fn wants_proxy(service: &Object) -> bool {
    service["spec"]["type"] == "LoadBalancer" && service["metadata"]["deletionTimestamp"].is_null()
}

fn purpose(service: &Object) -> String {
    format!("{PURPOSE}/{}/{}", service.namespace, service.name)
}

/// The number and protocol of a port that can be served.
fn door(port: &Value) -> Option<(u16, Protocol)> {
    let protocol = match port["protocol"].text() {
        "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        _ => return None,
    };
    Some((port["port"].port()?, protocol))
}

pub(super) fn owners(world: &World) -> impl Iterator<Item = Owner<'_>> {
    all(world).filter(|service| wants_proxy(service)).map(|object| {
        let ports = object["spec"]["ports"].items().iter().filter_map(door).collect();
        Owner { purpose: purpose(object), object, ports }
    })
}

pub(super) fn reconcile(world: &World, pass: &mut Pass) {
    for service in all(world) {
        let (metadata, purpose, is_wanted) =
            (&service["metadata"], purpose(service), wants_proxy(service));
        let (ours, mut finalizers): (Vec<_>, Vec<_>) =
            metadata["finalizers"].items().iter().cloned().partition(|name| name == FINALIZER);
        let must_change =
            if ours.is_empty() { is_wanted } else { !is_wanted && !pass.has_proxy(&purpose) };
        if must_change {
            finalizers.extend(is_wanted.then(|| FINALIZER.into()));
            pass.patch(service, json!({ "metadata": { "finalizers": finalizers } }));
        }
        if is_wanted {
            serve(world, pass, service, purpose);
        } else if metadata["deletionTimestamp"].is_null() {
            pass.record(service, None);
        }
    }
}

fn serve(world: &World, pass: &mut Pass, service: &Object, purpose: String) {
    let mut proxy = Proxy { purpose, ..Proxy::default() };
    if let Some(requested) = service["spec"]["loadBalancerIP"].as_str() {
        match requested.parse() {
            Ok(address) => proxy.addresses.push(address),
            Err(_) => {
                let message =
                    format!("loadBalancerIP {requested:?} is no address; correct or remove it");
                return pass.warn(service, Fault(FAILED, message));
            }
        }
    }
    let (clients, mut ports) = (clients(service), Vec::new());
    for port in service["spec"]["ports"].items() {
        let mut status = json!({ "port": port["port"], "protocol": port["protocol"] });
        if add_door(&mut proxy, world, service, port, &clients).is_none() {
            status["error"] = "rekind.dev/UnsupportedProtocol".into();
            let message = format!("port {} is not served: use TCP or UDP", port["port"]);
            pass.warn(service, Fault("UnsupportedProtocol", message));
        }
        ports.push(status);
    }

    match pass.want(proxy, &[service]) {
        None => {}
        Some(Err(message)) => pass.warn(service, Fault(FAILED, message)),
        Some(Ok(addresses)) => {
            let families = service["spec"]["ipFamilies"].items().iter();
            let of =
                |family: &Value| addresses.iter().find(|it| it.is_ipv6() == (family == "IPv6"));
            let addresses: Vec<_> = families.filter_map(of).map(IpAddr::to_string).collect();
            // `Proxy` has pods go through it too, so that source ranges hold for them.
            let entry = |ip| json!({ "ip": ip, "ipMode": "Proxy", "ports": ports });
            let ingress: Value = addresses.iter().map(entry).collect();
            if pass.set_status(service, json!({ "loadBalancer": { "ingress": ingress } })) {
                let message = format!(
                    "it has {}; `rekind get services` has its URL",
                    addresses.join(" and ")
                );
                pass.tell(service, "EnsuredLoadBalancer", message);
            }
        }
    }
}

fn clients(service: &Object) -> Clients {
    let listed = service["spec"]["loadBalancerSourceRanges"].items();
    let mut ranges: Vec<_> = listed.iter().map(Json::text).collect();
    if ranges.is_empty() {
        ranges.extend(service.annotation(SOURCE_RANGES).unwrap_or_default().split(','));
    }
    Clients {
        // The API server has refused any that would not parse.
        sources: ranges
            .iter()
            .filter_map(|it| it.trim().parse().ok().as_ref().map(IpNet::trunc))
            .collect(),
        sticky: service["spec"]["sessionAffinity"] == "ClientIP",
    }
}

fn add_door(
    proxy: &mut Proxy,
    world: &World,
    service: &Object,
    port: &Value,
    clients: &Clients,
) -> Option<()> {
    let (number, protocol) = door(port)?;
    let name = format!("{}-{number}", protocol.as_str());
    let mut cluster = match port["nodePort"].port() {
        Some(node_port) => node_ports(&name, world, service, node_port),
        None => {
            let upstream = Upstream::of(world, service, port, false);
            proxy.routes.get_or_insert_default().extend(upstream.routes);
            envoy::cluster(&name, &upstream.backends, None)
        }
    };
    if clients.sticky {
        cluster["lb_policy"] = "RING_HASH".into();
    }
    let listener = streams::listener(protocol, &name, clients);
    proxy.doors.push(Door::new(number, protocol, scheme(port, protocol), listener));
    proxy.clusters.insert(name, cluster);
    Some(())
}

/// Envoy asks the nodes themselves who can serve, so it stays right while no controller runs.
fn node_ports(name: &str, world: &World, service: &Object, node_port: u16) -> Value {
    let ipv6 = service["spec"]["ipFamilies"][0] == "IPv6";
    let eligible = nodes::preferring(world, |node| node["metadata"]["labels"][EXCLUDED].is_null());
    let addresses = eligible.into_iter().filter_map(|node| nodes::address(node, ipv6));
    let backends: Vec<_> = addresses.map(|address| SocketAddr::new(address, node_port)).collect();
    // Only a Service with `externalTrafficPolicy: Local` has one.
    let local = service["spec"]["healthCheckNodePort"].port();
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

fn scheme(port: &Value, protocol: Protocol) -> &str {
    let (application, name) = (port["appProtocol"].text(), port["name"].text());
    match application.trim_start_matches("kubernetes.io/") {
        _ if protocol == Protocol::Udp => "udp",
        "" if name == "https" || name.starts_with("https-") => "https",
        "" if port["port"] == 443 && name != "http" => "https",
        "" | "h2c" | "http2" | "HTTP" => "http",
        "HTTPS" => "https",
        word if word.chars().all(|c| c.is_ascii_alphanumeric()) => word,
        _ => "tcp",
    }
}
