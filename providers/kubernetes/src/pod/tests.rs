use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use proptest::prelude::*;
use rekind_plugin_api::message::ContainerSpec;
use rekind_tests::fuzz;
use serde_json::{Value, json};

use super::wait::{failure, unschedulable};
use super::{Blueprint, owners};
use crate::outer::typed;
use crate::record::Record;
use crate::settings::Settings;

fn stateful_set(spec: &ContainerSpec) -> Value {
    let record = Record { name: spec.name.clone(), system: spec.system, ..Record::default() };
    let (settings, tools) = (&Settings::default(), "tools".into());
    owners::stateful_set(&Blueprint { settings, spec, record: &record, tools })
}

fn pod_spec(spec: &ContainerSpec) -> Value {
    stateful_set(spec)["spec"]["template"]["spec"].take()
}

fn pod_in(state: Value) -> Value {
    let container = json!({ "name": "rekind", "image": "a:1", "state": state });
    json!({ "spec": { "nodeName": "m1" }, "status": { "containerStatuses": [container] } })
}

#[test]
fn a_limit_is_requested_too() {
    let spec = ContainerSpec { system: true, memory_bytes: Some(1 << 30), ..Default::default() };
    let (memory, cpu) = ("1073741824", "1500m");
    let wanted =
        json!({ "requests": { "cpu": "50m", "memory": memory }, "limits": { "memory": memory } });
    assert_eq!(pod_spec(&spec)["containers"][0]["resources"], wanted);
    let both = json!({ "cpu": cpu, "memory": memory });
    let spec = ContainerSpec { cpu_millis: Some(1500), ..spec };
    assert_eq!(
        pod_spec(&spec)["containers"][0]["resources"],
        json!({ "requests": both, "limits": both })
    );
}

#[test]
fn a_pod_has_no_token_and_a_proxy_no_privileges() {
    let pod =
        pod_spec(&ContainerSpec { linux_capabilities: Some(Vec::new()), ..Default::default() });
    assert_eq!(pod["automountServiceAccountToken"], false);
    let wanted = json!({ "capabilities": { "drop": ["ALL"], "add": [] } });
    assert_eq!(pod["containers"][0]["securityContext"], wanted);
}

#[test]
fn the_kubelet_expands_nothing() {
    let (command, env) = (vec!["$(A) $$".into()], [("B".into(), "$(HOSTNAME)".into())].into());
    let container =
        &pod_spec(&ContainerSpec { command, env, ..Default::default() })["containers"][0];
    assert_eq!(container["command"][0], "$$(A) $$$$");
    assert_eq!(container["env"][1]["value"], "$$(HOSTNAME)");
}

#[test]
fn a_pod_that_is_only_slow_has_not_failed() {
    let message = |state| failure(&typed(pod_in(state)).unwrap()).map(|it| it.message);
    assert_eq!(message(json!({ "waiting": { "reason": "ContainerCreating" } })), None);
    assert_eq!(
        message(json!({ "waiting": { "reason": "ErrImagePull", "message": "not found" } }))
            .unwrap(),
        "a machine cannot pull a:1: not found"
    );
    let ended = json!({ "exitCode": 1, "message": "noise\r\nERROR: no VXLAN\r\n" });
    assert_eq!(message(json!({ "terminated": ended })).unwrap(), "its pod fails on m1: no VXLAN");

    let cause = "0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims.";
    let conditions = json!([{ "reason": "Unschedulable", "message": cause }]);
    assert_eq!(
        unschedulable(&typed(json!({ "status": { "conditions": conditions } })).unwrap()),
        None
    );
}

proptest! {
    #![proptest_config(fuzz::seeded(128))]

    #[test]
    fn a_container_is_found_again_by_any_name(name in "\\PC{1,70}", system: bool) {
        let set = stateful_set(&ContainerSpec { name: name.clone(), system, ..Default::default() });
        prop_assert_eq!(Record::of(&typed::<StatefulSet>(set).unwrap()).unwrap().name, name);
    }

    #[test]
    fn no_status_is_a_panic(pod in fuzz::damaged(pod_in(json!({ "terminated": { "exitCode": 1 } })))) {
        let error = typed::<Pod>(pod).ok().and_then(|it| failure(&it).or(unschedulable(&it)));
        prop_assert!(error.is_none_or(|it| it.hint.is_some()));
    }
}
