//! The controllers as the pure functions that they are.

use proptest::prelude::*;
use rekind_plugin_api::message::Port;
use serde_json::{Value, json};

use super::claims::Claims;
use super::fleet::{Member, Members};
use super::kinds::*;
use super::pass::{Pass, Write};
use super::world::{Object, World};
use super::{gateway, nodes, services};
use crate::envoy::{Holding, Proxy};
use crate::util::json::Json;

fn world(objects: impl IntoIterator<Item = (&'static Kind, &'static str, Value)>) -> World {
    let mut world = World::default();
    for (kind, name, mut object) in objects {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        object["metadata"]["namespace"] = namespace.into();
        object["metadata"]["name"] = name.into();
        world.insert(Object::new(kind, object));
    }
    world
}

/// The proxies that are asked for, and the patches by name once they all run at 10.0.0.9 and
/// publish 80 as 8080.
fn settle(world: &World, reconcile: fn(&World, &mut Pass)) -> (Vec<Proxy>, Value) {
    let none = Members::new();
    let mut first = Pass::new(&none);
    reconcile(world, &mut first);
    let ports = vec![Port { container_port: 80, host_port: 8080, ..Port::default() }];
    let holding = Holding { addresses: vec![[10, 0, 0, 9].into()], ports };
    let run = |proxy| Member::settled(proxy, Ok(holding.clone()));
    let members = first.proxies.into_iter().map(|(purpose, it)| (purpose, run(it))).collect();
    let mut second = Pass::new(&members);
    reconcile(world, &mut second);
    let mut patches = json!({});
    for write in second.writes {
        if let Write::Patch { name, patch, .. } = write {
            json_patch::merge(&mut patches[name], &patch);
        }
    }
    (second.proxies.into_values().collect(), patches)
}

fn reason<'a>(status: &'a Value, condition: &str) -> &'a str {
    let found = status["conditions"].items().iter().find(|it| it["type"] == condition);
    found.map_or("", |it| it["reason"].text())
}

/// A Gateway with these listeners, and the route `web/route` with this spec and status.
fn routed(listeners: Value, mut route: Value) -> (Value, Value) {
    route["spec"]["parentRefs"] =
        json!([{ "group": GATEWAY_GROUP, "kind": "Gateway", "name": "edge" }]);
    let class = json!({ "spec": { "controllerName": "kind.sigs.k8s.io/gateway-controller" } });
    let service = json!({ "spec": { "clusterIP": "10.96.0.7", "ports": [{ "port": 80, "protocol": "TCP" }] } });
    let world = world([
        (&GATEWAY_CLASS, "ours", class),
        (
            &GATEWAY,
            "web/edge",
            json!({ "spec": { "gatewayClassName": "ours", "listeners": listeners } }),
        ),
        (&HTTP_ROUTE, "web/route", route),
        (&SERVICE, "web/app", service),
    ]);
    let (proxies, patches) = settle(&world, gateway::reconcile);
    let table = proxies.first().and_then(|proxy| proxy.files.get("http-80.json"));
    let table: Value = table.map(|json| serde_json::from_slice(json).unwrap()).unwrap_or_default();
    (table["resources"][0]["virtual_hosts"].clone(), patches)
}

fn http(name: &str, hostname: Option<&str>) -> Value {
    json!({ "name": name, "port": 80, "protocol": "HTTP", "hostname": hostname })
}

fn rule(kind: &str, path: &str) -> Value {
    json!({
        "matches": [{ "path": { "type": kind, "value": path } }],
        "backendRefs": [{ "kind": "Service", "name": "app", "port": 80 }],
    })
}

#[test]
fn the_more_specific_path_is_tried_first_and_a_bad_pattern_costs_only_its_rule() {
    let rules =
        [("PathPrefix", "/"), ("RegularExpression", "("), ("PathPrefix", "/a/"), ("Exact", "/b")];
    let route = json!({ "spec": { "rules": rules.map(|(kind, path)| rule(kind, path)) } });
    let (hosts, patches) = routed(json!([http("all", None)]), route);
    let first_field = |route: &Value| {
        ["path", "path_separated_prefix", "prefix"]
            .map(|field| route["match"][field].text())
            .concat()
    };
    assert_eq!(
        Vec::from_iter(hosts[0]["routes"].items().iter().map(first_field)),
        ["/b", "/a", "/"]
    );
    let status = &patches["route"]["status"]["parents"][0];
    assert_eq!(
        (reason(status, "Accepted"), reason(status, "PartiallyInvalid")),
        ("Accepted", "UnsupportedValue")
    );
}

#[test]
fn another_controllers_status_is_kept() {
    let theirs =
        json!({ "controllerName": "example.test/other", "parentRef": { "name": "theirs" } });
    let route =
        json!({ "spec": { "rules": [rule("Exact", "/")] }, "status": { "parents": [theirs] } });
    let (_, patches) = routed(json!([http("all", None)]), route);
    let parents = patches["route"]["status"]["parents"].items();
    assert_eq!((parents.len(), &parents[0]), (2, &theirs));
}

#[test]
fn listeners_that_clash_or_are_foreign_are_refused_and_the_rest_are_served() {
    let on = |name, port, protocol| json!({ "name": name, "port": port, "protocol": protocol });
    let listeners =
        json!([on("a", 80, "HTTP"), on("b", 81, "HTTP"), on("c", 81, "HTTPS"), on("d", 82, "TCP")]);
    let (_, patches) = routed(listeners, json!({}));
    let status = &patches["edge"]["status"];
    let accepted = status["listeners"].items().iter().map(|listener| reason(listener, "Accepted"));
    assert_eq!(
        Vec::from_iter(accepted),
        ["Accepted", "ProtocolConflict", "ProtocolConflict", "UnsupportedProtocol"]
    );
    assert_eq!(
        (reason(status, "Accepted"), reason(status, "Programmed")),
        ("ListenersNotValid", "Programmed")
    );
}

#[test]
fn a_ports_url_is_http_unless_it_says_otherwise_and_sctp_is_marked() {
    let ports = json!([
        { "port": 5432, "protocol": "TCP" },
        { "port": 443, "protocol": "TCP" },
        { "port": 1, "protocol": "TCP", "name": "https-admin" },
        { "port": 2, "protocol": "TCP", "appProtocol": "kubernetes.io/ws" },
        { "port": 3, "protocol": "TCP", "appProtocol": "example.test/own" },
        { "port": 4, "protocol": "UDP" },
        { "port": 5, "protocol": "SCTP" },
    ]);
    let spec = json!({ "type": "LoadBalancer", "ipFamilies": ["IPv4"], "ports": ports });
    let (proxies, patches) =
        settle(&world([(&SERVICE, "a/b", json!({ "spec": spec }))]), services::reconcile);
    let schemes = Vec::from_iter(proxies[0].doors.iter().map(|door| &*door.scheme));
    assert_eq!(schemes, ["http", "https", "https", "ws", "tcp", "udp"]);
    let ingress = &patches["b"]["status"]["loadBalancer"]["ingress"][0];
    assert_eq!(
        (&ingress["ip"], &ingress["ports"][6]["error"]),
        (&json!("10.0.0.9"), &json!("rekind.dev/UnsupportedProtocol"))
    );
}

#[test]
fn a_node_that_waits_for_its_cloud_gets_addresses_and_then_loses_the_taint() {
    let mut node = json!({
        "metadata": { "annotations": { "alpha.kubernetes.io/provided-node-ip": "10.0.0.2" } },
        "spec": { "taints": [{ "key": "kept" }, { "key": "node.cloudprovider.kubernetes.io/uninitialized" }] },
    });
    let patch = |node: &Value| {
        settle(&world([(&NODE, "n", node.clone())]), nodes::initialize).1["n"].take()
    };
    node["status"] = patch(&node)["status"].take();
    assert_eq!(node["status"]["addresses"][0]["address"], "10.0.0.2");
    assert_eq!(patch(&node)["spec"]["taints"], json!([{ "key": "kept" }]));
}

/// A LoadBalancer Service on port 80.
fn balanced(mut service: Value) -> Value {
    let ports = json!([{ "port": 80, "protocol": "TCP" }]);
    service["spec"] = json!({ "type": "LoadBalancer", "ipFamilies": ["IPv4"], "ports": ports });
    service
}

/// The addresses and host ports that each Service's proxy asks back for, and how many it avoids.
fn claimed(world: &World, low_ports: bool) -> Vec<String> {
    let claims = Claims::of(world, low_ports);
    let describe = |proxy| {
        let Proxy { former, reserved, .. } = claims.inform(proxy);
        let ports = Vec::from_iter(former.ports.iter().map(|port| port.host_port));
        format!("{:?} {ports:?} {}", former.addresses, reserved.ports.len())
    };
    settle(world, services::reconcile).0.into_iter().map(describe).collect()
}

#[test]
fn what_a_proxy_holds_is_recorded_and_claimed_by_the_original_and_not_by_a_copy() {
    let fresh = world([(&SERVICE, "a/web", balanced(json!({})))]);
    let annotations = &settle(&fresh, services::reconcile).1["web"]["metadata"]["annotations"];
    let made = |year: &str| {
        balanced(json!({ "metadata": { "annotations": annotations, "creationTimestamp": year } }))
    };
    let later = world([(&SERVICE, "a/copy", made("2027")), (&SERVICE, "a/web", made("2026"))]);
    assert_eq!(claimed(&later, false), ["[] [] 1", "[10.0.0.9] [8080] 1"]);
    assert!(settle(&later, services::reconcile).1["web"]["metadata"]["annotations"].is_null());
}

#[test]
fn without_a_record_the_usual_ports_go_to_the_highest_addresses() {
    let at = |ip| json!({ "status": { "loadBalancer": { "ingress": [{ "ip": ip }] } } });
    let class = json!({ "spec": { "controller": "kind.sigs.k8s.io/ingress-controller" } });
    let beside_ingress = |ip| {
        let mut ingress = at(ip);
        ingress["spec"]["ingressClassName"] = "ours".into();
        let service = balanced(at("10.0.0.252"));
        world([
            (&INGRESS_CLASS, "ours", class.clone()),
            (&INGRESS, "a/shop", ingress),
            (&SERVICE, "a/web", service),
        ])
    };
    assert_eq!(claimed(&beside_ingress("10.0.0.253"), false), ["[10.0.0.252] [] 2"]);
    assert_eq!(claimed(&beside_ingress("10.0.0.253"), true), ["[10.0.0.252] [8080] 3"]);
    assert_eq!(claimed(&beside_ingress("10.0.0.251"), false), ["[10.0.0.252] [8080] 2"]);
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(200))]

    #[test]
    fn whatever_is_written_in_the_record_a_port_claims_at_most_one(ports in "((80|x|)(/tcp|/udp|/)=?(8080|9|99999|),?){0,6}") {
        let metadata = json!({ "annotations": { "rekind.dev/host-ports": ports, "rekind.dev/addresses": ports } });
        let world = world([(&SERVICE, "a/web", balanced(json!({ "metadata": metadata })))]);
        let claim = claimed(&world, false).concat();
        prop_assert!(["[] [] 0", "[] [8080] 1", "[] [9] 1"].contains(&&*claim), "{}", claim);
    }

    /// Envoy refuses a table in which a domain comes twice.
    #[test]
    fn each_host_has_one_entry_and_a_route_only_the_hosts_that_it_names(
        listeners in prop::collection::btree_set(r"(\*\.)?([ab]\.){0,2}test", 1..4),
        hostnames in prop::collection::vec(r"(\*\.)?([ab]\.){0,2}test", 1..4),
    ) {
        let listeners: Value = listeners.iter().map(|host| http(host, Some(host))).collect();
        let route = json!({ "spec": { "hostnames": hostnames, "rules": [rule("Exact", "/")] } });
        let (hosts, _) = routed(listeners, route);
        let mut seen = std::collections::BTreeSet::new();
        for host in hosts.items() {
            let domain = host["domains"][0].text();
            prop_assert!(seen.insert(domain));
            let is_named = hostnames.iter().any(|name| super::http::covers(name, domain));
            prop_assert_eq!(!host["routes"].items().is_empty(), is_named, "{}", domain);
        }
    }
}
