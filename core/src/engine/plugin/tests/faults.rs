//! A bad library gives an error that names it, and leaves other providers working.

use std::os::unix::fs::symlink;

use super::*;

/// Checks the library `bad`, both when it is asked for and when it is detected before `good`.
async fn assert_refused(bench: &Bench, fault: &str) {
    let file = bench.directory.path().join(file_name("bad"));
    let error = refusal(&bench.providers().prefer(Some("bad"))).await;
    assert_names(&error.to_string(), &file, fault);
    assert!(error.hint().is_some(), "{error}");

    assert_eq!(cluster_names(&bench.providers().detect("bad").detect("good")).await, ["good"]);
    assert_names(&bench.said().pop().unwrap(), &file, fault);
}

fn bench() -> Bench {
    let bench = Bench::new();
    bench.compile("good", &[]);
    bench
}

macro_rules! faults {
    ($($test:ident: $macros:expr => $fault:literal;)*) => {$(
        #[tokio::test]
        async fn $test() {
            let bench = bench();
            bench.compile("bad", &$macros);
            assert_refused(&bench, $fault).await;
        }
    )*};
}

faults! {
    no_symbol: ["NO_SYMBOL"] => "has no symbol rekind_provider_v1";
    undefined_symbol: ["UNDEFINED_SYMBOL"] => "nowhere_defined";
    no_table: ["DECLINE"] => "returned NULL";
    short_table: ["SIZE=8"] => "has a table of 8 bytes";
    wrong_abi: ["ABI=2"] => "has ABI version 2, not 1";
    null_open: ["NULL_SLOT=open"] => "NULL for `open`";
    null_call: ["NULL_SLOT=call"] => "NULL for `call`";
    null_close: ["NULL_SLOT=close"] => "NULL for `close`";
    null_manifest: ["NULL_SLOT=manifest.ptr"] => "malformed manifest";
    bad_manifest: [r#"MANIFEST="{""#] => "malformed manifest";
    bad_version: [r#"VERSION="new""#] => "version \"new\"";
    wrong_name: [r#"MANIFEST="{\"name\":\"other\"}""#] => "calls itself \"other\"";
    wrong_protocol: [r#"PROTOCOL="2.0.0""#] => "speaks protocol 2.0.0, but this rekind speaks 1.";
    failed_open: ["OPEN_STATUS=1"] => "failed in open";
    bad_json: [r#"REPLY="{""#] => "malformed reply to container.list";
    wrong_type: [r#"REPLY="{\"containers\":7}""#] => "malformed reply to container.list";
    no_reply: ["REPLIES=0"] => "gave no reply to container.list";
    two_replies: ["REPLIES=2"] => "replied more than once";
    bad_error: ["STATUS=1", r#"REPLY="oops""#] => "malformed error";
    empty_error: ["STATUS=1", r#"REPLY="{}""#] => "failed in container.list";
    unknown_status: ["STATUS=-7", "REPLIES=0"] => "status -7";
    missing_method: ["STATUS=2", "REPLIES=0"] => "has no method container.list";
    unasked_cancel: ["STATUS=3", "REPLIES=0"] => "gave up on container.list";
    panic: ["STATUS=4", r#"REPLY="{\"message\":\"boom\"}""#] => "panicked in container.list: boom";
}

#[tokio::test]
async fn a_longer_table_from_a_later_version_works() {
    let bench = Bench::new();
    bench.compile("new", &["SIZE=sizeof(rekind_provider)+64", r#"PROTOCOL="1.99.0""#]);
    assert_eq!(cluster_names(&bench.providers().detect("new")).await, ["new"]);
    assert_eq!(bench.said(), [""; 0]);
}

#[tokio::test]
async fn an_ignored_cancel_is_reported_and_not_waited_out() {
    let bench = bench();
    let file = bench.compile("bad", &["IGNORE_CANCEL"]);
    let providers = bench.providers().detect("good").detect("bad");
    let bad = providers.engine_named("bad").await.unwrap();
    assert!(futures_util::poll!(Box::pin(Cluster::list(&bad))).is_pending());
    assert_eq!(providers.engine().await.unwrap().name(), "good");
    drop((providers, bad));
    assert_names(&bench.said()[0], &file, "ignored the cancelling of a call");
}

#[tokio::test]
async fn what_is_not_a_library() {
    let bench = bench();
    let file = bench.directory.path().join(file_name("bad"));
    fs::write(&file, "text").unwrap();
    chmod(&file, 0o644);
    assert_refused(&bench, "cannot be loaded").await;

    fs::remove_file(&file).unwrap();
    symlink("nowhere", &file).unwrap();
    assert_refused(&bench, "No such file").await;

    fs::remove_file(&file).unwrap();
    fs::create_dir(&file).unwrap();
    assert_refused(&bench, "not a regular file").await;
}

#[tokio::test]
async fn a_file_that_others_can_write() {
    let bench = bench();
    let file = bench.compile("bad", &[]);
    // The sticky bit protects only directories.
    for mode in [0o757, 0o1757] {
        chmod(&file, mode);
        assert_refused(&bench, "other users can write to").await;
    }
}

#[tokio::test]
async fn a_directory_that_others_can_write_on_either_side_of_a_link() {
    let (bench, elsewhere) = (Bench::new(), Bench::new());
    let link = bench.directory.path().join(file_name("linked"));
    symlink(elsewhere.compile("linked", &[]), &link).unwrap();
    for directory in [bench.directory.path(), elsewhere.directory.path()] {
        chmod(directory, 0o757);
        let error = refusal(&bench.providers().prefer(Some("linked"))).await;
        assert_names(&error.to_string(), &link, &format!("can write to {}", directory.display()));
        chmod(directory, 0o1777);
        assert_eq!(cluster_names(&bench.providers().detect("linked")).await, ["linked"]);
    }
}
