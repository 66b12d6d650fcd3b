//! The local registry, the pull-through cache and company authorities.

use rekind_tests::{BUSYBOX_IMAGE, Change, Cluster, Scratch, Shell};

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

/// A registry on the nodes' network that has `image:1`. It publishes `port`, and has TLS if there
/// is a certificate of its name in `files`.
pub(crate) fn upstream(shell: &Shell, files: &Scratch, name: &str, port: u16) -> Change {
    let tls = format!("{{certificate: /files/{name}.crt, key: /files/{name}.key}}");
    let tls = if name == "company" { &tls } else { "{}" };
    let config = format!(
        "{{version: 0.1, http: {{addr: ':5000', tls: {tls}}}, storage: {{inmemory: {{}}}}}}"
    );
    files.write(&format!("{name}.yaml"), config);
    let server = shell.change(
        format!(
            "PATH=$PATH:/usr/sbin $ENGINE run -d --name {name} --network kind -p 127.0.0.1:{port}:5000 \
               --pids-limit 0 -v {}:/files docker.io/library/registry:2.8.3 registry serve /files/{name}.yaml",
            files.path()
        ),
        format!("PATH=$PATH:/usr/sbin $ENGINE rm -f {name}"),
    );
    push(shell, &format!("localhost:{port}/image:1"));
    server
}

#[test]
fn pods_pull_from_the_registry_through_the_cache_and_with_a_company_authority() {
    let dev = dev();
    let files = dev.scratch();
    dev.run(format!(
        "cd {}; openssl req -x509 -newkey rsa:2048 -nodes -keyout company.key -out company.crt \
           -subj /CN=company -addext subjectAltName=DNS:company",
        files.path()
    ));
    let _caches = dev.change("rekind delete caches", "rekind delete caches");
    let cache = "--registry-cache http://public:5000";
    let authority = format!("--ca-certificate {}/company.crt", files.path());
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
        "rekind create cluster --name second --registry 5001 --image localhost/rekind/busybox:1";
    shell.output(second).failure().says("5001 is already in use");

    // Layers that the node has would not be fetched, and so would not be cached.
    let crictl = "$ENGINE exec pushed-control-plane crictl";
    shell.run("kubectl delete pod mine --now");
    // The kubelet removes a container some time after its pod, and until then it holds its layers.
    shell.eventually(format!(
        "left=$({crictl} ps --all --quiet --name '^mine$'); test -z \"$left\""
    ));
    shell.run(format!("{crictl} rmi localhost:5001/mine:1"));
    let _company = upstream(shell, &files, "company", 5003);
    shell.run(format!("{crictl} pull company:5000/image:1; {crictl} rmi company:5000/image:1"));

    // A cache that is stopped starts with a cluster that uses it.
    let public = upstream(shell, &files, "public", 5004);
    let stop_cache = format!("$ENGINE stop -t 0 {}", listed(&dev, "caches")[0]["name"]);
    shell.run(format!("{stop_cache}; rekind start cluster"));
    runs(&first, "cached", "public:5000/image:1");
    shell.run("rekind delete cluster");
    nothing_is_left(&first);

    drop(public);
    dev.run(stop_cache);
    runs(&dev.cluster("offline").create(cache), "cached", "public:5000/image:1");
}
