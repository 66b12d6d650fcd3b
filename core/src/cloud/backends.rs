//! A port of a Service, as a proxy with routes into the cluster reaches it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::kinds::{ENDPOINT_SLICE, NODE, SERVICE};
use super::nodes;
use super::nodes::{is_ready, pod_subnets};
use super::pass::Fault;
use super::world::{Object, World};
use crate::plan::envoy;
use crate::util::json::Json;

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
        world: &World,
        (namespace, name): (&str, &str),
        port: &Value,
        grpc: bool,
    ) -> Result<Self, Fault> {
        let missing = |what| Fault("BackendNotFound", format!("Service {namespace}/{name} {what}"));
        let service = world.get(&SERVICE, namespace, name);
        let service = service.ok_or_else(|| missing("does not exist".into()))?;
        if service["spec"]["type"] == "ExternalName" {
            return Err(missing("is an ExternalName, which is not followed".into()));
        }
        let is_meant =
            |it: &&Value| it["protocol"] == "TCP" && [&it["port"], &it["name"]].contains(&port);
        let found = service["spec"]["ports"].items().iter().find(is_meant);
        let found = found.ok_or_else(|| missing(format!("has no TCP port {port}")))?;
        Ok(Self::of(world, service, found, grpc))
    }

    /// Through the cluster IP if there is one, so that pods may change while no controller runs.
    pub(super) fn of(world: &World, service: &Object, port: &Value, grpc: bool) -> Self {
        let http2 =
            grpc || matches!(port["appProtocol"].text(), "kubernetes.io/h2c" | "h2c" | "grpc");
        let cluster_ip = service["spec"]["clusterIP"].text().parse::<IpAddr>().ok();
        let mut found = match cluster_ip.zip(port["port"].port()) {
            Some(address) => vec![(SocketAddr::from(address), "")],
            None => endpoints(world, service, port),
        };
        found.sort();
        found.dedup();
        let route = |(backend, node): &(SocketAddr, &str)| {
            Some((backend.ip(), way_to(world, backend.ip(), node)?))
        };
        let protocol = if http2 { "/h2" } else { "" };
        Self {
            name: format!("{}/{}/{}{protocol}", service.namespace, service.name, port["port"]),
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
fn endpoints<'a>(world: &'a World, service: &Object, port: &Value) -> Vec<(SocketAddr, &'a str)> {
    let slices = world.all(&ENDPOINT_SLICE).filter(|slice| {
        slice.namespace == service.namespace
            && slice["metadata"]["labels"]["kubernetes.io/service-name"] == *service.name
    });
    let mut found = Vec::new();
    for slice in slices {
        let target =
            slice["ports"].items().iter().find(|it| it["name"].text() == port["name"].text());
        let Some(target) = target.and_then(|it| it["port"].port()) else { continue };
        for endpoint in slice["endpoints"].items() {
            if let Ok(address) = endpoint["addresses"][0].text().parse()
                && endpoint["conditions"]["ready"] != false
            {
                found.push((SocketAddr::new(address, target), endpoint["nodeName"].text()));
            }
        }
    }
    found
}

/// A pod is reached through its own node, since another would see only half of a connection.
fn way_to(world: &World, backend: IpAddr, node_name: &str) -> Option<IpAddr> {
    let holds = |node: &&Object| pod_subnets(node.json()).iter().any(|it| it.contains(&backend));
    let address = |node| nodes::address(node, backend.is_ipv6());
    if world.all(&NODE).any(|node| address(node) == Some(backend)) {
        return None;
    }
    let own = world.get(&NODE, "", node_name).or_else(|| world.all(&NODE).find(holds));
    own.into_iter().chain(nodes::preferring(world, |node| is_ready(node.json()))).find_map(address)
}
