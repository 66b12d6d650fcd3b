//! What a healthy cluster with its data is, as its user would tell.

use rekind_tests::Cluster;

/// A web server on every node, from an image that every node has.
const SERVERS: &str = r#"
kubectl create configmap corefile --from-literal $'Corefile=.:1053 {\n health :8080\n}'
kubectl create configmap ledger --from-literal turn=0
kubectl create service nodeport web --tcp 8080 --node-port 30080
image=$(kubectl -n kube-system get deployment coredns -o jsonpath={..image})
kubectl apply -f - <<<"{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web}, spec: {
  selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {
    tolerations: [{operator: Exists}], terminationGracePeriodSeconds: 0,
    volumes: [{name: conf, configMap: {name: corefile}}],
    containers: [{name: web, image: '$image', args: [-conf, /conf/Corefile], volumeMounts: [{name: conf, mountPath: /conf}]}]}}}}"
"#;

/// Every container is a Ready Node, and reaches the server on every node. So does the host's port.
const SERVES: &str = r#"
nodes=$(rekind get nodes | grep -v load-balancer)
objects=$(kubectl get nodes,pods -o json --request-timeout 5s)
select='.items[] | select(any(.status.conditions[]?; .type == "Ready" and .status == "True") or .kind == "Node")'
diff - <(jq -r "$select"' | select(.kind == "Node") | .metadata.name + (.status.conditions[] | select(.type == "Ready") |
  if .status == "True" then "" else " not Ready" end) + if .spec.unschedulable then " cordoned" else "" end' <<<"$objects") <<<"$nodes"
urls=$(jq -r "$select"' | select(.kind == "Pod") | "http://\(.status.podIP):8080/health"' <<<"$objects")
[[ $(wc -w <<<"$urls") == $(wc -w <<<"$nodes") ]] || { echo "the servers are $urls"; false; }
for node in $nodes; do $ENGINE exec $node curl -fsS --fail-early -m 2 $urls; done
if [[ -n $PUBLISHED ]]; then curl -fsS -m 2 127.0.0.1:$PUBLISHED/health; fi
"#;

pub(super) fn furnish(cluster: &Cluster) {
    cluster.shell().run(SERVERS);
}

/// Requires that traffic flows, that the last write is there, and that `doctor` agrees. Then writes again.
#[track_caller]
pub(super) fn check(cluster: &Cluster, published: Option<u16>, ledger: &mut u64) {
    let shell = cluster
        .shell()
        .clone()
        .env("PUBLISHED", &published.map(|it| it.to_string()).unwrap_or_default());
    shell.eventually(SERVES);
    let test = format!(r#"{{"op": "test", "path": "/data/turn", "value": "{ledger}"}}"#);
    *ledger += 1;
    let write = format!(r#"{{"op": "replace", "path": "/data/turn", "value": "{ledger}"}}"#);
    // A write whose answer is lost has been made all the same.
    shell.eventually(format!(
        "kubectl patch configmap ledger --type json -p '[{test}, {write}]' ||
        [[ $(kubectl get configmap ledger -o jsonpath={{.data.turn}}) == {ledger} ]]"
    ));
    // A scheduler that has lost its lease is down for a moment, whatever rekind does.
    let faults = "{ rekind doctor --name $KIND_CLUSTER_NAME -o json || true; } | jq -er '[.checks[] |
        select(.name | IN(\"containers\", \"members\", \"network\", \"endpoint\")) | select(.status != \"ok\").finding] | join(\"; \")'";
    assert_eq!(shell.run(faults), "");
}
