//! The provider against a mock daemon: faults, and daemons that are hard to come by.

mod networks;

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
