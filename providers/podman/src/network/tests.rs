use serde_json::{Value, json};

use super::*;
use crate::mock::{Heard, Mock, Reply, ok, refuse};

const DUAL: Uplink = Uplink { ipv6: true, mtu: Some(1500) };
const IPV4_ONLY: Uplink = Uplink { ipv6: false, ..DUAL };
const INSPECT: &str = "GET /v1.41/networks/kind";

fn absent() -> (&'static str, Reply) {
    (INSPECT, refuse(404, "network not found"))
}

fn present(subnet: &str) -> (&'static str, Reply) {
    let ipam = json!({ "Config": [{ "Subnet": subnet, "Gateway": "10.89.0.1" }] });
    let members = json!({ "a": { "IPv4Address": "10.89.0.7/24", "IPv6Address": "" } });
    (INSPECT, ok(json!({ "Id": "abc", "IPAM": ipam, "Containers": members, "Options": null })))
}

fn made() -> (&'static str, Reply) {
    ("networks/create", ok(json!({})))
}

fn refused(status: u16, message: &str) -> (&'static str, Reply) {
    ("networks/create", refuse(status, message))
}

/// The outcome, the requests to create, and the quirks.
async fn run(mock: Mock, uplink: Uplink) -> (Result<Network>, Vec<Value>, Vec<String>) {
    let ipv6_subnets = vec!["fc00:1::/64".into(), "fc00:2::/64".into()];
    let spec = NetworkSpec { name: "kind".into(), ipv6_subnets, ipv4_subnet: None };
    let (provider, heard) = (mock.provider(), Heard::default());
    let outcome = ensure(provider.api().await.unwrap(), &spec, uplink, &heard.call().events).await;
    (outcome, mock.requests("create").into_iter().map(|r| r.body).collect(), heard.quirks())
}

#[tokio::test]
async fn an_existing_network_is_described() {
    let (network, made, _) = run(Mock::new([present("10.89.0.0/24")]), DUAL).await;
    assert_eq!(json!(network.unwrap().used_addresses), json!(["10.89.0.1", "10.89.0.7"]));
    assert!(made.is_empty());
}

#[tokio::test]
async fn a_taken_subnet_is_skipped_and_a_rival_may_win() {
    let taken = refused(500, "subnet fc00:1::/64 is already used on the host or by another config");
    let rival = refused(409, "network name kind already used: network already exists");
    let (network, made, _) = run(Mock::new([absent(), taken, rival, present("x")]), DUAL).await;
    network.unwrap();
    assert_eq!(made[1]["subnets"][0]["subnet"], "fc00:2::/64");
    assert_eq!((&made[1]["dns_enabled"], &made[1]["options"]), (&json!(true), &json!({})));
}

#[tokio::test]
async fn running_out_of_subnets_has_a_hint() {
    let taken = || refused(500, "subnet is being used by a network interface");
    let (network, ..) = run(Mock::new([absent(), taken(), taken()]), DUAL).await;
    assert!(network.unwrap_err().hint.unwrap().contains("podman network create --ipv6 kind"));
}

#[tokio::test]
async fn a_refusal_of_ipv6_gives_an_ipv4_network() {
    let off = refused(500, "is ipv6 enabled in the kernel?");
    let (_, made, quirks) = run(Mock::new([absent(), off, made(), present("x")]), DUAL).await;
    assert_eq!((&made[1]["ipv6_enabled"], quirks), (&json!(false), vec!["no-ipv6".into()]));
}

#[tokio::test]
async fn a_network_that_cannot_work_is_replaced_unless_it_is_in_use() {
    let users = |list| ("containers/json?", ok(list));
    let removal = ("DELETE /v4.3.1/libpod/networks/abc ", ok(json!([])));
    let script = [present("fc00::/64"), users(json!([])), removal, made(), present("10.89.0.0/24")];
    let (network, made, quirks) = run(Mock::new(script), IPV4_ONLY).await;
    assert_eq!(network.unwrap().subnets, ["10.89.0.0/24"]);
    assert_eq!(made[0]["subnets"], json!([]));
    assert_eq!(quirks, ["network-replaced", "no-ipv6"]);

    let script = [present("fc00::/64"), users(json!([{ "State": "exited" }]))];
    let (network, made, _) = run(Mock::new(script), IPV4_ONLY).await;
    assert!(network.unwrap_err().hint.unwrap().contains("--filter network=kind"));
    assert!(made.is_empty());
}

#[tokio::test]
async fn the_mtu_is_the_default_networks_or_else_a_narrow_uplinks() {
    for (default, uplink, expected) in
        [("", 1400, "1400"), ("", 900, "1280"), ("9000", 1400, "9000")]
    {
        let default = ("networks/podman", ok(json!({ "Options": { "mtu": default } })));
        let mock = Mock::new([absent(), default, made(), present("x")]);
        let (_, made, quirks) = run(mock, Uplink { mtu: Some(uplink), ..DUAL }).await;
        assert_eq!(made[0]["options"]["mtu"], expected);
        assert_eq!(quirks, ["network-mtu"]);
    }
}
