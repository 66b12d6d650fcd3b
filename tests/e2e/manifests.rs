//! `--apply`.

use rekind_tests::{NODE_IMAGE, quote};

use crate::checks::{dev, nothing_is_left};

/// The Gateway API's own files. Some of their CRDs are too large for `kubectl apply`.
const CRDS: &str = "/share/gateway-api/v1.6.1/experimental-install.yaml";
/// Its namespace comes later by name, and its image is one that every node has.
const APP: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, labels: {stale: 'yes'}}
spec:
  minReadySeconds: 2
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: 'registry.k8s.io/pause:3.10'}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: web, namespace: shop}, spec: {}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns, namespace: kube-system}, data: {added: 'yes'}}
";

#[test]
fn manifests_have_taken_effect_when_a_create_returns() {
    let cluster = dev().cluster("applied");
    let (shell, files) = (cluster.shell().clone(), cluster.scratch());
    let create = |path: &str| {
        shell.output(format!("rekind create cluster --image {NODE_IMAGE} --apply {path}"))
    };
    create(&files.write("broken.yaml", "kind: Pod\n")).failure().says("broken.yaml, line 1");
    nothing_is_left(&cluster);

    let misspelt = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, lables: {}}}";
    create(&files.write("misspelt.yaml", misspelt))
        .failure()
        .says("the cluster is running")
        .says("unknown field \"metadata.lables\"");
    shell.run("kubectl get nodes; rekind delete cluster");

    files.write("app/deployment.yaml", APP);
    files.write(
        "app/namespace.json",
        r#"{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}"#,
    );
    let settings =
        format!("---\n{{apiVersion: rekind.dev/v1alpha1, kind: Settings, apply: [{CRDS}]}}");
    let flag = format!("--apply {}/app", files.path());
    let cluster = cluster.create_with(&settings, &flag);
    assert_eq!(
        cluster.kubectl("-n shop get deployment web -o jsonpath={.status.availableReplicas}"),
        "1"
    );
    cluster.kubectl("-n shop get httproute web");
    assert_eq!(
        cluster.kubectl("-n kube-system get configmap coredns -o json | jq -r '.data | keys[]'"),
        "Corefile\nadded"
    );

    // kubectl removes a field only if it knows that it was applied.
    let edited = APP.split("---").next().unwrap().replace(", labels: {stale: 'yes'}", "");
    assert_eq!(
        shell.output(format!("kubectl apply -f - <<<{}", quote(&edited))).success().stderr,
        ""
    );
    assert_eq!(cluster.kubectl("-n shop get deployment web -o jsonpath={.metadata.labels}"), "");
}
