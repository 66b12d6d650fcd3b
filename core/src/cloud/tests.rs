//! The controllers as the pure functions that they are.

use proptest::prelude::*;
use rekind_plugin_api::message::Port;
use serde_json::{Value, json};

use super::cache::Cache;
use super::certificates::Certificate;
use super::changes::Changes;
use super::client::Verb;
use super::endpoints::{Endpoint, by_object, unserved};
use super::gateway_api::GROUP;
use super::object::{describe, text};
use super::proxy_set::{ProxyState, ProxyStates};
use super::{gateway, ingress, manager, nodes, services};
use crate::envoy::{Allocation, Proxy};
use crate::util::json::Json;

fn apply(cache: &mut Cache, kind: &str, name: &str, mut object: Value) -> crate::Result<()> {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    object["metadata"]["namespace"] = namespace.into();
    object["metadata"]["name"] = name.into();
    let object = serde_json::from_value(object).unwrap();
    match kind {
        "Node" => cache.nodes.apply(object),
        "Service" => cache.services.apply(object),
        "IngressClass" => cache.ingress_classes.apply(object),
        "Ingress" => cache.ingresses.apply(object),
        "GatewayClass" => cache.gateway_classes.apply(object),
        "Gateway" => cache.gateways.apply(object),
        "HTTPRoute" => cache.http_routes.apply(object),
        other => panic!("{other}"),
    }
}

fn cache(objects: impl IntoIterator<Item = (&'static str, &'static str, Value)>) -> Cache {
    let mut cache = Cache::default();
    for (kind, name, object) in objects {
        apply(&mut cache, kind, name, object).unwrap();
    }
    cache
}

/// The proxies that are asked for, and the patches by name once they all run at 10.0.0.9 and
/// publish 80 as 8080.
fn settle(cache: &Cache, reconcile: fn(&Cache, &mut Changes)) -> (Vec<Proxy>, Value) {
    let none = ProxyStates::new();
    let mut first = Changes::new(&none, Default::default());
    reconcile(cache, &mut first);
    let ports = vec![Port { container_port: 80, host_port: 8080, ..Port::default() }];
    let allocation = Allocation { addresses: vec![[10, 0, 0, 9].into()], ports };
    let run = |proxy| ProxyState::settled(proxy, Ok(allocation.clone()));
    let states = first.proxies.into_iter().map(|(purpose, it)| (purpose, run(it))).collect();
    let mut second = Changes::new(&states, Default::default());
    reconcile(cache, &mut second);
    let mut patches = json!({});
    for write in second.writes {
        if let Verb::Patch(_, patch) = write.verb {
            json_patch::merge(&mut patches[text(&write.object.name)], &patch);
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
    route["spec"]["parentRefs"] = json!([{ "group": GROUP, "kind": "Gateway", "name": "edge" }]);
    let class = json!({ "spec": { "controllerName": "kind.sigs.k8s.io/gateway-controller" } });
    let service = json!({ "spec": { "clusterIP": "10.96.0.7", "ports": [{ "port": 80, "protocol": "TCP" }] } });
    let cache = cache([
        ("GatewayClass", "ours", class),
        (
            "Gateway",
            "web/edge",
            json!({ "spec": { "gatewayClassName": "ours", "listeners": listeners } }),
        ),
        ("HTTPRoute", "web/route", route),
        ("Service", "web/app", service),
    ]);
    let (proxies, patches) = settle(&cache, gateway::reconcile);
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
        settle(&cache([("Service", "a/b", json!({ "spec": spec }))]), services::reconcile);
    let schemes = Vec::from_iter(proxies[0].listeners.iter().map(|it| &*it.scheme));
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
        "spec": { "taints": [{ "key": "kept", "effect": "NoSchedule" }, { "key": "node.cloudprovider.kubernetes.io/uninitialized" }] },
    });
    let patch = |node: &Value| {
        settle(&cache([("Node", "n", node.clone())]), nodes::initialize).1["n"].take()
    };
    node["status"] = patch(&node)["status"].take();
    assert_eq!(node["status"]["addresses"][0]["address"], "10.0.0.2");
    assert_eq!(patch(&node)["spec"]["taints"], json!([{ "key": "kept", "effect": "NoSchedule" }]));
}

/// A LoadBalancer Service on port 80.
fn balanced(mut service: Value) -> Value {
    let ports = json!([{ "port": 80, "protocol": "TCP" }]);
    service["spec"] = json!({ "type": "LoadBalancer", "ipFamilies": ["IPv4"], "ports": ports });
    service
}

/// The addresses and host ports that each Service's proxy asks back for, and how many it avoids.
fn claimed(cache: &Cache, low_ports: bool) -> Vec<String> {
    let claims = manager::claims(cache, low_ports);
    let describe = |proxy| {
        let Proxy { former, reserved, .. } = claims.apply_to(proxy);
        let ports = Vec::from_iter(former.ports.iter().map(|port| port.host_port));
        format!("{:?} {ports:?} {}", former.addresses, reserved.ports.len())
    };
    settle(cache, services::reconcile).0.into_iter().map(describe).collect()
}

#[test]
fn what_a_proxy_holds_is_recorded_and_claimed_by_the_original_and_not_by_a_copy() {
    let fresh = cache([("Service", "a/web", balanced(json!({})))]);
    let annotations = &settle(&fresh, services::reconcile).1["web"]["metadata"]["annotations"];
    let made = |year: &str| {
        balanced(
            json!({ "metadata": { "annotations": annotations, "creationTimestamp": format!("{year}-01-01T00:00:00Z") } }),
        )
    };
    let later = cache([("Service", "a/copy", made("2027")), ("Service", "a/web", made("2026"))]);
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
        cache([
            ("IngressClass", "ours", class.clone()),
            ("Ingress", "a/shop", ingress),
            ("Service", "a/web", service),
        ])
    };
    assert_eq!(claimed(&beside_ingress("10.0.0.253"), false), ["[10.0.0.252] [] 2"]);
    assert_eq!(claimed(&beside_ingress("10.0.0.253"), true), ["[10.0.0.252] [8080] 3"]);
    assert_eq!(claimed(&beside_ingress("10.0.0.251"), false), ["[10.0.0.252] [8080] 2"]);
}

#[test]
fn an_object_that_cannot_be_read_is_dropped_alone_and_unknown_fields_are_no_fault() {
    let route = |rules| json!({ "spec": { "rules": rules, "fromALaterRelease": true } });
    let mut cache = cache(["a/odd", "a/sound"].map(|it| ("HTTPRoute", it, route(json!([{}])))));
    let error = apply(&mut cache, "HTTPRoute", "a/odd", route(json!(7))).unwrap_err();
    assert!(error.to_string().starts_with("HTTPRoute a/odd is ignored: "), "{error}");
    assert_eq!(
        Vec::from_iter(cache.http_routes.iter().map(|it| text(&it.metadata.name))),
        ["sound"]
    );
}

/// Or each write would set off the next.
#[test]
fn statuses_that_have_been_written_are_not_written_again() {
    let parent = json!({ "group": GROUP, "kind": "Gateway", "name": "edge", "later": 1 });
    let mut objects = [
        (
            "GatewayClass",
            "ours",
            json!({ "spec": { "controllerName": "kind.sigs.k8s.io/gateway-controller" } }),
        ),
        (
            "Gateway",
            "a/edge",
            json!({ "spec": { "gatewayClassName": "ours", "listeners": [http("all", None)] } }),
        ),
        ("Gateway", "a/refused", json!({ "spec": { "gatewayClassName": "ours" } })),
        (
            "HTTPRoute",
            "a/route",
            json!({ "spec": { "parentRefs": [parent], "rules": [rule("Exact", "/")] } }),
        ),
        ("Service", "a/web", balanced(json!({}))),
    ];
    let reconcile: fn(&Cache, &mut Changes) = |cache, changes| {
        gateway::reconcile(cache, changes);
        services::reconcile(cache, changes);
    };
    let (_, patches) = settle(&cache(objects.clone()), reconcile);
    assert_eq!(patches["route"]["status"]["parents"][0]["parentRef"], parent);
    for (_, name, object) in &mut objects {
        let patch = &patches[name.trim_start_matches("a/")];
        assert!(patch["status"].is_object(), "{name}");
        json_patch::merge(object, patch);
    }
    assert_eq!(settle(&cache(objects), reconcile).1, json!({}));
}

fn of_class(class: &str) -> Value {
    json!({ "spec": { "ingressClassName": class } })
}

fn ingress_class(controller: &str) -> Value {
    json!({ "spec": { "controller": controller } })
}

fn endpoint(kind: &'static str, name: Option<&str>, port: u16) -> Endpoint {
    Endpoint {
        kind: kind.into(),
        namespace: name.map(|_| "a".into()),
        name: name.map(Into::into),
        port,
        protocol: "tcp",
        url: format!("http://127.0.0.1:{port}"),
        urls: Vec::new(),
        hosts: Vec::new(),
        addresses: Vec::new(),
        container: String::new(),
    }
}

#[test]
fn each_ingress_is_listed_with_its_name_and_a_url_for_each_host() {
    let rule = |host, path| json!({ "host": host, "http": { "paths": [{ "path": path }] } });
    let (mut shop, mut rest) = (of_class("ours"), of_class("ours"));
    shop["spec"]["rules"] =
        json!([rule("b.test", "/b/c"), rule("a.localhost", "/"), rule("b.test", "/b")]);
    rest["spec"]["tls"] = json!([{}]);
    rest["spec"]["defaultBackend"] = json!({});
    let cache = cache([
        ("IngressClass", "ours", ingress_class("kind.sigs.k8s.io/ingress-controller")),
        ("Ingress", "a/shop", shop),
        ("Ingress", "b/rest", rest),
        ("Ingress", "b/theirs", of_class("nginx")),
    ]);
    let published = vec![
        endpoint("Ingress", None, 80),
        endpoint("Ingress", None, 443),
        endpoint("Service", Some("web"), 80),
    ];
    let row = |it: Endpoint| {
        format!(
            "{}/{} {} {}",
            text(&it.namespace),
            text(&it.name),
            it.hosts.join(","),
            it.urls.join(",")
        )
    };
    assert_eq!(
        Vec::from_iter(by_object(published, &cache).into_iter().map(row)),
        [
            "a/shop b.test,a.localhost http://b.test.localhost:80/b,http://a.localhost:80",
            "a/shop b.test,a.localhost ",
            "b/rest * http://127.0.0.1:80",
            "b/rest * http://127.0.0.1:443",
            "a/web  ",
        ]
    );
}

#[test]
fn a_host_port_is_pinned_for_the_settings_or_else_for_whoever_asks_first() {
    let pinning = |text: &str| {
        balanced(json!({ "metadata": { "annotations": { "rekind.dev/pinned-ports": text } } }))
    };
    let cache = cache([
        ("Service", "a/a", pinning("80=1")),
        ("Service", "a/b", pinning("1")),
        ("Service", "a/c", pinning("2")),
    ]);
    let table = manager::pins(&cache, &[2]);
    let own =
        |purpose| Vec::from_iter(table.for_proxy(purpose).own.ports.iter().map(|it| it.host_port));
    assert_eq!(["service/a/a", "service/a/b", "ingress"].map(own), [vec![1], vec![], vec![2]]);
    assert_eq!(
        Vec::from_iter(table.refused.iter().map(|(_, cause)| cause.rsplit(": ").next().unwrap())),
        ["80=1 is pinned by Service a/a", "80=2 is pinned by the cluster's Settings"]
    );
}

#[test]
fn what_has_no_url_is_named_with_the_remedy_unless_another_serves_it() {
    let theirs =
        json!({ "status": { "loadBalancer": { "ingress": [{ "hostname": "lb.test" }] } } });
    let cache = cache([
        ("Service", "a/pending", balanced(json!({}))),
        ("Service", "a/served", balanced(json!({}))),
        ("Service", "a/theirs", balanced(theirs)),
        ("Service", "a/plain", json!({})),
        ("Ingress", "a/shop", json!({})),
    ]);
    let endpoints = [endpoint("Service", Some("served"), 80)];
    let [error] = &unserved(&cache, &endpoints, Some("start one"))[..] else { panic!() };
    assert_eq!(
        (&*error.to_string(), error.hint()),
        (
            "no cloud provider is running to serve Service a/pending, Ingress a/shop",
            Some("start one")
        )
    );
    let [error] = &unserved(&cache, &endpoints, None)[..] else { panic!() };
    assert_eq!(error.to_string(), "there is no URL yet for Service a/pending, Ingress a/shop");
}

#[test]
fn an_ingress_whose_class_does_not_exist_gets_a_warning_unless_a_controller_has_taken_it() {
    let mut taken = of_class("legacy");
    taken["status"] = json!({ "loadBalancer": { "ingress": [{ "ip": "10.0.0.1" }] } });
    let cache = cache([
        ("IngressClass", "traefik", ingress_class("traefik.io/ingress-controller")),
        ("Ingress", "a/lost", of_class("nginx")),
        ("Ingress", "a/theirs", of_class("traefik")),
        ("Ingress", "a/taken", taken),
        ("Ingress", "a/early", of_class("cloud-provider-kind")),
    ]);
    let none = ProxyStates::new();
    let mut changes = Changes::new(&none, Default::default());
    ingress::reconcile(&cache, &mut changes, true, &Certificate::self_signed().unwrap());
    let events = changes.writes.iter().filter_map(|write| match write.verb {
        Verb::Event { warning: true, reason, .. } => {
            Some(format!("{} {reason}", describe(&write.object)))
        }
        _ => None,
    });
    assert_eq!(Vec::from_iter(events), ["Ingress a/lost IngressClassNotFound"]);
    assert_eq!(
        Vec::from_iter(unserved(&cache, &[], None).iter().map(ToString::to_string)),
        [
            "there is no URL yet for Ingress a/early",
            r#"Ingress a/lost: nothing serves it, since there is no IngressClass "nginx""#,
        ]
    );
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(200))]

    #[test]
    fn whatever_is_written_in_the_record_a_port_claims_at_most_one(ports in "((80|x|)(/tcp|/udp|/)=?(8080|9|99999|),?){0,6}") {
        let metadata = json!({ "annotations": { "rekind.dev/host-ports": ports, "rekind.dev/addresses": ports } });
        let cache = cache([("Service", "a/web", balanced(json!({ "metadata": metadata })))]);
        let claim = claimed(&cache, false).concat();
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
