//! The cloud provider, with real traffic.

mod bundles;
mod gateways;
mod services;
mod urls;

use rekind_tests::{Cluster, retry};
use serde_json::{Value, json};

use crate::checks::{dev_on, listed, nothing_is_left};

pub(crate) const LIMIT: std::time::Duration = std::time::Duration::from_secs(120);

#[test]
fn on_docker() {
    a_service_and_an_ingress("docker");
}

#[test]
fn on_nerdctl() {
    a_service_and_an_ingress("nerdctl");
}

fn a_service_and_an_ingress(engine: &str) {
    let cluster = dev_on(engine).cluster(&format!("cloud-{engine}")).create("--cloud-provider");
    cluster.load_busybox();
    backend(&cluster, "one", json!({}));
    balance(&cluster, "lb", "one", json!({}));
    answers(&cluster, &url(&cluster, "lb", 80), "one");
    an_ingress_serves_https(&cluster);
    let find_provider = "pgrep -f \"[r]un cloud-provider.*$KIND_CLUSTER_NAME\"";
    cluster.shell().run(find_provider);
    cluster.shell().run("rekind delete cluster");
    nothing_is_left(&cluster);
    cluster.shell().eventually(format!("! {find_provider}"));
}

/// Needs the backend `one`.
fn an_ingress_serves_https(cluster: &Cluster) {
    let certificate = certificate(cluster, "default", "shop.test");
    let paths = |path, kind| json!({"paths": [{"path": path, "pathType": kind, "backend": {"service": {"name": "one", "port": {"name": "web"}}}}]});
    let spec = json!({
        "tls": [{"hosts": ["shop.test"], "secretName": "shop.test"}],
        "rules": [
            {"host": "shop.test", "http": paths("/", "Prefix")},
            {"host": "*.wild.test", "http": paths("/", "Exact")},
        ],
    });
    apply(cluster, "networking.k8s.io/v1", "Ingress", "shop", spec);
    answers(cluster, &https(&url(cluster, "shop", 443), "shop.test", &certificate), "one");
    let plain = url(cluster, "shop", 80);
    answers(cluster, &format!("-H 'Host: a.wild.test' {plain}"), "one");
    for request in [
        format!("-H 'Host: a.b.wild.test' {plain}"),
        format!("-H 'Host: a.wild.test' {plain}/index.html"),
    ] {
        assert_eq!(cluster.shell().run(format!("curl -s -w '%{{http_code}}' {request}")), "404");
    }
    cluster.kubectl("wait ingress/shop --for jsonpath={.status.loadBalancer.ingress[0].ip}");
    let table = cluster.shell().run("rekind get services | tr -s ' '");
    for host in ["shop.test", "any.wild.test"] {
        let named = plain.replace("127.0.0.1", &format!("{host}.localhost"));
        assert!(
            table.lines().any(|row| row == format!("Ingress default shop 80/tcp {named}")),
            "{table}"
        );
        answers(cluster, &named, "one");
    }
}

/// `name` may start with a namespace and a slash.
#[track_caller]
pub(crate) fn apply(cluster: &Cluster, api_version: &str, kind: &str, name: &str, spec: Value) {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let metadata = json!({"name": name, "namespace": namespace});
    cluster.apply(
        &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
            .to_string(),
    );
}

/// A pod that answers with its name, and a Service of that name.
#[track_caller]
pub(crate) fn backend(cluster: &Cluster, name: &str, pod_spec: Value) {
    cluster.run_pod_with(name, "hostname >/var/www/index.html; httpd -f -h /var/www", pod_spec);
    let spec = json!({"selector": {"app": name}, "ports": [{"name": "web", "port": 80}]});
    apply(cluster, "v1", "Service", name, spec);
}

/// A LoadBalancer Service on port 80, unless `spec` has other ports.
#[track_caller]
pub(crate) fn balance(cluster: &Cluster, name: &str, app: &str, mut spec: Value) {
    spec["type"] = "LoadBalancer".into();
    for (field, default) in [("selector", json!({"app": app})), ("ports", json!([{"port": 80}]))] {
        spec.as_object_mut().unwrap().entry(field).or_insert(default);
    }
    apply(cluster, "v1", "Service", name, spec);
}

/// What `get services` says. An empty name stands for any Ingress.
#[track_caller]
pub(crate) fn url(cluster: &Cluster, name: &str, port: u16) -> String {
    retry(LIMIT, || {
        let all = listed(cluster.shell(), "services");
        let found = all.iter().find(|it| it["name"] == name && it["port"] == port);
        let log = || cluster.shell().run("cat ~/.local/state/rekind/*.log || true");
        found.map(|it| it["url"].as_str().unwrap().to_owned()).ok_or_else(log)
    })
}

#[track_caller]
pub(crate) fn answers(cluster: &Cluster, request: &str, expected: &str) {
    cluster
        .shell()
        .eventually(format!("curl -sS --max-time 5 {request} | diff - <(echo {expected})"));
}

/// Makes a Secret that is named after `host`, and returns the certificate's path.
#[track_caller]
pub(crate) fn certificate(cluster: &Cluster, namespace: &str, host: &str) -> String {
    let path = format!("{}/{host}", cluster.scratch().path());
    cluster.shell().run(format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout {path}.key -out {path} -subj /CN={host} \
           -addext subjectAltName=DNS:{host}
        kubectl -n {namespace} create secret tls {host} --cert {path} --key {path}.key"
    ));
    path
}

/// curl's arguments for reaching `url` under the name `host`, trusting `certificate` alone.
fn https(url: &str, host: &str, certificate: &str) -> String {
    format!(
        "--cacert {certificate} --connect-to ::{} https://{host}",
        url.strip_prefix("https://").unwrap()
    )
}

const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";

/// The Gateway `edge`, and the HTTPRoute `main`, which leads to the Service `one`.
#[track_caller]
pub(crate) fn gateway(cluster: &Cluster, listeners: Value) {
    let spec = json!({"gatewayClassName": "cloud-provider-kind", "listeners": listeners});
    apply(cluster, GATEWAY_API, "Gateway", "edge", spec);
    let spec = json!({"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": [{"name": "one", "port": 80}]}]});
    apply(cluster, GATEWAY_API, "HTTPRoute", "main", spec);
}
