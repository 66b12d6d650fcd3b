//! `update cluster`. Limits and metrics need cgroup controllers, and so are in `vm`.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, Output};

use crate::checks::{
    HEADER, PAGE, all_ready, dev, dev_on, fetch_in_pod, in_node, listed, nothing_is_left, pods_talk,
};
use crate::engine_images::{builds, runs_a_new_build};
use crate::registries::{push, runs, upstream};

const UPDATE: &str = "rekind update cluster";

#[track_caller]
fn update(cluster: &Cluster, flags: &str) -> Output {
    cluster.shell().output(format!("{UPDATE} {flags}"))
}

#[track_caller]
fn pulls(cluster: &Cluster, image: &str) -> bool {
    cluster
        .shell()
        .output(format!("$ENGINE exec {}-worker crictl pull {image}", cluster.name()))
        .status
        == 0
}

#[test]
fn every_setting_goes_on_and_off() {
    let files = dev().scratch();
    let path = files.path();
    files.write("auth.json", r#"{"auths": {"company:5000": {"auth": "bWU6d29yZA=="}}}"#);
    files.write("config.json", r#"{"auths": {"company:5000": {"auth": "bWU6d29yZA=="}}}"#);
    let dev =
        dev().env("REGISTRY_AUTH_FILE", &format!("{path}/auth.json")).env("DOCKER_CONFIG", path);
    dev.run(format!(
        "cd {path}; openssl req -x509 -newkey rsa:2048 -nodes -keyout company.key -out company.crt \
           -subj /CN=company -addext subjectAltName=DNS:company"
    ));
    let _caches = dev.change("true", "rekind delete caches http://public:5000");
    let cluster = dev.cluster("updated").create("--workers 1 --wait 2m");
    let shell = cluster.shell();
    pods_talk(&cluster, "worker", "worker");
    let (_company, public) =
        (upstream(shell, &files, "company", 5005), upstream(shell, &files, "public", 5004));
    let untouched =
        "kubectl get pods -o jsonpath={..containerID}; $ENGINE inspect -f {{.Id}} updated-worker";
    let (before, bundle) = (
        shell.run(untouched),
        in_node(&cluster, "worker", "cat /etc/ssl/certs/ca-certificates.crt"),
    );
    assert!(!pulls(&cluster, "company:5000/image:1"));

    let on = format!(
        "--registry=5008 --registry-cache http://public:5000 --registry-login company:5000 --engine-images \
         --ca-certificate {path}/company.crt --ingress-ports 18091 --port 18090:30080"
    );
    let planned = update(&cluster, &format!("{on} --dry-run")).success().stdout;
    assert_eq!(planned.lines().count(), 7, "{planned}");
    assert!(listed(shell, "ports").iter().all(|it| it["hostPort"] != 18090));
    update(&cluster, &on).success();
    update(&cluster, &on).success().says("Nothing was to change");
    assert_eq!(shell.run(untouched), before);
    push(shell, "localhost:5008/mine:1");
    runs(&cluster, "mine", "localhost:5008/mine:1");
    assert!(
        cluster
            .kubectl("-n kube-public get configmap local-registry-hosting -o yaml")
            .contains("5008")
    );
    assert!(pulls(&cluster, "company:5000/image:1") && pulls(&cluster, "public:5000/image:1"));
    drop(public);
    assert!(pulls(&cluster, "public:5000/image:1"), "the cache has it");
    assert!(in_node(&cluster, "worker", "cat /.docker/config.json").contains("word"));
    let _images = builds(shell);
    runs_a_new_build(&cluster, "");
    cluster.kubectl("create ingress shop --rule '/*=web:80'");
    cluster.kubectl("expose pod web --name balanced --type LoadBalancer --port 80");
    shell.eventually(
        "kubectl get service balanced -o jsonpath={.status.loadBalancer.ingress} | grep ip",
    );
    for port in [18090, 18091] {
        assert_eq!(shell.eventually(format!("curl -fsS -m 5 127.0.0.1:{port}")), PAGE);
    }
    shell.run(
        "rekind stop cluster; rekind start cluster --wait 2m; kubectl delete pods -l run --now",
    );
    assert_eq!(shell.eventually("curl -fsS -m 5 127.0.0.1:18091"), PAGE);

    let off = "--registry=false --cloud-provider=false --without engine-images --without registry-cache \
        --without registry-login=company:5000 --without ca-certificate --without port=18090";
    update(&cluster, off).failure().says("the images that were pushed").says("--force");
    assert_eq!(shell.run("curl -fsS -m 5 127.0.0.1:18090"), PAGE);
    let before = shell.run(untouched);
    update(&cluster, &format!("{off} --force")).success();
    for image in
        ["company:5000/image:1", "public:5000/image:1", "localhost:5008/mine:1", BUSYBOX_IMAGE]
    {
        assert!(!pulls(&cluster, image), "{image}");
    }
    assert_eq!(in_node(&cluster, "worker", "cat /etc/ssl/certs/ca-certificates.crt"), bundle);
    let left = "ls /.docker; find /etc/containerd/mirrors.d -type f";
    assert_eq!(in_node(&cluster, "worker", left), "");
    let helpers = "$ENGINE ps -aq --filter label=dev.rekind.serves=updated; pgrep -f '[r]ekind run .*updated' || true";
    assert_eq!(shell.run(helpers), "");
    cluster.kubectl("delete service balanced --timeout 20s");
    assert_eq!(shell.run(untouched), before);
    assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
}

fn a_replaced_node_keeps_its_name_address_and_data(engine: &str) {
    let cluster = dev_on(engine).cluster("replaced").create("--wait 2m");
    let (shell, path) = (cluster.shell(), cluster.scratch().path());
    cluster.scratch().write("source/word", "mounted");
    pods_talk(&cluster, "control-plane", "control-plane");
    in_node(
        &cluster,
        "control-plane",
        "mkdir /data; echo kept | tee /data/file /var/local/file /tmp/file",
    );
    let identity = "rekind get nodes -o json | jq -c '.[] | .addresses, (.ports[] | select(.containerPort == 6443))'
        $ENGINE inspect replaced-control-plane | grep -o 'dev.rekind.creation.*'
        kubectl get nodes,pods -o jsonpath={.items[*].metadata.uid}";
    let before = shell.run(identity);
    let is_whole = || {
        assert_eq!(shell.run(identity), before);
        let files = in_node(&cluster, "control-plane", "cat /data/file /var/local/file /tmp/file");
        assert_eq!(files, "kept\nkept\nkept");
        assert_eq!(fetch_in_pod(&cluster, "web.default"), PAGE);
    };
    update(&cluster, &format!("--mount {path}/source:/data")).failure().says("such as /data/file");
    update(&cluster, &format!("--mount {path}/absent:/src")).failure().says("does not exist");
    update(&cluster, "--subnet 10.7.0.0/24")
        .failure()
        .says("cannot change in a cluster that exists: subnet");

    update(&cluster, &format!("--mount {path}/source:/src --device /dev/zero --wait 2m")).success();
    assert_eq!(in_node(&cluster, "control-plane", "cat /src/word"), "mounted");
    is_whole();

    let node = "nodes: [{labels: {tier: front}, extraPortMappings: [{containerPort: 30080, hostPort: 18092}]}]";
    let config = cluster.scratch().write("config.yaml", format!("{HEADER}{node}"));
    update(&cluster, &format!("--config {config} --wait 2m"))
        .success()
        .says("unmount /src")
        .says("take away /dev/zero");
    assert_eq!(shell.eventually("curl -fsS -m 5 127.0.0.1:18092"), PAGE);
    assert_eq!(cluster.kubectl("get nodes -l tier=front -o name"), "node/replaced-control-plane");
    in_node(&cluster, "control-plane", "! test -e /src/word");
    is_whole();

    // It is killed while the node has no container.
    cluster.scratch().write("config.yaml", HEADER);
    shell.run(format!(
        "{UPDATE} --config {config} & until [[ -e ~/.local/share/rekind/parked/replaced ]] && ! $ENGINE exec replaced-control-plane true
        do sleep 0.05; done; kill -KILL $!; rekind start cluster --wait 2m"
    ));
    assert_eq!(cluster.kubectl("get nodes -l tier -o name"), "");
    assert_eq!(listed(shell, "ports").len(), 1);
    is_whole();
    shell.run("rekind delete cluster");
    nothing_is_left(&cluster);
}

#[test]
fn podman_replaces_a_node() {
    a_replaced_node_keeps_its_name_address_and_data("podman");
}

#[test]
fn docker_replaces_a_node() {
    a_replaced_node_keeps_its_name_address_and_data("docker");
}

#[test]
fn nerdctl_replaces_a_node() {
    a_replaced_node_keeps_its_name_address_and_data("nerdctl");
}

#[test]
fn nodes_come_and_go() {
    let cluster = dev().cluster("scaled").create("--wait 2m");
    update(&cluster, "--workers 1 --control-planes 2 --wait 3m").success().says("load balancer");
    all_ready(&cluster, 3);
    pods_talk(&cluster, "worker", "control-plane2");
    let shrink = "--workers 0 --control-planes 1";
    update(&cluster, shrink).failure().says("would go the pod default/").says("--force");
    all_ready(&cluster, 3);
    update(&cluster, &format!("{shrink} --force --wait 3m")).success();
    all_ready(&cluster, 1);
    cluster.run_pod("alone", "sleep 9999");
}
