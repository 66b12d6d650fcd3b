//! The pieces that all of Envoy's configuration is made of.

pub(crate) mod streams;

use std::net::SocketAddr;

use serde_json::{Value, json};

/// Where a proxy has its configuration.
pub(crate) const DIRECTORY: &str = "/etc/rekind";
pub(crate) const IMAGE: &str = "docker.io/envoyproxy/envoy:v1.36.2";

/// The file of a proxy's backends.
pub(crate) const CLUSTERS: &str = "clusters.json";

/// Where a proxy finds one of its files.
pub(crate) fn path(file: &str) -> String {
    format!("{DIRECTORY}/{file}")
}

/// A message of the given protobuf type.
pub(crate) fn typed(name: &str, mut fields: Value) -> Value {
    fields["@type"] = format!("type.googleapis.com/{name}").into();
    fields
}

/// A filter or the like. Envoy finds it by its type, which is given without `envoy.extensions.`.
pub(crate) fn extension(name: &str, fields: Value) -> Value {
    json!({ "name": name, "typed_config": typed(&format!("envoy.extensions.{name}"), fields) })
}

/// A file that Envoy watches.
pub(crate) fn watched(file: &str) -> Value {
    json!({ "path_config_source": { "path": path(file) } })
}

/// The contents of a [`watched`] file.
pub(crate) fn resources(name: &str, resources: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let resources: Value = resources.into_iter().map(|fields| typed(name, fields)).collect();
    json!({ "resources": resources }).to_string().into()
}

pub(crate) fn socket(address: SocketAddr) -> Value {
    json!({ "socket_address": { "address": address.ip(), "port_value": address.port() } })
}

/// A cluster of fixed addresses. Health checks, if it is given any, go to `health_port`.
pub(crate) fn cluster(name: &str, backends: &[SocketAddr], health_port: Option<u16>) -> Value {
    let endpoint = |backend: &SocketAddr| {
        let health = health_port.map(|port| json!({ "port_value": port }));
        json!({ "endpoint": { "address": socket(*backend), "health_check_config": health } })
    };
    let endpoints: Value = backends.iter().map(endpoint).collect();
    json!({
        "name": name,
        "connect_timeout": "3s",
        // The default of 1024 is soon reached by a load test.
        "circuit_breakers": { "thresholds": [{
            "max_connections": 1_000_000, "max_pending_requests": 1_000_000,
            "max_requests": 1_000_000, "max_retries": 1_000_000,
        }] },
        "load_assignment": { "cluster_name": name, "endpoints": [{ "lb_endpoints": endpoints }] },
    })
}
