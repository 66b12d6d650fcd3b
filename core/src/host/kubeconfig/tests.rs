use std::ffi::OsString;
use std::fs;
use std::time::SystemTime;

use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::tempdir;

use super::document::Document;
use super::*;
use crate::util::yaml;

const ADMIN_CONF: &str = "\
apiVersion: v1
kind: Config
clusters:
- {name: a, cluster: {server: 'https://a-control-plane:6443', certificate-authority-data: Q0E=}}
users:
- {name: kubernetes-admin, user: {client-key-data: SECRET}}
contexts:
- {name: kubernetes-admin@a, context: {cluster: a, user: kubernetes-admin}}
current-context: kubernetes-admin@a
";

const FOREIGN: &str = "\
apiVersion: v1
kind: Config
preferences: {}
x-team: {since: 2024-01-02, none: null, list: []}
clusters:
- name: '007'
  beside-the-name: kept
  cluster:
    certificate-authority-data: !!binary UTBFPQ==
    extensions: [{name: e, extension: {count: 3, ratio: 0.5, id: 18446744073709551615}}]
users:
- name: 'no'
  user: {exec: {args: ['1.10', '1e3', '0o7', 'null', '12:30', '', \"a\\nb\"], env: null}}
contexts:
- {name: work, context: {cluster: '007', user: 'no', namespace: 'on'}}
";

fn entry(cluster: &str) -> Entry {
    Entry::from_admin_conf(cluster, ADMIN_CONF, Some("https://[::1]:7443")).unwrap()
}

fn at(path: &Path) -> Kubeconfigs {
    Kubeconfigs::locate(Some(path)).unwrap()
}

fn impatient(path: &Path) -> Kubeconfigs {
    Kubeconfigs { patience: Duration::ZERO, ..at(path) }
}

fn content(path: &Path) -> Value {
    yaml::parse(&fs::read_to_string(path).unwrap()).unwrap()
}

fn names(path: &Path, list: &str) -> Vec<Value> {
    content(path)[list].as_array().into_iter().flatten().map(|item| item["name"].clone()).collect()
}

fn environment(pairs: &[(&str, &Path)]) -> impl Fn(&str) -> Option<OsString> {
    |name| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into())
}

#[test]
fn an_entry_has_kinds_names() {
    let expected = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "kind-a", "cluster": {
            "server": "https://[::1]:7443", "certificate-authority-data": "Q0E=",
        }}],
        "users": [{"name": "kind-a", "user": {"client-key-data": "SECRET"}}],
        "contexts": [{"name": "kind-a", "context": {"cluster": "kind-a", "user": "kind-a"}}],
        "current-context": "kind-a",
    });
    assert_eq!(yaml::parse(&entry("a").to_yaml().unwrap()).unwrap(), expected);
    assert!(!format!("{:?}", entry("a")).contains("SECRET"));

    let internal = Entry::from_admin_conf("a", ADMIN_CONF, None).unwrap();
    assert!(internal.to_yaml().unwrap().contains("https://a-control-plane:6443"));
}

#[test]
fn admin_conf_must_have_one_of_each() {
    let two_users = ADMIN_CONF.replace("users:\n", "users:\n- {name: b, user: {}}\n");
    for text in ["", "clusters: [~]", "clusters: [{cluster: 1}]", &two_users] {
        let error = Entry::from_admin_conf("a", text, None).unwrap_err();
        assert!(error.to_string().contains("exactly one"), "{error}");
    }
}

#[test]
#[cfg(unix)]
fn the_flag_beats_the_variable_which_beats_home() {
    let both = [("KUBECONFIG", Path::new("a::b:a:")), ("HOME", Path::new("/h"))];
    let found = |flag: &str, pairs| locate::candidates(Some(Path::new(flag)), environment(pairs));
    assert_eq!(found("x:y", &both), [Path::new("x:y")]);
    assert_eq!(found("", &both), [Path::new("a"), Path::new("b")]);
    assert_eq!(found("", &both[1..]), [Path::new("/h/.kube/config")]);
    assert!(locate::target(&found("", &[])).is_err());
}

#[test]
fn the_first_existing_file_is_written_or_else_the_last() {
    let directory = tempdir().unwrap();
    let paths = ["", "a", "b", "c"].map(|name| directory.path().join(name));
    assert_eq!(locate::target(&paths).unwrap(), paths[3]);
    fs::write(&paths[2], "").unwrap();
    assert_eq!(locate::target(&paths).unwrap(), paths[2]);
}

#[test]
fn on_windows_the_home_with_a_kubeconfig_wins() {
    let (home, profile) = (tempdir().unwrap(), tempdir().unwrap());
    let pairs = [("HOME", home.path()), ("USERPROFILE", profile.path())];
    assert_eq!(locate::windows_home(environment(&pairs)).unwrap(), home.path());
    fs::create_dir(profile.path().join(".kube")).unwrap();
    fs::write(profile.path().join(".kube/config"), "").unwrap();
    assert_eq!(locate::windows_home(environment(&pairs)).unwrap(), profile.path());
}

#[tokio::test]
async fn checking_and_removing_create_nothing_and_merging_only_the_file() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("new/deeper/config");
    at(&path).check_writable().unwrap();
    at(&path).remove("a").await.unwrap();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);

    at(&path).merge(&entry("a")).await.unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), entry("a").to_yaml().unwrap());
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

#[tokio::test]
async fn what_is_not_ours_keeps_its_values_and_types() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("config");
    fs::write(&path, format!("\u{feff}{}", FOREIGN.replace('\n', "\r\n"))).unwrap();
    at(&path).merge(&entry("a")).await.unwrap();
    assert_eq!(names(&path, "contexts"), ["work", "kind-a"]);
    at(&path).remove("a").await.unwrap();
    assert_eq!(content(&path), yaml::parse(FOREIGN).unwrap());
    assert_eq!(content(&path)["clusters"][0]["cluster"]["certificate-authority-data"], "Q0E=");
}

#[tokio::test]
async fn an_entry_is_replaced_in_place_but_keeps_its_namespace() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("config");
    let old = "clusters: [{name: kind-a, cluster: {old: 1}}, {name: z}, {name: kind-a}]\nusers:\n\
               contexts: [{name: kind-a, context: {namespace: mine}}]\ncurrent-context: z";
    fs::write(&path, old).unwrap();
    at(&path).merge(&entry("a")).await.unwrap();

    let mut expected = yaml::parse(&entry("a").to_yaml().unwrap()).unwrap();
    expected["clusters"].as_array_mut().unwrap().push(json!({"name": "z"}));
    expected["contexts"][0]["context"]["namespace"] = "mine".into();
    assert_eq!(content(&path), expected);
}

#[tokio::test]
async fn removal_visits_every_file_despite_a_bad_one() {
    let directory = tempdir().unwrap();
    let paths = ["bad", "one", "two", "other"].map(|name| directory.path().join(name));
    fs::write(&paths[0], "[").unwrap();
    fs::write(&paths[3], FOREIGN).unwrap();
    for (path, cluster) in [(&paths[1], "a"), (&paths[2], "a"), (&paths[2], "b")] {
        at(path).merge(&entry(cluster)).await.unwrap();
    }
    let all = Kubeconfigs { candidates: paths.to_vec(), ..at(&paths[0]) };
    assert!(all.remove("a").await.is_err());
    assert_eq!(content(&paths[1]), json!({"apiVersion": "v1", "kind": "Config"}));
    assert_eq!(names(&paths[2], "users"), ["kind-b"]);
    assert_eq!(content(&paths[2])["current-context"], "kind-b");
    assert_eq!(fs::read_to_string(&paths[3]).unwrap(), FOREIGN);
}

#[tokio::test]
async fn a_bad_file_is_neither_overwritten_nor_quoted() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("config");
    for bad in [
        "a: [SECRET",
        "SECRET",
        "SECRET: 1\nSECRET: 2",
        "users: SECRET",
        "users: [SECRET]",
        "kind: SECRET",
        "a: SECRET\n---\nb: 1",
        "SECRET\0",
    ] {
        fs::write(&path, bad).unwrap();
        let configs = at(&path);
        for outcome in
            [configs.check_writable(), configs.merge(&entry("a")).await, configs.remove("a").await]
        {
            let error = format!("{:?}", outcome.expect_err(bad));
            assert!(!error.contains("SECRET"), "{error}");
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), bad);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}

#[test]
fn a_place_where_no_file_can_be_is_found_out() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("file"), "").unwrap();
    for path in ["", "file/config", "absent/"] {
        assert!(at(&directory.path().join(path)).check_writable().is_err(), "{path}");
    }
}

#[tokio::test]
async fn a_lock_is_waited_for() {
    let directory = tempdir().unwrap();
    let (path, lock) = (directory.path().join("config"), directory.path().join("config.lock"));
    let configs = at(&path);
    configs.merge(&entry("a")).await.unwrap();
    fs::write(&lock, "").unwrap();
    configs.check_writable().unwrap();

    let mut removal = std::pin::pin!(configs.remove("a"));
    assert!(futures_util::poll!(&mut removal).is_pending());
    fs::remove_file(&lock).unwrap();
    removal.await.unwrap();
    assert!(names(&path, "contexts").is_empty());
}

#[tokio::test]
async fn a_stale_lock_is_named_and_left() {
    let directory = tempdir().unwrap();
    let (path, lock) = (directory.path().join("config"), directory.path().join("config.lock"));
    let configs = impatient(&path);
    configs.merge(&entry("a")).await.unwrap();
    fs::File::create(&lock).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    for outcome in
        [configs.check_writable(), configs.merge(&entry("b")).await, configs.remove("a").await]
    {
        let expected = format!("failed to lock config file: {}", lock.display());
        assert!(outcome.unwrap_err().to_string().contains(&expected));
    }
    assert!(lock.exists());
    assert_eq!(names(&path, "contexts"), ["kind-a"]);
}

#[test]
fn concurrent_writers_lose_nothing() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("config");
    let configs = &Kubeconfigs { patience: Duration::from_secs(120), ..at(&path) };
    let start = &std::sync::Barrier::new(8);
    std::thread::scope(|scope| {
        for writer in 0..8 {
            scope.spawn(move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
                start.wait();
                runtime.unwrap().block_on(async {
                    configs.merge(&entry(&format!("gone{writer}"))).await.unwrap();
                    configs.merge(&entry(&writer.to_string())).await.unwrap();
                    configs.remove(&format!("gone{writer}")).await.unwrap();
                });
            });
        }
    });
    for list in document::LISTS {
        let mut found = names(&path, list);
        found.sort_by_key(Value::to_string);
        assert_eq!(found, (0..8).map(|writer| format!("kind-{writer}")).collect::<Vec<_>>());
    }
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::*;

    /// Makes file modes bind this thread, even when root runs the tests.
    struct OrdinaryUser;

    impl OrdinaryUser {
        fn begin() -> Self {
            #[cfg(target_os = "linux")]
            nix::unistd::setfsuid(65534.into());
            Self
        }
    }

    impl Drop for OrdinaryUser {
        fn drop(&mut self) {
            #[cfg(target_os = "linux")]
            nix::unistd::setfsuid(nix::unistd::geteuid());
        }
    }

    fn chmod(path: impl AsRef<Path>, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    #[tokio::test]
    async fn the_file_is_replaced_whole_and_private() {
        let directory = tempdir().unwrap();
        let path = directory.path().join("config");
        fs::write(&path, FOREIGN).unwrap();
        chmod(&path, 0o644);
        let reader = fs::File::open(&path).unwrap();
        at(&path).merge(&entry("a")).await.unwrap();
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!(std::io::read_to_string(reader).unwrap(), FOREIGN);
    }

    #[tokio::test]
    async fn links_are_followed_even_to_nothing() {
        let directory = tempdir().unwrap();
        let [link, real, circle] = ["link", "real", "circle"].map(|n| directory.path().join(n));
        symlink("real", &link).unwrap();
        for cluster in ["a", "b"] {
            at(&link).check_writable().unwrap();
            at(&link).merge(&entry(cluster)).await.unwrap();
        }
        assert!(link.is_symlink());
        assert_eq!(names(&real, "users"), ["kind-a", "kind-b"]);

        symlink("circle", &circle).unwrap();
        assert!(at(&circle).merge(&entry("a")).await.is_err());
    }

    #[test]
    fn the_null_device_means_no_kubeconfig() {
        assert!(file::is_null_device(Path::new("/dev/null")));
        at(Path::new("/dev/null")).check_writable().unwrap();
    }

    #[tokio::test]
    async fn read_only_places_are_found_early_and_matter_only_for_a_change() {
        let _user = OrdinaryUser::begin();
        let directory = tempdir().unwrap();
        let path = directory.path().join("config");
        at(&path).merge(&entry("a")).await.unwrap();
        for (place, closed, open) in [(directory.path(), 0o500, 0o700), (&path, 0o400, 0o600)] {
            chmod(place, closed);
            assert!(at(&path).check_writable().is_err());
            assert!(at(&path).remove("a").await.is_err());
            at(&path).remove("other").await.unwrap();
            chmod(place, open);
        }
        assert_eq!(names(&path, "users"), ["kind-a"]);
    }

    #[tokio::test]
    async fn a_file_that_cannot_be_replaced_is_rewritten() {
        let _user = OrdinaryUser::begin();
        let (open, closed) = (tempdir().unwrap(), tempdir().unwrap());
        let (link, real) = (open.path().join("config"), closed.path().join("config"));
        fs::write(&real, entry("a").to_yaml().unwrap()).unwrap();
        symlink(&real, &link).unwrap();
        chmod(&closed, 0o500);
        at(&link).remove("a").await.unwrap();
        chmod(&closed, 0o700);
        assert_eq!(content(&real), json!({"apiVersion": "v1", "kind": "Config"}));
    }
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(64))]

    #[test]
    fn any_sequence_of_edits_leaves_the_right_entries(
        edits in prop::collection::vec((any::<bool>(), "[abc]"), 0..10),
    ) {
        let original = Document::parse(FOREIGN.as_bytes()).unwrap();
        let (mut document, mut present) = (original.clone(), std::collections::BTreeSet::new());
        for (add, cluster) in &edits {
            if *add {
                document.merge(entry(cluster).document());
                present.insert(cluster);
            } else {
                prop_assert_eq!(document.remove(&entry::name(cluster)), present.remove(cluster));
            }
            prop_assert_eq!(document.0["users"].as_array().unwrap().len(), 1 + present.len());
        }
        for cluster in present {
            document.remove(&entry::name(cluster));
        }
        prop_assert_eq!(document.0, original.0);
    }
}

#[tokio::test]
async fn the_lock_of_a_killed_rekind_is_cleared_and_no_other() {
    let directory = tempfile::tempdir().unwrap();
    let [config, lock, staged] =
        ["config", "config.lock", ".config.rekind-abc"].map(|name| directory.path().join(name));
    let acquire = || Lock::acquire(&config, Duration::from_millis(30));
    let held = acquire().await.unwrap();
    let signature = std::fs::read(&lock).unwrap();
    assert!(acquire().await.is_err());
    drop(held);

    std::fs::write(&staged, "half").unwrap();
    std::fs::write(&lock, "").unwrap();
    assert!(acquire().await.is_err() && staged.exists());
    std::fs::write(&lock, signature).unwrap();
    drop(acquire().await.unwrap());
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);
}
