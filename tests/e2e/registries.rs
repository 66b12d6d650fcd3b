//! The local registry, the pull-through cache and company authorities.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, Shell};

use crate::checks::{dev, listed, nothing_is_left};

#[track_caller]
pub(crate) fn push(shell: &Shell, name: &str) {
    shell.eventually(format!("podman push --tls-verify=false {BUSYBOX_IMAGE} {name}"));
}

#[track_caller]
pub(crate) fn runs(cluster: &Cluster, pod: &str, image: &str) {
    cluster.shell().run(format!(
        "kubectl run {pod} --image {image} --image-pull-policy Always -- sleep 999
        kubectl wait pod {pod} --for condition=Ready --timeout 90s || {{ kubectl describe pod {pod}; false; }}"
    ));
}

#[test]
fn pods_pull_from_the_registry_through_the_cache_and_with_a_company_authority() {
    let dev = dev();
    // Rootless Podman's containers cannot reach the host's own address, which others' can.
    let host =
        if dev.run("echo $ENGINE") == "podman" { "host.containers.internal" } else { "192.0.2.1" };
    let upstream = dev.registry();
    push(&dev, &format!("localhost:{}/cached:1", upstream.port()));
    let proxy = format!("location / {{ proxy_pass http://127.0.0.1:{}; }}", upstream.port());
    let company = dev.web_server(true, &proxy);
    let _caches = dev.change("rekind delete caches", "rekind delete caches");
    let cache = format!("--registry-cache http://{host}:{}", upstream.port());
    let cached = format!("{host}:{}/cached:1", upstream.port());

    let authority = format!("--ca-certificate {}/server.crt", company.files().path());
    let first = dev.cluster("pushed").create(&format!("--registry {cache} {authority}"));
    let shell = first.shell();
    push(shell, "localhost:5001/mine:1");
    runs(&first, "mine", "localhost:5001/mine:1");
    let hosting =
        first.kubectl("-n kube-public get configmap local-registry-hosting -o jsonpath={.data}");
    assert!(
        hosting.contains("localRegistryHosting.v1") && hosting.contains("localhost:5001"),
        "{hosting}"
    );
    assert_eq!(shell.run("rekind get nodes"), "pushed-control-plane");
    let second =
        "rekind create cluster --name second --registry --image localhost/rekind/busybox:1";
    shell.output(second).failure().says("5001 is already in use");

    // Layers that the node has would not be fetched, and so would not be cached.
    let node = "$ENGINE exec pushed-control-plane";
    shell.run(format!("kubectl delete pod mine --now; {node} crictl rmi localhost:5001/mine:1"));
    shell.run(format!("{node} crictl pull {host}:{}/cached:1", company.port()));
    shell.run(format!("{node} crictl rmi {host}:{}/cached:1", company.port()));
    runs(&first, "cached", &cached);
    shell.run("rekind delete cluster");
    nothing_is_left(&first);

    // The cache has to start while its upstream is gone.
    drop(upstream);
    dev.run(format!("$ENGINE stop -t 0 {}", listed(&dev, "caches")[0]["name"]));
    runs(&dev.cluster("offline").create(&cache), "cached", &cached);
}
