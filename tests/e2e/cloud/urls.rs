//! URLs that stay: pinned host ports, host names, and a second cluster beside the first.

use rekind_tests::{Cluster, NODE_IMAGE};
use serde_json::json;

use super::{GATEWAY_API, answers, apply, backend, balance, gateway, url};
use crate::checks::dev_on;

#[track_caller]
fn pin(cluster: &Cluster, object: &str, ports: &str) {
    cluster.kubectl(&format!("annotate --overwrite {object} rekind.dev/pinned-ports={ports}"));
}

#[track_caller]
fn is_listed_and_answers(cluster: &Cluster, object: &str, url: &str) {
    cluster.shell().eventually(format!(
        "rekind get services | tr -s ' ' | grep -x '{object} [0-9]*/tcp {url}'"
    ));
    answers(cluster, url, "one");
}

#[test]
fn pins_hold_and_every_url_works_as_printed() {
    let cluster = dev_on("podman").cluster("urls").create("--ingress-ports 8080 --registry");
    let shell = cluster.shell();
    cluster.load_busybox();
    backend(&cluster, "one", json!({}));

    // It would have taken the Ingress's port.
    balance(&cluster, "first", "one", json!({}));
    assert_ne!(url(&cluster, "first", 80), "http://127.0.0.1:8080");
    cluster.kubectl("create ingress shop --rule 'shop.localhost/*=one:80' --rule 'shop.example/index.html=one:80'");
    is_listed_and_answers(&cluster, "Ingress default shop", "http://shop.localhost:8080");
    is_listed_and_answers(
        &cluster,
        "Ingress default shop",
        "http://shop.example.localhost:8080/index.html",
    );

    // A pin takes its port from one that has it by chance.
    gateway(&cluster, json!([{"name": "http", "port": 18501, "protocol": "HTTP"}]));
    is_listed_and_answers(&cluster, "HTTPRoute default main", "http://127.0.0.1:18501");
    pin(&cluster, "service/first", "18501");
    is_listed_and_answers(&cluster, "Service default first", "http://127.0.0.1:18501");
    pin(&cluster, "gateway/edge", "18501=18502");
    let spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": ["api.test"], "rules": [{"backendRefs": [{"name": "one", "port": 80}]}]});
    apply(&cluster, GATEWAY_API, "HTTPRoute", "api", spec);
    is_listed_and_answers(&cluster, "HTTPRoute default api", "http://api.test.localhost:18502");

    // One that cannot be had changes nothing.
    let busy = shell.echo_server();
    for (ports, cause) in [
        ("8080", "pinned by the cluster"),
        ("81=1", "no port"),
        ("80", "is privileged"),
        (busy.port(), "already in use"),
    ] {
        pin(&cluster, "service/first", ports);
        shell.eventually(format!("kubectl events --for service/first | grep '{cause}'"));
        is_listed_and_answers(&cluster, "Service default first", "http://127.0.0.1:18501");
    }
    let freed = format!("http://127.0.0.1:{}", busy.port());
    drop(busy);
    is_listed_and_answers(&cluster, "Service default first", &freed);

    let second = dev_on("podman").cluster("urls-clone");
    let create = format!("rekind create cluster --image {NODE_IMAGE}");
    for flag in ["--ingress-ports 8080", "--registry 5001"] {
        second.shell().output(format!("{create} {flag}")).failure().says("is already in use");
    }
    second
        .shell()
        .output(format!("{create} --ingress-ports 80,443"))
        .failure()
        .says("80 is privileged");
    let _snapshot = shell.change("rekind create snapshot --force", "rekind delete snapshot urls");
    second.shell().run("rekind create cluster --from-snapshot urls --name urls-clone");
    answers(&second, &url(&second, "first", 80), "one");
    answers(&second, &format!("-H 'Host: shop.localhost' {}", url(&second, "shop", 80)), "one");

    shell.run("rekind stop cluster");
    second
        .shell()
        .output(format!("rekind delete cluster; {create} --registry"))
        .success()
        .says("localhost:5002");
    shell
        .run("rekind start cluster; curl -sSf --retry 5 --retry-all-errors localhost:500{1,2}/v2/");
    is_listed_and_answers(&cluster, "Service default first", &freed);
}
