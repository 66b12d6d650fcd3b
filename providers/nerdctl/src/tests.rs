//! The provider against a fake program: faults, and machines that are hard to come by.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;

use rekind_plugin_api::message::*;
use rekind_plugin_api::{Call, ErrorKind, Provider, pipe};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use crate::Nerdctl;
use crate::machine::Machine;
use crate::program::Program;

struct Fake {
    nerdctl: Nerdctl,
    directory: TempDir,
}

impl Fake {
    /// `cases` are the arms of a shell `case` over the arguments.
    fn new(cases: &str, machine: Machine) -> Self {
        let directory = TempDir::new().unwrap();
        // Running a file that has just been written races with other tests' children.
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/fake.sh");
        symlink(script, directory.path().join("nerdctl")).unwrap();
        fs::write(directory.path().join("cases"), format!("case \"$*\" in\n{cases}\nesac"))
            .unwrap();
        let path = vec![directory.path().into(), "/usr/bin".into(), "/bin".into()];
        let nerdctl = Nerdctl::new(Program::choose_on(None, path).unwrap());
        nerdctl.machine.set(machine).unwrap();
        Self { nerdctl, directory }
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    async fn wait_for(&self, name: &str) {
        let appears = async {
            while !self.directory.path().join(name).exists() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), appears).await.expect(name);
    }
}

#[test]
fn the_variant_is_the_one_asked_for_or_the_one_installed() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("finch"), "").unwrap();
    let name =
        |variant| Program::choose_on(variant, vec![directory.path().into()]).map(|it| it.name);
    assert_eq!(name(None).unwrap(), "finch");
    assert_eq!(name(Some("nerdctl.lima")).unwrap(), "nerdctl.lima");
    assert_eq!(name(Some("rm")).unwrap_err().kind, ErrorKind::Invalid);
}

#[tokio::test]
async fn a_dead_or_missing_engine_is_unavailable() {
    let dead = Fake::new("*) fatal 'rootless containerd not running?' ;;", Machine::default());
    let missing =
        Nerdctl::new(Program { name: "no-such-nerdctl".into(), path: vec![PathBuf::new()] });
    for nerdctl in [&dead.nerdctl, &missing] {
        let error = nerdctl.list_containers(Filter::default(), Call::default()).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn a_list_survives_a_container_that_vanishes() {
    let cases = r#"ps*) echo '"1"' '"2"' ;;
        *2) fatal 'no such container 2' ;;
        *) echo '[{"Labels": {"nerdctl/name": "a", "k": "x=1,y=2"}}]' ;;"#;
    let fake = Fake::new(cases, Machine::default());
    let listed = fake.nerdctl.list_containers(Filter::default(), Call::default()).await.unwrap();
    let [one] = &listed.containers[..] else { panic!("{listed:?}") };
    assert_eq!((&*one.name, &*one.labels["k"]), ("a", "x=1,y=2"));
}

#[tokio::test]
async fn an_image_that_is_described_exists_whatever_is_said_afterwards() {
    let cases = r#"*here) echo '[{"Image": {"Name": "here"}}]'; fatal 'no such image: here' ;;
        *) echo '[]'; fatal 'no such image: gone' ;;"#;
    let fake = Fake::new(cases, Machine::default());
    let inspect = async |name: &str| fake.nerdctl.inspect_image(name.into(), Call::default()).await;
    inspect("here").await.unwrap();
    assert_eq!(inspect("gone").await.unwrap_err().kind, ErrorKind::NotFound);
}

#[test]
fn a_missing_image_is_known_in_containerd_s_words_too() {
    let kind = |message: &str| crate::diagnostics::classify("nerdctl", message.into()).kind;
    assert_eq!(kind(r#"image "a:1": not found"#), ErrorKind::NotFound);
    assert_eq!(kind("content digest sha256:12: not found"), ErrorKind::Other);
}

#[tokio::test]
async fn creating_hides_passwords_finds_iptables_and_chooses_ports() {
    let fake = Fake::new(r#"*) cat >input; echo "$PATH" >path ;;"#, Machine::default());
    let env = [("HTTP_PROXY".into(), "http://me:hunter2@proxy".into())].into();
    let ports = vec![Port { container_port: 80, ..Port::default() }];
    let spec = ContainerSpec { env, ports, ..ContainerSpec::default() };
    fake.nerdctl.create_container(spec, Call::default()).await.unwrap();
    let calls = fake.file("calls");
    assert!(!calls.contains("hunter2") && !calls.contains("::80/tcp"), "{calls}");
    assert_eq!(fake.file("input"), "HTTP_PROXY=http://me:hunter2@proxy\n");
    assert_eq!(fake.file("path").contains(":/usr/sbin"), cfg!(target_os = "linux"));
}

#[tokio::test]
async fn an_image_that_was_pulled_by_tag_is_found_by_its_digest() {
    let fake = Fake::new("*a:1@*) fatal 'image not available' ;;", Machine::default());
    let digest = format!("sha256:{}", "12".repeat(32));
    let spec = ContainerSpec { image: format!("a:1@{digest}"), ..ContainerSpec::default() };
    fake.nerdctl.create_container(spec, Call::default()).await.unwrap();
    assert!(fake.file("calls").ends_with(&format!("-- {digest}\n")));
}

/// What is run to start, stop and remove a stopped container that has `policy`.
async fn life(policy: &str, restarts_terminals: bool) -> Vec<String> {
    let labels = serde_json::json!({"nerdctl/name": "a", "containerd.io/restart.policy": policy});
    let cases = format!("container*) echo '{{\"Labels\": {labels}}}' ;;");
    let fake = Fake::new(&cases, Machine { restarts_terminals, ..Machine::default() });
    fake.nerdctl.start_container("a".into(), Call::default()).await.unwrap();
    let stop = Stop { name: "a".into(), grace_seconds: 3 };
    fake.nerdctl.stop_container(stop, Call::default()).await.unwrap();
    fake.nerdctl.remove_container("a".into(), Call::default()).await.unwrap();
    let calls = fake.file("calls").replace("update --restart ", "");
    let words = calls.lines().filter_map(|call| call.split(' ').next());
    words.filter(|word| *word != "container").map(Into::into).collect()
}

#[tokio::test]
async fn no_restart_policy_is_in_force_when_it_would_interfere() {
    let promoted = ["no", "start", "unless-stopped", "stop", "no", "rm"];
    assert_eq!(life("unless-stopped", true).await, promoted);
    assert_eq!(life("on-failure:1", false).await, ["start", "no", "stop", "no", "rm"]);
    assert_eq!(life("", true).await, ["start", "stop", "no", "rm"]);
}

#[tokio::test]
async fn a_start_resumes_a_paused_container_and_finishes_a_stop() {
    for (state, told_to_stop, expected) in [
        ("running", "false", &[][..]),
        ("paused", "false", &["unpause"]),
        ("running", "true", &["stop", "start"]),
    ] {
        let record = serde_json::json!({
            "Labels": {"containerd.io/restart.explicitly-stopped": told_to_stop},
            "Process": {"Status": {"Status": state}},
        });
        let fake = Fake::new(&format!("container*) echo '{record}' ;;"), Machine::default());
        fake.nerdctl.start_container("a".into(), Call::default()).await.unwrap();
        let calls = fake.file("calls");
        let verbs = calls.lines().filter_map(|call| call.split(' ').next());
        assert_eq!(verbs.filter(|verb| *verb != "container").collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn a_removal_that_fails_with_status_zero_is_a_failure() {
    let cases = "rm*) (fatal 'device is busy') || true ;; container*) echo '{}' ;;";
    let fake = Fake::new(cases, Machine::default());
    let error = fake.nerdctl.remove_container("a".into(), Call::default()).await.unwrap_err();
    assert_eq!(error.message, "device is busy");
}

#[tokio::test]
async fn the_engine_s_failure_is_not_a_command_s_status() {
    let cases = "*ran*) fatal 'exec failed with exit code 42' ;; *) fatal 'ttrpc: closed' ;;";
    let fake = Fake::new(cases, Machine::default());
    let exec = |name: &str| {
        fake.nerdctl.exec(Exec { container: name.into(), command: vec![] }, Call::default())
    };
    assert_eq!(exec("ran").await, Ok(Exit { code: 42 }));
    assert_eq!(exec("lost").await.unwrap_err().message, "ttrpc: closed");
}

#[tokio::test]
async fn output_is_taken_from_nerdctl_while_nobody_reads_it() {
    let fake = Fake::new("*) seq 60000; echo >written ;;", Machine::default());
    let (output, their_output) = pipe().unwrap();
    let call = Call { output: Some(their_output), ..Call::default() };
    let read_late = async {
        fake.wait_for("written").await;
        let mut text = String::new();
        output.into_async().unwrap().read_to_string(&mut text).await.unwrap();
        text
    };
    let (exit, text) = tokio::join!(fake.nerdctl.exec(Exec::default(), call), read_late);
    assert_eq!(exit, Ok(Exit { code: 0 }));
    assert!(text.lines().eq((1..=60000).map(|number| number.to_string())));
}

#[tokio::test]
async fn a_cancelled_command_gets_a_signal_that_can_be_passed_on() {
    let cases = "*) trap 'echo >signalled; exit' TERM; echo; while :; do sleep 0.05; done ;;";
    let fake = Fake::new(cases, Machine::default());
    let (output, their_output) = pipe().unwrap();
    let mut output = output.into_async().unwrap();
    let call = Call { output: Some(their_output), ..Call::default() };
    tokio::select! {
        exit = fake.nerdctl.exec(Exec::default(), call) => panic!("{exit:?}"),
        ready = output.read_u8() => ready.unwrap(),
    };
    fake.wait_for("signalled").await;
}

/// The last `network create` of an engine whose default network has an MTU, and on which
/// `fc00:1::/64` is taken.
async fn network_made_on(machine: Machine) -> String {
    let cases = r#"*bridge) echo '{"CNI": {"name": "bridge", "plugins": [{"mtu": 1400}]}}' ;;
        *fc00:1::*) fatal 'subnet overlaps with other one' ;;
        network?create*) echo "$*" >made; fatal 'network with name kind already exists' ;;
        network*) [ -e made ] || fatal 'no network found'; echo '{"CNI": {"name": "kind"}}' ;;"#;
    let fake = Fake::new(cases, machine);
    let ipv6_subnets = vec!["fc00:1::/64".into(), "fc00:2::/64".into()];
    let spec = NetworkSpec { name: "kind".into(), ipv6_subnets, ipv4_subnet: None };
    fake.nerdctl.ensure_network(spec, Call::default()).await.unwrap();
    fake.file("made")
}

#[tokio::test]
async fn a_network_gets_the_mtu_and_a_free_subnet_and_survives_a_race() {
    let made = network_made_on(Machine::default()).await;
    assert!(made.ends_with("mtu=1400 --ipv6 --subnet=fc00:2::/64 -- kind\n"), "{made}");
}

#[tokio::test]
async fn without_ipv6_the_network_has_only_ipv4() {
    let made = network_made_on(Machine { lacks_ipv6: true, ..Machine::default() }).await;
    assert!(!made.contains("ipv6"), "{made}");
}
