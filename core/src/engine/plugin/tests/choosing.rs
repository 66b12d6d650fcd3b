//! Which provider, and which copy of it, is used.

use rekind_plugin_api::{Definition, Provider, provider_entry};

use super::*;
use crate::engine::plugin::Origin;

const DEAD: [&str; 2] = [
    "STATUS=1",
    r#"REPLY="{\"kind\":\"unavailable\",\"message\":\"no socket\",\"hint\":\"start it\"}""#,
];
const FORBIDDEN: [&str; 2] =
    ["STATUS=1", r#"REPLY="{\"kind\":\"permission_denied\",\"message\":\"not you\"}""#];

#[tokio::test]
async fn the_flag_beats_our_variable_which_beats_kinds_which_beats_detection() {
    let bench = Bench::new();
    for name in ["a", "b", "c", "d"] {
        bench.compile(name, &[]);
    }
    for (flag, ours, kinds, chosen, said) in [
        (Some("d"), Some("c"), Some("b"), "d", None),
        (None, Some("c"), Some("b"), "c", None),
        (None, None, Some("b"), "b", Some("using b due to KIND_EXPERIMENTAL_PROVIDER")),
        (None, None, Some("bee"), "b", Some("using bee due to KIND_EXPERIMENTAL_PROVIDER")),
        (
            None,
            None,
            Some("c"),
            "a",
            Some(r#"ignoring unknown value "c" for KIND_EXPERIMENTAL_PROVIDER"#),
        ),
        (Some(""), None, None, "a", None),
    ] {
        let before = bench.said().len();
        let providers = bench.providers_with(|environment| {
            environment.provider = ours.map(Into::into);
            environment.kind_provider = kinds.map(Into::into);
        });
        let providers = providers.detect("a").detect("b").alias("bee", "b").prefer(flag);
        assert_eq!(providers.engine().await.unwrap().name(), chosen);
        assert_eq!(
            search::by_name(&providers, chosen, None).await.unwrap().unwrap().engine().name(),
            chosen
        );
        assert_eq!(bench.said()[before..], *said.as_slice());
    }
}

#[tokio::test]
async fn engines_that_are_dead_or_forbidden_are_skipped_quietly() {
    let bench = Bench::new();
    bench.compile("dead", &DEAD);
    bench.compile("forbidden", &FORBIDDEN);
    bench.compile("b", &[]);
    bench.compile("a", &[]);
    let order = ["dead", "forbidden", "b", "absent", "a"];
    let providers = order.into_iter().fold(bench.providers(), Providers::detect);
    assert_eq!(providers.engine().await.unwrap().name(), "b");
    assert_eq!(cluster_names(&providers).await, ["a", "b"]);
    assert_eq!(search::by_name(&providers, "a", None).await.unwrap().unwrap().engine().name(), "a");
    assert!(search::by_name(&providers, "c", None).await.unwrap().is_none());
    assert_eq!(bench.said(), [""; 0]);
}

#[tokio::test]
async fn a_cluster_that_only_a_kubeconfig_knows_may_be_on_a_silent_engine_that_is_installed() {
    let bench = Bench::new();
    bench.compile("good", &[]);
    bench.compile("forbidden", &FORBIDDEN);
    // Only one of these two is the name of a program.
    bench.compile("sh", &DEAD);
    bench.compile("uninstalled", &DEAD);
    let path = bench.directory.path().join("kubeconfig");
    fs::write(&path, "clusters: [{name: kind-lost}, {name: kind-good}, {name: other}]").unwrap();
    let kubeconfigs = crate::host::kubeconfig::Kubeconfigs::locate(Some(&path)).unwrap();
    let beside = |silent| bench.providers().detect("good").detect(silent);
    let find = async |providers: &Providers, name| {
        let found = search::by_name(providers, name, Some(&kubeconfigs)).await;
        found.map(|it| it.is_some()).map_err(|error| error.to_string())
    };
    for silent in ["sh", "forbidden"] {
        let providers = beside(silent);
        let doubt = format!(r#"cluster "lost" may be on {silent}, which does not answer"#);
        assert_eq!(find(&providers, "lost").await, Err(doubt));
        assert_eq!(find(&providers, "good").await, Ok(true));
        assert_eq!(find(&providers, "other").await, Ok(false));
        let found = search::all(&providers, Some(&kubeconfigs)).await.unwrap();
        assert!(found.unreachable.iter().any(|(name, _)| name == "lost"));
        assert_eq!(find(&beside(silent).prefer(Some("good")), "lost").await, Ok(false));
    }
    assert_eq!(find(&beside("uninstalled"), "lost").await, Ok(false));
}

#[tokio::test]
async fn an_installed_engine_can_be_preferred_and_is_then_missed_aloud() {
    // Only `sh` is the name of a program.
    for (macros, chosen, notes) in [(&[][..], "sh", 0), (&DEAD, "uninstalled", 1)] {
        let bench = Bench::new();
        bench.compile("uninstalled", &[]);
        bench.compile("sh", macros);
        let providers = bench.providers().detect("uninstalled").detect("sh").installed_first();
        assert_eq!(providers.engine().await.unwrap().name(), chosen);
        assert_eq!(
            bench
                .said()
                .iter()
                .filter(|it| it.starts_with("Using uninstalled instead of sh"))
                .count(),
            notes
        );
    }
}

#[tokio::test]
async fn a_missing_library_is_named_if_its_engine_would_have_been_preferred() {
    let bench = Bench::new();
    bench.compile("good", &[]);
    assert_eq!(
        bench.providers().detect("absent").detect("good").engine().await.unwrap().name(),
        "good"
    );
    assert_names(&bench.said()[0], bench.directory.path(), "no librekind_provider_absent.so");
}

#[tokio::test]
async fn an_engine_that_hangs_is_reported_only_if_its_answer_mattered() {
    let bench = Bench::new();
    bench.compile("good", &[]);
    bench.compile("hung", &["HANG"]);
    let providers = bench.providers().detect("good").detect("hung");
    assert_eq!(providers.engine().await.unwrap().name(), "good");
    assert!(search::by_name(&providers, "good", None).await.unwrap().is_some());
    assert_eq!(cluster_names(&providers).await, ["good"]);
    drop(providers);
    assert_eq!(bench.said(), ["skipping hung: it did not answer in time"]);
}

#[tokio::test]
async fn with_no_engine_each_provider_is_listed_with_reason_and_remedy() {
    let bench = Bench::new();
    bench.compile("dead", &DEAD);
    let providers = bench.providers().detect("absent").detect("gone").alias("gone", "absent");
    let error = refusal(&providers.detect("dead")).await;
    assert_eq!(error.to_string(), "no container engine answers");
    let listed = &error.evidence()[0].text;
    assert_names(listed, bench.directory.path(), "no librekind_provider_absent.so");
    assert!(!listed.contains("gone:"), "{listed}");
    assert!(listed.ends_with("dead: cannot list containers: no socket\n  start it"), "{listed}");

    let error = refusal(&bench.providers().prefer(Some("absent"))).await;
    assert_names(&error.to_string(), bench.directory.path(), "no librekind_provider_absent.so");
    let error = refusal(&bench.providers().prefer(Some("../dead"))).await;
    assert_eq!(error.to_string(), r#""../dead" is not a provider's name"#);
}

#[tokio::test]
async fn the_survey_adds_third_parties_to_the_detected() {
    let bench = Bench::new();
    bench.compile("own", &DEAD);
    bench.compile("broken", &["NO_SYMBOL"]);
    let acme = bench.compile("acme", &[]);
    let survey = bench.providers().detect("own").survey().await;
    let rows = survey.iter().map(|row| (&*row.name, row.version.is_some(), row.engine.is_ok()));
    let expected = [("own", true, false), ("acme", true, true), ("broken", false, false)];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
    assert_eq!(survey[1].origin, Some(Origin::Library(acme)));
}

#[tokio::test]
async fn the_builtin_stands_in_for_a_library_that_is_missing_old_or_faulty() {
    struct Idle;
    impl Provider for Idle {}
    let entry = provider_entry!(Definition {
        name: "own",
        version: "1.0.0",
        capabilities: &[],
        open: |_| Ok(Box::new(Idle)),
    });
    for (library, explicit, expected, warning) in [
        (None, false, "built-in", None),
        (Some(r#"VERSION="1.0.0""#), false, ".so", None),
        (Some(r#"VERSION="0.9.0""#), false, "built-in", Some("older than 1.0.0")),
        (Some("NO_SYMBOL"), false, "built-in", Some("has no symbol")),
        (Some(r#"VERSION="0.9.0""#), true, ".so", None),
        (Some("NO_SYMBOL"), true, "nothing", None),
    ] {
        let bench = Bench::new();
        let file = library.map(|definition| bench.compile("own", &[definition]));
        let providers = bench.providers_with(|environment| {
            let path = environment.search_path.as_mut().unwrap();
            if explicit {
                std::mem::swap(&mut path.explicit, &mut path.standard);
            }
        });
        let status = providers.builtin("own", entry).survey().await.remove(0);
        let origin = status.origin.map_or("nothing".into(), |origin| origin.to_string());
        assert!(origin.ends_with(expected), "{library:?}: {origin}");
        assert_eq!(bench.said().len(), warning.iter().len());
        if let Some(warning) = warning {
            assert_names(&bench.said()[0], &file.unwrap(), warning);
        }
    }
}
