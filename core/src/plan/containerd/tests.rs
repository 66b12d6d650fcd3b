use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::json;

use super::names::{CRI, CRI_IMAGES};
use super::*;
use crate::Event;

const SECRET: &str = "31415926535897932384626";

/// An image's config of the given version.
fn image(version: u64) -> String {
    let table = match version {
        2 => format!("{CRI:?}.containerd"),
        _ => format!("{CRI_IMAGES:?}"),
    };
    format!("version = {version}\n[plugins.{table}]\nsnapshotter = \"overlayfs\"\n")
}

struct Patched {
    config: Value,
    /// The text of each `hosts.toml`, by the name of its directory.
    hosts: BTreeMap<String, String>,
    warnings: Vec<String>,
}

/// `@old` and `@new` stand for CRI's table in version 2, and its images table since.
fn patched(version: u64, major: u64, merge: &[&str], json: &[&str]) -> Result<Patched> {
    let expand = |text: &&str| {
        text.replace("@old", &format!("plugins.{CRI:?}"))
            .replace("@new", &format!("plugins.{CRI_IMAGES:?}"))
    };
    let patches = ContainerdPatches {
        first_mirror: None,
        merge: merge.iter().map(expand).collect(),
        json: json.iter().map(expand).collect(),
    };
    let (reporter, events) = Reporter::recording();
    let mut files: BTreeMap<_, _> =
        patch(&image(version), major, &patches, &reporter)?.into_iter().collect();
    let config = from_toml(&files.remove(CONTAINERD_CONFIG).unwrap()).unwrap();
    let directory = |path: &str| {
        path.strip_prefix("/etc/containerd/mirrors.d/")
            .unwrap()
            .strip_suffix("/hosts.toml")
            .unwrap()
            .into()
    };
    let warning = |event| match event {
        Event::Warning { message, .. } => Some(message),
        _ => None,
    };
    Ok(Patched {
        config,
        hosts: files.into_iter().map(|(path, text)| (directory(&path), text)).collect(),
        warnings: events().into_iter().filter_map(warning).collect(),
    })
}

#[test]
fn without_patches_nothing_is_written() {
    let files = patch("", 2, &ContainerdPatches::default(), &Reporter::default());
    assert_eq!(files.unwrap(), []);
}

#[test]
fn tables_merge_and_then_operations_apply() {
    let operation = r#"[{"op": "add", "path": "/plugins/io.containerd.grpc.v1.cri/list/-", "value": 4},
                        {"op": "add", "path": "/debug", "value": null}]"#;
    let merges = ["[@old]\nlist = [1, 2]\nenable_cdi = true", "version = 0\n[@old]\nlist = [3]"];
    let Patched { config, warnings, .. } = patched(2, 2, &merges, &[operation]).unwrap();
    let cri =
        json!({"containerd": {"snapshotter": "overlayfs"}, "enable_cdi": true, "list": [3, 4]});
    assert_eq!(config, json!({"version": 2, "plugins": {CRI: cri}}));
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn a_patch_applies_only_to_its_own_version() {
    let each = ["version = 2\nroot = '/2'", "version = 3\nroot = '/3'", "version = 4\nroot = '/4'"];
    for version in 2..=4 {
        let Patched { config, warnings, .. } = patched(version, 2, &each, &[]).unwrap();
        assert_eq!(config["root"], format!("/{version}"));
        assert_eq!(warnings, [""; 0]);
    }
    assert_eq!(
        patched(2, 2, &each[1..2], &[]).unwrap().warnings,
        [
            "containerdConfigPatches[0]: the patch for config version 3 is skipped, since the node's \
          containerd config is version 2"
        ]
    );
}

#[test]
fn plugin_names_that_are_not_read_are_reported() {
    for (version, major, patch, reported) in [
        (2, 2, "[plugins.cri]\na = 1\nb = 2", true),
        (2, 1, "[@new]\na = 1", true),
        (2, 2, "[@new]\na = 1", false),
        (4, 2, "[@old]\nenable_cdi = true", true),
        (4, 2, "[@old]\nstream_server_port = '1'", false),
        (4, 2, "[@old.registry]\nconfig_path = '/a'", false),
    ] {
        let warnings = patched(version, major, &[patch], &[]).unwrap().warnings;
        assert_eq!(warnings.len(), usize::from(reported), "{patch}: {warnings:?}");
    }
}

const MIRRORS: &str = r#"
[@old.registry.mirrors."localhost:5001"]
endpoint = ["http://zeta:5000/", "alpha.test/v2/team", "localhost:5002", "http://zeta:5000"]
[@old.registry.mirrors."*"]
endpoint = ["https://cache.test"]
[@old.registry.configs."cache.test".tls]
ca_file = "/ca.pem"
cert_file = "/me.pem"
key_file = "/me.key"
[@old.registry.configs."depot.test:8443"]
tls.insecure_skip_verify = true
auth = { username = "me", password = "pw" }
"#;

#[test]
fn mirrors_and_tls_become_hosts_files_and_auth_stays() {
    for version in 2..=4 {
        let Patched { config, hosts, warnings } = patched(version, 2, &[MIRRORS], &[]).unwrap();
        assert_eq!(warnings, [""; 0]);
        assert_eq!(config["plugins"][CRI].get("registry"), None);
        assert_eq!(config["plugins"][CRI_IMAGES]["use_local_image_pull"], true);
        assert_eq!(
            config["plugins"][CRI_IMAGES]["registry"],
            json!({
                "config_path": "/etc/containerd/certs.d:/etc/docker/certs.d:/etc/containerd/mirrors.d",
                "configs": {"cache.test": {}, "depot.test:8443": {"auth": {"username": "me", "password": "pw"}}},
            })
        );
        assert_eq!(
            hosts["localhost:5001"],
            "[host]\n\n[host.\"http://zeta:5000\"]\n\n[host.\"https://alpha.test/v2/team\"]\n\
             override_path = true\n\n[host.\"http://localhost:5002\"]\n"
        );
        let cache = json!({"ca": "/ca.pem", "client": [["/me.pem", "/me.key"]]});
        assert_eq!(
            from_toml(&hosts["_default"]).unwrap()["host"],
            json!({"https://cache.test": cache})
        );
        assert_eq!(
            from_toml(&hosts["depot.test:8443"]).unwrap()["host"],
            json!({"https://cache.test": cache, "https://depot.test:8443": {"skip_verify": true}})
        );
    }
}

#[test]
fn containerd_1_keeps_its_mirrors_unless_a_config_path_forbids_them() {
    let alone = patched(2, 1, &[MIRRORS], &[]).unwrap();
    assert!(
        alone.hosts.is_empty() && alone.config["plugins"][CRI]["registry"]["mirrors"].is_object()
    );

    let both = patched(2, 1, &[MIRRORS, "@old.registry.config_path = '/mine'"], &[]).unwrap();
    let registry = &both.config["plugins"][CRI]["registry"];
    assert_eq!(registry["config_path"], "/mine:/etc/containerd/mirrors.d");
    assert!(registry.get("mirrors").is_none() && both.hosts.contains_key("localhost:5001"));
}

#[test]
fn a_config_path_alone_is_left_as_it_is() {
    let patched = patched(2, 2, &["@old.registry.config_path = '/mine'"], &[]).unwrap();
    assert_eq!(
        patched.config["plugins"][CRI],
        json!({
            "containerd": {"snapshotter": "overlayfs"},
            "registry": {"config_path": "/mine"},
        })
    );
}

#[test]
fn a_registry_name_cannot_leave_the_directory() {
    for name in ["..", "", "../../cron.d", "https://a.test", "a/b"] {
        let patch = format!("@old.registry.mirrors.{name:?}.endpoint = ['http://m']");
        let Patched { hosts, warnings, .. } = patched(2, 2, &[&patch], &[]).unwrap();
        assert!(hosts.is_empty() && warnings[0].contains("matches no registry"), "{name}");
    }
}

#[test]
fn no_message_quotes_a_password() {
    let merges = [
        format!("password = {SECRET}"),
        format!("password = x{SECRET}"),
        format!("password = \"{SECRET}"),
        format!("password = \"{SECRET}\\q\""),
        format!("version = '{SECRET}'"),
        format!("@old.registry.mirrors.a.endpoint = 'https://me:{SECRET}@m'"),
    ];
    let operations = [
        format!("\"{SECRET}\""),
        format!("[\"{SECRET}\"]"),
        format!("- {{op: add, value: x{SECRET}}}"),
        format!(r#"[{{"op": "add", "path": "/a/b", "value": "{SECRET}"}}]"#),
        format!(r#"[{{"op": "test", "path": "/version", "value": "{SECRET}"}}]"#),
    ];
    let merges = merges.iter().map(|text| patched(2, 2, &[text], &[]));
    for result in merges.chain(operations.iter().map(|text| patched(2, 2, &[], &[text]))) {
        let error = result.err().unwrap();
        assert!(error.hint().is_some() && !format!("{error:?}").contains(SECRET), "{error:?}");
    }
    let in_name = format!("@old.registry.mirrors.'me:{SECRET}@a'.endpoint = []");
    assert!(!patched(2, 2, &[&in_name], &[]).unwrap().warnings[0].contains(SECRET));
}

#[test]
fn toml_errors_give_the_line() {
    let error = check_merge_patch("a = 1\n[b]\na = 1\na = 2").unwrap_err();
    assert_eq!(error.to_string(), "not TOML: duplicate key on line 4");
}

#[test]
fn the_snapshotter_is_found_wherever_it_is() {
    for version in [2, 3, 4, 9] {
        assert_eq!(snapshotter(&image(version)).unwrap(), "overlayfs");
    }
    let moved = "[plugins.'io.containerd.a.v1.other']\nsnapshotter = 'wrong'\n\
                 [plugins.'io.containerd.cri.v2.pull']\nsnapshotter = ''\n\
                 a.runtimes.kata.snapshotter = 'wrong'\nstore.snapshotter = 'native'";
    assert_eq!(snapshotter(moved).unwrap(), "native");
    assert!(snapshotter("version = 4").is_err());
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(256))]

    #[test]
    fn any_key_and_text_stay_as_they_are(key in "k[\"'.\\\\\\]\n a]{0,6}", text in "(?s).{0,8}", number: i64) {
        let fields = json!({&key: {"text": text, "number": number}});
        let operation = json!([{"op": "add", "path": "/added", "value": fields}]);
        let merge = to_toml(json!({"merged": fields})).unwrap();
        let config = patched(2, 2, &[&merge], &[&operation.to_string()]).unwrap().config;
        prop_assert_eq!((&config["merged"], &config["added"]), (&fields, &fields));
    }

    #[test]
    fn mirrors_keep_their_order(hosts in prop::sample::subsequence(vec!["a", "b:1", "c.d", "[::2]:3"], 0..=4).prop_shuffle()) {
        let urls: Vec<_> = hosts.iter().map(|host| format!("https://{host}")).collect();
        let patch = format!("@old.registry.mirrors.r.endpoint = {hosts:?}");
        let text = &patched(2, 2, &[&patch], &[]).unwrap().hosts["r"];
        prop_assert!(from_toml(text).is_ok());
        prop_assert_eq!(text.split('"').skip(1).step_by(2).collect::<Vec<_>>(), urls);
    }

    #[test]
    fn no_shape_of_registry_table_panics(
        path in "(/(plugins|io.containerd.cri.v1.images|registry|mirrors|configs|tls|endpoint|a)){0,3}",
        value in r#"null|1|"a"|\[\]|\[1\]|\{\}|\{"a": 1\}|\{"a": \{"tls": 1, "endpoint": \["/@:"\]\}\}"#,
        root in "|/plugins|/plugins/io.containerd.grpc.v1.cri(/registry)?",
    ) {
        let operation = format!(r#"[{{"op": "add", "path": "{root}{path}", "value": {value}}}]"#);
        if let Err(error) = patched(2, 2, &[MIRRORS], &[&operation]) {
            prop_assert!(error.hint().is_some(), "{}", error);
        }
    }
}

#[test]
fn the_first_mirror_comes_before_those_of_the_patches_for_every_registry() {
    let own = format!("[plugins.{CRI:?}.registry.mirrors.'docker.io']\nendpoint = ['http://own']");
    let patches = ContainerdPatches {
        merge: vec![own],
        json: Vec::new(),
        first_mirror: Some("http://first".into()),
    };
    for version in [2, 3] {
        let files =
            BTreeMap::from_iter(patch(&image(version), 2, &patches, &Reporter::default()).unwrap());
        let hosts = |registry: &str| {
            let lines = files[&format!("{}/{registry}/hosts.toml", super::MIRRORS)].lines();
            Vec::from_iter(lines.filter_map(|line| line.split('"').nth(1)))
        };
        assert_eq!(hosts("docker.io"), ["http://first", "http://own"]);
        assert_eq!(hosts("_default"), ["http://first"]);
    }
}

#[test]
fn mirrors_come_and_go_in_a_node_and_the_users_stay() {
    let mirror = |host: &str, container: &str| {
        crate::plan::registry::mirror_patch([(host.into(), container.into())]).unwrap()
    };
    let own = ContainerdPatches { merge: vec![mirror("quay.io", "theirs")], ..Default::default() };
    let more = ContainerdPatches {
        merge: vec![mirror("quay.io", "theirs"), mirror("localhost:5001", "ours")],
        first_mirror: Some("http://first".into()),
        ..Default::default()
    };
    let ours = ["http://ours:5000".into(), "http://first".into()];
    for (version, major) in [(2, 1), (2, 2), (3, 2)] {
        let made = |patches| {
            BTreeMap::from_iter(
                patch(&image(version), major, patches, &Reporter::default()).unwrap(),
            )
        };
        let mut files = made(&own);
        for [former, patches] in [[&own, &more], [&more, &own]] {
            for (path, text) in
                repatch(&files[CONTAINERD_CONFIG], major, [former, patches], &ours).unwrap()
            {
                files.remove(&path);
                files.extend(text.map(|text| (path, text)));
            }
            assert_eq!(files, made(patches), "config {version} of containerd {major}");
        }
    }
}
