//! `--registry-login`, against a registry that wants one.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, NODE_IMAGE};

use crate::checks::{RESTORE, dev_on, in_node, nothing_is_left};
use crate::registries::runs;

const PASSWORD: &str = "tangerine-42";
const IMAGE: &str = "private:5000/image:1";
const FLAG: &str = "--registry-login private:5000";
const CONFIG: &str =
    "{version: 0.1, storage: {inmemory: {}}, auth: {htpasswd: {realm: a, path: /files/users}},
    http: {addr: ':5000', tls: {certificate: /files/tls.crt, key: /files/tls.key}}}";

#[track_caller]
fn logins_in(cluster: &Cluster, node: &str) -> String {
    in_node(cluster, node, "cat /.docker/config.json 2>/dev/null || true")
}

#[test]
fn nodes_pull_with_the_login_that_was_asked_for_and_nothing_else_has_it() {
    let files = dev_on("podman").scratch();
    let path = files.path();
    let dev = dev_on("podman").env("REGISTRY_AUTH_FILE", &format!("{path}/auth.json"));
    let (cluster, authority) = (dev.cluster("logins"), format!("--ca-certificate {path}/tls.crt"));
    let shell = cluster.shell().clone();
    let without = shell.output(format!("rekind create cluster --image {NODE_IMAGE} {FLAG}"));
    without.failure().says("no login for private:5000").says("podman login");
    nothing_is_left(&cluster);

    // The host knows the registry by another name than the nodes do.
    files.write("registry.yaml", CONFIG);
    let _registry = dev.change(
        format!(
            r#"cd {path}; openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt \
              -subj /CN=private -addext subjectAltName=DNS:private
            perl -e 'print "me:", crypt("{PASSWORD}", q($2b$04$) . "e" x 22)' >users
            podman network exists kind || rekind run cluster --image {NODE_IMAGE} --wait 0 -- true
            podman run -d --name private --network kind -p 127.0.0.1:5005:5000 --pids-limit 0 -v {path}:/files \
              docker.io/library/registry:2.8.3 registry serve /files/registry.yaml"#
        ),
        "podman rm -ft 0 private",
    );
    dev.eventually(format!("podman login --tls-verify=false -u me -p {PASSWORD} localhost:5005"));
    dev.run(format!(
        r#"podman push --tls-verify=false {BUSYBOX_IMAGE} localhost:5005/image:1
        cd {path}; jq '.auths["private:5000"] = .auths["localhost:5005"]' auth.json >both; mv both auth.json"#
    ));

    let cluster = cluster.create(&format!("{FLAG} {authority}"));
    runs(&cluster, "first", IMAGE);
    assert!(!logins_in(&cluster, "control-plane").contains("localhost"));
    let _snapshot = shell.change("rekind create snapshot --force", "rekind delete snapshot logins");
    let encoded = shell.run(format!("printf me:{PASSWORD} | base64"));
    let leaks = shell.run(format!(
        "cd {path}; rekind export logs logs >/dev/null; podman inspect logins-control-plane >logs/inspected
        zcat -f ~/.local/share/rekind/snapshots/logins/* >logs/snapshot; grep -qa kubeadm.conf logs/snapshot
        grep -rlae {PASSWORD} -e {encoded} logs || true"
    ));
    assert_eq!(leaks, "");

    shell.run("rekind create node");
    assert!(logins_in(&cluster, "worker").contains(PASSWORD));
    shell.run(format!(
        r#"cd {path}; printf '#!/bin/sh\necho %q\n' '{{"Username":"me","Secret":"renewed"}}' >docker-credential-own
        chmod +x docker-credential-own; echo '{{"credHelpers": {{"private:5000": "own"}}}}' >helper.json
        PATH=$PATH:$PWD REGISTRY_AUTH_FILE=helper.json rekind start cluster"#
    ));
    assert!(logins_in(&cluster, "worker").contains("renewed"));

    shell.run(format!("rekind delete cluster; {RESTORE}; rekind start cluster"));
    assert_eq!(logins_in(&cluster, "control-plane"), "");
    shell.run(format!("rekind delete cluster; {RESTORE} {FLAG}"));
    runs(&cluster, "second", IMAGE);
}

#[test]
fn docker_and_nerdctl_have_theirs_in_dockers_file() {
    for engine in ["docker", "nerdctl"] {
        let files = dev_on(engine).scratch();
        files.write(
            "config.json",
            r#"{"auths": {"https://index.docker.io/v1/": {"auth": "bWU6d29yZA=="}}}"#,
        );
        let dev = dev_on(engine).env("DOCKER_CONFIG", files.path());
        let cluster = dev.cluster("logins").create("--registry-login docker.io");
        let expected = r#"{"auths":{"docker.io":{"password":"word","username":"me"}}}"#;
        assert_eq!(logins_in(&cluster, "control-plane"), expected);
    }
}
