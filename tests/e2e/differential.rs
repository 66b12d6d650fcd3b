//! rekind beside the real kind v0.33.0, on the same configs and command lines.
//!
//! The two must agree, except as [`DIFFERENCES`] says; and each entry there must both be true and
//! be in the manual.

mod configs;
mod differences;
mod programs;

use serde_json::Value;

use self::differences::Effect::{Changes, Exits, Prints, Refuses, Warns};
use self::differences::{DIFFERENCES, Difference};
use self::programs::Programs;

const MANUAL: &str = include_str!("../../docs/reference/differences-from-kind.md");

const V1BETA2: &str = "v1.22.17";
const V1BETA3: &str = "v1.35.8";
const V1BETA4: &str = "v1.37.0";

/// Run on the real engine. No cluster is called `absent`.
const COMMAND_LINES: &[&str] = &[
    "version -q",
    "--version",
    "get clusters",
    "get nodes --name absent",
    "get nodes -nabsent -q",
    "get kubeconfig --name absent",
    "export kubeconfig --name absent",
    "export logs --name absent",
    "delete cluster --name=absent",
    "delete clusters absent",
    "delete clusters",
    "load docker-image --name absent",
    "load docker-image --name absent absent:1",
    "load image-archive --name absent /absent.tar",
    "create cluster --config /absent.yaml",
    "create cluster --name Absent",
    "create cluster --name absent --wait 5",
    "create cluster surplus",
    "get clusters --absent",
    "get clusters --loglevel debug",
    "absent",
];

#[test]
fn the_same_configs_give_the_same_documents() {
    let programs = Programs::new();
    for body in configs::ACCEPTED {
        for version in [V1BETA2, V1BETA3, V1BETA4] {
            let (kind, rekind) = programs.documents(body, version);
            assert_same(&kind.success(), &rekind.success(), &format!("{version}: {body}"));
        }
    }
    for (version, body) in configs::ACCEPTED_BY_VERSION {
        let (kind, rekind) = programs.documents(body, version);
        assert_same(&kind.success(), &rekind.success(), &format!("{version}: {body}"));
    }
}

#[test]
fn the_same_configs_are_refused() {
    let programs = Programs::new();
    for body in configs::REFUSED {
        let (kind, rekind) = programs.documents(body, V1BETA4);
        assert_eq!((kind.output.status, rekind.output.status), (1, 1), "{body}");
        assert_eq!(kind.output.stdout, rekind.output.stdout, "{body}");
    }
}

#[test]
fn the_same_command_lines_end_the_same() {
    let programs = Programs::new();
    for line in COMMAND_LINES {
        let (kind, rekind) = programs.command(line);
        assert_eq!((kind.status, &kind.stdout), (rekind.status, &rekind.stdout), "{kind}{rekind}");
    }
}

#[test]
fn each_difference_is_real() {
    let programs = Programs::new();
    for Difference { documented_as, input, effect } in DIFFERENCES {
        match *effect {
            Warns(text) => {
                let (kind, rekind) = programs.documents(input, V1BETA4);
                assert!(!kind.output.stderr.contains(text), "{}", kind.output);
                rekind.output.clone().says(text);
                assert_same(&kind.success(), &rekind.success(), documented_as);
            }
            Refuses(text) => {
                let (kind, rekind) = programs.documents(input, V1BETA4);
                kind.success();
                rekind.output.failure().says(text);
            }
            Changes { version, path, kind: theirs, rekind: ours } => {
                let (kind, rekind) = programs.documents(input, version);
                let (mut kind, mut rekind) = (kind.success(), rekind.success());
                take_expected(&mut kind, path, theirs);
                take_expected(&mut rekind, path, ours);
                assert_same(&kind, &rekind, documented_as);
            }
            Prints => {
                let (kind, rekind) = programs.command(input);
                assert!(
                    kind.status == rekind.status && kind.stdout != rekind.stdout,
                    "{kind}{rekind}"
                );
            }
            Exits { kind: theirs, rekind: ours } => {
                let (kind, rekind) = programs.command(input);
                assert_eq!((kind.status, rekind.status), (theirs, ours), "{kind}{rekind}");
            }
        }
    }
}

#[test]
fn each_difference_is_in_the_manual() {
    for Difference { documented_as, .. } in DIFFERENCES {
        assert!(MANUAL.contains(documented_as), "the manual does not say {documented_as:?}");
    }
}

#[track_caller]
fn assert_same(kind: &programs::Documents, rekind: &programs::Documents, case: &str) {
    assert_eq!(kind.keys().collect::<Vec<_>>(), rekind.keys().collect::<Vec<_>>(), "{case}");
    for ((node, theirs), ours) in kind.iter().zip(rekind.values()) {
        assert_eq!(theirs.len(), ours.len(), "{node} in {case}");
        for (theirs, ours) in theirs.iter().zip(ours) {
            assert!(theirs == ours, "{node} in {case}\n  kind: {theirs}\nrekind: {ours}");
        }
    }
}

/// Blanks `path` in each of the last node's documents that has it, where it must be `expected`.
#[track_caller]
fn take_expected(nodes: &mut programs::Documents, path: &str, expected: &str) {
    let documents = nodes.values_mut().next_back().unwrap().iter_mut();
    let found: Vec<_> =
        documents.filter_map(|each| each.pointer_mut(path).map(Value::take)).collect();
    let expected: Value = serde_saphyr::from_str(expected).unwrap();
    assert!(!found.is_empty() && found.iter().all(|value| *value == expected), "{path}: {found:?}");
}
