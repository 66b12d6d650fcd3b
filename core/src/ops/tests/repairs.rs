//! What a user, a dashboard or a crash can do to a cluster, and what is done about it.

use std::time::Duration;

use rekind_plugin_api::message::State;
use tokio::time::sleep;

use super::Command::*;
use super::*;
use crate::model::paths::{KUBELET_CONF, RECORD, SUBNETS};
use crate::{ErrorKind, cloud};

const SHAPE: &str = "controlPlanes: 3, workers: 1, registry: true, ports: ['8080:30080']";
const NODES: &str = "control-plane control-plane2 control-plane3 worker";

/// Gives a node a volume with a claim.
fn with_volume(world: &mut World, node: &str) {
    let term =
        json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] });
    let spec = json!({
        "claimRef": { "namespace": "default", "name": "db" },
        "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } },
    });
    let volume =
        json!({ "metadata": { "name": "v" }, "spec": spec, "status": { "phase": "Bound" } });
    world.objects.insert("/api/v1/persistentvolumes/v".into(), volume);
}

#[test]
fn doctor_sees_and_start_repairs_whatever_the_engine_does_to_any_container() {
    let whole = made(SHAPE);
    assert_eq!(diagnosis(&mut whole.clone()), []);
    for name in whole.containers.keys() {
        for verb in ["kill", "pause", "disconnect", "rm"] {
            let mut world = whole.clone();
            match verb {
                "kill" => world.power_off(name),
                "pause" => world.container(name).state = State::Paused,
                "disconnect" => world.container(name).is_connected = false,
                // That is how a port is deleted.
                _ if name.starts_with("rekind-port") => continue,
                _ => drop(world.containers.remove(name)),
            }
            assert_ne!(diagnosis(&mut world), [], "after {verb} {name}");
            Start.on(&mut world).unwrap_or_else(|error| panic!("after {verb} {name}: {error}"));
            assert_eq!(healthy(&world), NODES);
            assert_eq!(world.containers[name].address(), whole.containers[name].address());
            assert_eq!(diagnosis(&mut world), []);
        }
    }
}

#[test]
fn doctor_sees_and_start_repairs_what_is_done_inside() {
    let damages: [fn(&mut World); 4] = [
        |world| world.container("c-worker").routes.clear(),
        |world| world.container("c-worker").programs.clear(),
        |world| drop(world.objects.remove("/api/v1/nodes/c-worker")),
        |world| {
            drop(
                world
                    .container("c-worker")
                    .files
                    .insert(SUBNETS.into(), "service 10.96.0.0/16".into()),
            )
        },
    ];
    let whole = made("workers: 1");
    for damage in damages {
        let mut world = whole.clone();
        damage(&mut world);
        assert_ne!(diagnosis(&mut world), []);
        Start.on(&mut world).unwrap();
        assert_eq!(healthy(&world), "control-plane worker");
    }
}

#[test]
fn the_last_of_three_control_planes_carries_on() {
    let mut world = made(SHAPE);
    world.containers.retain(|name, _| !["c-control-plane", "c-control-plane3"].contains(&&**name));
    Start.on(&mut world).unwrap();
    assert_eq!(healthy(&world), NODES);
}

#[test]
fn a_node_whose_container_is_gone_is_deleted_and_its_name_is_free() {
    for node in ["worker", "control-plane2"] {
        let mut world = made("controlPlanes: 2, workers: 1");
        world.containers.remove(&format!("c-{node}"));
        DeleteNode(node).on(&mut world).unwrap();
        assert!(!healthy(&world).split(' ').any(|it| it == node));
        CreateNode(if node == "worker" { NodeRole::Worker } else { NodeRole::ControlPlane })
            .on(&mut world)
            .unwrap();
        assert_eq!(healthy(&world), "control-plane control-plane2 worker");
    }
}

#[test]
fn a_node_that_is_stopped_is_deleted_even_if_the_quorum_needs_it() {
    for command in [DeleteNode("control-plane2"), ForceDeleteNode("control-plane2")] {
        let mut world = made("controlPlanes: 2");
        world.power_off("c-control-plane2");
        command.on(&mut world).unwrap();
        assert_eq!(healthy(&world), "control-plane");
    }
}

#[test]
fn no_empty_node_takes_the_place_of_one_that_had_data() {
    let mut world = made("workers: 1");
    with_volume(&mut world, "c-worker");
    assert_eq!(DeleteNode("worker").on(&mut world).unwrap_err().kind(), ErrorKind::WouldLoseData);
    world.containers.remove("c-worker");
    let error = Start.on(&mut world).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the container of c-worker is gone, and with it the data of the claim default/db"
    );
    assert!(error.hint().unwrap().contains("rekind delete node c-worker"));
    DeleteNode("c-worker").on(&mut world).unwrap();
    assert_eq!(healthy(&world), "control-plane");
}

#[test]
fn a_node_with_data_is_kept_even_if_no_record_has_it() {
    let mut world = made("workers: 0");
    let record = world.container("c-control-plane").file(RECORD).to_owned();
    CreateNode(NodeRole::Worker).on(&mut world).unwrap();
    world.container("c-control-plane").files.insert(RECORD.into(), record);
    world.container("c-worker").files.remove(RECORD);

    let mut unused = world.clone();
    Start.on(&mut unused).unwrap();
    assert_eq!(healthy(&unused), "control-plane");
    with_volume(&mut world, "c-worker");
    Start.on(&mut world).unwrap();
    assert_eq!(healthy(&world), "control-plane worker");
}

#[test]
fn a_renamed_container_is_not_taken_for_one_that_is_gone() {
    let mut world = made("workers: 1");
    let renamed = world.containers.remove("c-worker").unwrap();
    world.containers.insert("mine".into(), renamed);
    let error = Start.on(&mut world).unwrap_err();
    assert_eq!(
        (&*error.to_string(), world.containers.len()),
        ("the container mine is the node c-worker", 2)
    );
}

#[test]
fn a_create_that_is_refused_touches_nothing_of_a_node_that_is_joining() {
    let mut world = made("workers: 0");
    let calls = CreateNode(NodeRole::Worker).with(&mut world.clone(), None).calls;
    let join = calls.iter().position(|call| call.contains("join-cluster")).unwrap();
    CreateNode(NodeRole::Worker).with(&mut world, Some(Fault::Kill(join)));
    assert_eq!(Create("workers: 0").on(&mut world).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!((world.containers.len(), world.nodes().count()), (2, 2));
}

#[test]
fn a_cluster_that_is_half_made_is_not_started() {
    let calls = Create("workers: 1").with(&mut World::default(), None).calls;
    let mut world = World::default();
    Create("workers: 1").with(&mut world, Some(Fault::Kill(calls.len() - 5)));
    let error = Start.on(&mut world).unwrap_err();
    assert!(error.hint().unwrap().contains("rekind delete cluster --name c"), "{error}");
}

#[test]
fn a_load_balancer_is_missed_even_if_no_second_control_plane_ever_came() {
    let mut world = made("workers: 0");
    let add = CreateNode(NodeRole::ControlPlane);
    let calls = add.with(&mut world.clone(), None).calls;
    let node = calls.iter().position(|call| call == "create c-control-plane2").unwrap();
    // From Kubernetes 1.33, a control plane's kubelet uses its own API server.
    let local = world.container("c-control-plane").file(KUBELET_CONF).to_owned();
    add.with(&mut world, Some(Fault::Kill(node - 1)));
    world.container("c-control-plane").files.insert(KUBELET_CONF.into(), local);

    world.containers.remove("c-external-load-balancer").unwrap();
    assert_eq!(diagnosis(&mut world)[0].name, "network");
    Start.on(&mut world).unwrap();
    assert_eq!((&*healthy(&world), world.containers.len()), ("control-plane", 2));
}

#[test]
fn a_node_that_a_listing_leaves_out_is_not_taken_for_gone() {
    let mut world = made("controlPlanes: 2");
    world.container("c-control-plane2").is_unlisted = true;
    let error = Start.on(&mut world).unwrap_err();
    assert!(error.to_string().contains("has c-control-plane2, but does not list it"), "{error}");
    assert_eq!(healthy(&world), "control-plane control-plane2");
}

#[test]
fn the_cloud_provider_keeps_a_registry_whose_cluster_a_listing_leaves_out() {
    let containers_after = |change: fn(&mut World)| {
        let mut world = made("registry: true");
        let run = fake::run(&mut world, None, async |engine, fake| {
            let cluster = cluster(engine).await?;
            change(&mut fake.world());
            cloud::run_for(&cluster, &cloud::Options::default(), sleep(Duration::from_secs(9)))
                .await
        });
        run.outcome.unwrap().unwrap();
        Vec::from_iter(world.containers.into_keys())
    };
    assert_eq!(
        containers_after(|world| world.container("c-control-plane").is_unlisted = true),
        ["c-control-plane", "c-registry"]
    );
    assert!(containers_after(|world| drop(world.containers.remove("c-control-plane"))).is_empty());
}

#[test]
fn a_stop_that_the_engine_may_still_be_carrying_out_is_seen_through() {
    let mut world = made("workers: 0");
    let calls = Stop.with(&mut world.clone(), None).calls;
    let stop = calls.iter().position(|call| call == "stop c-control-plane").unwrap();
    Stop.with(&mut world, Some(Fault::Fail(stop))).outcome.unwrap().unwrap_err();
    assert_eq!(world.containers["c-control-plane"].state, State::Running);
    assert!(Start.with(&mut world, None).calls.contains(&calls[stop]));
    assert_eq!(healthy(&world), "control-plane");
}
