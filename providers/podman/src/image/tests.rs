use std::fs;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use proptest::prelude::proptest;
use rekind_plugin_api::message::Commit;
use rekind_plugin_api::{Call, ErrorKind, Event, Provider, pipe};
use serde_json::{Value, json};

use super::*;
use crate::environment::Environment;
use crate::mock::{Heard, Mock, Reply, ok, refuse};

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(256))]
    #[test]
    fn a_tag_is_dropped_only_beside_a_digest_and_a_port_never(
        repository in "(localhost(:5000)?/|r\\.test:[0-9]{1,4}/)?[a-z]{1,3}(/[a-z]{1,3})?",
        tag in "(:[v0-9][0-9.]{0,3})?",
        digest in "(@sha256:[0-9a-f]{64})?",
    ) {
        let kept = if digest.is_empty() { &tag } else { &digest };
        let name = format!("{repository}{tag}{digest}");
        assert_eq!(without_redundant_tag(&name), format!("{repository}{kept}"));
    }
}

/// A chunked reply, which either ends properly or is cut off.
fn reports(reports: &[Value], whole: bool) -> Reply {
    let chunk = |report: &Value| format!("{:x}\r\n{report}\n\r\n", report.to_string().len() + 1);
    let chunks: String = reports.iter().map(chunk).collect();
    let end = if whole { "0\r\n\r\n" } else { "" };
    Reply::Raw(format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}{end}").into())
}

fn downloading(id: &str, current: i64, total: i64) -> Value {
    let detail = json!({ "current": current, "total": total });
    json!({ "id": id, "status": "Downloading", "progressDetail": detail })
}

#[tokio::test]
async fn a_short_name_finds_a_local_image_whose_id_gets_its_prefix() {
    let image = json!({ "Id": "ab", "RepoTags": ["localhost/app:dev"], "Config": { "Cmd": null } });
    let mock = Mock::new([("libpod/images/app%3Adev/json", ok(image))]);
    let heard = Heard::default();
    let image = mock.provider().inspect_image("app:dev".into(), heard.call()).await.unwrap();
    assert_eq!((&*image.id, heard.quirks()), ("sha256:ab", vec!["localhost-name".into()]));
}

#[tokio::test]
async fn a_pull_adds_up_its_layers_and_names_no_platform() {
    let complete = json!({ "id": "a", "status": "Download complete", "progressDetail": {} });
    let all = [downloading("a", 1, 10), downloading("b", 2, 20), complete, downloading("c", 3, -1)];
    let mock = Mock::new([
        ("create?fromImage=r.test%3A5000%2Fa%40sha256%3A11", reports(&all, true)),
        ("/json", ok(json!({}))),
    ]);
    let heard = Heard::default();
    let name = format!("r.test:5000/a:v@sha256:{}", "1".repeat(64));
    mock.provider().pull_image(name.as_str().into(), heard.call()).await.unwrap();
    let expected = [(1, Some(10)), (3, Some(30)), (12, Some(30)), (15, None)];
    assert_eq!(heard.events()[1..], expected.map(|(done, total)| Event::Progress { done, total }));
    assert_eq!(heard.quirks(), ["tag-and-digest"]);
}

#[tokio::test]
async fn a_pull_that_fails_or_is_cut_off_is_an_error() {
    for (reply, kind, text) in [
        (reports(&[downloading("a", 1, 2)], false), ErrorKind::Unavailable, "cut off"),
        (reports(&[downloading("a", 1, 2)], true), ErrorKind::Other, "without an image"),
        (reports(&[json!({ "error": "manifest unknown" })], true), ErrorKind::NotFound, "manifest"),
        (refuse(401, "unauthorized: log in"), ErrorKind::PermissionDenied, "log in"),
    ] {
        let mock = Mock::new([("images/create", reply)]);
        let error =
            mock.provider().pull_image("r.test/a".into(), Call::default()).await.unwrap_err();
        assert!(error.kind == kind && error.message.contains(text), "{error:?}");
    }
}

#[tokio::test]
async fn a_save_that_is_cut_off_is_an_error() {
    let mock = Mock::new([("get?format=docker-archive", reports(&[json!("tar")], false))]);
    let (_reader, output) = pipe().unwrap();
    let call = Call { output: Some(output), ..Call::default() };
    let error = mock.provider().save_image("a".into(), call).await.unwrap_err();
    assert!(error.message.contains("cut off"), "{error}");
}

#[tokio::test]
async fn credentials_come_from_the_narrowest_entry_of_the_first_file() {
    let home = tempfile::tempdir().unwrap();
    let login = |user| json!({ "auth": BASE64_STANDARD.encode(format!("{user}:p:w")) });
    let write = |directory: &str, name, contents: String| {
        fs::create_dir_all(home.path().join(directory)).unwrap();
        fs::write(home.path().join(directory).join(name), contents).unwrap();
    };
    let podmans = json!({ "auths": { "r.test": login("wide"), "r.test/team": login("narrow") } });
    write(".config/containers", "auth.json", podmans.to_string());
    let dockers = json!({
        "auths": { "r.test": login("late"), "s.test": { "identitytoken": "t" }, "https://index.docker.io/v1/": login("hub") },
    });
    write(".docker", "config.json", dockers.to_string());
    write("", "broken.json", r#"{"auths": "secret"}"#.into());
    let broken = home.path().join("broken.json").display().to_string();
    let mut environment = Environment::from_iter([("REGISTRY_AUTH_FILE", &broken)]);
    environment.home = Some(home.path().into());
    environment.config = Some(home.path().join(".config"));

    let user = |name| json!({ "username": name, "password": "p:w" });
    for (image, expected) in [
        ("r.test/team/app:1", user("narrow")),
        ("r.test/teams/app", user("wide")),
        ("kindest/node", user("hub")),
        ("s.test/app", json!({ "identitytoken": "t" })),
        ("r.test:5000/app", Value::Null),
        ("r.test.example/app", Value::Null),
    ] {
        let mock = Mock::new([]);
        let (provider, heard) = (mock.provider(), Heard::default());
        let api = provider.api().await.unwrap();
        pull(api, &environment, image, &heard.call().events).await.unwrap_err();
        let headers = &mock.requests("images/create")[0].headers;
        let sent = headers.lines().find_map(|header| header.strip_prefix("x-registry-auth: "));
        let sent = sent.map(|sent| serde_json::from_slice(&BASE64_URL_SAFE.decode(sent).unwrap()));
        assert_eq!(sent.map_or(Value::Null, std::result::Result::unwrap), expected, "{image}");
        let message = format!("ignoring credentials in {broken}: it is malformed at line 1");
        assert_eq!(heard.events(), [Event::Warning { message }]);
    }
}

#[tokio::test]
async fn a_failed_commit_removes_its_draft() {
    let mock = Mock::new([
        ("containers/c/json", ok(json!({ "Id": "1", "Image": "base" }))),
        ("images/base/json", ok(json!({}))),
        ("commit?", ok(json!({}))),
        ("rekind-draft%3A1/json", refuse(500, "no space left on device")),
    ]);
    let commit = Commit { container: "c".into(), image: "new".into(), ..Commit::default() };
    let error = mock.provider().commit_container(commit, Call::default()).await.unwrap_err();
    assert_eq!(error.message, "no space left on device");
    assert_eq!(mock.requests("DELETE /v4.3.1/libpod/images/localhost%2Frekind-draft%3A1").len(), 1);
}
