use rekind_tests::Cluster;
use serde_json::json;

use super::{
    GATEWAY_API, an_ingress_serves_https, answers, apply, backend, balance, certificate, gateway,
    https, url,
};
use crate::checks::dev_on;

#[test]
fn routes_grants_tls_and_a_controller_that_is_killed() {
    let cluster = dev_on("podman").cluster("gateways").create("--cloud-provider --workers 1");
    let shell = cluster.shell();
    cluster.load_busybox();
    backend(&cluster, "one", json!({}));
    backend(&cluster, "two", json!({"nodeName": "gateways-control-plane"}));
    cluster.kubectl("create service clusterip headless --clusterip None --tcp 80");
    cluster.kubectl("set selector service headless app=two");
    cluster.kubectl("create namespace vault");
    let certificate = certificate(&cluster, "vault", "edge.test");
    let tls = json!({"certificateRefs": [{"name": "edge.test", "namespace": "vault"}]});
    gateway(
        &cluster,
        json!([
            {"name": "http", "port": 80, "protocol": "HTTP"},
            {"name": "https", "port": 443, "protocol": "HTTPS", "hostname": "edge.test", "tls": tls},
        ]),
    );
    let plain = url(&cluster, "edge", 80);
    answers(&cluster, &plain, "one");
    cluster.kubectl("wait gateway/edge --for condition=Programmed");

    shell.eventually(
        "kubectl get gateway edge -o jsonpath={.status.listeners[1]} | grep RefNotPermitted",
    );
    let grant = json!({
        "from": [{"group": "gateway.networking.k8s.io", "kind": "Gateway", "namespace": "default"}],
        "to": [{"group": "", "kind": "Secret"}],
    });
    apply(&cluster, "gateway.networking.k8s.io/v1beta1", "ReferenceGrant", "vault/edge", grant);
    answers(&cluster, &https(&url(&cluster, "edge", 443), "edge.test", &certificate), "one");

    grpc_reaches_a_real_server(&cluster, &plain);
    an_ingress_serves_https(&cluster);
    an_ingress_of_an_unknown_class_is_told_so(&cluster);
    no_request_is_lost(&cluster, &plain);
    flags_have_their_effects(&cluster);
}

fn an_ingress_of_an_unknown_class_is_told_so(cluster: &Cluster) {
    let (shell, warning) = (cluster.shell(), r#"there is no IngressClass "nginx""#);
    cluster.kubectl("create ingress lost --class nginx --default-backend one:80");
    shell.eventually(format!("kubectl events --for ingress/lost | grep '{warning}'"));
    shell.output("rekind get services").success().says(warning).says("ingressClassName");
    cluster.apply(
        "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: nginx},
          spec: {controller: k8s.io/ingress-nginx}}",
    );
    let listing = shell.output("rekind get services").success();
    assert!(!listing.stderr.contains("default/lost"), "{listing}");
}

/// Needs that no cloud provider runs.
fn flags_have_their_effects(cluster: &Cluster) {
    let (shell, logs) = (cluster.shell(), cluster.scratch().path());
    balance(cluster, "open", "one", json!({"ports": [{"port": 9321, "targetPort": 80}]}));
    let pending = shell.output("rekind get services -o json | jq -e '.[0].url'").success();
    pending.says("no cloud provider is running to serve Service default/open");
    shell.run(format!(
        "rekind run cloud-provider --name gateways --listen-address 192.0.2.1 --enable-lb-port-mapping \
           --enable-default-ingress=false --enable-log-dumping --logs-dir {logs} &>/dev/null &"
    ));
    assert_eq!(url(cluster, "open", 9321), "http://192.0.2.1:9321");
    answers(cluster, "http://192.0.2.1:9321", "one");
    shell.eventually("kubectl get ingressclass -o jsonpath={..annotations} | grep false");
    shell
        .output("rekind run cloud-provider --name gateways")
        .failure()
        .says("has a cloud provider already");
    shell.run(format!("kubectl delete service open; test -e {logs}/default_open.log"));

    // kind knows nothing of the proxies, so their controller removes them.
    shell.run("kind delete cluster");
    shell.eventually(
        "left=$(podman ps -aq --filter label=dev.rekind.serves=gateways); test -z \"$left\"",
    );
}

/// Every node has etcd's image, and etcd has gRPC's health service.
fn grpc_reaches_a_real_server(cluster: &Cluster, url: &str) {
    cluster.shell().run(
        "image=$(kubectl -n kube-system get pod etcd-gateways-control-plane -o jsonpath={.spec.containers[0].image})
        kubectl run store --image $image --command -- etcd --data-dir /data \
          --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://store:2379
        kubectl expose pod store --port 2379",
    );
    let rule = json!({
        "matches": [{"method": {"service": "grpc.health.v1.Health", "method": "Check"}}],
        "backendRefs": [{"name": "store", "port": 2379}],
    });
    let spec =
        json!({"parentRefs": [{"name": "edge"}], "hostnames": ["grpc.test"], "rules": [rule]});
    apply(cluster, GATEWAY_API, "GRPCRoute", "health", spec);
    cluster.shell().eventually(format!(
        "head -c 5 /dev/zero | curl -sS --http2-prior-knowledge -H 'Host: grpc.test' -D - -o /dev/null \
           -H 'Content-Type: application/grpc' --data-binary @- {url}/grpc.health.v1.Health/Check |
         grep 'grpc-status: 0'"
    ));
}

/// The routes change while the controller runs, while it is dead, and under its successor.
fn no_request_is_lost(cluster: &Cluster, url: &str) {
    let answers = cluster.shell().run(format!(
        r#"cd {directory}
        lead() {{ kubectl patch httproute main --type json >&2 \
          -p '[{{"op": "replace", "path": "/spec/rules/0/backendRefs/0/name", "value": "'$1'"}}]'; }}
        reaches() {{ until [[ $(curl -s {url}) == $1 ]]; do sleep 0.1; done; }}
        proxies() {{ podman ps -q --filter label=dev.rekind.serves=gateways | sort; }}
        trap 'touch done' EXIT
        until [[ -e done ]]; do curl -sS --rate 100/s '{url}/?[1-20]' 2>&1 || true; done >answers &
        before=$(proxies); test -n "$before"
        for _ in 1 2 3; do lead headless; reaches two; lead one; reaches one; done
        kill -KILL $(cat ~/.local/state/rekind/gateways.cloud-provider.pid)
        lead two; sleep 1
        rekind run cloud-provider 2>log & successor=$!
        reaches two; lead one; reaches one
        kill $successor; wait $successor
        test "$(proxies)" = "$before"
        touch done; wait
        sort -u answers"#,
        directory = cluster.scratch().path(),
    ));
    assert_eq!(answers, "one\ntwo");
}
