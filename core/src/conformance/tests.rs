//! The checks must fail providers that deserve it. That they pass good ones is tested end to end.

use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use rekind_plugin_api::message::{Exec, Exit};
use rekind_plugin_api::process::Process;
use rekind_plugin_api::{Call, Provider, Remote, Transport, async_trait};

use super::*;
use crate::Reporter;

fn engine(provider: impl Provider) -> Engine {
    Engine::new("faulty", &[], Arc::new(provider), Reporter::default())
}

/// Answers every call with the same success, and notes what it was asked.
#[derive(Clone, Default)]
struct Agreeable(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Transport for Agreeable {
    async fn send(
        &self,
        method: &'static str,
        request: Vec<u8>,
        _: Call,
    ) -> rekind_plugin_api::Result<Vec<u8>> {
        self.0.lock().unwrap().push(format!("{method} {}", String::from_utf8_lossy(&request)));
        Ok(br#"{"version": "1", "endpoint": "here", "architecture": "imaginary"}"#.into())
    }

    fn malformed(&self, _: &'static str, fault: serde_json::Error) -> rekind_plugin_api::Error {
        panic!("{fault}")
    }
}

/// Runs commands on this machine, with one fault or none.
#[derive(Clone, Copy, PartialEq)]
enum Local {
    Sound,
    LosesStatus,
    MergesErrors,
    ExpandsArguments,
    AltersBytes,
    BuffersLines,
    WaitsForInput,
    IgnoresCancel,
}

#[async_trait]
impl Provider for Local {
    async fn exec(&self, request: Exec, call: Call) -> rekind_plugin_api::Result<Exit> {
        let script = match self {
            Self::MergesErrors => r#""$@" 2>&1"#,
            Self::ExpandsArguments => "$@",
            Self::AltersBytes => r#"tr -d '\r' | "$@""#,
            Self::BuffersLines => r#"while read -r line; do echo "$line"; done | "$@""#,
            Self::WaitsForInput => r#""$@"; code=$?; cat >/dev/null; exit $code"#,
            _ => r#""$@""#,
        };
        if *self == Self::IgnoresCancel {
            std::mem::forget(call.output.as_ref().map(|output| output.0.try_clone()));
        }
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh"]).args(request.command);
        command.stdin(call.input.map_or_else(Stdio::null, Into::into));
        command.stdout(call.output.map_or_else(Stdio::null, Into::into));
        command.stderr(call.errors.map_or_else(Stdio::null, Into::into));
        let code = Process::spawn(command)?.wait().await?.code().unwrap();
        Ok(Exit { code: if *self == Self::LosesStatus { code.min(1) } else { code } })
    }
}

fn exec_rows() -> impl Iterator<Item = &'static Row> {
    table::ROWS.iter().filter(|row| row.name.starts_with("container.exec"))
}

#[test]
fn names_are_unique_and_needs_come_first() {
    for (index, row) in table::ROWS.iter().enumerate() {
        let earlier: Vec<_> = table::ROWS[..index].iter().map(|row| row.name).collect();
        assert!(!earlier.contains(&row.name), "{}", row.name);
        assert!(row.needs.iter().all(|need| earlier.contains(need)), "{}", row.name);
    }
}

#[tokio::test]
async fn sound_commands_pass() {
    let fixture = Fixture::new(&engine(Local::Sound)).unwrap();
    for row in exec_rows() {
        let outcome = attempt(&fixture, row, LIMIT).await;
        assert!(matches!(outcome, Outcome::Passed), "{}: {outcome:?}", row.name);
    }
}

#[tokio::test]
async fn each_fault_in_commands_fails_its_requirement() {
    // The last three hang, so they are not given long.
    let brief = Duration::from_secs(1);
    for (fault, name, limit) in [
        (Local::LosesStatus, "returns the exit status", LIMIT),
        (Local::MergesErrors, "keeps output and errors apart", LIMIT),
        (Local::ExpandsArguments, "keeps arguments as text", LIMIT),
        (Local::AltersBytes, "carries megabytes both ways at once", LIMIT),
        (Local::BuffersLines, "converses while the input is open", brief),
        (Local::WaitsForInput, "leaves its input unread", brief),
        (Local::IgnoresCancel, "can be cancelled", brief),
    ] {
        let row = exec_rows().find(|row| row.name.ends_with(name)).unwrap();
        let outcome = attempt(&Fixture::new(&engine(fault)).unwrap(), row, limit).await;
        assert!(matches!(outcome, Outcome::Failed(_)), "{name}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_provider_that_only_agrees_fails_and_every_requirement_is_reported() {
    let mut seen = Vec::new();
    let engine = engine(Remote(Agreeable::default()));
    let result = check(&engine, None, |one| seen.push(one.clone()), std::future::pending()).await;
    let count = table::ROWS.len();
    assert_eq!(
        result.unwrap_err().to_string(),
        format!("provider faulty fails 8 of {count} requirements")
    );
    assert_eq!(seen.len(), count);
    let outcome = |name| &seen.iter().find(|one| one.name.ends_with(name)).unwrap().outcome;
    assert!(matches!(outcome("a missing image is not_found"), Outcome::Failed(error)
        if error.to_string() == r#"image.inspect succeeds, but should fail with kind "not_found""#));
    assert!(matches!(outcome("does not start it"), Outcome::Skipped(reason)
        if reason == r#"needs "network.ensure: makes a network""#));
}

#[tokio::test]
async fn an_interrupted_check_removes_what_it_may_have_made() {
    let provider = Agreeable::default();
    check(&engine(Remote(provider.clone())), None, |_| {}, async {}).await.unwrap_err();
    let calls = provider.0.lock().unwrap();
    let last: Vec<_> = calls.iter().rev().take(13).rev().collect();
    assert!(last.iter().all(|call| call.contains("rekind-check-")), "{last:?}");
    let methods: Vec<_> = last.iter().map(|call| call.split(' ').next().unwrap()).collect();
    assert_eq!(
        methods,
        [&["container.remove"; 8][..], &["network.remove"; 2], &["image.remove"; 3]].concat()
    );
}
