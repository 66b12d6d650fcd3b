//! The layer store, with a failure and with a kill at each of the calls that concern it.

use std::fs;

use super::Command::{self, *};
use super::*;
use crate::fake::LINKS;

const CREATE: Command = Create("workers: 1");

fn engine_with_volumes() -> World {
    for files in [".cache", ".local/state"] {
        let _ = fs::remove_dir_all(home().join(files));
    }
    World { has_volumes: true, ..World::default() }
}

/// Deletes the cluster and makes another. Says whether that took a writer.
fn replace(world: &mut World) -> bool {
    Delete.on(world).unwrap();
    assert_eq!(Vec::from_iter(world.containers.keys()), [""; 0]);
    (world.objects, world.etcd) = Default::default();
    let Run { outcome, calls } = CREATE.with(world, None);
    outcome.unwrap().unwrap();
    assert_shared(world);
    calls.iter().any(|call| call.contains("-writer"))
}

#[track_caller]
fn assert_shared(world: &World) {
    for node in world.assert_healthy() {
        let (node, links) = (&world.containers[&*node], world.containers[&*node].file(LINKS));
        let volume = &world.volumes[&node.spec.shared_volumes[0].name];
        assert_eq!(links.lines().filter(|entry| volume.contains(*entry)).count(), 2);
    }
}

fn entries(world: &World) -> usize {
    world.volumes.values().flatten().count()
}

#[test]
fn a_create_that_is_cut_short_leaves_a_store_that_the_next_can_use() {
    let calls = CREATE.with(&mut engine_with_volumes(), None).calls;
    let is_relevant = |call: &str| call.contains("layers") || call == "list volumes";
    for (call, what) in calls.iter().enumerate().filter(|(_, call)| is_relevant(call)) {
        for fault in [Fault::Fail(call), Fault::Kill(call), Fault::Interrupt(call)] {
            let mut world = engine_with_volumes();
            let outcome = CREATE.with(&mut world, Some(fault)).outcome;
            if matches!(fault, Fault::Fail(_)) && !what.contains(" boot ") {
                assert!(matches!(outcome, Some(Ok(()))), "{what} fails the create");
            }
            replace(&mut world);
            DeleteCaches.on(&mut world).unwrap();
            assert_shared(&world);
            assert_eq!(entries(&world), 2, "after {fault:?} at {what}");
        }
    }
}

#[test]
fn it_is_filled_once_and_again_if_an_entry_or_its_ledger_is_lost() {
    let mut world = engine_with_volumes();
    assert_eq!([replace(&mut world), replace(&mut world)], [true, false]);
    world.volumes.values_mut().for_each(|entries| drop(entries.pop_first()));
    assert_eq!([replace(&mut world), replace(&mut world)], [true, false]);
    fs::remove_dir_all(home().join(".cache")).unwrap();
    DeleteCaches.on(&mut world).unwrap();
    assert_shared(&world);
    assert!(replace(&mut world));
    assert_eq!((world.volumes.len(), entries(&world)), (1, 2));
}

#[test]
fn pruning_spares_a_stopped_cluster_whichever_call_fails() {
    let mut world = engine_with_volumes();
    replace(&mut world);
    Stop.on(&mut world).unwrap();
    for call in 0..DeleteCaches.with(&mut world, None).calls.len() {
        for fault in [Fault::Fail(call), Fault::Kill(call)] {
            DeleteCaches.with(&mut world, Some(fault));
            assert_eq!(entries(&world), 2, "after {fault:?}");
        }
    }
    Delete.on(&mut world).unwrap();
    DeleteCaches.on(&mut world).unwrap();
    assert_eq!(world.volumes.len() + world.containers.len(), 0);
}

#[test]
fn a_store_over_its_limit_is_trimmed_when_its_last_cluster_goes() {
    let mut world = engine_with_volumes();
    world.layer_kibibytes = 11 << 20;
    assert!(replace(&mut world));
    Delete.on(&mut world).unwrap();
    assert!(world.volumes.is_empty());
}

#[test]
fn a_snapshot_is_restored_with_no_store_left() {
    let mut world = engine_with_volumes();
    replace(&mut world);
    CreateSnapshot.on(&mut world).unwrap();
    let mut elsewhere = engine_with_volumes();
    Restore.on(&mut elsewhere).unwrap();
    assert_shared(&elsewhere);
}

#[test]
fn a_setting_switches_it_off_for_later_nodes_too() {
    let mut world = engine_with_volumes();
    Create("layerStore: false").on(&mut world).unwrap();
    CreateNode(NodeRole::Worker).on(&mut world).unwrap();
    assert!(world.volumes.is_empty());
}
