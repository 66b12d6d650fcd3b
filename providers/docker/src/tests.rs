//! The provider against a mock daemon: faults, and daemons that are hard to come by.

use rekind_plugin_api::message::*;
use rekind_plugin_api::{Call, ErrorKind, Event, Provider, Result, pipe};
use serde_json::{Value, json};

use crate::mock::{Mock, ok, refuse};

#[tokio::test]
async fn only_a_usable_docker_is_available() {
    for (headers, wanted) in [
        ("Api-Version: 1.41\r\nLibpod-Api-Version: 5.4.2", "served by Podman"),
        ("Api-Version: 1.40", "too old"),
        ("Api-Version: 1.45\r\nOstype: windows", "Windows containers"),
        ("Server: nginx", "is not Docker"),
    ] {
        let mock = Mock::greeting(headers, |_| ok("[]"));
        let error = mock.docker.list_containers(Filter::default(), mock.call()).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unavailable);
        assert!(error.message.contains(wanted), "{error}");
    }
}

#[tokio::test]
async fn a_dead_daemon_is_unavailable() {
    let mock = Mock::new(|_| ok(""));
    std::fs::remove_file(mock.directory.path().join("docker.sock")).unwrap();
    let error = mock.docker.probe(Empty {}, mock.call()).await.unwrap_err();
    assert_eq!((error.kind, error.hint.is_some()), (ErrorKind::Unavailable, true));
}

#[tokio::test]
async fn a_list_costs_one_greeting_and_one_request_in_a_version_that_both_speak() {
    for (headers, version) in [("Api-Version: 1.45", "/v1.45/"), ("Api-Version: 1.99", "/v1.53/")] {
        let mock = Mock::greeting(headers, |_| ok("[]"));
        mock.docker.list_containers(Filter::default(), mock.call()).await.unwrap();
        let [_, list] = &mock.requests("")[..] else { panic!("{:?}", mock.requests("")) };
        assert!(list.head.contains(version), "{}", list.head);
    }
}

#[tokio::test]
async fn missing_modules_and_a_foreign_platform_are_left_out() {
    let mock = Mock::new(|request| match &*request.line {
        "GET /info" => ok(json!({"Architecture": "aarch64"})),
        _ if request.body.to_string().contains("/lib/modules") => {
            refuse(400, "invalid mount config: bind source path does not exist: /lib/modules")
        }
        _ => ok(json!({"Id": "1", "Warnings": []})),
    });
    for _ in 0..2 {
        let spec = ContainerSpec { system: true, ..ContainerSpec::default() };
        mock.docker.create_container(spec, mock.call()).await.unwrap();
    }
    assert_eq!(mock.quirks(), ["no-modules"; 2]);
    assert_eq!(mock.requests("GET /info").len(), 1);
    assert!(mock.requests("POST").iter().all(|request| !request.line.contains("amd64")));
    let notes = mock.events().into_iter().filter(
        |it| matches!(it, Event::Warning { message } if message.contains("linux/amd64 is ignored")),
    );
    assert_eq!(notes.count(), 1);
}

#[tokio::test]
async fn a_start_gets_a_container_out_of_any_state_but_removal() {
    for (state, signals, expected) in [
        ("exited", &[][..], &["start"][..]),
        ("paused", &[], &["unpause"]),
        ("restarting", &[], &["stop", "start"]),
        ("running", &["15", "", "1"], &["start"]),
        ("running", &["", "37"], &["stop", "start"]),
        ("dead", &[], &[]),
    ] {
        let event = |signal: &&str| match *signal {
            "" => json!({"Action": "start"}).to_string() + "\n",
            _ => {
                json!({"Action": "kill", "Actor": {"Attributes": {"signal": signal}}}).to_string()
                    + "\n"
            }
        };
        let mock = Mock::new(move |request| match &*request.line {
            "GET /info" => ok(json!({"SystemTime": "2026-01-01T00:00:00.5+01:00"})),
            line if line.contains("until=1767222000.500000000") => {
                ok(signals.iter().map(event).collect::<String>())
            }
            _ => ok(json!({"State": {"Status": state}})),
        });
        let started = mock.docker.start_container("a".into(), mock.call()).await;
        let changes = mock.requests("POST");
        let verbs = changes.iter().filter_map(|it| it.line.split(['/', '?']).nth(3));
        assert_eq!(verbs.collect::<Vec<_>>(), expected, "{state} after {signals:?}");
        assert_eq!(started.is_ok(), state != "dead");
    }
}

#[tokio::test]
async fn a_stopped_container_is_connected_unless_it_will_join_that_very_network() {
    for (networks, connects) in [
        (json!({"kind": {"NetworkID": "new"}}), 0),
        (json!({"kind": {"NetworkID": ""}}), 0),
        (json!({"kind": {"NetworkID": "old"}}), 1),
        (json!({}), 1),
    ] {
        let mock = Mock::new(move |request| match &*request.line {
            "GET /networks" => ok(json!([{"Id": "new"}])),
            _ => ok(
                json!({"State": {"Status": "exited"}, "NetworkSettings": {"Networks": networks}}),
            ),
        });
        let attachment = Attachment { network: "kind".into(), ..Attachment::default() };
        let connect = Connect { container: "a".into(), attachment };
        mock.docker.connect_network(connect, mock.call()).await.unwrap();
        assert_eq!(mock.requests("POST /networks/kind/connect").len(), connects);
    }
}

#[tokio::test]
async fn a_removal_that_someone_else_began_is_waited_for() {
    let mut replies = vec![refuse(404, "No such container"), refuse(409, "is already in progress")];
    let mock = Mock::new(move |_| replies.pop().unwrap());
    mock.docker.remove_container("a".into(), mock.call()).await.unwrap();
    assert_eq!(mock.requests("DELETE").len(), 2);
}

/// Runs a command whose stream is `frames` and whose final state is `state`.
async fn exec(frames: &'static [u8], state: Value) -> Result<Exit> {
    let mock = Mock::new(move |request| match &*request.line {
        "POST /containers/a/exec" => ok(json!({"Id": "1"})),
        "POST /exec/1/start" => {
            [b"HTTP/1.1 101 -\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n", frames].concat()
        }
        _ => ok(&state),
    });
    mock.docker.exec(Exec { container: "a".into(), command: vec!["b".into()] }, mock.call()).await
}

#[tokio::test]
async fn the_engine_s_failure_is_not_a_command_s_status() {
    let ended = |pid| json!({"Running": false, "Pid": pid, "ExitCode": 126});
    assert_eq!(exec(b"\x01\0\0\0\0\0\0\x03why", ended(7)).await, Ok(Exit { code: 126 }));
    assert_eq!(exec(b"\x01\0\0\0\0\0\0\x03why", ended(0)).await.unwrap_err().causes, ["why"]);
    for (frames, state) in [
        (&b"\x01\0\0\0\0\0\0\x09half"[..], ended(7)),
        (b"", json!({"Running": true, "Pid": 7, "ExitCode": 0})),
    ] {
        assert!(exec(frames, state).await.unwrap_err().message.contains("cut off"));
    }
}

const DOWNLOADING: &str = concat!(
    r#"{"id":"a","status":"Downloading","progressDetail":{"current":1,"total":5}}"#,
    "\n",
    r#"{"id":"b","status":"Downloading","progressDetail":{"current":2,"total":7}}"#,
    "\n",
);

#[tokio::test]
async fn a_pull_sends_the_login_and_reports_progress() {
    let mock = Mock::new(|_| ok(format!("{DOWNLOADING}{}\n", json!({"status": "Status: done"}))));
    // In plain base64 this password has both + and /.
    let login = json!({"auths": {"r.test:5000": {"username": "me", "password": "???>>>"}}});
    std::fs::write(mock.directory.path().join("config.json"), login.to_string()).unwrap();
    let name = format!("r.test:5000/a:1@sha256:{}", "12".repeat(32));
    mock.docker.pull_image(Named { name }, mock.call()).await.unwrap();

    let pull = mock.requests("POST").remove(0);
    assert!(pull.line.contains("fromImage=r.test%3A5000%2Fa&tag=sha256%3A12"), "{}", pull.line);
    let header = pull.head.lines().find_map(|it| it.strip_prefix("x-registry-auth: ")).unwrap();
    assert!(header.contains('-') && header.contains('_') && !header.contains(['+', '/']));
    assert_eq!(mock.events().pop(), Some(Event::Progress { done: 3, total: Some(12) }));
}

#[tokio::test]
async fn a_pull_that_does_not_reach_its_end_fails() {
    let refusal = json!({"errorDetail": {"message": "unauthorized: log in"}});
    let truncated = format!("HTTP/1.1 200 -\r\nContent-Length: 9999\r\n\r\n{DOWNLOADING}");
    for (reply, wanted) in [
        (ok(DOWNLOADING), "cut off"),
        (truncated.into_bytes(), "cut off"),
        (ok(format!("{DOWNLOADING}{refusal}\n")), "unauthorized"),
    ] {
        let mock = Mock::new(move |_| reply.clone());
        let error = mock.docker.pull_image("a".into(), mock.call()).await.unwrap_err();
        assert!(error.message.contains(wanted) && error.hint.is_some(), "{error}");
    }
}

#[tokio::test]
async fn only_the_containerd_store_is_asked_for_one_platform() {
    for (descriptor, quirks) in [(json!(null), 0), (json!({}), 1)] {
        let image = json!({"Os": "linux", "Architecture": "arm64", "Descriptor": descriptor});
        let mock = Mock::new(move |_| ok(&image));
        let (_reader, writer) = pipe().unwrap();
        let call = Call { output: Some(writer), ..mock.call() };
        mock.docker.save_image("a".into(), call).await.unwrap();
        assert_eq!(
            mock.requests("GET /images/docker.io/library/a:latest/get?platform=%7B").len(),
            quirks
        );
        assert_eq!(mock.quirks().len(), quirks);
    }
}

/// A daemon that starts with `networks`, on each of which `users` are.
/// `object` may refuse to make a network, and may change the list as it does so.
fn networking(
    mut networks: Vec<Value>,
    users: Value,
    mut object: impl FnMut(&Value, &mut Vec<Value>) -> Option<Vec<u8>> + Send + 'static,
) -> Mock {
    Mock::new(move |request| match request.line.split('?').next().unwrap() {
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
    })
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
        assert!(mock.requests("DELETE").is_empty());
        assert_eq!(mock.quirks(), ["no-fixed-addresses"]);
    }
}
