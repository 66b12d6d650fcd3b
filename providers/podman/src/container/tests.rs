use std::io::{Read, Write};

use rekind_plugin_api::message::{Exec, Exit, State, Stop};
use rekind_plugin_api::{Call, Provider, pipe};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::mock::{Heard, Mock, Reply, UPGRADED, frame, ok, refuse};

fn exec_mock(start: Reply, running: bool) -> Mock {
    Mock::new([
        ("/exec ", Reply::Json(201, json!({ "Id": "e" }))),
        ("exec/e/start", start),
        ("exec/e/json", ok(json!({ "Running": running, "ExitCode": 3 }))),
    ])
}

fn frames(frames: &[Vec<u8>]) -> Reply {
    Reply::Raw([UPGRADED, &frames.concat()].concat())
}

async fn run(mock: &Mock, call: Call) -> Result<Exit> {
    mock.provider().exec(Exec { container: "c".into(), command: vec!["x".into()] }, call).await
}

#[tokio::test]
async fn exec_carries_each_byte_both_ways_as_it_comes() {
    let mock = exec_mock(Reply::Echo, false);
    let ((input, to_command), (from_command, output)) = (pipe().unwrap(), pipe().unwrap());
    let talk = async {
        let (mut to, mut from) = (to_command.into_async()?, from_command.into_async()?);
        for byte in 0..=255 {
            to.write_u8(byte).await?;
            assert_eq!(from.read_u8().await?, byte);
        }
        Ok(())
    };
    let call = Call { input: Some(input), output: Some(output), ..Call::default() };
    assert_eq!(tokio::try_join!(run(&mock, call), talk).unwrap().0.code, 3);
    let keys = mock.requests("/exec ")[0].body["DetachKeys"].to_string();
    assert!(keys.split(',').count() >= 16 && !keys.contains("ctrl-p"), "{keys}");
}

#[tokio::test]
async fn exec_ends_with_input_still_open_and_keeps_streams_apart() {
    let noise =
        b"Error: read unixpacket @->/proc/self/fd/9/attach: read: connection reset by peer\n";
    let mock = exec_mock(frames(&[frame(1, b"out"), frame(2, b"err"), frame(2, noise)]), false);
    let [(input, mut open), (out, output), (err, errors)] = [(); 3].map(|()| pipe().unwrap());
    open.0.write_all(b"unread").unwrap();
    let call =
        Call { input: Some(input), output: Some(output), errors: Some(errors), ..Call::default() };
    assert_eq!(run(&mock, call).await.unwrap().code, 3);
    for (mut stream, expected) in [(out, "out"), (err, "err")] {
        let mut text = String::new();
        stream.0.read_to_string(&mut text).unwrap();
        assert_eq!(text, expected);
    }
}

#[tokio::test]
async fn a_broken_exec_is_an_error_and_not_a_status() {
    let whole = frame(1, b"output");
    for (stream, running, expected) in [
        (whole[..5].to_vec(), false, "cut off"),
        (whole[..10].to_vec(), false, "cut off"),
        (frame(7, b"?"), false, "unknown stream"),
        (whole, true, "before the command had ended"),
    ] {
        let error = run(&exec_mock(frames(&[stream]), running), Call::default()).await.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn only_our_own_mounts_are_dropped_when_missing() {
    let missing =
        |path| ("create", refuse(500, &format!("statfs {path}: no such file or directory")));
    let mock = Mock::new([missing("/lib/modules"), missing("/dev/mapper"), missing("/data")]);
    let provider = mock.provider();
    let spec = ContainerSpec { system: true, ..ContainerSpec::default() };
    let host = Host { modules: true, mapper: true, ..Host::default() };
    let error = create(provider.api().await.unwrap(), &spec, host, &Events::default()).await;
    assert!(error.unwrap_err().hint.unwrap().contains("mkdir -p '/data'"));
    let mounts = |request: &crate::mock::Request| request.body["mounts"].as_array().unwrap().len();
    assert_eq!(mock.requests("create").iter().map(mounts).collect::<Vec<_>>(), [2, 1, 0]);
}

#[tokio::test]
async fn starting_or_stopping_twice_is_no_fault() {
    let unchanged = || Reply::Raw(b"HTTP/1.1 304 Not Modified\r\n\r\n".into());
    let mock =
        Mock::new([("c/start", unchanged()), status("exited"), ("c/stop?timeout=7 ", unchanged())]);
    let provider = mock.provider();
    provider.start_container("c".into(), Call::default()).await.unwrap();
    let stop = Stop { name: "c".into(), grace_seconds: 7 };
    provider.stop_container(stop, Call::default()).await.unwrap();
}

fn status(status: &str) -> (&'static str, Reply) {
    ("c/json", ok(json!({ "State": { "Status": status } })))
}

/// The last segment of each path that was posted to.
fn changes(mock: &Mock) -> Vec<String> {
    let verb = |line: &str| line.split([' ', '?']).nth(1)?.rsplit('/').next().map(Into::into);
    mock.requests("POST").iter().filter_map(|request| verb(&request.line)).collect()
}

#[tokio::test]
async fn a_start_gets_a_container_out_of_any_state_but_removal() {
    for (state, expected, starts) in [
        ("paused", &["start", "unpause"][..], true),
        ("stopping", &["start", "stop", "start"], true),
        ("exited", &["start", "start"], true),
        ("removing", &["start"], false),
    ] {
        let refusal = ("c/start", refuse(500, "cannot start: container state improper"));
        let done = ["c/start", "c/stop", "c/unpause"].map(|path| (path, ok(json!({}))));
        let mock = Mock::new([refusal, status(state)].into_iter().chain(done));
        let started = mock.provider().start_container("c".into(), Call::default()).await;
        assert_eq!(changes(&mock), expected, "{state}");
        assert_eq!(started.is_ok(), starts, "{state}");
    }
}

#[tokio::test]
async fn a_stop_resumes_a_paused_container_and_spares_a_half_removed_one() {
    for (state, expected) in [("paused", &["unpause", "stop"][..]), ("removing", &[])] {
        let done = ["c/stop", "c/unpause"].map(|path| (path, ok(json!({}))));
        let mock = Mock::new([status(state)].into_iter().chain(done));
        let stop = Stop { name: "c".into(), grace_seconds: 1 };
        mock.provider().stop_container(stop, Call::default()).await.unwrap();
        assert_eq!(changes(&mock), expected);
    }
}

#[tokio::test]
async fn removal_kills_at_once_and_takes_only_the_nodes_labelled_volume() {
    let volume = |name, label: &str| json!({ "Name": name, "Labels": { label: "true" }, "Driver": "local", "Mountpoint": "/v", "Options": {}, "Scope": "local" });
    let mock = Mock::new([
        ("containers/a.b?force=true&timeout=0&volumes=true ", ok(json!([{ "Id": "none" }]))),
        ("volumes/json", ok(json!([volume("ours", "a.b"), volume("theirs", "a-b")]))),
        ("volumes/ours", ok(json!({}))),
    ]);
    let heard = Heard::default();
    mock.provider().remove_container("a.b".into(), heard.call()).await.unwrap();
    assert_eq!(mock.requests("DELETE").len(), 2);
    assert_eq!(heard.quirks(), ["labelled-volume"]);
}

#[tokio::test]
async fn a_refused_removal_names_the_containers_in_its_way() {
    let refusal = "container 0a has dependent containers which must be removed before it: 1b, 2c: \
                   container already exists";
    let mock =
        Mock::new([("DELETE", refuse(500, refusal)), ("1b/json", ok(json!({ "Name": "debug" })))]);
    let error = mock.provider().remove_container("a".into(), Call::default()).await.unwrap_err();
    assert_eq!(error.message, "it is in use by container debug, 2c");
    assert!(error.hint.unwrap().contains("`podman rm --force --depend debug 2c`"));
}

#[tokio::test]
async fn inspection_reads_addresses_and_ports() {
    let network = json!({
        "Networks": { "kind": { "IPAddress": "10.89.0.2", "GlobalIPv6Address": "" }, "bridge": {} },
        "Ports": { "53/udp": [{ "HostIp": "", "HostPort": "5353" }], "80/tcp": null },
    });
    let reply = |status| {
        let state = json!({ "Status": status, "ExitCode": 9 });
        let mode = json!({ "NetworkMode": "bridge" });
        (
            "a%2Fb/json",
            ok(json!({ "State": state, "HostConfig": mode, "NetworkSettings": network })),
        )
    };
    let mock = Mock::new([reply("running"), reply("exited"), ("/json", ok(json!("?")))]);
    let provider = mock.provider();
    let inspect = || provider.inspect_container("a/b".into(), Call::default());

    let running = inspect().await.unwrap();
    assert_eq!(
        json!(running.networks),
        json!([{ "network": "kind", "ipv4": "10.89.0.2", "ipv6": null }])
    );
    assert_eq!(
        json!(running.ports),
        json!([{ "host_address": null, "host_port": 5353, "container_port": 53, "protocol": "udp" }])
    );
    let exited = inspect().await.unwrap();
    assert_eq!((exited.state, exited.exit_code, exited.ports.len()), (State::Stopped, Some(9), 0));
    assert_eq!(json!(exited.networks), json!([{ "network": "kind", "ipv4": null, "ipv6": null }]));
    assert_eq!(inspect().await.unwrap_err().message, "cannot read Podman's reply");
}
