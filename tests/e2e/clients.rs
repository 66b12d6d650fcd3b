//! Unmodified tools on a cluster that rekind makes under the name `kind`, beside Docker and Podman.

use std::time::Duration;

use rekind_tests::{BUSYBOX_IMAGE, Change, Cluster, NODE_IMAGE, Scratch, Shell, quote, testbed};

use crate::checks::{dev_on, linked_as_kind};
use crate::cloud::answers;
use crate::manual::{EDITS, INNER_LOOP, example, shop_is_written};

const HUB_PORT: u16 = 5009;
const IMAGE: &str = "localhost/rekind/node:clients";

/// A workstation with no internet, on which a small registry stands in for Docker Hub.
struct Workstation {
    shell: Shell,
    _hub: Change,
    files: Scratch,
}

impl Workstation {
    fn with(tools: &[(&str, &str)]) -> Self {
        let (dev, files) = linked_as_kind();
        let mut path = dev.run("echo $PATH");
        for (tool, version) in tools {
            testbed(&["part", tool, version]);
            path += &format!(":/share/{tool}:/share/{tool}/bin");
        }
        // The tools cannot be told of a node image, and the default one cannot be pulled.
        let kind = format!(
            "#!/bin/bash\n[[ $1 != create ]] || set -- \"$@\" --image {IMAGE}\nexec -a kind rekind \"$@\"\n"
        );
        files.write("kind", kind);
        files.write("node/hosts.toml", "[host.'http://hub:5000']\n");
        files.write(
            "node/Dockerfile",
            format!("FROM {NODE_IMAGE}\nCOPY hosts.toml /etc/containerd/certs.d/docker.io/\n"),
        );
        files.write("web/Dockerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN echo hello >/var/www/index.html\nCMD httpd -f -h /var/www & trap exit TERM; wait\n"));
        let shell = dev.env("PATH", &path).limit(Duration::from_secs(900));
        let hub = shell.change(
            format!(
                "cd {directory}; chmod +x kind
                docker network inspect kind >/dev/null || docker network create kind --subnet 172.18.0.0/16 --gateway 172.18.0.1
                docker run -d --name hub --network kind -p 127.0.0.1:{HUB_PORT}:5000 -e REGISTRY_STORAGE=inmemory \
                  docker.io/library/registry:2.8.3 sh -c 'echo version: 0.1 >c; REGISTRY_HTTP_ADDR=:5000 exec registry serve c'
                docker build -q -t {IMAGE} node
                for name in nginx:latest nginx:1.16.0 busybox:latest; do
                  docker build -q -t localhost:{HUB_PORT}/library/$name web
                  docker push localhost:{HUB_PORT}/library/$name
                done",
                directory = files.path()
            ),
            format!("docker rm -f hub; docker rmi {IMAGE} localhost:{HUB_PORT}/library/{{nginx:{{latest,1.16.0}},busybox}}"),
        );
        Self { shell, _hub: hub, files }
    }

    #[track_caller]
    fn cluster(&self, flags: &str) -> Cluster {
        let cluster = self.shell.cluster("kind");
        cluster
            .shell()
            .run(format!("kind create cluster {flags}; docker inspect kind-control-plane"));
        cluster
    }
}

#[test]
fn helm_installs_and_tests_its_own_chart() {
    let station = Workstation::with(&[("helm", "4.2.0")]);
    let cluster = station.cluster("");
    let log = cluster.shell().run(format!(
        "cd {}; helm create shop; helm install shop ./shop --wait; helm test shop",
        station.files.path()
    ));
    assert!(log.contains("Succeeded"), "{log}");
}

#[test]
fn ko_loads_into_the_nodes_by_itself() {
    let station = Workstation::with(&[("ko", "0.18.1"), ("toolchain", "go")]);
    let (cluster, files) = (station.cluster("--workers 1"), &station.files);
    files.write("app/go.mod", "module example.test/app\n");
    files.write("app/main.go", "package main\n\nfunc main() { println(\"built by ko\") }\n");
    let ko = format!(
        "KO_DOCKER_REPO=kind.local KO_DEFAULTBASEIMAGE=localhost:{HUB_PORT}/library/busybox ko build ."
    );
    cluster
        .shell()
        .run(format!("cd {}/app; kubectl run app --restart Never --image $({ko})", files.path()));
    cluster.shell().eventually("kubectl logs app | grep -x 'built by ko'");
}

#[test]
fn tilt_loads_with_kind_and_pushes_to_a_registry_that_it_discovers() {
    let station = Workstation::with(&[("tilt", "0.36.3")]);
    let files = &station.files;
    files.write("Tiltfile", "docker_build('shop', 'web')\nk8s_yaml('shop.yaml')\n");
    for (flags, method) in
        [("", "Loading image to KIND"), ("--registry", "Pushing localhost:5001/shop")]
    {
        let cluster = station.cluster(flags);
        let log = cluster.shell().run(format!(
            "cd {}; kubectl create deployment shop --image shop --dry-run=client -o yaml >shop.yaml
            TILT_DISABLE_ANALYTICS=1 XDG_DATA_HOME=$PWD TILT_DEV_DIR=$PWD tilt ci",
            files.path()
        ));
        assert!(log.contains(method) && log.contains("SUCCESS"), "{log}");
        assert_eq!(cluster.kubectl("exec deployment/shop -- wget -qO- localhost"), "hello");
    }
}

#[test]
fn the_examples_of_e2e_framework_pass() {
    let station = Workstation::with(&[("e2e-framework", "v0.7.0"), ("helm", "4.2.0")]);
    let shell =
        station.shell.clone().env("KUBECONFIG", &format!("{}/kubeconfig", station.files.path()));
    let examples = shell.run("ls /share/e2e-framework");
    assert!(examples.contains("multi_cluster"), "{examples}");
    for example in examples.lines() {
        // Some write their logs beside themselves.
        let log = shell.run(format!(
            "cd {}; cp -r /share/e2e-framework/{example} .; cd {example}; ./test -test.v",
            station.files.path()
        ));
        assert!(log.contains("--- PASS"), "{example}: {log}");
    }
    assert_eq!(shell.run("kind get clusters"), "");
}

#[test]
fn tilt_follows_the_three_edits_of_the_manual_on_podman() {
    testbed(&["part", "tilt", "0.36.3"]);
    let cluster = dev_on("podman").cluster("kind");
    let (shell, here) = (cluster.shell(), cluster.scratch().path());
    let _images = shop_is_written(&cluster);
    let _tilt = shell.change(
        format!(
            "cd {here}; export PATH=$PATH:/share/tilt TILT_DISABLE_ANALYTICS=1 TILT_DEV_DIR=$PWD/../tilt-$$
            setsid bash -ec {} &>$KUBECONFIG.log </dev/null & echo $! >$KUBECONFIG.pid",
            quote(&example(INNER_LOOP, "With Tilt"))
        ),
        format!("cat {here}/*.log >&2; kill -- -$(cat $KUBECONFIG.pid); rm -rf /var/tmp/tilt-*"),
    );
    answers(&cluster, "http://shop.localhost:8080", "Hello");
    for (heading, url, page) in EDITS {
        shell.run(format!("cd {here}; {}", example(INNER_LOOP, heading).lines().next().unwrap()));
        answers(&cluster, url, page);
    }
}
