//! From ports, host names and rules to a proxy. Gateways and Ingresses both come to this.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rekind_plugin_api::message::Protocol;
use serde_json::{Value, json};

use super::backends::Upstream;
use super::certificates::Certificate;
use super::site::local_alias;
use crate::envoy::{Listener, Proxy};
use crate::plan::envoy::{self, extension};
use crate::util::digest;

/// The host name that stands for all.
pub(super) const ANY: &str = "*";

/// What is served under one host name on one port. Those of a port share Envoy's listener.
#[derive(Default)]
pub(super) struct VirtualServer {
    pub port: u16,
    pub hostname: String,
    /// By server name. `None` is plain HTTP.
    pub certificates: Option<BTreeMap<String, Vec<Certificate>>>,
    /// Each with a host name within the server's. Of two equals, the earlier wins.
    pub rules: Vec<(String, Rule)>,
}

#[derive(Clone)]
pub(super) struct Rule {
    pub rank: Rank,
    /// Envoy's route.
    pub route: Value,
    pub upstreams: Vec<Upstream>,
}

impl Rule {
    /// A path that it matches, unless it has a pattern.
    pub(super) fn path(&self) -> Option<&str> {
        ["path", "prefix", "path_separated_prefix"]
            .iter()
            .find_map(|it| self.route["match"][it].as_str())
    }
}

/// The greater is tried first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub path: Path,
    pub method: bool,
    pub headers: usize,
    pub parameters: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Path {
    /// What is left when nothing has matched.
    #[default]
    Any,
    /// Of this length, without its last slashes.
    Prefix(usize),
    Pattern,
    Exact,
}

/// Envoy's match for a prefix of whole segments.
pub(super) fn prefix(path: &str) -> (Path, Value) {
    match path.trim_end_matches('/') {
        "" => (Path::Prefix(0), json!({ "prefix": "/" })),
        path => (Path::Prefix(path.len()), json!({ "path_separated_prefix": path })),
    }
}

/// Envoy's action for requests that go on to `target`, which has its `cluster` or several.
pub(super) fn forward(mut target: Value) -> Value {
    target["timeout"] = "0s".into();
    // A pod that is going away costs no request that it had not begun to read.
    target["retry_policy"] = json!({ "retry_on": "connect-failure,refused-stream,reset-before-request", "num_retries": 2 });
    target
}

/// Whether every name of `host` is one of `pattern`. Either may start with a wildcard.
pub(super) fn covers(pattern: &str, host: &str) -> bool {
    pattern == host || pattern.strip_prefix('*').is_some_and(|suffix| host.ends_with(suffix))
}

fn specificity(host: &str) -> (bool, usize) {
    (!host.starts_with('*'), host.len())
}

pub(super) fn proxy(purpose: String, servers: &[VirtualServer]) -> Proxy {
    let mut proxy = Proxy { purpose, routes: Some(BTreeMap::new()), ..Proxy::default() };
    let rules = servers.iter().flat_map(|server| &server.rules);
    for upstream in rules.flat_map(|(_, rule)| &rule.upstreams) {
        proxy.clusters.insert(upstream.name.clone(), upstream.cluster());
        proxy.routes.get_or_insert_default().extend(&upstream.routes);
    }
    for port in servers.iter().map(|server| server.port).collect::<BTreeSet<_>>() {
        let sharing: Vec<_> = servers.iter().filter(|server| server.port == port).collect();
        add_listener(&mut proxy, port, &sharing);
    }
    proxy
}

/// The routes are in a file of their own, which Envoy takes up without closing a connection.
fn add_listener(proxy: &mut Proxy, port: u16, servers: &[&VirtualServer]) {
    let name = format!("http-{port}.json");
    let table = json!({
        "name": name,
        "virtual_hosts": virtual_hosts(servers),
        "ignore_port_in_host_matching": true,
        "validate_clusters": false,
    });
    let table = envoy::resources("envoy.config.route.v3.RouteConfiguration", [table]);
    let manager = json!({
        "stat_prefix": "http",
        "rds": { "route_config_name": name, "config_source": envoy::watched(&name) },
        "http_filters": [extension("filters.http.router.v3.Router", json!({}))],
        "upgrade_configs": [{ "upgrade_type": "websocket" }],
        "use_remote_address": true,
        "stream_idle_timeout": "0s",
    });
    let filters =
        [extension("filters.network.http_connection_manager.v3.HttpConnectionManager", manager)];
    proxy.files.insert(name, table);

    if servers.iter().all(|server| server.certificates.is_none()) {
        let config = json!({ "filter_chains": [{ "filters": filters }] });
        return proxy.listeners.push(Listener::new(port, Protocol::Tcp, "http", config));
    }
    let by_name: BTreeMap<_, _> =
        servers.iter().flat_map(|it| &it.certificates).flatten().collect();
    let mut chain = |host: &String, certificates: &[Certificate]| {
        json!({
            "filter_chain_match": { "server_names": names(host, |it| by_name.contains_key(it)).filter(|it| it != ANY).collect::<Value>() },
            "transport_socket": tls(proxy, certificates),
            "filters": filters,
        })
    };
    let hang_up = extension("filters.network.direct_response.v3.Config", json!({}));
    let config = json!({
        "listener_filters": [extension("filters.listener.tls_inspector.v3.TlsInspector", json!({}))],
        "filter_chains": by_name.iter().map(|(host, certificates)| chain(host, certificates)).collect::<Value>(),
        "default_filter_chain": { "filters": [hang_up] },
    });
    proxy.listeners.push(Listener::new(port, Protocol::Tcp, "https", config));
}

/// Keys are in files of their own, since Envoy's log can quote its configuration.
fn tls(proxy: &mut Proxy, certificates: &[Certificate]) -> Value {
    let mut file = |contents: &Vec<u8>| {
        let name = format!("{}.pem", digest::short(contents));
        proxy.files.insert(name.clone(), contents.clone());
        json!({ "filename": envoy::path(&name) })
    };
    let pair = |it: &Certificate| json!({ "certificate_chain": file(&it.chain), "private_key": file(&it.key) });
    let pairs: Value = certificates.iter().map(pair).collect();
    let context = json!({ "tls_certificates": pairs, "alpn_protocols": ["h2", "http/1.1"] });
    extension(
        "transport_sockets.tls.v3.DownstreamTlsContext",
        json!({ "common_tls_context": context }),
    )
}

/// Envoy tries one host alone. So each has the rules of all that cover it, but only from the
/// server that fits it best.
fn virtual_hosts(servers: &[&VirtualServer]) -> Vec<Value> {
    let of_rules = servers.iter().flat_map(|server| &server.rules).map(|(host, _)| host);
    let hosts: BTreeSet<_> = servers.iter().map(|it| &it.hostname).chain(of_rules).collect();
    let virtual_host = |host: &String| {
        let fitting = servers.iter().filter(|server| covers(&server.hostname, host));
        let server = fitting.max_by_key(|server| specificity(&server.hostname));
        let rules = server.into_iter().flat_map(|server| &server.rules);
        let mut rules: Vec<_> = rules.filter(|(pattern, _)| covers(pattern, host)).collect();
        rules.sort_by_key(|(pattern, rule)| Reverse((specificity(pattern), rule.rank)));
        let routes: Vec<_> = rules.into_iter().map(|(_, rule)| &rule.route).collect();
        let domains = Vec::from_iter(names(host, |it| hosts.contains(it)));
        json!({ "name": host, "domains": domains, "routes": routes })
    };
    hosts.iter().copied().map(virtual_host).collect()
}

/// A host's name and its alias. Envoy would refuse all for one name that two have.
fn names(host: &str, is_taken: impl Fn(&String) -> bool) -> impl Iterator<Item = String> {
    std::iter::once(host.into()).chain(local_alias(host).filter(|it| !is_taken(it)))
}
