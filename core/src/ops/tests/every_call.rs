//! Every operation, with a failure and with a kill at each of its calls in turn.

use std::collections::BTreeSet;
use std::fs;

use super::Command::{self, *};
use super::*;
use crate::ErrorKind;
use crate::model::NodeRole::{ControlPlane, Worker};

const ALL_OF_IT: &str =
    "controlPlanes: 2, registry: true, ports: ['8080:30080'], subnet: 10.7.0.0/24";

/// Names the fault if a check of its outcome fails.
struct Blame<'a>(Fault, &'a [String]);

impl Drop for Blame<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "after {:?} in {:#?}",
                self.0,
                Vec::from_iter(self.1.iter().enumerate().map(|(n, it)| format!("{n} {it}")))
            );
        }
    }
}

fn is_question(call: &str) -> bool {
    ["list ", "inspect ", "GET ", " -c status ", " -c relay ", " cat ", " -ch "]
        .iter()
        .any(|it| call.contains(it))
}

/// Runs `command` on `before` once for each fault, and has `check` look at what came of it. Where a
/// user has two ways on, `check` is told to take each in turn.
fn at_every_call(
    before: &World,
    command: Command,
    check: impl Fn(&mut World, bool, Option<Result<()>>),
) {
    let clean = command.with(&mut before.clone(), None);
    clean.outcome.unwrap().unwrap();
    // To the other commands an interruption is the same as a kill.
    let is_interruptible = matches!(command, Create(_) | Restore | CreateNode(_));
    let mut checked = BTreeSet::new();
    for (call, what) in clean.calls.iter().enumerate() {
        let interruption =
            (is_interruptible && !is_question(what)).then_some(Fault::Interrupt(call));
        for fault in [Fault::Fail(call), Fault::Kill(call)].into_iter().chain(interruption) {
            let _ = fs::remove_dir_all(home().join(".local/state"));
            let _ = fs::remove_dir_all(home().join(".local/share/rekind/parked"));
            let _ = fs::remove_file(home().join("kubeconfig"));
            if matches!(command, CreateSnapshot) {
                Snapshot::delete("s").unwrap();
            }
            let mut world = before.clone();
            let Run { outcome, calls, .. } = command.with(&mut world, Some(fault));
            let _blame = Blame(fault, &calls);
            // A run that has changed what an earlier one did has left the same behind.
            let changes = Vec::from_iter(calls.iter().filter(|it| !is_question(it)).cloned());
            let failed_call =
                calls.get(call).filter(|it| matches!(fault, Fault::Fail(_)) && !is_question(it));
            if checked.insert((changes, failed_call.cloned(), outcome.as_ref().map(Result::is_ok)))
            {
                check(&mut world, checked.len() % 2 == 0, outcome);
            }
        }
    }
}

/// Repeats a command that did not succeed. It may turn out to have been done.
#[track_caller]
fn finish(world: &mut World, command: Command, outcome: Option<Result<()>>, if_done: ErrorKind) {
    if !matches!(outcome, Some(Ok(()))) {
        command.on(world).unwrap_or_else(|error| assert_eq!(error.kind(), if_done, "{error}"));
    }
}

#[track_caller]
fn nothing_is_left(world: &World) {
    assert_eq!(Vec::from_iter(world.containers.keys().chain(world.networks.keys())), [""; 0]);
    let state = fs::read_dir(home().join(".local/state/rekind")).into_iter().flatten();
    assert_eq!(Vec::from_iter(state.map(|entry| entry.unwrap().file_name())), [""; 0]);
    assert!(!fs::read_to_string(home().join("kubeconfig")).unwrap_or_default().contains("kind-c"));
}

/// A command that fails cleans up. After a kill, `delete` does, and so does the command itself.
fn makes_a_whole_cluster_or_none(command: Command) {
    at_every_call(&World::default(), command, |world, deletes, outcome| match (outcome, deletes) {
        (Some(Ok(())), _) => {
            Start.on(world).unwrap();
            world.assert_healthy();
        }
        (Some(Err(_)), _) => nothing_is_left(world),
        (None, true) => {
            Delete.on(world).unwrap();
            nothing_is_left(world);
        }
        (None, _) => {
            (world.objects, world.etcd) = Default::default();
            command.on(world).unwrap();
            world.assert_healthy();
        }
    });
}

#[test]
fn create_cluster() {
    makes_a_whole_cluster_or_none(Create(ALL_OF_IT));
}

#[test]
fn restore_cluster() {
    CreateSnapshot.on(&mut made("ports: ['8080:30080'], subnet: 10.7.0.0/24")).unwrap();
    makes_a_whole_cluster_or_none(Restore);
}

#[test]
fn restore_cluster_where_the_network_has_another_subnet() {
    CreateSnapshot.on(&mut made("controlPlanes: 2")).unwrap();
    let mut before = World::default();
    before.networks.insert("kind".into(), "10.8.0.0/24".into());
    at_every_call(&before, Restore, |world, _, outcome| match outcome {
        Some(Ok(())) => {
            assert_eq!(healthy(world), "control-plane control-plane2");
            assert!(world.etcd.iter().all(|(name, at)| world.containers[name].address() == *at));
            assert!(world.containers.values().all(|it| it.fence.is_empty()));
        }
        Some(Err(_)) => assert!(world.containers.is_empty()),
        None => {
            Delete.on(world).unwrap();
            assert!(world.containers.is_empty());
        }
    });
}

#[test]
fn delete_cluster() {
    at_every_call(&made(ALL_OF_IT), Delete, |world, _, _| {
        Delete.on(world).unwrap();
        nothing_is_left(world);
    });
}

#[test]
fn stop_cluster() {
    at_every_call(&made("workers: 1, ports: ['8080:30080']"), Stop, |world, _, _| {
        Start.on(world).unwrap();
        assert_eq!(healthy(world), "control-plane worker");
    });
}

#[test]
fn start_cluster() {
    let mut stopped = made(ALL_OF_IT);
    Stop.on(&mut stopped).unwrap();
    at_every_call(&stopped, Start, |world, _, _| {
        Start.on(world).unwrap();
        assert_eq!(healthy(world), "control-plane control-plane2");
    });
}

#[test]
fn start_cluster_without_a_control_plane_and_the_load_balancer() {
    let mut damaged = made("controlPlanes: 2");
    damaged.containers.retain(|name, _| name == "c-control-plane2");
    at_every_call(&damaged, Start, |world, _, _| {
        Start.on(world).unwrap();
        assert_eq!(healthy(world), "control-plane control-plane2");
    });
}

/// The node is there or it is not, whichever of the two commands comes next.
fn adds_a_whole_node_or_none(role: NodeRole) {
    at_every_call(&made("workers: 0"), CreateNode(role), |world, is_repeated, outcome| {
        if is_repeated { CreateNode(role) } else { Start }.on(world).unwrap();
        let added = healthy(world).split(' ').count() - 1 - usize::from(is_repeated);
        assert!(added == 1 || added == 0 && !matches!(outcome, Some(Ok(()))), "{added} are added");
    });
}

#[test]
fn create_worker() {
    adds_a_whole_node_or_none(Worker);
}

#[test]
fn create_control_plane() {
    adds_a_whole_node_or_none(ControlPlane);
}

fn deletes_a_node(settings: &'static str, node: &'static str, left: &str) {
    let mut before = made(settings);
    CreatePort(node).on(&mut before).unwrap();
    at_every_call(&before, DeleteNode(node), |world, _, outcome| {
        let mut started = world.clone();
        Start.on(&mut started).unwrap();
        healthy(&started);
        finish(world, DeleteNode(node), outcome, ErrorKind::NotFound);
        assert_eq!(healthy(world), left);
        assert!(world.containers.keys().all(|name| name.starts_with("c-")), "its port is left");
    });
}

#[test]
fn delete_the_last_worker() {
    deletes_a_node("workers: 1", "worker", "control-plane");
}

#[test]
fn delete_the_first_control_plane() {
    deletes_a_node("controlPlanes: 2", "control-plane", "control-plane2");
}

#[test]
fn create_port() {
    at_every_call(&made("workers: 0"), CreatePort("control-plane"), |world, _, _| {
        CreatePort("control-plane").on(world).unwrap();
        assert_eq!((&*healthy(world), world.containers.len()), ("control-plane", 2));
    });
}

#[test]
fn delete_port() {
    at_every_call(&made("ports: ['8080:30080']"), DeletePort, |world, _, outcome| {
        finish(world, DeletePort, outcome, ErrorKind::NotFound);
        assert_eq!((&*healthy(world), world.containers.len()), ("control-plane", 1));
    });
}

/// The cluster is whole after `start`, and has the change after a repetition.
fn updates(
    before: &'static str,
    after: &'static str,
    nodes: &str,
    is_done: impl Fn(&World) -> bool,
) {
    at_every_call(&made(before), Update(after), |world, starts, _| {
        if starts {
            Start.on(world).unwrap();
            healthy(world);
        }
        Update(after).on(world).unwrap();
        assert_eq!(healthy(world), nodes);
        assert!(is_done(world));
        assert_eq!(
            fs::read_dir(home().join(".local/share/rekind/parked")).map_or(0, |it| {
                it.flatten().filter(|it| !it.file_name().to_string_lossy().starts_with('.')).count()
            }),
            0
        );
    });
}

#[test]
fn replace_the_only_node() {
    updates("workers: 0", "mounts: ['/a:/b']", "control-plane", |world| {
        world.containers.values().all(|it| it.spec.mounts.len() == 1)
    });
}

#[test]
fn swap_the_registry_for_a_worker() {
    updates("registry: true", "workers: 1", "control-plane worker", |world| {
        world.containers.len() == 2
    });
}

#[test]
fn failures_on_request() {
    let before = made("workers: 1");
    for (fail, heal) in [
        (KillNode("worker"), StartNode("worker")),
        (DisconnectNode("worker"), ConnectNode("worker")),
    ] {
        at_every_call(&before, fail, |world, starts, outcome| {
            if matches!(outcome, Some(Ok(()))) {
                assert_eq!(Vec::from_iter(diagnosis(world).iter().map(|it| it.name)), ["failures"]);
                assert!(
                    CreateNode(Worker).on(world).unwrap_err().to_string().ends_with("on request")
                );
            }
            if starts { Start } else { heal }.on(world).unwrap();
            assert_eq!(healthy(world), "control-plane worker");
        });
    }
}

#[test]
fn run_cluster() {
    at_every_call(&World::default(), RunCluster, |world, _, _| {
        DeleteOrphans.on(world).unwrap();
        nothing_is_left(world);
    });
}

#[test]
fn run_cluster_never_deletes_a_namesake() {
    let namesake = made("workers: 0");
    let calls = RunCluster.with(&mut World::default(), None).calls;
    let before_delete = calls.iter().rposition(|call| call.starts_with("list ")).unwrap();
    // One that has come since the kill, and one that was there before.
    for (mut world, kill) in [(World::default(), before_delete), (namesake.clone(), 0)] {
        assert!(RunCluster.with(&mut world, Some(Fault::Kill(kill))).outcome.is_none());
        assert_eq!(Ephemeral::orphans().count(), 1);
        let mut world = namesake.clone();
        DeleteOrphans.on(&mut world).unwrap();
        assert_eq!((&*healthy(&world), Ephemeral::orphans().count()), ("control-plane", 0));
    }
}

#[test]
fn create_snapshot() {
    at_every_call(&made("workers: 1, registry: true"), CreateSnapshot, |world, _, outcome| {
        finish(world, CreateSnapshot, outcome, ErrorKind::AlreadyExists);
        let mut restored = World::default();
        Restore.on(&mut restored).unwrap();
        assert_eq!(healthy(&restored), healthy(world));
    });
}

#[test]
fn load_image() {
    at_every_call(&made("workers: 1"), Load, |world, _, outcome| {
        finish(world, Load, outcome, ErrorKind::AlreadyExists);
        assert!(world.containers.values().all(|node| node.has_image));
    });
}

#[test]
fn export_logs() {
    at_every_call(&made("workers: 0"), ExportLogs, |world, _, outcome| {
        finish(world, ExportLogs, outcome, ErrorKind::AlreadyExists);
        assert!(fs::remove_file(home().join("logs/c-control-plane/serial.log")).is_ok());
    });
}
