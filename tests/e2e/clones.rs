//! A snapshot makes a second cluster beside the first, and neither touches the other.

use rekind_tests::Cluster;
use serde_json::{Value, json};

use crate::checks::{PAGE, all_ready, dev, dev_on, fetch_in_pod, in_node, pods_talk};
use crate::cloud::certificate;
use crate::stock::{claim_on, create, read, write};

#[test]
fn two_control_planes_with_both_families_form_an_etcd_of_their_own() {
    let original = dev().cluster("pair").create_with("networking: {ipFamily: dual}", "");
    original.shell().run("rekind create node --role control-plane");
    pods_talk(&original, "control-plane2", "control-plane");
    let _snapshot =
        original.shell().change("rekind create snapshot --force", "rekind delete snapshot pair");

    let clone = cloned("pair", "twins");
    is_apart(&original, &clone, "control-plane2");
    original.shell().run("rekind delete cluster");
    // etcd's members, the kubelets and kube-proxy have only what was stored to go by.
    clone
        .shell()
        .run("rekind stop cluster; rekind start cluster --wait 3m; rekind doctor --name twins");
    all_ready(&clone, 2);
    clone.run_pod_with("later", "sleep 999", json!({}));
    assert_eq!(fetch_in_pod(&clone, "web.default"), PAGE);
}

#[test]
fn four_clones_with_a_crd_a_webhook_and_a_claim_work_at_once() {
    let original = create("stock-original", "");
    pods_talk(&original, "control-plane", "control-plane");
    claim_on(&original, "control-plane");
    write(&original, "saved");
    original.apply(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: toys.example.test},
          spec: {group: example.test, scope: Cluster, names: {kind: Toy, plural: toys},
            versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}",
    );
    webhook(&original);
    let forget = "rekind delete snapshot stock-original";
    let _snapshot = original.shell().change(format!("{forget}; rekind create snapshot"), forget);

    let clones =
        [1, 2, 3, 4].map(|number| dev_on("podman").cluster(&format!("stock-clone{number}")));
    std::thread::scope(|threads| {
        for clone in &clones {
            threads.spawn(|| {
                let (shell, name) = (clone.shell(), clone.name());
                shell.run("rekind create cluster --from-snapshot stock-original --wait 5m");
                let address = clone.kubectl("get nodes -o jsonpath={..addresses[0].address}");
                let toy = "apiVersion: example.test/v1\nkind: Toy\nmetadata: {name: ball}";
                let created = shell.command("kubectl create -f -").stdin(toy).output();
                created.success().says(&format!("admitted at {address}."));
                write(clone, name);
                assert_eq!(
                    clone.kubectl("exec keeper -- cat /data/lines"),
                    format!("saved\n{name}")
                );
                assert_eq!(clone.kubectl("exec client -- wget -qO- web.default"), PAGE);
            });
        }
    });
    assert_eq!(
        (original.kubectl("get toys -o name"), read(&original)),
        ("".into(), "saved".into())
    );
}

#[track_caller]
pub(crate) fn cloned(snapshot: &str, name: &str) -> Cluster {
    let clone = dev().cluster(name);
    clone.shell().run(format!("rekind create cluster --from-snapshot {snapshot} --wait 3m"));
    clone
}

/// Needs [`pods_talk`]. The clone's `web` serves the clone's name from then on.
#[track_caller]
pub(crate) fn is_apart(original: &Cluster, clone: &Cluster, node: &str) {
    clone.kubectl(&format!("exec web -- sh -c 'echo {} >/var/www/index.html'", clone.name()));
    assert_eq!(clone.kubectl("exec client -- wget -qO- web.default"), clone.name());
    assert_eq!(fetch_in_pod(original, "web.default"), PAGE);
    clone.kubectl("create configmap only-here");
    original.shell().output("kubectl get configmap only-here").failure().says("not found");

    let internal = r#"get nodes -o jsonpath='{..addresses[?(@.type=="InternalIP")].address}'"#;
    let known = clone.kubectl("get nodes,endpointslices,daemonsets,configmaps -A -o json");
    let words: Vec<_> = known.split(['"', ',', ' ', '[', ']']).collect();
    for address in original.kubectl(internal).split(' ') {
        assert!(!words.contains(&address), "{address} is in {known}");
        // The two are ordinary neighbours.
        in_node(clone, node, &format!(": <>/dev/tcp/{address}/10250"));
    }
}

/// Admits toys and ConfigMaps with a warning that has its node's address, and none while it is down.
#[track_caller]
fn webhook(cluster: &Cluster) {
    const ENVOY: &str = "docker.io/envoyproxy/envoy:v1.36.2";
    let admit = r#"function envoy_on_request(call)
        local uid = call:body():getBytes(0, call:body():length()):match('"uid":"(.-)"')
        call:respond({[":status"] = "200", ["content-type"] = "application/json"}, string.format(
          '{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response":' ..
          '{"uid": "%s", "allowed": true, "warnings": ["admitted at %s."]}}', uid, os.getenv("NODE")))
      end"#;
    let extension = |kind: &str, mut fields: Value| {
        fields["@type"] = format!("type.googleapis.com/envoy.extensions.{kind}").into();
        json!({"name": kind, "typed_config": fields})
    };
    let keys = json!({"certificate_chain": {"filename": "/keys/tls.crt"}, "private_key": {"filename": "/keys/tls.key"}});
    let http = json!({"stat_prefix": "hook", "route_config": {}, "http_filters": [
        extension("filters.http.lua.v3.Lua", json!({"default_source_code": {"inline_string": admit}})),
        extension("filters.http.router.v3.Router", json!({})),
    ]});
    let config = json!({"static_resources": {"listeners": [{
        "address": {"socket_address": {"address": "0.0.0.0", "port_value": 8443}},
        "filter_chains": [{
            "transport_socket": extension("transport_sockets.tls.v3.DownstreamTlsContext", json!({"common_tls_context": {"tls_certificates": [keys]}})),
            "filters": [extension("filters.network.http_connection_manager.v3.HttpConnectionManager", http)],
        }],
    }]}});
    let authority = certificate(cluster, "default", "hook.default.svc");
    let container = json!({
        "name": "hook",
        "image": ENVOY,
        "command": ["envoy", "--concurrency", "1", "--config-yaml", config.to_string()],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}],
        "readinessProbe": {"tcpSocket": {"port": 8443}, "periodSeconds": 1},
        "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
    });
    let spec = json!({"containers": [container], "volumes": [{"name": "keys", "secret": {"secretName": "hook.default.svc"}}]});
    cluster.shell().run(format!("rekind load image {ENVOY}"));
    let metadata = json!({"name": "hook", "labels": {"app": "hook"}});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string(),
    );
    cluster.kubectl("expose pod hook --port 443 --target-port 8443");
    cluster
        .shell()
        .eventually("kubectl wait pod hook --for condition=Ready || { kubectl logs hook; false; }");
    let bundle = cluster.shell().run(format!("base64 -w0 {authority}"));
    cluster.apply(&format!(
        "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: hook}},
          webhooks: [{{name: hook.example.test, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Fail,
            clientConfig: {{caBundle: {bundle}, service: {{namespace: default, name: hook}}}},
            rules: [{{apiGroups: ['*'], apiVersions: [v1], operations: ['*'], resources: [toys, configmaps]}}]}}]}}"
    ));
    cluster.shell().eventually("kubectl create configmap a --dry-run=server 2>&1 | grep admitted");
}
