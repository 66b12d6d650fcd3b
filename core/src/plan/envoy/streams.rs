//! Listeners that pass TCP or UDP on as it is.

use std::collections::BTreeSet;

use ipnet::IpNet;
use rekind_plugin_api::message::Protocol;
use serde_json::{Value, json};

use super::{extension, typed};

/// Who is served, and how a backend is chosen for them.
#[derive(Default)]
pub(crate) struct Clients {
    /// None admits all.
    pub sources: BTreeSet<IpNet>,
    /// Whether one address always gets the same backend.
    pub sticky: bool,
}

pub(crate) fn listener(protocol: Protocol, cluster: &str, clients: &Clients) -> Value {
    let range =
        |net: &IpNet| json!({ "address_prefix": net.addr(), "prefix_len": net.prefix_len() });
    let ranges: Vec<_> = clients.sources.iter().map(range).collect();
    match protocol {
        Protocol::Udp => udp(cluster, &ranges, clients.sticky),
        _ => tcp(cluster, &ranges, clients.sticky),
    }
}

fn tcp(cluster: &str, ranges: &[Value], sticky: bool) -> Value {
    let proxy = json!({
        "stat_prefix": "tcp",
        "cluster": cluster,
        // A new node port is refused for up to a second, until kube-proxy has its rules.
        "max_connect_attempts": 12,
        "backoff_options": { "base_interval": "0.05s", "max_interval": "0.5s" },
        "idle_timeout": "0s",
        "hash_policy": sticky.then(|| json!([{ "source_ip": {} }])),
    });
    json!({ "filter_chains": [{
        "filter_chain_match": { "source_prefix_ranges": ranges },
        "filters": [extension("filters.network.tcp_proxy.v3.TcpProxy", proxy)],
    }] })
}

fn udp(cluster: &str, ranges: &[Value], sticky: bool) -> Value {
    let route = extension("filters.udp.udp_proxy.v3.Route", json!({ "cluster": cluster }));
    let admitted =
        json!({ "range_matchers": [{ "ranges": ranges, "on_match": { "action": route } }] });
    let matcher = match ranges {
        [] => json!({ "on_no_match": { "action": route } }),
        _ => json!({ "matcher_tree": {
            "input": extension("matching.common_inputs.network.v3.SourceIPInput", json!({})),
            "custom_match": {
                "name": "ranges",
                "typed_config": typed("xds.type.matcher.v3.IPMatcher", admitted),
            },
        } }),
    };
    // Envoy drops what is over 1500 bytes, and allows no limit over this one.
    let socket = json!({ "max_rx_datagram_size": 65535 });
    let proxy = json!({
        "stat_prefix": "udp",
        "matcher": matcher,
        "upstream_socket_config": socket,
        "hash_policies": sticky.then(|| json!([{ "source_ip": true }])),
    });
    json!({
        "udp_listener_config": { "downstream_socket_config": socket },
        "listener_filters": [extension("filters.udp.udp_proxy.v3.UdpProxyConfig", proxy)],
    })
}
