use rekind_tests::Cluster;
use serde_json::json;

use super::{answers, backend, balance, url};
use crate::checks::{dev_on, listed, nothing_is_left};

const PID: &str = "$(cat ~/.local/state/rekind/$KIND_CLUSTER_NAME.cloud-provider.pid)";

#[test]
fn every_setting_of_a_service() {
    let cluster = dev_on("podman").cluster("balanced");
    let cluster =
        cluster.create_with("networking: {ipFamily: dual}", "--workers 2 --cloud-provider");
    cluster.load_busybox();
    for (name, node) in [("one", "worker"), ("two", "worker2")] {
        backend(&cluster, name, json!({"nodeName": format!("balanced-{node}")}));
    }
    cluster.kubectl("label pods one two both=yes");
    balance(&cluster, "foreign", "one", json!({"loadBalancerClass": "example.test/other"}));

    one_port_twice_and_both_families(&cluster);
    traffic_policy_and_affinity(&cluster);
    source_ranges_on_tcp_and_udp(&cluster);
    addresses_ports_and_finalizers(&cluster);
    let foreign =
        "get service foreign -o jsonpath={.metadata.finalizers}{.status.loadBalancer.ingress}";
    assert_eq!(cluster.kubectl(foreign), "");
    let peak = peak_memory_with_twenty(&cluster);
    watches_survive_a_restart_of_the_api_server(&cluster);

    let before = url(&cluster, "first", 80);
    let proxies = || cluster.shell().run("podman ps -q --filter label=dev.rekind.serves=balanced");
    assert_ne!(proxies(), "");
    cluster.shell().run("rekind stop cluster");
    assert_eq!(proxies(), "");
    let stopped = cluster.shell().output("rekind get services -o json").success();
    assert_eq!(stopped.stdout, "[]\n");
    stopped.says("rekind start cluster --name balanced");
    cluster.shell().run("rekind start cluster");
    answers(&cluster, &before, "one");
    balance(&cluster, "later", "two", json!({}));
    answers(&cluster, &url(&cluster, "later", 80), "two");
    cluster.shell().run("rekind delete cluster");
    nothing_is_left(&cluster);
    assert!(peak < 48_800, "{peak} KiB is more than 50 MB");
}

/// The Service's address of the given index, once it has one.
#[track_caller]
fn address(cluster: &Cluster, name: &str, index: usize) -> String {
    let path = format!("{{.status.loadBalancer.ingress[{index}].ip}}");
    cluster.shell().eventually(format!("kubectl get service {name} -o jsonpath={path} | grep ."))
}

/// The distinct answers to twenty requests.
fn who_answers(url: &str) -> String {
    format!(
        "$(for _ in {{1..20}}; do curl -s --max-time 0.3 {url} || echo failed; done | sort -u | xargs)"
    )
}

fn one_port_twice_and_both_families(cluster: &Cluster) {
    balance(cluster, "first", "one", json!({"ipFamilyPolicy": "RequireDualStack"}));
    assert_eq!(url(cluster, "first", 80), "http://127.0.0.1:8080");
    let ipv6 = json!({"ipFamilies": ["IPv6"], "loadBalancerClass": "rekind.dev/load-balancer"});
    balance(cluster, "second", "two", ipv6);
    answers(cluster, &url(cluster, "first", 80), "one");
    answers(cluster, &url(cluster, "second", 80), "two");
    for host in [address(cluster, "first", 0), format!("[{}]", address(cluster, "first", 1))] {
        assert_eq!(
            cluster.shell().eventually(format!("kubectl exec two -- wget -qO- http://{host}")),
            "one"
        );
    }
    assert!(address(cluster, "second", 0).contains(':'));
    for name in ["first", "second"] {
        let published = url(cluster, name, 80);
        let port = published.rsplit_once(':').unwrap().1;
        let bound = cluster.shell().run(format!("ss -Hltn sport = :{port} | awk '{{ print $4 }}'"));
        assert_eq!(bound, format!("127.0.0.1:{port}"));
    }
}

fn traffic_policy_and_affinity(cluster: &Cluster) {
    let shell = cluster.shell();
    let expect = |name, pattern| {
        shell
            .eventually(format!("grep -xE '{pattern}' <<<{}", who_answers(&url(cluster, name, 80))))
    };
    balance(cluster, "local", "two", json!({"externalTrafficPolicy": "Local"}));
    expect("local", "two");
    // The node that has the pod is not balanced to, and so nobody answers.
    cluster.kubectl(
        "label node balanced-worker2 node.kubernetes.io/exclude-from-external-load-balancers=",
    );
    expect("local", "failed");
    cluster.kubectl(
        "label node balanced-worker2 node.kubernetes.io/exclude-from-external-load-balancers-",
    );

    balance(cluster, "spread", "", json!({"selector": {"both": "yes"}}));
    expect("spread", "one two");
    balance(
        cluster,
        "spread",
        "",
        json!({"selector": {"both": "yes"}, "sessionAffinity": "ClientIP"}),
    );
    expect("spread", "one|two");
}

/// Pods' traffic leaves their node under its address.
fn source_ranges_on_tcp_and_udp(cluster: &Cluster) {
    let shell = cluster.shell();
    let nodes = listed(shell, "nodes");
    let worker = nodes.iter().find(|node| node["name"] == "balanced-worker").unwrap();
    let mut spec = json!({
        "selector": {"k8s-app": "kube-dns"},
        "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "metrics", "port": 9153}],
    });
    balance(cluster, "kube-system/dns", "", spec.clone());
    let published = url(cluster, "dns", 53);
    let lookup = "timeout -s KILL 2 busybox nslookup -type=a kubernetes.default.svc.cluster.local";
    shell.eventually(format!("{lookup} {}", published.strip_prefix("udp://").unwrap()));

    let ip = address(cluster, "dns -n kube-system", 0);
    let requests =
        [format!("{lookup} {ip}"), format!("timeout 2 wget -qO- http://{ip}:9153/metrics")];
    for request in &requests {
        shell.eventually(format!("kubectl exec two -- {request}"));
    }
    spec["loadBalancerSourceRanges"] =
        json!([format!("{}/32", worker["addresses"][0].as_str().unwrap())]);
    balance(cluster, "kube-system/dns", "", spec);
    for request in requests {
        shell.eventually(format!("kubectl exec one -- {request}; ! kubectl exec two -- {request}"));
    }
}

fn addresses_ports_and_finalizers(cluster: &Cluster) {
    let shell = cluster.shell();
    let taken = address(cluster, "first", 0);
    balance(cluster, "asking", "one", json!({"loadBalancerIP": taken}));
    shell.eventually(format!("kubectl events --for service/asking | grep '{taken} is taken'"));

    let free = format!("{}.123", taken.rsplit_once('.').unwrap().0);
    balance(cluster, "asking", "one", json!({"loadBalancerIP": free}));
    assert_eq!(address(cluster, "asking", 0), free);
    let before = url(cluster, "asking", 80);
    let ports = json!([{"name": "a", "port": 80}, {"name": "b", "port": 9123, "targetPort": 80}]);
    balance(
        cluster,
        "asking",
        "one",
        json!({"ports": ports, "allocateLoadBalancerNodePorts": false}),
    );
    assert_eq!(url(cluster, "asking", 9123), "http://127.0.0.1:9123");
    answers(cluster, "http://127.0.0.1:9123", "one");
    answers(cluster, &before, "one");
    assert_eq!(address(cluster, "asking", 0), free);

    assert!(
        cluster
            .kubectl("get service asking -o jsonpath={.metadata.finalizers}")
            .contains("cleanup")
    );
    cluster.kubectl("delete service asking");
    assert!(!shell.run("rekind get services").contains("asking"));
}

fn watches_survive_a_restart_of_the_api_server(cluster: &Cluster) {
    let shell = cluster.shell();
    let crictl = "podman exec balanced-control-plane crictl";
    let find = format!("{crictl} ps --quiet --name kube-apiserver | grep .");
    let old = shell.run(&find);
    shell.run(format!("{crictl} stop --timeout 0 {old}"));
    shell.eventually(format!("{find} | grep -v {old}; kubectl get --raw /readyz"));
    balance(cluster, "resumed", "one", json!({}));
    answers(cluster, &url(cluster, "resumed", 80), "one");
}

/// The cloud provider's, in KiB.
fn peak_memory_with_twenty(cluster: &Cluster) -> u32 {
    let shell = cluster.shell();
    shell.run("for n in {1..15}; do kubectl expose pod one --name many$n --port 80 --type LoadBalancer; done");
    shell.eventually(
        "urls=$(rekind get services | grep -o 'http://.*'); test $(wc -l <<<$urls) = 20
        for url in $urls; do curl -sS --max-time 2 $url || [[ $url == *:9153 ]]; done",
    );
    let peak: u32 =
        shell.run(format!("awk '/VmHWM/ {{ print $2 }}' /proc/{PID}/status")).parse().unwrap();
    cluster.kubectl("delete service many{1..15}");
    peak
}
