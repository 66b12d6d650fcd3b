//! Giving a running proxy its files, without losing a request.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rekind_plugin_api::message::Protocol;
use serde_json::{Value, json};

use super::{Listener, Proxies, Proxy};
use crate::Result;
use crate::model::NodeFile;
use crate::model::files::archive;
use crate::node::script;
use crate::plan::envoy::{self, resources, watched};

const SCRIPT: &str = include_str!("script");
/// The clusters that the routes use now. Envoy's own file has those of the routes before as well.
const IN_USE: &str = "clusters-in-use.json";
/// Packs a node's `ip` and `setpriv` with their libraries.
const LEND: &str = r#"PATH=/usr/sbin:/usr/bin:/sbin:/bin
    set -e -- "$(command -v ip)" "$(command -v setpriv)"
    tar -ch --transform 's|.*/||;s|^ld.*[.]so.*|ld.so|' "$@" $(ldd "$@" | grep -o '/[^ ]* ' | sort -u)"#;

pub(super) fn command(verb: &str) -> Vec<String> {
    ["/bin/sh", "-c", SCRIPT, "rekind", verb].map(Into::into).into()
}

impl Proxies {
    /// Returns once every listener is open. `own` are its addresses.
    pub(super) async fn configure(&self, name: &str, proxy: &Proxy, own: &[IpAddr]) -> Result<()> {
        let engine = self.cluster.engine();
        let mut earlier = BTreeMap::new();
        if proxy.routes.is_some() {
            let read = engine.command(name, ["cat", &envoy::path(IN_USE)]).finish().await?;
            match serde_json::from_slice(&read.output) {
                Ok(clusters) => earlier = clusters,
                Err(_) => self.lend_tools(name).await?,
            }
        }
        let files = files(proxy, earlier, own.iter().any(IpAddr::is_ipv6));
        let socket =
            |listener: &Listener| format!("{}:{:04X}", listener.protocol.as_str(), listener.port);
        let words = command("configure").into_iter().chain(proxy.listeners.iter().map(socket));
        let configure = engine.command(name, words).label("configure").input(archive(&files)?);
        script::run(configure, name).await.map(drop)
    }

    async fn lend_tools(&self, proxy: &str) -> Result<()> {
        let engine = self.cluster.engine();
        let cluster = self.cluster.refreshed().await?;
        let lender = cluster.running_control_plane()?;
        let lent = engine.command(lender.name(), ["/bin/sh", "-c", LEND]).run().await?;
        engine.command(proxy, command("borrow")).input(lent).run().await.map(drop)
    }
}

/// Each file comes before those that refer to it. The `earlier` clusters stay for one more turn,
/// since the old routes lead to them until Envoy has read the new.
fn files(proxy: &Proxy, mut earlier: BTreeMap<String, Value>, ipv6: bool) -> Vec<NodeFile> {
    let routes = proxy.routes.iter().flatten();
    let routes: String =
        routes.map(|(to, via)| format!("route replace {to} via {via}\n")).collect();
    earlier.extend(proxy.clusters.clone());
    let clusters = resources("envoy.config.cluster.v3.Cluster", earlier.into_values());
    let listeners = proxy.listeners.iter().map(|it| listener_config(it, ipv6));
    let bootstrap = json!({
        "node": { "cluster": "rekind", "id": proxy.purpose },
        "dynamic_resources": {
            "cds_config": watched(envoy::CLUSTERS),
            "lds_config": watched("listeners.json"),
        },
        "layered_runtime": { "layers": [{ "name": "limits", "static_layer": {
            // The default refuses quite ordinary patterns, and with them a whole table of routes.
            "re2.max_program_size.error_level": 1_000_000,
        } }] },
    });

    let mut files =
        vec![NodeFile::plain("routes", routes), NodeFile::plain(envoy::CLUSTERS, clusters)];
    // Keys too are for all to read: Envoy may not be root, and the container has no other user.
    files.extend(proxy.files.iter().map(|(name, bytes)| NodeFile::plain(name, bytes.clone())));
    files.extend([
        NodeFile::plain(
            "listeners.json",
            resources("envoy.config.listener.v3.Listener", listeners),
        ),
        NodeFile::plain(IN_USE, json!(proxy.clusters).to_string()),
        NodeFile::plain("envoy.json", bootstrap.to_string()),
    ]);
    files
}

/// On IPv4 whatever the cluster's family, since that is where engines deliver published ports.
fn listener_config(listener: &Listener, ipv6: bool) -> Value {
    let address = |wildcard: IpAddr| {
        let mut address = envoy::socket(SocketAddr::new(wildcard, listener.port));
        if listener.protocol == Protocol::Udp {
            address["socket_address"]["protocol"] = "UDP".into();
        }
        address
    };
    let mut config = listener.config.clone();
    config["name"] = format!("{}-{}", listener.protocol.as_str(), listener.port).into();
    config["address"] = address(Ipv4Addr::UNSPECIFIED.into());
    if ipv6 {
        config["additional_addresses"] =
            json!([{ "address": address(Ipv6Addr::UNSPECIFIED.into()) }]);
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_arrive_before_their_routes_and_leave_a_turn_after_them() {
        let cluster = |name: &str| BTreeMap::from([(name.into(), json!({ "name": name }))]);
        let table = BTreeMap::from([("http-80.json".into(), Vec::new())]);
        let proxy = Proxy { clusters: cluster("new"), files: table, ..Proxy::default() };
        let files = files(&proxy, cluster("old"), false);
        let names: Vec<_> = files.iter().map(|file| &*file.path).collect();
        assert_eq!(names[..4], ["routes", "clusters.json", "http-80.json", "listeners.json"]);
        let has_old = |file: &NodeFile| String::from_utf8_lossy(&file.contents).contains("old\"");
        assert_eq!((has_old(&files[1]), has_old(&files[4])), (true, false));
    }
}
