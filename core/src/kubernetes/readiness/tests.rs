use serde_json::json;

use super::missing::Expected;
use super::stale;
use crate::kubernetes::objects::object;
use crate::model::Boot;
use k8s_openapi::api::core::v1::{Node, Pod};

const BEFORE: &str = "2026-01-01T09:00:00Z";
const BOOT: &str = "2026-01-01T10:00:00Z";
const NO_NETWORK: &str = "NetworkReady=false reason:NetworkPluginNotReady";

fn boots() -> Vec<Boot> {
    vec![Boot { node: "a".into(), time: BOOT.parse().unwrap() }]
}

fn expected(has_pod_network: bool) -> Expected {
    Expected {
        boots: boots(),
        pods: ["1".into()].into(),
        has_pod_network,
        has_cloud_provider: false,
    }
}

fn node(name: &str, status: &str, heartbeat: &str) -> Node {
    let ready = json!({ "type": "Ready", "status": status, "lastHeartbeatTime": heartbeat, "message": NO_NETWORK });
    object(json!({ "metadata": { "name": name }, "status": { "conditions": [ready] } })).unwrap()
}

/// Its condition and its container are both as of `since`.
fn pod(status: &str, since: &str) -> Pod {
    object(json!({
        "metadata": { "namespace": "n", "name": "web", "uid": "1", "ownerReferences": [{ "uid": "set" }] },
        "spec": { "nodeName": "a" },
        "status": {
            "startTime": BEFORE,
            "podIPs": [{ "ip": "10.0.0.3" }],
            "conditions": [{ "type": "Ready", "status": status, "lastTransitionTime": since, "reason": "Slow" }],
            "containerStatuses": [{ "ready": true, "state": { "running": { "startedAt": since } } }],
        },
    })).unwrap()
}

#[test]
fn a_node_counts_only_by_what_it_has_reported_since_its_boot() {
    let cause = |status, heartbeat| expected(true).node(&[node("a", status, heartbeat)]);
    assert_eq!(cause("True", BOOT), None);
    assert_eq!(cause("True", BEFORE).unwrap(), "the kubelet of a has not reported");
    assert_eq!(cause("False", BOOT).unwrap(), format!("a is not Ready: {NO_NETWORK}"));
}

#[test]
fn a_node_needs_no_pod_network_until_the_user_has_installed_one() {
    let waiting = node("a", "False", BOOT);
    assert_eq!(expected(false).node(std::slice::from_ref(&waiting)), None);
    assert!(expected(false).node(&[waiting, node("b", "True", BEFORE)]).is_some());
}

#[test]
fn dns_is_awaited_wherever_it_can_run() {
    let status = json!({ "observedGeneration": 1, "numberReady": 1, "desiredNumberScheduled": 1 });
    let proxy = object(json!({ "status": status })).unwrap();
    let dns = Default::default();
    let tainted = |key: &str| {
        let mut node = node("a", "True", BOOT);
        node.spec = object(json!({ "taints": [{ "key": key, "effect": "NoSchedule" }] })).unwrap();
        [node]
    };
    let starting = tainted("node.kubernetes.io/not-ready");
    let external = tainted("node.cloudprovider.kubernetes.io/uninitialized");
    let own_cloud = Expected { has_cloud_provider: true, ..expected(true) };
    assert_eq!(expected(true).add_on(&starting, Some(&proxy), Some(&dns)), Some("kube-dns"));
    assert_eq!(expected(true).add_on(&starting, None, Some(&dns)), None);
    assert_eq!(expected(true).add_on(&external, Some(&proxy), Some(&dns)), None);
    assert_eq!(own_cloud.add_on(&external, Some(&proxy), Some(&dns)), Some("kube-dns"));
    assert_eq!(expected(false).add_on(&[node("a", "False", BOOT)], Some(&proxy), Some(&dns)), None);
}

#[test]
fn only_a_claim_from_before_the_boot_is_withdrawn() {
    let demoted = stale::demotion(&pod("True", BEFORE), &boots()).unwrap();
    assert_eq!(demoted["conditions"][0]["status"], "False");
    assert_eq!(demoted["containerStatuses"][0]["ready"], false);
    assert_eq!(stale::demotion(&pod("True", BOOT), &boots()), None);
    assert_eq!(stale::demotion(&pod("True", BEFORE), &[]), None);
}

#[test]
fn a_pod_that_was_broken_before_is_not_awaited() {
    let was_ready = |status, since| stale::was_ready(&pod(status, since), &boots());
    assert!(was_ready("True", BEFORE) && was_ready("False", BOOT));
    assert!(!was_ready("False", BEFORE));
}

#[test]
fn a_deployment_counts_the_pods_of_its_replica_sets() {
    let sets =
        [object(json!({ "metadata": { "uid": "set", "ownerReferences": [{ "uid": "web" }] } }))
            .unwrap()];
    let deployment =
        object(json!({ "metadata": { "uid": "web" }, "status": { "readyReplicas": 1 } })).unwrap();
    let recounted = |status| stale::recount(&deployment, &sets, &[pod(status, BOOT)]);
    assert_eq!(recounted("True"), None);
    assert_eq!(recounted("False").unwrap(), json!({ "readyReplicas": 0 }));
}

#[test]
fn a_pod_is_awaited_until_its_service_has_its_new_address() {
    assert_eq!(
        expected(true).pod(&[pod("False", BOOT)]).unwrap(),
        "the pod n/web is not ready: Slow"
    );
    let cause = |address: &str| {
        let labels =
            json!({ "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io" });
        let endpoint = json!({ "addresses": [address], "targetRef": { "uid": "1" } });
        let slice = json!({ "metadata": { "labels": labels }, "endpoints": [endpoint] });
        expected(true).endpoint(&[pod("True", BOOT)], &[object(slice).unwrap()])
    };
    assert!(cause("10.0.0.2").is_some());
    assert_eq!(cause("10.0.0.3"), None);
}
