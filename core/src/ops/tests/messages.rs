//! Errors that must send the user the right way.

use super::Command::*;
use super::*;
use crate::ErrorKind;

#[test]
fn an_interrupted_create_shows_no_logs_and_a_failed_one_does() {
    let calls = Create("workers: 0").with(&mut World::default(), None).calls;
    let call = calls
        .iter()
        .position(|call| call.ends_with("credentials") || call.contains("PKI="))
        .unwrap();
    let error = |fault| {
        Create("workers: 0").with(&mut World::default(), Some(fault)).outcome.unwrap().unwrap_err()
    };

    let interrupted = error(Fault::Interrupt(call));
    assert_eq!(
        (interrupted.kind(), interrupted.hint(), interrupted.evidence()),
        (ErrorKind::Interrupted, None, &[][..])
    );
    let failed = error(Fault::Fail(call));
    assert!(
        failed.hint().unwrap().contains("--retain") && failed.evidence()[0].text.contains("Debian")
    );
}

#[test]
fn a_restore_under_a_taken_name_offers_both_ways_on() {
    let mut world = made("workers: 0");
    CreateSnapshot.on(&mut world).unwrap();
    let error = Restore.on(&mut world).unwrap_err();
    let hint = error.hint().unwrap();
    assert_eq!(error.kind(), ErrorKind::AlreadyExists);
    assert!(hint.contains("rekind delete cluster --name c") && hint.contains("clone"), "{hint}");
}

#[test]
fn a_snapshot_that_cannot_be_written_does_not_advise_moving_podmans_storage() {
    let mut world = made("workers: 0");
    std::fs::write(home().join(".local/share"), "").unwrap();
    let error = CreateSnapshot.on(&mut world).unwrap_err();
    let hint = error.hint().unwrap();
    assert!(hint.contains("rekind delete snapshot") && !hint.contains("XDG"), "{hint}");
}

#[test]
fn doctor_names_the_one_worker_that_is_down() {
    let mut world = made("workers: 2");
    world.power_off("c-worker2");
    let findings = diagnosis(&mut world);
    assert_eq!(
        (findings[0].name, &*findings[0].finding),
        ("containers", "c-worker2 is not running")
    );
    assert_eq!(findings[0].remedy.as_deref(), Some("run `rekind start cluster --name c`"));
}
