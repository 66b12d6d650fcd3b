use std::path::Path;

use rekind_plugin_api::message::{Empty, Filter};
use rekind_plugin_api::{Call, Provider, pipe};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::endpoint::SshTarget;
use super::*;
use crate::Podman;
use crate::mock::{self, Heard, Mock, Reply, ok, pong};

/// An environment whose only programs and sockets are those in `directory`.
fn inside(directory: &Path, more: &[(&str, &str)]) -> Environment {
    let path = directory.to_str().unwrap();
    let own = [("PATH", path), ("XDG_RUNTIME_DIR", path)];
    let mut environment: Environment = own.iter().chain(more).copied().collect();
    environment.config = Some(directory.into());
    environment
}

fn configure(directory: &Path, file: &str, text: impl ToString) {
    std::fs::create_dir_all(directory.join("containers")).unwrap();
    std::fs::write(directory.join("containers").join(file), text.to_string()).unwrap();
}

fn save(directory: &Path, connections: serde_json::Value) {
    configure(
        directory,
        "podman-connections.json",
        json!({ "Connection": connections, "Farm": {} }),
    );
}

/// A connection that has settled on a private service, whatever sockets this machine has.
fn private(directory: &Path) -> Connection {
    let endpoint = OnceCell::from(Endpoint::Private);
    Connection { endpoint, ..Connection::new(inside(directory, &[])) }
}

async fn probe(provider: Podman) -> Result<String> {
    Ok(provider.probe(Empty {}, Call::default()).await?.endpoint)
}

#[test]
fn urls_are_read_as_podman_reads_them() {
    let parse = |url| Endpoint::parse(url, None, false);
    for url in ["unix:///run/p.sock", "unix://run/p.sock", "unix:/run/p.sock"] {
        assert_eq!(parse(url).unwrap(), Endpoint::Direct(Address::Unix("/run/p.sock".into())));
    }
    assert_eq!(parse("tcp://[::1]:80").unwrap(), Endpoint::Direct(Address::Tcp("[::1]:80".into())));
    let Endpoint::Ssh(target) = parse("ssh://me:secret@box:2222/run/p.sock?secure=true").unwrap()
    else {
        panic!("not ssh")
    };
    assert_eq!(target.to_string(), "ssh://me@box:2222/run/p.sock");
    let bare = SshTarget { host: "::1".into(), ..SshTarget::default() };
    assert_eq!(parse("ssh://[::1]").unwrap(), Endpoint::Ssh(bare));
    for url in ["box", "tcp://box", "ftp://me:secret@box:1", "ssh://", "ssh://a b"] {
        let error = parse(url).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Invalid, "{url}");
        assert!(!error.to_string().contains("secret"));
    }
}

#[test]
fn only_another_host_is_remote() {
    let is_remote = |host: &str| Address::Tcp(host.into()).location() == Location::Remote;
    assert!(is_remote("box:1") && is_remote("192.0.2.7:1"));
    assert!(!is_remote("localhost:1") && !is_remote("127.0.0.1:1") && !is_remote("[::1]:1"));
}

#[tokio::test]
async fn a_connection_wins_over_a_host_which_wins_over_dockers() {
    let (saved, host, docker) = (Mock::new([]), Mock::new([]), Mock::new([]));
    let directory = saved.directory.path();
    save(
        directory,
        json!({ "Connections": { "other": { "URI": "tcp://box:1" }, "c": { "URI": saved.url() } } }),
    );
    let all = [
        ("DOCKER_HOST", &*docker.url()),
        ("CONTAINER_HOST", &*host.url()),
        ("CONTAINER_CONNECTION", "c"),
    ];
    for (count, expected) in [(1, &docker), (2, &host), (3, &saved)] {
        let provider = Podman::new(inside(directory, &all[..count]));
        assert_eq!(probe(provider).await.unwrap(), expected.url());
    }
    let unknown = Podman::new(inside(directory, &[("CONTAINER_CONNECTION", "x")]));
    assert_eq!(probe(unknown).await.unwrap_err().message, r#"Podman has no connection named "x""#);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_real_docker_is_passed_over_and_so_is_the_socket_when_a_proxy_is_set() {
    let docker = Mock::new([("_ping", ok(json!("OK")))]);
    let directory = docker.directory.path();
    mock::program(directory, "podman", "exit 1");
    let variables = [("DOCKER_HOST", &*docker.url()), ("https_proxy", "http://proxy")];
    assert_eq!(Endpoint::find(&inside(directory, &variables)).await.unwrap(), Endpoint::Private);
    assert_eq!(docker.requests("_ping").len(), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_default_connection_counts_where_podman_would_use_it() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let find = async || Endpoint::find(&inside(directory, &[("https_proxy", "p")])).await.unwrap();
    let at = |host: &str| Endpoint::Direct(Address::Tcp(host.into()));
    let of_podman_4 =
        "[engine]\nactive_service = 'a'\n[engine.service_destinations.a]\nuri = 'tcp://a:1'";
    configure(directory, "containers.conf", of_podman_4);
    assert_eq!(find().await, at("a:1"));
    save(directory, json!({ "Default": "b", "Connections": { "b": { "URI": "tcp://b:1" } } }));
    assert_eq!(find().await, at("b:1"));
    mock::program(
        directory,
        "podman",
        "echo '  connection  Manage remote API service destinations'",
    );
    assert_eq!(find().await, at("b:1"));
    mock::program(directory, "podman", "echo '  service     Run API service'");
    assert_eq!(find().await, Endpoint::Private);
}

#[tokio::test]
async fn a_bridge_carries_only_requests_that_have_its_key() {
    let directory = tempfile::tempdir().unwrap();
    mock::program(directory.path(), "podman", "exec cat");
    let bridge = Bridge::open(podman(&inside(directory.path(), &[])).unwrap()).await.unwrap();
    let Address::Bridge { host, key } = &bridge.address else { panic!("no bridge") };
    for (path, carried) in
        [(format!("{key}/a"), "GET /a\r\nA: b\r\nConnection: close\r\n\r\n"), ("/a".into(), "")]
    {
        let (mut stream, mut echo) = (TcpStream::connect(host).await.unwrap(), String::new());
        stream.write_all(format!("GET {path}\r\nA: b\r\n\r\n").as_bytes()).await.unwrap();
        stream.shutdown().await.unwrap();
        stream.read_to_string(&mut echo).await.unwrap();
        assert_eq!(echo, carried);
    }
}

#[tokio::test]
async fn a_dead_or_old_podman_is_unavailable() {
    let old = Mock::new([("_ping", pong("4.2.9"))]);
    let error = probe(old.provider()).await.unwrap_err();
    assert_eq!((error.kind, &*error.message), (ErrorKind::Unavailable, "Podman 4.2.9 is too old"));
    for version in ["4.3.0", "4.10.1", "6.0.0-dev"] {
        check_version(version).unwrap();
    }

    let provider = old.provider();
    drop(old);
    let error = probe(provider).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unavailable);
    assert!(error.hint.unwrap().contains("podman.socket"));
}

#[tokio::test]
async fn a_private_service_leaves_no_process_or_file() {
    let mock = Mock::new([]);
    let directory = mock.directory.path();
    let script = r#"cd "${0%/*}"; echo $$ >pid; ln -s "$PWD/sock" "${4#unix://}"; exec cat"#;
    mock::program(directory, "podman", script);
    let connection = private(directory);
    assert!(connection.api().await.unwrap().endpoint.ends_with("(private service)"));
    assert!(connection.shortcut().await.unwrap().is_none());
    drop(connection);

    let pid = std::fs::read_to_string(directory.join("pid")).unwrap().trim().parse().unwrap();
    assert!(nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None).is_err());
    assert_eq!(directory.read_dir().unwrap().count(), ["pid", "podman", "sock"].len());
}

#[tokio::test]
async fn a_service_that_cannot_start_says_why() {
    let directory = tempfile::tempdir().unwrap();
    let error = private(directory.path()).api().await.err().unwrap();
    assert_eq!(
        (error.kind, &*error.message),
        (ErrorKind::Unavailable, "podman is not on the PATH")
    );

    mock::program(directory.path(), "podman", "echo no subuid ranges found >&2; exit 125");
    let error = private(directory.path()).api().await.err().unwrap();
    assert_eq!(error.to_string(), "cannot start Podman's service: no subuid ranges found");
    assert!(error.hint.unwrap().contains("usermod --add-subuids"));
}

#[tokio::test]
async fn listing_needs_a_service_only_for_a_value_and_takes_labels_in_either_shape() {
    let listed = json!([
        { "Names": ["map"], "Labels": { "k": "a,b=c" }, "State": "running" },
        { "Names": ["list"], "Labels": ["k=a,b=c"], "State": "exited" },
        { "Names": ["other"], "Labels": { "k": "a" }, "State": "paused" },
        { "Names": ["bare"], "Labels": null },
    ]);
    let mock = Mock::new([("containers/json", ok(json!([listed[0], listed[2], listed[3]])))]);
    let directory = mock.directory.path();
    let script = format!(
        r#"[ $1 = ps ] && echo '{listed}' && exit; ln -s "${{0%/*}}/sock" "${{4#unix://}}"; exec cat"#
    );
    mock::program(directory, "podman", &script);
    let connection = private(directory);
    let list = async |value: Option<&str>| {
        let filter = Filter { label: "k".into(), value: value.map(Into::into) };
        let found = crate::container::list(&connection, &filter).await.unwrap().containers;
        found.iter().map(|c| format!("{} {:?}", c.name, c.state)).collect::<Vec<_>>()
    };
    assert_eq!(list(None).await, ["map Running", "list Stopped", "other Paused"]);
    assert!(mock.requests("").is_empty());
    assert_eq!(list(Some("a,b=c")).await, ["map Running"]);
    assert_eq!(mock.requests("containers/json").len(), 1);
}

#[tokio::test]
async fn saving_streams_from_the_program() {
    let directory = tempfile::tempdir().unwrap();
    let script = "[ $5 = app ] && echo archive && exit; echo image not known >&2; exit 125";
    mock::program(directory.path(), "podman", script);
    let connection = private(directory.path());
    let (archive, output) = pipe().unwrap();
    crate::image::save(&connection, "app", output).await.unwrap();
    assert_eq!(std::io::read_to_string(archive.0).unwrap(), "archive\n");
    let error = crate::image::save(&connection, "other", pipe().unwrap().1).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::NotFound);
}

#[tokio::test]
async fn a_machine_is_reached_through_ssh() {
    let mock = Mock::new([]);
    let directory = mock.directory.path();
    let machine = json!({ "URI": "ssh://core@127.0.0.1:5/run/p.sock", "Identity": "/key", "IsMachine": true });
    save(directory, json!({ "Connections": { "m": machine } }));
    let script = r#"cd "${0%/*}"; echo "$*" >arguments
        until [ "$1" = -L ]; do shift; done; ln -s "$PWD/sock" "${2%%:*}"; exec cat"#;
    mock::program(directory, "ssh", script);
    let connection = Connection::new(inside(directory, &[("CONTAINER_CONNECTION", "m")]));
    assert_eq!(connection.api().await.unwrap().location, Location::VirtualMachine);
    let arguments = std::fs::read_to_string(directory.join("arguments")).unwrap();
    assert!(arguments.contains("-oIdentitiesOnly=yes -l core -p 5 -i /key"), "{arguments}");
    assert!(arguments.ends_with(":/run/p.sock -- 127.0.0.1 cat\n"), "{arguments}");
}

#[tokio::test]
async fn info_is_asked_once_and_warns_of_a_single_id() {
    let host = json!({
        "cgroupVersion": "v2", "cgroupControllers": null,
        "security": { "rootless": true }, "idMappings": { "uidmap": [{ "size": 1 }] },
    });
    let mock = Mock::new([("libpod/info", ok(json!({ "host": host })))]);
    let (provider, heard) = (mock.provider(), Heard::default());
    let ask = |call| provider.info(Empty {}, call);
    let (first, second) = tokio::try_join!(ask(heard.call()), ask(Call::default())).unwrap();
    assert_eq!(first, second);
    assert_eq!((first.rootless, first.cgroup_version), (true, Some(2)));
    assert_eq!(first.location, Location::VirtualMachine, "the socket is here, but not the kernel");
    assert_eq!(mock.requests("libpod/info").len(), 1);
    assert!(format!("{:?}", heard.events()).contains("usermod --add-subuids"));
}

#[tokio::test]
async fn a_slow_info_holds_up_nothing_else() {
    let mock = Mock::new([("libpod/info", Reply::Silence), ("/start", ok(json!({})))]);
    let provider = mock.provider();
    tokio::select! {
        biased;
        _ = provider.info(Empty {}, Call::default()) => panic!("info has answered"),
        started = provider.start_container("c".into(), Call::default()) => started.unwrap(),
    };
}
