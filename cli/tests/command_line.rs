//! What the user sees of the real program, as far as that needs no engine.

#![allow(clippy::unwrap_used, reason = "this is test code")]

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

const REKIND: &str = env!("CARGO_BIN_EXE_rekind");
const HEADER: &str = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n";

#[derive(Debug, PartialEq)]
struct Seen {
    code: i32,
    stdout: String,
    stderr: String,
}

/// A provider that does not exist keeps every command away from this machine's engines.
fn command(program: impl AsRef<Path>, line: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(line.split_whitespace()).env_clear().env("REKIND_PROVIDER", "absent");
    command.env("KUBECONFIG", Path::new(env!("CARGO_TARGET_TMPDIR")).join("kubeconfig"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn see(command: &mut Command, input: &str) -> Seen {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Seen {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn rekind(line: &str) -> Seen {
    see(&mut command(REKIND, line), "")
}

fn printed(stdout: &str) -> Seen {
    Seen { code: 0, stdout: stdout.into(), stderr: String::new() }
}

fn exported(command: &mut Command, input: &str) -> Value {
    let seen = see(command.args(["-o", "json"]), input);
    assert_eq!(seen.code, 0, "{seen:?}");
    serde_json::from_str(&seen.stdout).unwrap()
}

#[test]
fn the_version_has_kinds_shape() {
    let version = env!("CARGO_PKG_VERSION");
    let line = rekind("version").stdout;
    assert!(line.starts_with(&format!("rekind v{version} kind/v0.33.0 ")), "{line}");
    assert_eq!(rekind("version client"), printed(&line));
    assert_eq!(rekind("version -q"), printed(&format!("{version}\n")));
    assert_eq!(rekind("--version"), printed(&format!("rekind version {version}\n")));
}

#[cfg(unix)]
#[test]
fn under_the_name_kind_it_answers_as_kind() {
    let directory = tempfile::tempdir().unwrap();
    let link = directory.path().join("kind");
    std::os::unix::fs::symlink(REKIND, &link).unwrap();
    let kind = |line| see(&mut command(&link, line), "");
    assert!(kind("version").stdout.starts_with("kind v0.33.0 rekind/v"));
    assert_eq!(kind("version -q"), printed("0.33.0\n"));
    assert_eq!(kind("--version"), printed("kind version 0.33.0\n"));
    assert!(kind("completion zsh").stdout.starts_with("#compdef kind\n"));

    for (name, product) in
        [("kind-v0.32.0", "kind"), ("kind-windows-amd64.EXE", "kind"), ("kindle", "rekind")]
    {
        let link = directory.path().join(name);
        std::os::unix::fs::symlink(REKIND, &link).unwrap();
        assert_eq!(see(&mut command(&link, "version"), "").stdout.split(' ').next(), Some(product));
    }
}

#[test]
fn each_shell_gets_a_script_that_knows_the_commands_and_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let seen = rekind(&format!("completion {shell}"));
        assert_eq!((seen.code, &*seen.stderr), (0, ""));
        assert!(seen.stdout.contains("docker-image") && seen.stdout.contains("retain"), "{shell}");
    }
}

#[test]
fn help_goes_to_standard_output() {
    for (line, usage) in [
        ("", "rekind [OPTIONS] <COMMAND>"),
        ("-v 1", "rekind [OPTIONS] <COMMAND>"),
        ("help get nodes", "rekind get nodes [OPTIONS]"),
        ("create cluster -h", "rekind create cluster [OPTIONS]"),
        ("--help load image", "rekind load docker-image [OPTIONS]"),
    ] {
        let seen = rekind(line);
        assert_eq!((seen.code, &*seen.stderr), (0, ""), "{line}");
        assert!(seen.stdout.contains(&format!("Usage: {usage}")), "{line}: {seen:?}");
    }
}

#[test]
fn a_verb_without_its_noun_gets_help_and_an_error() {
    for line in ["create", "delete", "get", "export", "load", "completion"] {
        let seen = rekind(line);
        assert_eq!(seen.code, 1);
        let verb = line.split(' ').next().unwrap();
        assert!(seen.stdout.contains(&format!("Usage: rekind {verb} ")), "{seen:?}");
        assert!(seen.stderr.starts_with("ERROR: Subcommand is required\n"), "{seen:?}");
    }
}

#[test]
fn an_unknown_noun_is_named_beside_those_that_there_are() {
    let seen = rekind("create registry");
    assert_eq!(seen.code, 1);
    assert!(seen.stdout.contains("snapshot"), "{seen:?}");
    let error = "ERROR: unknown command \"registry\" for \"rekind create\"\n";
    assert!(seen.stderr.starts_with(error), "{seen:?}");
}

#[test]
fn a_usage_error_is_one_line_with_status_one_and_quiet_hides_it() {
    for (line, message) in [
        ("make", r#"unknown command "make" for "rekind""#),
        ("load tarball", r#"unknown command "tarball" for "rekind load""#),
        ("get nodes dev", r#"unknown command "dev" for "rekind get nodes""#),
        ("get clusters --loglevel debug", "unknown flag: --loglevel"),
        ("get clusters --version", "unknown flag: --version"),
        ("create cluster --ret", "unknown flag: --ret"),
        ("create cluster --retain false", r#"unknown command "false""#),
        ("create cluster --retain=no", "invalid value 'no' for '--retain"),
        ("create cluster --wait 60", "invalid value '60' for '--wait"),
        ("create cluster --name", "a value is required for '--name"),
        ("version -v high", "invalid value 'high' for '--verbosity"),
        ("delete clusters", "no cluster names provided"),
        ("delete clusters -A --all=false", "no cluster names provided"),
        ("load docker-image", "a list of image names is required"),
        ("load image-archive", "name of image archive is required"),
        ("load image-archive - missing.tar", "cannot open missing.tar: "),
        ("load image-archive .", "cannot open .: it is a directory"),
        ("export config --kubernetes-version 1.36", r#""1.36" is not a Kubernetes version"#),
    ] {
        let seen = rekind(line);
        assert_eq!((seen.code, &*seen.stdout), (1, ""), "{line}");
        assert!(seen.stderr.starts_with(&format!("ERROR: {message}")), "{line}: {seen:?}");
        assert!(seen.stderr.lines().skip(1).all(|line| line.starts_with("Hint: ")), "{seen:?}");
        assert_eq!(rekind(&format!("-q {line}")), Seen { code: 1, ..printed("") });
    }
}

#[test]
fn a_slip_gets_a_suggestion() {
    let expected = "ERROR: unknown flag: --nmae\nHint: did you mean --name?\n";
    assert_eq!(rekind("get nodes --nmae dev").stderr, expected);
}

#[test]
fn switches_are_written_as_cobra_allows() {
    for (flags, quiet) in [
        ("-q", true),
        ("--quiet=1", true),
        ("-qv3", true),
        ("-q=false", false),
        ("-q --quiet=F", false),
        ("--quiet=false -v 3 -v=-1 -q", true),
    ] {
        for line in [format!("{flags} version"), format!("version {flags}")] {
            assert_eq!(
                rekind(&line),
                rekind(if quiet { "version -q" } else { "version" }),
                "{line}"
            );
        }
        assert_eq!(rekind(&format!("version --bad {flags}")).stderr.is_empty(), quiet, "{flags}");
    }
}

#[test]
fn the_name_comes_from_the_last_flag_then_the_environment_then_the_file() {
    let file = format!("{HEADER}name: file\n");
    for (line, variable, name) in [
        ("export config --config -", "", "file"),
        ("export config --config=-", "variable", "variable"),
        ("export config --config - --name=", "variable", "file"),
        ("export config --config - -n first -nflag", "variable", "flag"),
        ("--name get export --config - config", "", "get"),
        ("export config --config= --image=", "", "kind"),
    ] {
        let input = if name == "kind" { "" } else { &file };
        let config = exported(command(REKIND, line).env("KIND_CLUSTER_NAME", variable), input);
        assert_eq!(config["nodes"][0]["name"], format!("{name}-control-plane"), "{line}");
    }
}

#[test]
fn v1beta4_can_be_asked_for_by_flag_or_variable() {
    for (flags, variable, api) in [
        ("", "", "v1beta3"),
        ("--kubeadm-api-version v1beta4", "", "v1beta4"),
        ("", "v1beta4", "v1beta4"),
    ] {
        let mut command =
            command(REKIND, &format!("export config --kubernetes-version v1.33.0 {flags}"));
        let config = exported(command.env("REKIND_KUBEADM_API_VERSION", variable), "");
        assert_eq!(config["nodes"][0]["kubeadm"][0]["apiVersion"], format!("kubeadm.k8s.io/{api}"));
    }
    assert!(rekind("export config").stdout.contains("name: kind-control-plane\n"));
}

#[test]
fn a_bad_config_is_refused_before_any_engine_is_asked() {
    let seen =
        see(&mut command(REKIND, "create cluster --config -"), &format!("{HEADER}nodse: []\n"));
    assert_eq!((seen.code, &*seen.stdout), (1, ""));
    assert!(seen.stderr.starts_with("ERROR: failed to create cluster: "), "{seen:?}");
    assert!(seen.stderr.contains("nodse") && !seen.stderr.contains("absent"), "{seen:?}");
}

#[test]
fn the_provider_flag_wins_and_timings_come_even_after_a_failure() {
    let seen = rekind("create cluster --timings --provider other");
    assert_eq!(seen.code, 1);
    assert!(seen.stderr.contains("s      choose engine\n"), "{seen:?}");
    assert!(seen.stderr.contains("the other provider is not installed"), "{seen:?}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(see(command(REKIND, "completion bash").stdout(writer), ""), printed(""));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_one() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let seen = see(command(REKIND, "version").stdout(full), "");
    assert_eq!(seen.code, 1);
    assert!(seen.stderr.starts_with("ERROR: cannot write to standard output: "), "{seen:?}");
}

#[cfg(target_os = "linux")]
mod signals {
    use nix::sys::signal::{Signal, kill};
    use nix::unistd::Pid;

    use super::*;

    /// Sends a signal to a command that is reading its config, and then lets it have the rest.
    fn signalled(mut command: Command, signal: Signal, go_on: bool) -> (Option<i32>, String) {
        let mut child = command.spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        // This is more than a pipe holds, so the program is reading once it has been written.
        input.write_all(format!("{HEADER}# {}\n", "x".repeat(200_000)).as_bytes()).unwrap();
        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        let _still_open = (!go_on).then_some(input);
        let output = child.wait_with_output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    }

    #[test]
    fn each_ends_a_command_with_status_one() {
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
            // The tests themselves may be running under nohup.
            let mut create = command("/usr/bin/env", "--default-signal=HUP");
            create.args([REKIND, "create", "cluster", "--config", "-"]);
            let expected = "ERROR: failed to create cluster: interrupted\n";
            assert_eq!(signalled(create, signal, false), (Some(1), expected.into()));
        }
    }

    #[test]
    fn nohup_is_respected() {
        let mut export = command("/usr/bin/nohup", "");
        export.args([REKIND, "export", "config", "--config", "-"]);
        assert_eq!(signalled(export, Signal::SIGHUP, true), (Some(0), String::new()));
    }
}
