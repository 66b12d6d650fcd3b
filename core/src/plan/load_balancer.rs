//! Envoy in front of several control planes. It is configured by files, and has no admin port.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::BootedNode;
use super::envoy::{extension, resources, watched};
use crate::model::{API_PORT, Config, IpFamily, NodeFile};
use crate::util::json::Json;

const BOOTSTRAP: &str = "/etc/rekind/envoy.json";
pub(crate) const BACKENDS: &str = "/etc/rekind/backends.json";
/// Takes an archive of the files. Envoy notices only a file that is moved into place.
pub(crate) const UPDATE: &str = "mkdir -p /etc/rekind/new && cd /etc/rekind && tar -C new -x && \
    mv new/etc/rekind/backends.json new/etc/rekind/envoy.json .";
pub(crate) const SAVE: [&str; 4] = ["tar", "-c", BACKENDS, BOOTSTRAP];

/// Waits for the files at the first start, and finds them there at every later one.
pub(super) fn command() -> Vec<String> {
    let script = format!(
        "until [ -e {BOOTSTRAP} ]; do sleep 0.05; done; \
         exec envoy -c {BOOTSTRAP} --concurrency 2 --disable-hot-restart --log-level warning"
    );
    vec!["/bin/sh".into(), "-c".into(), script]
}

pub(super) fn files(
    config: &Config,
    members: &[BootedNode],
    fixed_addresses: bool,
) -> Vec<NodeFile> {
    if config.load_balancer_name().is_none() {
        return Vec::new();
    }
    let hosts = members.iter().filter(|member| member.is_control_plane()).map(|member| {
        let address = member.addresses.first().filter(|_| fixed_addresses);
        address.map_or_else(|| member.config.name.clone(), ToString::to_string)
    });
    files_for(config, hosts)
}

/// The bootstrap file comes last, since Envoy starts as soon as it is there.
pub(crate) fn files_for(config: &Config, hosts: impl Iterator<Item = String>) -> Vec<NodeFile> {
    vec![
        NodeFile::plain(BACKENDS, backends(config, hosts)),
        NodeFile::plain(BOOTSTRAP, bootstrap(config).to_string()),
    ]
}

fn bootstrap(config: &Config) -> Value {
    let wildcard = if config.networking.family == IpFamily::Ipv4 { "0.0.0.0" } else { "::" };
    json!({
        "node": { "cluster": config.name, "id": config.endpoint_name() },
        "dynamic_resources": { "cds_config": watched("backends.json") },
        "static_resources": { "listeners": [{
            "name": "api",
            "address": { "socket_address": {
                "address": wildcard, "port_value": API_PORT, "ipv4_compat": wildcard == "::",
            } },
            "filter_chains": [{ "filters": [extension("filters.network.tcp_proxy.v3.TcpProxy", json!({
                "stat_prefix": "api",
                "cluster": "control-planes",
                // A control plane that has just stopped costs a client no error.
                "max_connect_attempts": 5,
            }))] }],
        }] },
    })
}

fn backends(config: &Config, hosts: impl Iterator<Item = String>) -> Vec<u8> {
    let endpoint = |host| json!({ "endpoint": { "address": { "socket_address": { "address": host, "port_value": API_PORT } } } });
    let cluster = json!({
        "name": "control-planes",
        "type": "STRICT_DNS",
        "dns_lookup_family": if config.networking.family == IpFamily::Ipv6 { "AUTO" } else { "V4_PREFERRED" },
        "connect_timeout": "1s",
        "load_assignment": {
            "cluster_name": "control-planes",
            "endpoints": [{ "lb_endpoints": hosts.map(endpoint).collect::<Vec<_>>() }],
        },
        // Only with no healthy backend at all are the others tried, as they must be at the start.
        "common_lb_config": { "healthy_panic_threshold": { "value": 1 } },
        "health_checks": [{
            "http_health_check": { "path": "/readyz" },
            "transport_socket_match_criteria": { "health": true },
            "timeout": "3s",
            "interval": "2s",
            "no_traffic_interval": "0.5s",
            "unhealthy_interval": "0.5s",
            "healthy_threshold": 1,
            "unhealthy_threshold": 2,
        }],
        // Health checks speak TLS. Clients' own TLS is passed through.
        "transport_socket_matches": [{
            "name": "health",
            "match": { "health": true },
            "transport_socket": extension("transport_sockets.tls.v3.UpstreamTlsContext", json!({})),
        }],
    });
    resources("envoy.config.cluster.v3.Cluster", [cluster])
}

/// The hosts that the text of [`BACKENDS`] names.
pub(crate) fn hosts_in(backends: &str) -> BTreeSet<String> {
    let backends: Value = serde_json::from_str(backends).unwrap_or_default();
    let group = &backends["resources"][0]["load_assignment"]["endpoints"][0];
    let sockets = group["lb_endpoints"].items().iter().map(|it| &it["endpoint"]["address"]);
    sockets.map(|it| it["socket_address"]["address"].text().into()).collect()
}
