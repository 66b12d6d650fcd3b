//! Making and adopting networks.

use rekind_plugin_api::Provider;
use rekind_plugin_api::message::{Network, NetworkSpec};
use serde_json::{Value, json};

use crate::mock::{Mock, Request, ok, refuse};

/// A Docker 26 that starts with `networks`, on each of which `users` are.
/// `object` may refuse to make a network, and may change the list as it does so.
fn networking(
    networks: Vec<Value>,
    users: Value,
    object: impl FnMut(&Value, &mut Vec<Value>) -> Option<Vec<u8>> + Send + 'static,
) -> Mock {
    Mock::new(daemon(networks, users, object))
}

/// A daemon that has kind's network and lists no container, and gives these replies of its own.
fn beside_kind_s(replies: Vec<(&'static str, Vec<u8>)>) -> Mock {
    let mut usual = daemon(vec![kind_s()], json!([]), |_, _| None);
    Mock::new(move |request| {
        let own = replies.iter().find(|(start, _)| request.line.starts_with(start));
        own.map_or_else(|| usual(request), |(_, reply)| reply.clone())
    })
}

fn daemon(
    mut networks: Vec<Value>,
    users: Value,
    mut object: impl FnMut(&Value, &mut Vec<Value>) -> Option<Vec<u8>>,
) -> impl FnMut(&Request) -> Vec<u8> {
    move |request| match request.line.split('?').next().unwrap() {
        "GET /info" => ok(json!({"ServerVersion": "26.1.5+dfsg1"})),
        "POST /containers/create" => ok(json!({"Id": "trial", "Warnings": []})),
        "POST /networks/kind/connect" => refuse(400, "user specified IP address is supported only"),
        "GET /networks" => ok(json!(networks)),
        "GET /containers/json" => ok(&users),
        "POST /networks/create" if request.body["Name"] == "kind" => {
            object(&request.body, &mut networks).unwrap_or_else(|| {
                networks.push(request.body.clone());
                ok(json!({"Id": "new", "Warning": ""}))
            })
        }
        "POST /networks/create" => ok(json!({"Id": "scout", "Warning": ""})),
        line if line.starts_with("DELETE") => {
            networks.retain(|it| {
                line != format!("DELETE /networks/{}", it["Id"].as_str().unwrap_or(""))
            });
            ok("")
        }
        _ => ok(json!({"IPAM": {"Config": [{"Subnet": "172.30.0.0/16"}]}})),
    }
}

async fn ensure(mock: &Mock) -> Network {
    let ipv6_subnets = vec!["fc00:1::/64".into(), "fc00:2::/64".into()];
    let spec = NetworkSpec { name: "kind".into(), ipv6_subnets, ipv4_subnet: None };
    mock.docker.ensure_network(spec, mock.call()).await.unwrap()
}

fn kind_s() -> Value {
    json!({
        "Id": "old", "Name": "kind", "Driver": "bridge",
        "IPAM": {"Config": [{"Subnet": "172.18.0.0/16", "Gateway": "172.18.0.1"}]},
        "Options": {"com.docker.network.bridge.enable_ip_masquerade": "true"},
    })
}

#[tokio::test]
async fn a_new_network_has_docker_s_choice_of_subnet_and_its_mtu() {
    let default = json!({
        "Name": "bridge", "Options": {"com.docker.network.driver.mtu": "1400"},
        "IPAM": {"Config": [{"Subnet": "fc00:1::/48"}]},
    });
    let mock = networking(vec![default], json!([]), |_, _| None);
    let network = ensure(&mock).await;
    assert_eq!(network.subnets, ["172.30.0.0/16", "fc00:2::/64"]);
    assert!(network.fixed_addresses);
    assert_eq!(mock.requests("POST")[1].body["Options"]["com.docker.network.driver.mtu"], "1400");
    let pools = &mock.requests("POST")[1].body["IPAM"]["Config"];
    assert_eq!([&pools[0]["Gateway"], &pools[1]["Gateway"]], ["172.30.0.1", "fc00:2::1"]);
    assert_eq!(mock.requests("DELETE /networks/kind-scout").len(), 1);
    assert_eq!(mock.quirks(), ["mtu"]);
}

#[tokio::test]
async fn without_ipv6_the_network_has_only_ipv4() {
    let mock = networking(vec![], json!([]), |request, _| {
        (request["EnableIPv6"] == true).then(|| refuse(500, "Cannot read IPv6 setup for bridge"))
    });
    assert_eq!(ensure(&mock).await.subnets, ["172.30.0.0/16"]);
    assert_eq!(mock.quirks(), ["no-ipv6"]);
}

#[tokio::test]
async fn the_winner_of_a_race_is_used() {
    for (status, message) in [(409, "network already exists"), (403, "Pool overlaps with other")] {
        let mock = networking(vec![], json!([]), move |_, networks| {
            networks.push(json!({"Name": "kind", "IPAM": {"Config": [{"Subnet": "10.9.0.0/16"}]}}));
            Some(refuse(status, message))
        });
        assert_eq!(ensure(&mock).await.subnets, ["10.9.0.0/16"]);
    }
}

#[tokio::test]
async fn of_two_networks_with_one_name_the_older_stays() {
    let twin = |id, created, subnet| json!({"Id": id, "Name": "kind", "Created": created, "IPAM": {"Config": [{"Subnet": subnet}]}});
    let twins = vec![twin("a", "2021", "10.1.0.0/16"), twin("b", "2020", "10.2.0.0/16")];
    let mock = networking(twins, json!([]), |_, _| None);
    assert_eq!(ensure(&mock).await.subnets, ["10.2.0.0/16"]);
    assert_eq!(mock.requests("DELETE /networks/a").len(), 1);
}

#[tokio::test]
async fn kind_s_unused_network_is_made_anew_on_the_same_subnet() {
    let mock = networking(vec![kind_s()], json!([]), |_, _| None);
    let network = ensure(&mock).await;
    assert_eq!((&*network.subnets[0], network.fixed_addresses), ("172.18.0.0/16", true));
    assert_eq!(mock.quirks(), ["network-remade"]);
}

#[tokio::test]
async fn a_network_that_is_used_or_is_the_user_s_is_left_alone() {
    let place = json!({"IPAMConfig": {"IPv4Address": "172.18.0.9"}, "IPAddress": ""});
    let stopped = json!([{"State": "exited", "NetworkSettings": {"Networks": {"kind": place}}}]);
    let mut own = kind_s();
    own["Options"] = json!({});
    for (network, users, used) in [(kind_s(), stopped, 2), (own, json!([]), 1)] {
        let mock = networking(vec![network], users, |_, _| None);
        let network = ensure(&mock).await;
        assert_eq!((network.fixed_addresses, network.used_addresses.len()), (false, used));
        assert!(mock.requests("DELETE /networks").is_empty());
        assert_eq!(mock.quirks(), ["no-fixed-addresses"]);
    }
}

#[tokio::test]
async fn the_network_of_docker_desktop_s_own_kubernetes_is_used_as_it_is() {
    for (version, fixed_addresses) in
        [("28.5.1", false), ("29.0.3", false), ("29.0.4", true), ("30.0.0-rc.1", true)]
    {
        let info = json!({"ServerVersion": version, "OperatingSystem": "Docker Desktop"});
        let mock = beside_kind_s(vec![("GET /info", ok(info))]);
        assert_eq!(ensure(&mock).await.fixed_addresses, fixed_addresses, "{version}");
        assert!(mock.requests("DELETE /networks").is_empty());
    }
}

#[tokio::test]
async fn a_network_whose_users_no_listing_shows_is_used_as_it_is() {
    let mock =
        beside_kind_s(vec![("DELETE /networks", refuse(403, "network kind has active endpoints"))]);
    assert_eq!(ensure(&mock).await.subnets, ["172.18.0.0/16"]);
    assert_eq!(mock.quirks(), ["no-fixed-addresses"]);
}

#[tokio::test]
async fn an_older_daemon_is_tried_for_fixed_addresses() {
    let mock = beside_kind_s(vec![("POST /networks/kind/connect", ok(""))]);
    assert!(ensure(&mock).await.fixed_addresses);
    let [removal] = &mock.requests("DELETE")[..] else { panic!("{:?}", mock.requests("")) };
    assert!(removal.line.starts_with("DELETE /containers/kind-trial-"), "{removal:?}");
}

#[tokio::test]
async fn our_own_unused_network_is_given_a_gateway() {
    let mut network = kind_s();
    network["Labels"] = json!({"io.rekind.given-subnet": "true"});
    network["IPAM"]["Config"][0]["Gateway"].take();
    let mock = networking(vec![network], json!([]), |_, _| None);
    assert_eq!(ensure(&mock).await.subnets, ["172.18.0.0/16"]);
    assert_eq!(mock.requests("POST")[0].body["IPAM"]["Config"][0]["Gateway"], "172.18.0.1");
}
