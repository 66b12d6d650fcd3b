//! A port of a Service, as a proxy with routes into the cluster reaches it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::{Node, Service, ServicePort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::cache::Cache;
use super::changes::Problem;
use super::nodes;
use super::object::{LoadBalanced, ObjectExt, port_number, text};
use crate::kubernetes::objects::NodeExt;
use crate::plan::envoy;

#[derive(Debug, Clone)]
pub(super) struct Upstream {
    pub name: String,
    pub backends: Vec<SocketAddr>,
    /// The node that leads to each backend.
    pub routes: BTreeMap<IpAddr, IpAddr>,
    http2: bool,
}

impl Upstream {
    /// `port` is the number or the name of one of the Service's TCP ports.
    pub(super) fn find(
        cache: &Cache,
        (namespace, name): (&str, &str),
        port: &IntOrString,
        grpc: bool,
    ) -> Result<Self, Problem> {
        let missing =
            |what| Problem("BackendNotFound", format!("Service {namespace}/{name} {what}"));
        let service = cache.services.get(namespace, name);
        let service = service.ok_or_else(|| missing("does not exist".into()))?;
        if text(&service.spec().type_) == "ExternalName" {
            return Err(missing("is an ExternalName, which is not followed".into()));
        }
        let mut ports =
            service.spec().ports.iter().flatten().filter(|it| text(&it.protocol) == "TCP");
        let (found, port) = match port {
            IntOrString::Int(number) => (ports.find(|it| it.port == *number), number.to_string()),
            IntOrString::String(name) => {
                (ports.find(|it| it.name.as_ref() == Some(name)), format!("{name:?}"))
            }
        };
        let found = found.ok_or_else(|| missing(format!("has no TCP port {port}")))?;
        Ok(Self::of(cache, service, found, grpc))
    }

    /// Through the cluster IP if there is one, so that pods may change while no controller runs.
    pub(super) fn of(cache: &Cache, service: &Service, port: &ServicePort, grpc: bool) -> Self {
        let http2 =
            grpc || matches!(text(&port.app_protocol), "kubernetes.io/h2c" | "h2c" | "grpc");
        let cluster_ip = text(&service.spec().cluster_ip).parse::<IpAddr>().ok();
        let mut found = match cluster_ip.zip(port_number(port.port)) {
            Some(address) => vec![(SocketAddr::from(address), "")],
            None => endpoints(cache, service, port),
        };
        found.sort();
        found.dedup();
        let route = |(backend, node): &(SocketAddr, &str)| {
            Some((backend.ip(), next_hop(cache, backend.ip(), node)?))
        };
        let protocol = if http2 { "/h2" } else { "" };
        Self {
            name: format!("{}/{}/{}{protocol}", service.namespace(), service.name(), port.port),
            routes: found.iter().filter_map(route).collect(),
            backends: found.into_iter().map(|(backend, _)| backend).collect(),
            http2,
        }
    }

    pub(super) fn cluster(&self) -> Value {
        let mut cluster = envoy::cluster(&self.name, &self.backends, None);
        let name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
        let version = if self.http2 { "http2_protocol_options" } else { "http_protocol_options" };
        let options = json!({
            "explicit_http_config": { version: {} },
            // kube-proxy balances connections, so one that lasted would hide new pods.
            "common_http_protocol_options": { "max_requests_per_connection": (!self.http2).then_some(1) },
        });
        cluster["typed_extension_protocol_options"] = json!({ name: envoy::typed(name, options) });
        cluster
    }
}

/// The ready endpoints, each with the name of its node if that is known.
fn endpoints<'a>(
    cache: &'a Cache,
    service: &Service,
    port: &ServicePort,
) -> Vec<(SocketAddr, &'a str)> {
    let slices = cache.endpoint_slices.iter().filter(|slice| {
        slice.namespace() == service.namespace()
            && slice.label("kubernetes.io/service-name") == Some(service.name())
    });
    let mut found = Vec::new();
    for slice in slices {
        let target = slice.ports.iter().flatten().find(|it| text(&it.name) == text(&port.name));
        let Some(target) = target.and_then(|it| port_number(it.port?)) else { continue };
        for endpoint in &slice.endpoints {
            if let Some(Ok(address)) = endpoint.addresses.first().map(|it| it.parse())
                && endpoint.conditions.as_ref().and_then(|it| it.ready) != Some(false)
            {
                found.push((SocketAddr::new(address, target), text(&endpoint.node_name)));
            }
        }
    }
    found
}

/// A pod is reached through its own node, since another would see only half of a connection.
fn next_hop(cache: &Cache, backend: IpAddr, node_name: &str) -> Option<IpAddr> {
    let holds = |node: &&Node| node.pod_subnets().iter().any(|it| it.contains(&backend));
    let address = |node| nodes::address(node, backend.is_ipv6());
    if cache.nodes.iter().any(|node| address(node) == Some(backend)) {
        return None;
    }
    let own = cache.nodes.get("", node_name).or_else(|| cache.nodes.iter().find(holds));
    own.into_iter().chain(nodes::preferring(cache, Node::is_ready)).find_map(address)
}
