//! The user's machine, from a pod.

use rekind_tests::{Cluster, Server};

use crate::checks::{dev_on, in_node};

/// Sends megabytes each way at once on several connections, each of which is half closed at its end.
#[track_caller]
pub(crate) fn echoes(cluster: &Cluster, address: &str) {
    cluster.shell().eventually(format!(
        "kubectl exec client -- timeout 60 sh -ec 'head -c 4000000 /dev/urandom >/tmp/sent
          for n in 1 2 3; do nc {address} </tmp/sent >/tmp/$n & done; wait
          for n in 1 2 3; do cmp /tmp/sent /tmp/$n; done'"
    ));
}

#[track_caller]
fn answers(cluster: &Cluster, address: &str) -> bool {
    cluster.kubectl(&format!("exec client -- sh -c 'echo hello | timeout 3 nc {address} || true'"))
        == "hello"
}

fn reaches_the_host(engine: &str) -> (Cluster, Server) {
    let cluster = dev_on(engine).cluster("hosted").create("");
    let (shell, echo, private) =
        (cluster.shell(), cluster.shell().echo_server(), cluster.shell().echo_server());
    cluster.load_busybox();
    cluster.run_pod("client", "sleep 9999");
    let public = shell.registry();
    for name in ["host.docker.internal", "host.containers.internal"] {
        // Without the last dot it would be tried in the node's search domains, and no server outside answers.
        shell.eventually(format!(
            "kubectl exec client -- timeout 5 wget -qO- {name}.:{}/v2/",
            public.port()
        ));
    }

    shell.run(format!("rekind create host-service db {} --service-port 5432", echo.port()));
    echoes(&cluster, "db.default 5432");
    shell.eventually(
        "test -z \"$($ENGINE exec hosted-control-plane find /run/rekind/listeners -name '*.in')\"",
    );
    let node = cluster.kubectl("get nodes -o jsonpath={..addresses[0].address}");
    for host in ["host.docker.internal.", "db.default", &node] {
        assert!(!answers(&cluster, &format!("{host} {}", private.port())), "{host}");
    }

    shell.run("rekind stop cluster; rekind start cluster");
    echoes(&cluster, "db.default 5432");
    (cluster, echo)
}

#[test]
fn on_docker() {
    let _hosted = reaches_the_host("docker");
}

#[test]
fn on_nerdctl() {
    let _hosted = reaches_the_host("nerdctl");
}

#[test]
fn on_podman() {
    let (cluster, echo) = reaches_the_host("podman");
    let (shell, port) = (cluster.shell(), echo.port());
    for (arguments, cause) in [
        ("kubernetes 1", "is not a host service"),
        ("Db 1", "lower-case"),
        ("db 0", "PORT"),
        ("db 1 --namespace absent", "\"absent\" not found"),
    ] {
        shell.output(format!("rekind create host-service {arguments}")).failure().says(cause);
    }

    // The API server calls a webhook from the node's own network, as this does.
    let web = shell.web_server(false, "return 200 hooked;");
    shell.run(format!(
        "rekind create host-service hook 1; rekind create host-service hook {} --service-port 443",
        web.port()
    ));
    let hook = cluster.kubectl("get service hook -o jsonpath={.spec.clusterIP}");
    assert_eq!(
        in_node(
            &cluster,
            "control-plane",
            &format!("curl -s -m 5 --retry 9 --retry-all-errors {hook}:443")
        ),
        "hooked"
    );

    // What the cluster says of a port opens none.
    shell.run(format!("kubectl label service hook --overwrite rekind.dev/host-service={port}; rekind stop cluster; rekind start cluster"));
    assert_eq!(
        shell.eventually("kubectl exec client -- timeout 5 wget -qO- hook.default:443"),
        "hooked"
    );

    shell.run("kubectl delete service db; rekind delete host-service hook");
    shell.eventually("! pgrep -f '[r]un host-service'");
    shell.eventually("test -z \"$(podman exec hosted-control-plane ss -Hlt 'sport > 61000')\"");
    shell.output("rekind delete host-service hook").failure().says("no host service default/hook");
    assert_eq!(shell.run("find ~/.local/state/rekind/hosted.host-services -type f"), "");
}
