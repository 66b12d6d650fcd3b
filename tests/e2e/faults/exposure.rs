//! Nothing is open, privileged or shown that need not be.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, NODE_IMAGE, Shell};

use crate::checks::{HEADER, dev, listed};

const PROXY: &str = "http://pat:tangerine42@192.0.2.1:3128";
const LOGIN: &str = r#"containerdConfigPatches:
- |
  [plugins."io.containerd.grpc.v1.cri".registry.configs."private.test".auth]
  username = "pat"
  password = "clementine7"
"#;
const PASSWORDS: &str = "-e tangerine42 -e clementine7";
const NONE: &str = "0000000000000000";

#[test]
fn a_cluster_behind_a_proxy_shows_no_password_and_lends_no_privilege() {
    let dev = dev().env("HTTPS_PROXY", PROXY).env("NO_PROXY", "127.0.0.1");
    let dev = dev.env("REKIND_LOAD_BALANCER_IMAGE", "docker.io/envoyproxy/envoy:v1.36.2");
    let _cache = dev.change("true", "rekind delete caches http://absent.test:5000");
    let flags =
        "--autostart --cloud-provider --port 28417:30080 --registry-cache http://absent.test:5000";
    let cluster = dev.cluster("exposure").create_with(LOGIN, flags);
    let checks: [fn(&Cluster); 4] = [
        exports_are_private_and_have_no_password,
        the_unit_is_private_and_complete,
        a_cache_with_no_upstream_takes_no_push,
        envoy_holds_no_capability,
    ];
    checks.iter().for_each(|check| check(&cluster));
}

fn exports_are_private_and_have_no_password(cluster: &Cluster) {
    // The proxy is known to the nodes alone by now, as it is in another terminal.
    let left = cluster.shell().run(format!(
        "cd {}; unset HTTPS_PROXY
        $ENGINE exec exposure-control-plane sh -c \
          'echo said tangerine42 and clementine7 | tee /var/log/own.log | systemd-cat'
        rekind export logs -v 9 logs &>said; rekind doctor --name exposure -v 9 &>>said || true
        rekind export config --config config.yaml &>>said
        grep -rl {PASSWORDS} logs said || true; find logs -perm /077
        jq -e '.[0]' logs/*/inspect.json >/dev/null
        cat logs/*/own.log; grep -c 'said REDACTED' logs/*/journal.log",
        cluster.scratch().path()
    ));
    assert_eq!(left, "said REDACTED and REDACTED\n1");
}

fn the_unit_is_private_and_complete(cluster: &Cluster) {
    let unit = "~/.config/systemd/user/rekind-exposure.service";
    assert_eq!(cluster.shell().run(format!("stat -c %a {unit}")), "600");
    let variables = cluster.shell().run("systemctl --user show -P Environment rekind-exposure");
    for expected in [&format!("HTTPS_PROXY={PROXY}"), "NO_PROXY=", "REKIND_LOAD_BALANCER_IMAGE="] {
        assert!(variables.contains(expected), "{expected} is not among {variables}");
    }
}

fn a_cache_with_no_upstream_takes_no_push(cluster: &Cluster) {
    let caches = listed(cluster.shell(), "caches");
    let cache = caches.iter().find(|it| it["upstream"] == "http://absent.test:5000").unwrap();
    let ask = |request: &str, path: &str| {
        cluster.shell().eventually(format!(
            "$ENGINE exec exposure-control-plane curl -sS -o /dev/null -w '%{{http_code}}' \
               -X {request} http://{}:5000/v2/{path}",
            cache["name"].as_str().unwrap()
        ))
    };
    assert_eq!([ask("GET", ""), ask("POST", "app/blobs/uploads/")], ["200", "405"]);
}

fn envoy_holds_no_capability(cluster: &Cluster) {
    let shell = cluster.shell();
    cluster.load_busybox();
    cluster.run_pod("web", "hostname >/var/www/index.html; httpd -f -h /var/www");
    cluster.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer,
          selector: {app: web}, ports: [{port: 417, targetPort: 80, nodePort: 30080}]}}",
    );
    cluster.kubectl("create ingress web --default-backend web:417");
    let all_answer = "urls=$(rekind get services -o json | jq -r '.[].url' | grep ^http:)
        curl -sS --max-time 5 $urls http://127.0.0.1:28417 | diff - <(printf 'web\\n%.0s' 1 2 3)";
    shell.eventually(all_answer);

    let proxies = "$($ENGINE ps -q --filter label=dev.rekind.serves=exposure)";
    let held = |process: &str, sets: &str| {
        shell.run(format!(
            "for proxy in {proxies}; do $ENGINE exec $proxy grep -E '^{sets}' /proc/{process}/status; done |
              cut -f 2 | sort -u"
        ))
    };
    assert_eq!(held("1", "Cap"), NONE);
    // SETGID, SETUID, SETPCAP and NET_ADMIN, for the Ingresses' routes.
    assert_eq!(held("self", "CapBnd"), format!("{NONE}\n00000000000011c0"));
}

#[test]
fn a_password_in_a_faulty_input_is_not_repeated() {
    let dev = Shell::sandbox("dev");
    let url = "https://pat:tangerine42@registry.test";
    for (arguments, config) in [
        (format!("create cluster --registry-cache {url} --image {NODE_IMAGE}"), String::new()),
        (format!("create cluster --wait {url}"), String::new()),
        (format!("build node-image --type release {url}"), String::new()),
        ("export config --config -".into(), format!("{HEADER}nodes: [{{image: '{url}'}}]")),
    ] {
        let output = dev.command(format!("rekind {arguments}")).stdin(config).output().failure();
        assert!(!output.stderr.contains("tangerine42"), "{output}");
        output.says("ERROR");
    }
}

#[test]
fn plain_http_beyond_loopback_needs_a_digest_from_the_user() {
    let dev = Shell::sandbox("dev").env("KIND_EXPERIMENTAL_PROVIDER", "podman");
    let far = dev.web_server(false, "listen 192.0.2.1:28418;");
    let (plain, name) = ("http://192.0.2.1:28418", "v1.36.3/kubernetes-server-linux-amd64.tar.gz");
    let near = dev.web_server(true, &format!("return 302 {plain}$uri;"));
    let file = far.files().write(&format!("www/{name}"), "not a tarball");
    far.files().write("www/ci/latest.txt", "v1.36.3");
    let digest = dev.run(format!("sha256sum {file} | cut -c -64 | tee {file}.sha256"));
    let dev = dev.env("SSL_CERT_FILE", &format!("{}/server.crt", near.files().path()));

    for server in [plain, &format!("https://127.0.0.1:{}", near.port())] {
        let dev = dev.clone().env("REKIND_RELEASE_MIRROR", server);
        let build = |arguments: &str| {
            let build = format!("rekind build node-image --base-image {BUSYBOX_IMAGE}");
            dev.output(format!("{build} {arguments}")).failure()
        };
        for source in [&format!("{server}/{name}"), "v1.36.3", "ci/latest"] {
            build(source).says("is plain HTTP").says("--sha256");
        }
        for source in [&format!("{server}/{name}"), "v1.36.3", &file] {
            build(&format!("{source} --sha256 {digest}")).says("cannot unpack");
            build(&format!("{source} --sha256 {}", "0".repeat(64)))
                .says(&format!("{digest}, not 0"));
        }
    }
}
